"""The configs around a tokenizer as their readers resolve them: which file wins, and what a missing key means."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from tokcompat.core.contract import Bundle, Spot, Stated
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.names import AUDIO_CONFIG, IMAGE_CONFIG, MODULES, PROMPTS_CONFIG, SENTENCE_CONFIGS, VIDEO_CONFIG
from tokcompat.formats.side_files import CONFIG, GENERATION_CONFIG, MODEL_CONFIG, PROCESSOR_CONFIG, UNLIMITED_LENGTH
from tokcompat.runtimes.interface import ConfigKind, ConfigReading
from tokcompat.runtimes.transformers_model import facts

Values = dict[str, Stated]

# Each part of a processor: its key in processor_config.json, and the files that stand in where that is missing.
_PARTS = {
    "image_processor": (IMAGE_CONFIG,),
    "feature_extractor": (IMAGE_CONFIG,),
    "video_processor": (VIDEO_CONFIG, IMAGE_CONFIG),
    "audio_tokenizer": (AUDIO_CONFIG,),
}
_PROCESSOR_FILES = (PROCESSOR_CONFIG, IMAGE_CONFIG, VIDEO_CONFIG, AUDIO_CONFIG)
_SENTENCE_FILES = (*SENTENCE_CONFIGS, PROMPTS_CONFIG, MODULES)
_GROUPS = ((GENERATION_CONFIG,), _PROCESSOR_FILES, _SENTENCE_FILES)
_MISTRALS = ("mistral", "mistral3", "voxtral", "ministral", "pixtral", None)
_AFTER_THE_MODEL = re.compile(r"sentence_transformers\..*\.(\w*Pooling|Normalize|Dense|Dropout|LayerNorm)")
# These hand text to the tokenizer as it is, with no placeholders for the size of an image or a sound to multiply.
_PLAIN_PROCESSORS = frozenset(
    f"{name}Processor"
    for name in ("Blip", "CLIP", "Clap", "Donut", "Siglip", "Speech2Text", "SpeechT5", "TrOCR", "Wav2Vec2", "Whisper")
)
# The keys that generation also takes from config.json.
_LEGACY_GENERATION = """stop_strings suppress_tokens begin_suppress_tokens bad_words_ids force_words_ids sequence_bias
    constraints forced_decoder_ids force_bos_token_to_be_generated token_healing"""
_GENERATION_DEFAULTS = dict.fromkeys(("token_healing", "return_timestamps", "force_bos_token_to_be_generated"), False)
_SENTENCE_DEFAULTS = {
    "do_lower_case": False,
    "modules": [["Transformer", ""]],
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}


def readings(old: Bundle, new: Bundle) -> Iterator[ConfigReading]:
    yield from _tokenizer(old, new)
    if _both_can_say(old, new, GENERATION_CONFIG):
        for legacy in (False, True):
            sides = _generation(old, legacy), _generation(new, legacy)
            yield ConfigReading("generation", *sides, _GENERATION_DEFAULTS)
        yield _dropped_ids(old, new)
    if MODEL_CONFIG in old.side_files and MODEL_CONFIG in new.side_files:
        yield _model(old, new)
    # A processor that arrives changes nothing for code that ran without one.
    if _has(old, *_PROCESSOR_FILES) and _both_can_say(old, new, *_PROCESSOR_FILES):
        yield from _processor(old, new)
    if (_has(old, *_SENTENCE_FILES) or _has(new, *_SENTENCE_FILES)) and _both_can_say(old, new, *_SENTENCE_FILES):
        yield from _sentences(old, new)


def left_out(old: Bundle, new: Bundle) -> list[str]:
    """The files that only one side has, where that is not taken for a change."""
    groups = [names for names in _GROUPS if not _both_can_say(old, new, *names)]
    groups += [] if _has(old, *_PROCESSOR_FILES) else [_PROCESSOR_FILES]
    return sorted({name for names in groups for name in names if _has(old, name) or _has(new, name)})


def input_settings(bundle: Bundle) -> Iterator[tuple[ConfigKind, str, Values]]:
    """The settings that act before the model sees an input. Each group has a prefix that keeps its keys apart."""
    yield "tokenizer", "", {key: each for key, each in _switches(bundle).items() if each.value and key != "errors"}
    yield "sentence", "sentences.", _sentence_settings(bundle)
    processor = _processor_itself(bundle)
    if processor and _value(processor, "processor_class") not in tuple(_PLAIN_PROCESSORS):
        yield "processor", "processor.", processor
        yield from (("processor", f"{part}.", _part(bundle, part, files)) for part, files in _PARTS.items())


def _has(bundle: Bundle, *names: str) -> bool:
    return any(name in bundle.source.files for name in names)


def _both_can_say(old: Bundle, new: Bundle, *names: str) -> bool:
    """A tokenizer that was saved on its own has none of a model's files, and that is no loss of them."""
    pairs = ((old, new), (new, old))
    return not any(_has(other, MODEL_CONFIG) and not _has(side, MODEL_CONFIG, *names) for side, other in pairs)


def _values(bundle: Bundle, name: str, *keys: str) -> Values:
    """The members of a file's object, or of the one within it at `keys`."""
    table = bundle.side_files.get(name) or bundle.configs.get(name)
    for key in keys:
        table = table.get(key) if isinstance(table, Mapping) else None
    members = table.items() if isinstance(table, Mapping) else ()
    return {key: Stated(value, Spot(name, (*keys, key))) for key, value in members}


def _value(values: Mapping[str, Stated], key: str) -> Json:
    return values[key].value if key in values else None


def _tokenizer(old: Bundle, new: Bundle) -> Iterator[ConfigReading]:
    """Switches in transformers' loader. Each is compared only where it takes effect on both sides."""
    before, after = _switches(old), _switches(new)
    shared = before.keys() & after.keys()
    yield ConfigReading("tokenizer", *({key: side[key] for key in shared} for side in (before, after)))


def _switches(bundle: Bundle) -> Values:
    settings, model = bundle.settings, _values(bundle, MODEL_CONFIG)
    found: Values = {}

    def note(key: str, value: Json, stated: Mapping[str, Stated], cause: str) -> None:
        found[key] = Stated(value, stated[cause].spot if cause in stated else Spot(CONFIG))

    # These two classes discard tokenizer.json anyway once add_prefix_space is set.
    implied = bundle.loader.name_in_v4 in ("LlamaTokenizer", "T5Tokenizer")
    if (
        bundle.legacy
        and bundle.own.format == "tokenizer.json"
        and not (implied and _value(settings, "add_prefix_space") is not None)
    ):
        note("from_slow", bool(_value(settings, "from_slow")), settings, "from_slow")
    if _value(settings, "fix_mistral_regex") and len(bundle.own.ids) > 100_000:
        note("fix_mistral_regex", _releases_that_fix_regex(model), model, "transformers_version")
    if bundle.resolved and (bundle.resolved.reader and bundle.resolved.reader.caveat) and not bundle.loader.is_generic:
        note("errors", _value(settings, "errors") or "replace", settings, "errors")
    if model and bundle.loader.declared:
        name = str(_value(model, "model_name"))
        note("model_name", name if name in facts()["overriding_model_types"] else None, model, "model_name")
    elif encoder := _values(bundle, MODEL_CONFIG, "encoder"):
        note("encoder.model_type", _value(encoder, "model_type"), encoder, "model_type")
    return found


def _releases_that_fix_regex(model: Values) -> list[str]:
    """transformers swaps the split pattern only if config.json seems to come from an older release."""
    version = tuple(map(int, re.findall(r"\d{1,9}", str(_value(model, "transformers_version")))[:3]))
    if not model or version >= (5,):
        return []
    if _value(model, "model_type") in _MISTRALS:
        return ["transformers 4", "transformers 5"]
    return ["transformers 4"] if not version or version > (4, 57, 2) else []


def _generation(bundle: Bundle, legacy: bool) -> Values:
    """config.json counts without a generation config, and in transformers 4 also over one that was made from it."""
    model = _values(bundle, MODEL_CONFIG, "text_config") | _values(bundle, MODEL_CONFIG)
    known = {key: model[key] for key in _LEGACY_GENERATION.split() if _value(model, key) is not None}
    if GENERATION_CONFIG not in bundle.side_files:
        return known
    own = _values(bundle, GENERATION_CONFIG)
    return own | known if legacy and _value(own, "_from_model_config") else own


def _dropped_ids(old: Bundle, new: Bundle) -> ConfigReading:
    """generate() takes no BOS or PAD from the other files, which the role rules fall back on. It pads with EOS."""
    before, after = _values(old, GENERATION_CONFIG), _values(new, GENERATION_CONFIG)
    stop = _value(after, "eos_token_id")
    defaults = {
        "generate.bos_token_id": None,
        "generate.pad_token_id": stop[0] if stop and isinstance(stop, list) else stop,
    }
    dropped = {}
    for role in ("bos", "pad") if after else ():
        key = f"{role}_token_id"
        elsewhere = _value(new.model_ids, key) if key in new.model_ids else new.effective.role_ids.get(role)
        if key in before and _value(after, key) is None and before[key].value == elsewhere:
            dropped[f"generate.{key}"] = before[key]
    return ConfigReading("generation", dropped, {}, defaults)


def _model(old: Bundle, new: Bundle) -> ConfigReading:
    """Prefixes that pipelines add, and the token IDs of a model's parts. All else in config.json is about weights."""
    before, after = (dict(_about_tokens(side)) for side in (old, new))
    # An ID that one side leaves out has its class's default, which saving writes out.
    kept = {key for key in {*before, *after} if key.endswith("prefix") or (key in before and key in after)}
    return ConfigReading("generation", *({key: side[key] for key in kept & side.keys()} for side in (before, after)))


def _about_tokens(bundle: Bundle, *keys: str) -> Iterator[tuple[str, Stated]]:
    for key, stated in _values(bundle, MODEL_CONFIG, *keys).items():
        # The role rules compare the IDs at the top and in text_config.
        is_nested_id = keys not in ((), ("text_config",)) and key.endswith(("_token_id", "_token_index"))
        if isinstance(stated.value, Mapping):
            yield from _about_tokens(bundle, *keys, key)
        elif stated.value is not None and (key == "prefix" or key.endswith("_token_ids") or is_nested_id):
            yield ".".join((*keys, key)), stated


def _processor(old: Bundle, new: Bundle) -> Iterator[ConfigReading]:
    before, after = _processor_itself(old), _processor_itself(new)
    name = str(_value(before, "processor_class"))
    table: ConfigKind = "plain processor" if name in _PLAIN_PROCESSORS else "processor"
    yield ConfigReading(table, before, after, _processor_defaults(name))
    for part, files in _PARTS.items():
        if part == "video_processor" and not any(_has_video_part(side) for side in (old, new)):
            continue
        before, after = _part(old, part, files), _part(new, part, files)
        kind = _value(before, f"{part}_type") or _value(after, f"{part}_type")
        defaults = {f"{part}_type": kind, **_processor_defaults(str(kind))}
        yield ConfigReading(table, _with_sizes(before, defaults), _with_sizes(after, defaults), defaults)


def _processor_defaults(name: str) -> JsonObject:
    """The defaults of a processor's class, or of the class of one of its parts."""
    return dict(facts()["processor_defaults"].get(name, {}))


def _processor_itself(bundle: Bundle) -> Values:
    if not _has(bundle, *_PROCESSOR_FILES):
        return {}
    found = {key: each for key, each in _values(bundle, PROCESSOR_CONFIG).items() if key not in _PARTS}
    by_model = facts()["processors"].get(str(_value(_values(bundle, MODEL_CONFIG), "model_type")))
    files = (_values(bundle, name) for name in (PROCESSOR_CONFIG, IMAGE_CONFIG, VIDEO_CONFIG, CONFIG, MODEL_CONFIG))
    named = (values["processor_class"] for values in files if _value(values, "processor_class"))
    return found | {"processor_class": next(named, Stated(by_model, Spot(MODEL_CONFIG, ("model_type",))))}


def _has_video_part(bundle: Bundle) -> bool:
    return _has(bundle, VIDEO_CONFIG) or bool(_values(bundle, PROCESSOR_CONFIG, "video_processor"))


def _part(bundle: Bundle, part: str, files: tuple[str, ...]) -> Values:
    found = _values(bundle, PROCESSOR_CONFIG, part) or next(filter(None, (_values(bundle, each) for each in files)), {})
    # Images were once a feature extractor's job, and the fast classes count as the slow ones do.
    types = [key for key in found if key.endswith(("_processor_type", "feature_extractor_type"))]
    kind = found[min(types, key=lambda key: key != f"{part}_type")] if types else None
    name = str(kind.value).removesuffix("Fast") if kind else ""
    as_image = name.replace("FeatureExtractor", "ImageProcessor")
    is_image = "ImageProcessor" in name or as_image in facts()["processor_defaults"]
    if kind and part == ("feature_extractor" if is_image else "image_processor"):
        return {}
    found = {key: each for key, each in found.items() if key not in (*types, "processor_class")}
    if kind:
        name = as_image if is_image else name
        name = name.replace("ImageProcessor", "VideoProcessor") if part == "video_processor" else name
        found[f"{part}_type"] = Stated(name, kind.spot)
    return found


def _with_sizes(values: Values, defaults: JsonObject) -> Values:
    """With sizes as saving spells them, and without the nulls that it writes for what was never set."""
    found = {key: each for key, each in values.items() if each.value is not None}
    for key in ("size", "crop_size"):
        if key in found and isinstance(side := found[key].value, int):
            square = key == "crop_size" or defaults.get("default_to_square", True)
            found[key] = Stated({"height": side, "width": side} if square else {"shortest_edge": side}, found[key].spot)
    size = _value(found, "size") or defaults.get("size") or {}
    for key, edge in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
        if key in found and isinstance(size, Mapping) and key not in defaults:
            limit, spot = found.pop(key)
            size = {**{name: each for name, each in size.items() if name != key}, edge: limit}
            found["size"] = Stated(size, spot)
    return found


def _sentences(old: Bundle, new: Bundle) -> Iterator[ConfigReading]:
    before, after = _sentence_settings(old), _sentence_settings(new)
    modules = _value(before, "modules") or _value(after, "modules") or []
    if _has(old, MODULES) != _has(new, MODULES) and any(folder for _, folder in modules):
        # One side is a copy of the module's folder alone, which says nothing of the files above it.
        yield _with_lengths(old, _module_settings(old), new, _module_settings(new))
        return
    yield _with_lengths(old, before, new, after)
    # Without modules.json sentence-transformers reads none of its configs, though servers still do.
    if _has(old, MODULES) != _has(new, MODULES):
        yield _with_lengths(old, before if _has(old, MODULES) else {}, new, after if _has(new, MODULES) else {})


def _module_settings(bundle: Bundle) -> Values:
    return next(filter(None, (_values(bundle, name) for name in SENTENCE_CONFIGS)), {})


def _sentence_settings(bundle: Bundle) -> Values:
    found = _values(bundle, PROMPTS_CONFIG) | _module_settings(bundle)
    if isinstance(prompts := _value(found, "prompts"), Mapping):
        found["prompts"] = Stated({name: text for name, text in prompts.items() if text}, found["prompts"].spot)
    if isinstance(modules := bundle.configs.get(MODULES), list):
        entries = [each for each in modules if isinstance(each, Mapping)]
        reading = [each for each in entries if not _AFTER_THE_MODEL.fullmatch(str(each.get("type")))]
        names = (re.sub(r"^sentence_transformers\..*\.", "", str(each.get("type"))) for each in reading)
        places = [[name, each.get("path")] for name, each in zip(names, reading, strict=True)]
        found["modules"] = Stated(places, Spot(MODULES))
    return found


def _with_lengths(old: Bundle, before: Values, new: Bundle, after: Values) -> ConfigReading:
    key = "max_seq_length"
    # If neither side states it, a change to the tokenizer's own limit has a finding already.
    own_limits = [_value(side.settings, "model_max_length") for side in (old, new)]
    if _value(before, key) or _value(after, key) or own_limits[0] == own_limits[1]:
        before, after = (
            values if _value(values, key) else values | _default_length(side)
            for side, values in ((old, before), (new, after))
        )
    return ConfigReading("sentence", before, after, _SENTENCE_DEFAULTS)


def _default_length(bundle: Bundle) -> Values:
    stated = (bundle.settings.get("model_max_length"), _values(bundle, MODEL_CONFIG).get("max_position_embeddings"))
    limits = [each for each in stated if each and type(each.value) is int and 0 < each.value < UNLIMITED_LENGTH]
    return {"max_seq_length": min(limits, key=lambda each: each.value)} if limits else {}
