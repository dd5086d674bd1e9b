"""Rewrite tokcompat/runtimes/transformers_model/class_facts.json from the installed transformers 5.

tokcompat never imports transformers, so it carries what it must know of each tokenizer class as data.
"""

import ast
import inspect
import json
from contextlib import suppress
from pathlib import Path

from tokcompat.rules.config_keys import effect_of

FACTS = Path(__file__).parent.parent / "tokcompat" / "runtimes" / "transformers_model" / "class_facts.json"
FILE_ARGUMENTS = ("vocab", "merges", "_spm_precompiled_charsmap")
EVERY_CLASS = ("tokenizer.json", "tokenizer.model", "tokenizer_config.json")


def defaults_of(tokenizer_class):
    defaults = {}
    for base in reversed(tokenizer_class.__mro__[:-1]):
        for name, parameter in inspect.signature(base.__init__).parameters.items():
            if name not in FILE_ARGUMENTS and isinstance(parameter.default, str | int | float):
                defaults[name] = parameter.default
    if tokenizer_class.padding_side != "right":
        defaults["padding_side"] = tokenizer_class.padding_side
    if tokenizer_class.model_input_names != ["input_ids", "attention_mask"]:
        defaults["model_input_names"] = list(tokenizer_class.model_input_names)
    return defaults


def literal_defaults(definition):
    """A class's attributes and the defaults of its __init__, where they are plain values."""
    pairs = []
    for node in definition.body:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            pairs.append((node.targets[0].id, node.value))
        elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
            names = [argument.arg for argument in node.args.args]
            pairs += zip(reversed(names), reversed(node.args.defaults), strict=False)
    found = {}
    for name, value in pairs:
        with suppress(ValueError, TypeError):
            found[name] = json.loads(json.dumps(ast.literal_eval(value)))
    ignored = ("model_input_names", "attributes")
    return {
        name: value
        for name, value in sorted(found.items())
        if value is not None and effect_of("processor", name) and name not in ignored and not name.startswith("_")
    }


def processor_defaults(package):
    """Read from source, since importing most of these classes needs torch."""
    found = {}
    for kind in ("processing", "image_processing", "video_processing", "feature_extraction"):
        for path in sorted(package.glob(f"models/*/{kind}_*.py")):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and node.name.endswith(("Processor", "FeatureExtractor")):
                    found[node.name] = literal_defaults(node)
    return found


def untied_model_types():
    from transformers import CONFIG_MAPPING

    found = {}
    for model_type in CONFIG_MAPPING:
        # Some configs need a package that is not installed.
        with suppress(ImportError, ValueError):
            if getattr(CONFIG_MAPPING[model_type], "tie_word_embeddings", None) is False:
                found[model_type] = True
    return found


def collect():
    import transformers
    from transformers.models.auto import tokenization_auto as auto
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    def short(name):
        return name.removesuffix("Fast")

    model_types = {kind: short(name) for kind, name in auto.TOKENIZER_MAPPING_NAMES.items() if name}
    exported = {name for name in dir(transformers) if name.endswith("Tokenizer") and name[0].isupper()}
    aliases, defaults, files = {}, {}, {}
    for name in sorted((exported | set(model_types.values())) - {"AutoTokenizer", "PreTrainedTokenizer"}):
        try:
            found = auto.tokenizer_class_from_name(name)
            defaults[found.__name__] = defaults_of(found)
            files[found.__name__] = [each for each in found.vocab_files_names.values() if each not in EVERY_CLASS]
        except (ImportError, AttributeError):
            # The class needs a package that is not installed, or is no tokenizer.
            continue
        if found.__name__ != name:
            aliases[name] = found.__name__
    return {
        "aliases": aliases,
        "defaults": defaults,
        "model_types": model_types,
        "overriding_hub_names": dict.fromkeys(auto.MODEL_IDS_TO_TOKENIZERS_BACKEND, True),
        "overriding_model_types": dict.fromkeys(auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS, True),
        "processor_defaults": processor_defaults(Path(transformers.__file__).parent),
        "processors": dict(PROCESSOR_MAPPING_NAMES),
        "untied_model_types": untied_model_types(),
        "vocabulary_files": {name: names for name, names in files.items() if names},
        "whisper_languages": {name: list(LANGUAGES).index(code) for name, code in TO_LANGUAGE_CODE.items()}
        | {code: index for index, code in enumerate(LANGUAGES)},
    }


def render(facts):
    """One entry a line, so that an update is a readable diff."""
    sections = []
    for name, table in facts.items():
        rows = ",\n".join(f"  {json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table))
        sections.append(f' "{name}": {{\n{rows}\n }}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    FACTS.write_text(render(collect()), encoding="utf-8")
