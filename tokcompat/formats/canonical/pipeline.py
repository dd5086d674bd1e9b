"""The canonical form of the stages around the model: two spellings of one behaviour become the same steps.

A component or field that is not known here is kept as it is, so that a change to it still shows.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from tokcompat.core.contract import Contract
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.canonical.stand_ins import Step as Step

_CHILDREN = ("normalizers", "pretokenizers", "processors", "decoders")
_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
# Running one of these twice in a row changes nothing more.
_IDEMPOTENT = {"Lowercase", "StripAccents", "Strip", "WhitespaceSplit", "Whitespace", "Punctuation", "Digits", "Fuse"}


def flatten(component: object) -> Iterator[Step]:
    """The components of a stage in order, with nested and empty sequences opened out."""
    if not isinstance(component, Mapping):
        return
    children = next((component[key] for key in _CHILDREN if isinstance(component.get(key), list)), None)
    if children is None:
        yield {**component, "type": str(component.get("type"))}
    else:
        for child in children:
            yield from flatten(child)


def is_byte_level(contract: Contract) -> bool:
    stages = (contract.stages.get("normalizer"), contract.stages.get("pre_tokenizer"))
    stated = any(step["type"] == "ByteLevel" for stage in stages for step in flatten(stage))
    return stated or bool(contract.options.get("byte_level"))


def normalizer(contract: Contract) -> list[Step]:
    steps: list[Step] = [{"type": "Uppercase"}] if contract.upper_case else []
    for step in _rewritten(contract.stages.get("normalizer"), _normalizer_steps):
        if steps and step["type"] in _UNICODE_FORMS and steps[-1]["type"] in _UNICODE_FORMS and len(steps[-1]) == 1:
            # Compatibility mappings cannot be undone, and the last form decides on composition.
            compatibility = "K" if "K" in steps.pop()["type"] + step["type"] else ""
            step = {**step, "type": f"NF{compatibility}{step['type'][-1]}"}
        steps.append(step)
    return steps


def pre_tokenizer(contract: Contract) -> list[Step]:
    """Format 2.0 spreads over three places what format 1.0 holds in one."""
    steps = _rewritten(contract.stages.get("piece_normalizer"), _piece_normalizer_steps)
    steps += _rewritten(contract.stages.get("pre_tokenizer"), _pre_tokenizer_steps)
    return [*steps, {"type": "ByteLevel"}] if contract.options.get("byte_level") else steps


def cutting(contract: Contract) -> list[Step]:
    """The steps that a text goes through before the model sees it."""
    return normalizer(contract) + pre_tokenizer(contract)


def decoder(contract: Contract) -> list[Step]:
    stage = contract.stages.get("decoder")
    steps = _rewritten(stage, _decoder_steps) if stage is not None else [{"type": "JoinWithSpaces"}]
    if steps and steps[-1] == {"type": "Fuse"}:
        steps.pop()
    return [*steps, {"type": "CleanUpSpaces"}] if contract.clean_up else steps


def unicode_form(contract: Contract) -> str:
    """NFC, NFD, NFKC, NFKD or "none", as the EMEP flow counts them."""
    forms = []
    for step in normalizer(contract):
        if step["type"] in _UNICODE_FORMS:
            forms.append(step["type"])
        elif step["type"] == "Precompiled":
            forms.append("NFKC")
        elif step["type"] in ("StripAccents", "StripMarks"):
            forms.append("NFD")
    return f"NF{'K' if 'K' in ''.join(forms) else ''}{forms[-1][-1]}" if forms else "none"


def _rewritten(stage: object, rewrite: Callable[[Step], list[Step]]) -> list[Step]:
    steps: list[Step] = []
    for step in (each for component in flatten(stage) for each in rewrite(component)):
        if not (steps and step == steps[-1] and step["type"] in _IDEMPOTENT):
            steps.append(step)
    return steps


def _rest(step: Step, *known: str) -> list[Step]:
    """The fields of a component that its canonical steps leave out and that might matter."""
    unknown = {key: value for key, value in step.items() if key not in ("type", *known)}
    return [{"type": f"{step['type']} fields", **unknown}] if unknown else []


def _pattern(pattern: object) -> object:
    regex = pattern.get("Regex") if isinstance(pattern, Mapping) else None
    if isinstance(regex, Mapping) and (regex.get("syntax") == "oniguruma" or regex.get("pattern") in stand_ins.TOTAL):
        regex = regex.get("pattern")
    if not isinstance(regex, str):
        return pattern
    if re.fullmatch(r"([^\\^$.|?*+()\[\]{}]|\\[^\w<>])+", regex):
        return {"String": re.sub(r"\\(.)", r"\1", regex, flags=re.S)}
    return {"Regex": regex}


def _split(pattern: object, behavior: object, invert: bool = False) -> Step:
    pattern = _pattern(pattern)
    if behavior == "Removed" and invert and pattern in [{"Regex": total} for total in stand_ins.TOTAL]:
        behavior = "Isolated"
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert and behavior != "Isolated"}


def _prepend_scheme(step: Step) -> object:
    return "never" if step.get("add_prefix_space") is False else step.get("prepend_scheme", "always")


def _normalizer_steps(step: Step) -> list[Step]:
    kind = step["type"]
    if kind == "BertNormalizer":
        strips = step.get("lowercase") if step.get("strip_accents") is None else step["strip_accents"]
        switches = {
            "CleanText": step.get("clean_text"),
            "SpaceChinese": step.get("handle_chinese_chars"),
            "NFD": strips,
            "StripMarks": strips,
            "Lowercase": step.get("lowercase"),
        }
        known = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
        return [{"type": name} for name, on in switches.items() if on] + _rest(step, *known)
    if kind == "Replace":
        step = {**step, "pattern": _pattern(step.get("pattern"))}
    no_ops = (
        {"type": "Strip", "strip_left": False, "strip_right": False},
        {"type": "Prepend", "prepend": ""},
        # Replacing a longer string by itself still moves offsets, by which Metaspace finds the first word.
        {"type": "Replace", "pattern": {"String": step.get("content")}, "content": str(step.get("content"))[:1]},
    )
    return [] if step in no_ops else [step]


def _piece_normalizer_steps(step: Step) -> list[Step]:
    if step["type"] != "Metaspace" or step.get("whitespace_match") not in ("only_space", "any_unicode"):
        return [step]
    metaspace = {"type": "Metaspace", "replacement": step.get("replacement"), "prepend_scheme": step.get("prepend")}
    words = [{"type": "WhitespaceSplit"}] if step["whitespace_match"] == "any_unicode" else []
    return [*words, metaspace, *_rest(step, "replacement", "prepend", "whitespace_match")]


def _pre_tokenizer_steps(step: Step) -> list[Step]:
    kind = step["type"]
    if kind == "ByteLevel":
        steps: list[Step] = [{"type": "PrefixSpace"}] if step.get("add_prefix_space") else []
        steps += [_split({"Regex": stand_ins.GPT2}, "Isolated")] if step.get("use_regex", True) else []
        return [*steps, {"type": "ByteLevel"}, *_rest(step, "add_prefix_space", "use_regex", "trim_offsets")]
    if kind == "Metaspace":
        mark = step.get("replacement")
        steps = [{"type": kind, "replacement": mark, "prepend_scheme": _prepend_scheme(step)}]
        steps += [_split({"String": mark}, "MergedWithNext")] if step.get("split") is not False else []
        return steps + _rest(step, "replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split")
    if kind == "Split":
        split = _split(step.get("pattern"), step.get("behavior", "Isolated"), bool(step.get("invert")))
        return [split, *_rest(step, "pattern", "behavior", "invert")]
    if kind == "CharDelimiterSplit":
        return [_split({"String": step.get("delimiter")}, "Removed"), *_rest(step, "delimiter")]
    if kind == "BertPreTokenizer":
        return [{"type": "WhitespaceSplit"}, {"type": "Punctuation", "behavior": "Isolated"}, *_rest(step)]
    return [{"behavior": "Isolated", **step} if kind == "Punctuation" else step]


def _decoder_steps(step: Step) -> list[Step]:
    kind = step["type"]
    if kind == "ByteLevel":
        return [{"type": kind}, *_rest(step, "add_prefix_space", "use_regex", "trim_offsets")]
    if kind == "Metaspace":
        canonical = {"type": kind, "replacement": step.get("replacement"), "strips": _prepend_scheme(step) != "never"}
        return [canonical, *_rest(step, "replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split")]
    return [{**step, "pattern": _pattern(step.get("pattern"))} if kind == "Replace" else step]
