"""tokenizer.json: the normalizer, pre-tokenizer and decoder."""

from tests import tiny
from tests.mutation.conversions import GPT2_PATTERN, split_then_bytes
from tests.mutation.edits.choices import obscure_character, slip_in_pattern
from tests.mutation.edits.registry import breaking, conditional
from tests.mutation.sides import require
from tests.mutation.spelling import around

LIST_KEYS = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "decoder": "decoders"}
_NORMALIZERS = (
    *({"type": name} for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt")),
    {"type": "Strip", "strip_left": False, "strip_right": True},
    {"type": "Prepend", "prepend": " "},
)
_PRE_TOKENIZERS = (
    {"type": "Digits", "individual_digits": True},
    {"type": "Digits", "individual_digits": False},
    {"type": "Punctuation", "behavior": "Isolated"},
    {"type": "WhitespaceSplit"},
    {"type": "UnicodeScripts"},
    {"type": "CharDelimiterSplit", "delimiter": "_"},
)
_RARE_PATTERNS = (
    (r"\d{7,}", "12345678"),
    (r"(?<=q)x(?=z)", "qxz"),
    (r"\p{Ogham}", "ᚁ"),
    (r" {9,}", " " * 9),
    (r"colou?r(ed|ing)", "colouring"),
    (r"[\x{10400}-\x{10427}]", "𐐀"),
    (r"^Re: ", "Re: the"),
    (r"\.{4}\z", "the...."),
)


def steps(component, stage):
    if component and component["type"] == "Sequence":
        return [step for each in component[LIST_KEYS[stage]] for step in steps(each, stage)]
    return [component] if component else []


def set_steps(copy, stage, new):
    copy.main[stage] = {"type": "Sequence", LIST_KEYS[stage]: new} if len(new) > 1 else next(iter(new), None)


def steps_of(copy, stage):
    return steps(copy.main[stage], stage)


def _prepend(copy, stage, step):
    set_steps(copy, stage, [step, *steps_of(copy, stage)])


def _drop_step(copy, stage):
    found = steps_of(copy, stage)
    found.remove(copy.pick(found))
    set_steps(copy, stage, found)


def _flip_flag(copy, stage):
    found = [(step, key) for step in steps_of(copy, stage) for key in step]
    step, key = copy.pick((step, key) for step, key in found if isinstance(step[key], bool) or key == "strip_accents")
    step[key] = step[key] is False


def _replace(kind, pattern, content):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


@breaking("json")
def add_normalizer(copy):
    _prepend(copy, "normalizer", dict(copy.pick(_NORMALIZERS)))


@breaking("json")
def normalize_one_character(copy):
    character = obscure_character(copy)
    _prepend(copy, "normalizer", _replace("String", character, copy.pick(["", "a", " "])))
    return around(character)


@breaking("json")
def normalize_rare_pattern(copy):
    pattern, text = copy.pick(_RARE_PATTERNS)
    _prepend(copy, "normalizer", _replace("Regex", pattern, "a"))
    return around(text)


@breaking("json")
def drop_normalizer_step(copy):
    _drop_step(copy, "normalizer")


@breaking("json")
def flip_normalizer_flag(copy):
    _flip_flag(copy, "normalizer")


@breaking("json")
def reverse_steps(copy):
    stage = copy.pick(stage for stage in ("normalizer", "pre_tokenizer") if len(steps_of(copy, stage)) > 1)
    set_steps(copy, stage, steps_of(copy, stage)[::-1])


@breaking("json")
def add_pre_tokenizer(copy):
    _prepend(copy, "pre_tokenizer", dict(copy.pick(_PRE_TOKENIZERS)))
    return ["snake_case __init__", "abc你好def", "a1 10 100b"]


@breaking("json")
def split_on_one_character(copy):
    character, behavior = obscure_character(copy), copy.pick(["Removed", "Isolated", "MergedWithNext"])
    _prepend(
        copy,
        "pre_tokenizer",
        {"type": "Split", "pattern": {"String": character}, "behavior": behavior, "invert": False},
    )
    return around(character)


@breaking("json")
def drop_pre_tokenizer_step(copy):
    _drop_step(copy, "pre_tokenizer")


@breaking("json")
def flip_pre_tokenizer_flag(copy):
    _flip_flag(copy, "pre_tokenizer")


@breaking("json")
def change_prepend_scheme(copy):
    step = copy.pick(step for step in steps_of(copy, "pre_tokenizer") if step["type"] == "Metaspace")
    schemes = [each for each in ("always", "first", "never") if each != step.get("prepend_scheme", "always")]
    step.pop("add_prefix_space", None)
    step["prepend_scheme"] = copy.pick(schemes)


def spell_out_pattern(copy):
    found = steps_of(copy, "pre_tokenizer")
    require(found and found[-1] == {**found[-1], "type": "ByteLevel", "add_prefix_space": False})
    if found[-1].get("use_regex", True):
        set_steps(copy, "pre_tokenizer", found[:-1] + split_then_bytes(GPT2_PATTERN)["pretokenizers"])


@breaking("json")
def change_pattern_alternative(copy):
    spell_out_pattern(copy)
    pattern = copy.pick(
        step["pattern"] for step in steps_of(copy, "pre_tokenizer") if "Regex" in step.get("pattern", ())
    )
    pattern["Regex"], texts = slip_in_pattern(copy, pattern["Regex"])
    return texts


@breaking("json", once=True)
def replace_byte_level_with_metaspace(copy):
    require(any(step["type"] == "ByteLevel" for step in steps_of(copy, "pre_tokenizer")))
    copy.main["pre_tokenizer"] = dict(tiny.METASPACE)


@conditional("json")
def drop_decoder_step(copy):
    _drop_step(copy, "decoder")


@conditional("json")
def flip_decoder_flag(copy):
    _flip_flag(copy, "decoder")


@conditional("json")
def decode_one_string_differently(copy):
    text = copy.pick(["é", "10", "q", "park", "你", "!"])
    set_steps(copy, "decoder", [*require(steps_of(copy, "decoder")), _replace("String", text, "?")])
    return around(text)
