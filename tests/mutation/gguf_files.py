"""GGUF files, written by the gguf package."""

import json


def write(path, keys):
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        add = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32, list: writer.add_array}
        add[type(value)](key if "." in key else f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    # The package's reader takes seconds on a real vocabulary, so what was written is kept beside the file.
    path.with_suffix(".keys").write_text(json.dumps(keys))


def metadata(path):
    return json.loads(path.with_suffix(".keys").read_text())
