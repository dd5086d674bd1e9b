"""The files beside the vocabulary, and which of them wins where two say the same thing."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tokcompat.core import limits
from tokcompat.core.contract import ROLES, Added, Bundle, Spot, Stated, Template
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.names import CALLERS_CONFIGS, IMAGE_CONFIG, MODULES, SIDE_FILES, TEMPLATE_FOLDER
from tokcompat.core.source import Source
from tokcompat.formats.canonical import tables
from tokcompat.formats.documents import decode, parse, read, read_object, reject_accidents
from tokcompat.formats.locate import broken_at

CONFIG, TOKEN_MAP, ADDED_TOKENS = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
MODEL_CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
TEMPLATE_FILE, PROCESSOR_TEMPLATE_FILE = "chat_template.jinja", "chat_template.json"
PROCESSOR_CONFIG = "processor_config.json"
# The name under which the template that only processors read is listed.
PROCESSOR_TEMPLATE = PROCESSOR_TEMPLATE_FILE
TOKEN_LISTS = ("extra_special_tokens", "additional_special_tokens")
# transformers writes about 1e30 for "no limit".
UNLIMITED_LENGTH = 1e20

SideFiles = Mapping[str, JsonObject]


def read_all(source: Source) -> SideFiles:
    if source.only is not None:
        return {}
    names = sorted(name for name in (SIDE_FILES - CALLERS_CONFIGS) & source.files.keys() if name.endswith(".json"))
    files = {name: read_object(source.files[name]) for name in names}
    for name in (CONFIG, TOKEN_MAP, ADDED_TOKENS, PROCESSOR_TEMPLATE_FILE, PROCESSOR_CONFIG):
        for key, value in files.get(name, {}).items():
            if expected := _expected_shape(name, key, value):
                file = source.files[name]
                raise broken_at(
                    f"The value of {key!r} is not {expected}.",
                    "Correct it, or save the tokenizer again.",
                    file.path,
                    read(file),
                    (key,),
                )
    return files


def callers_configs(source: Source) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for name in sorted(CALLERS_CONFIGS & source.files.keys()):
        file = source.files[name]
        if name == MODULES:
            found[name] = parse(read(file, limits.SIDE_FILE_BYTES), file.path)
        else:
            found[name] = read_object(file)
    return found


def settings(files: SideFiles) -> dict[str, Stated]:
    """The mere presence of added_tokens_decoder keeps transformers from reading the special tokens map."""
    config = files.get(CONFIG, {})
    merged = {key: Stated(value, Spot(CONFIG, (key,))) for key, value in config.items()}
    if "added_tokens_decoder" not in config:
        for key, value in files.get(TOKEN_MAP, {}).items():
            if key == "extra_special_tokens" and isinstance(value, list) and isinstance(config.get(key), list):
                value = [*config[key], *value]
            elif key == "additional_special_tokens" and any(isinstance(config.get(each), list) for each in TOKEN_LISTS):
                continue
            merged[key] = Stated(value, Spot(TOKEN_MAP, (key,)))
    return merged


def count_sentinels(tokens: Json) -> int:
    """As the T5 family counts them, to hold them to extra_ids."""
    return sum("<extra_id_" in str(text_of(token)) for token in tokens or ())


def text_of(value: object) -> str | None:
    """A token is written as its text, or as an object with flags."""
    text = value.get("content") if isinstance(value, Mapping) else value
    return text if isinstance(text, str) else None


def as_special(value: Json, spot: Spot) -> Added:
    entry = value if isinstance(value, Mapping) else {"content": value}
    return tables.from_entry({"special": True, **entry}, spot)


def listed_tokens(files: SideFiles, file_tokens: tuple[Added, ...], special: set[str]) -> list[Added]:
    """The added tokens that the folder lists, in order. Their IDs only set that order."""
    config = files.get(CONFIG, {})
    if "added_tokens_decoder" in config:
        by_id = {
            int(id): tables.from_entry(entry, Spot(CONFIG, ("added_tokens_decoder", id)), int(id))
            for id, entry in config["added_tokens_decoder"].items()
        }
    else:
        by_id = {
            id: tables.from_entry({"content": text, "special": text in special}, Spot(ADDED_TOKENS, (text,)), id)
            for text, id in files.get(ADDED_TOKENS, {}).items()
        }
        by_id |= {token.declared_id: token for token in file_tokens if token.declared_id is not None}
    return [by_id[id] for id in sorted(by_id)]


def template_file(source: Source, name: str) -> Template:
    file = source.files[name]
    data = read(file, limits.TEMPLATE_BYTES)
    # A template may be empty or look like HTML, and a byte-order mark in it goes into the prompt.
    if data.strip() and not data.startswith((b"\xef\xbb\xbf", b"<?xml")):
        reject_accidents(data, file.path)
    return Template(decode(data, file.path), Spot(name, line=1))


def templates(source: Source, files: SideFiles) -> dict[str, Template]:
    """Template files replace the config's templates entirely, even when they are empty."""
    found: dict[str, Template] = {}
    # For the tokenizer, a default.jinja in the folder of templates wins. For a processor, the file beside it does.
    for name in sorted(source.files, key=lambda name: name != TEMPLATE_FILE):
        if name == TEMPLATE_FILE or name.startswith(f"{TEMPLATE_FOLDER}/"):
            label = "default" if name == TEMPLATE_FILE else name.partition("/")[2].removesuffix(".jinja")
            if label in found:
                found[PROCESSOR_TEMPLATE] = found[label]
            found[label] = template_file(source, name)
    found = found or embedded_templates(files, CONFIG)
    if processor := (
        embedded_templates(files, PROCESSOR_CONFIG) or embedded_templates(files, PROCESSOR_TEMPLATE_FILE)
    ).get("default"):
        found[PROCESSOR_TEMPLATE] = processor
    for template in found.values():
        if len(template.text) > limits.TEMPLATE_BYTES:
            cause = f"A chat template is longer than the limit of {limits.TEMPLATE_BYTES // limits.MIB} MiB."
            raise BrokenFile(cause, "Shorten it.", source.files[template.spot.file].path)
    return found


def has_processor(source: Source, files: SideFiles) -> bool:
    """Whether the folder is a multimodal model's, whose prompts a processor builds."""
    return (
        bool(files.get(CONFIG, {}).get("processor_class"))
        or not source.files.keys().isdisjoint((PROCESSOR_CONFIG, IMAGE_CONFIG))
        or not files.get(MODEL_CONFIG, {}).keys().isdisjoint(("vision_config", "audio_config"))
    )


def model_values(
    files: SideFiles, wanted: str, names: tuple[str, ...] = (MODEL_CONFIG, GENERATION_CONFIG)
) -> dict[str, Stated]:
    """The model's settings whose keys match `wanted`. Multimodal models nest the text model's under text_config."""
    found = {}
    for name in names:
        top = files.get(name, {})
        nested = top.get("text_config")
        for keys, table in ((("text_config",), nested if isinstance(nested, Mapping) else {}), ((), top)):
            for key, value in table.items():
                if value is not None and re.fullmatch(wanted, key):
                    found[key] = Stated(value, Spot(name, (*keys, key)))
    return found


def embedded_templates(files: SideFiles, name: str) -> dict[str, Template]:
    value = files.get(name, {}).get("chat_template")
    if isinstance(value, list):
        return {
            entry["name"]: Template(entry["template"], Spot(name, ("chat_template", index, "template")))
            for index, entry in enumerate(value)
        }
    if isinstance(value, Mapping):
        return {label: Template(text, Spot(name, ("chat_template", label))) for label, text in value.items()}
    return {} if value is None else {"default": Template(value, Spot(name, ("chat_template",)))}


def _expected_shape(name: str, key: str, value: Json) -> str | None:
    """What a value should have been, if transformers would fail on it."""
    if name == ADDED_TOKENS:
        return None if type(value) is int else "an ID"
    if name == PROCESSOR_CONFIG and key != "chat_template":
        return None
    if key == "added_tokens_decoder":
        sound = isinstance(value, dict) and all(
            re.fullmatch(r"\d{1,12}", id) and isinstance(entry, dict) and text_of(entry) is not None
            for id, entry in value.items()
        )
        return None if sound else 'an object from IDs to tokens, each with a "content"'
    if key in ("padding_side", "truncation_side"):
        return None if value in ("left", "right") else '"left" or "right"'
    if value is None:
        return None
    if key in (f"{role}_token" for role in ROLES):
        return None if text_of(value) is not None else "a token"
    if key in TOKEN_LISTS:
        tokens = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [0]
        return None if all(text_of(token) is not None for token in tokens) else "a list of tokens"
    if key == "chat_template":
        if isinstance(value, list):
            texts = [
                entry.get(part) if isinstance(entry, dict) else None for entry in value for part in ("name", "template")
            ]
        else:
            texts = list(value.values()) if isinstance(value, dict) else [value]
        return None if all(isinstance(text, str) for text in texts) else "a template, or a list of names and templates"
    if key in ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "split_special_tokens"):
        return None if isinstance(value, bool) else "true, false or null"
    if key == "extra_ids":
        return None if type(value) is int and 0 <= value <= 100_000 else "a number up to 100,000"
    return None


def has_custom_code(files: SideFiles) -> bool:
    """Whether the config names tokenizer code in the folder."""
    auto_map = files.get(CONFIG, {}).get("auto_map")
    return isinstance(auto_map, list) or (isinstance(auto_map, Mapping) and "AutoTokenizer" in auto_map)


def model_max_length(bundle: Bundle) -> Json:
    """The most tokens that transformers allows an input. None where there is no limit."""
    stated = [bundle.settings[key].value for key in ("model_max_length", "max_len") if key in bundle.settings]
    length = stated[0] if stated else bundle.loader.defaults.get("model_max_length")
    return None if isinstance(length, int | float) and length >= UNLIMITED_LENGTH else length
