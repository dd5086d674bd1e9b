"""The oldest releases of tokenizers and transformers that can load the files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.names import TEMPLATE_FOLDER
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, TEMPLATE_FILE, count_sentinels
from tokcompat.rules.evidence import Named
from tokcompat.rules.rule import Draft, Rule
from tokcompat.runtimes.builtin import classes
from tokcompat.runtimes.case import Case

READER_TOO_OLD = Rule(
    "reader-too-old",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="The files need a newer library than policy.readers allows, or than the repository pins.",
    why="Servers and users on the older release fail to load the tokenizer, or load it without its template.",
    before='merges are saved as "a b", and policy.readers names tokenizers 0.19',
    after='merges are saved as ["a", "b"], which takes tokenizers 0.20',
    action="Save the files with the older library, or upgrade the readers and declare it (tokcompat bump).",
)
READER_RAISED = Rule(
    "reader-raised",
    Verdict.COMPATIBLE,
    summary="The files need a newer library than before, within what policy.readers allows.",
    why="Nothing changes for the readers that the policy names, but older ones can no longer load everything.",
    before='merges are saved as "a b"',
    after='merges are saved as ["a", "b"], which takes tokenizers 0.20',
    action="If older readers matter, name them in policy.readers.",
)


class Requirement(NamedTuple):
    library: str
    version: str
    feature: str
    spot: Spot


def check(case: Case) -> Iterator[Draft]:
    if case.own.across:
        return
    old, new = list(needs(case.old)), list(needs(case.new))
    names_no_class = not (classes.declared(case.new.side_files) or MODEL_CONFIG in case.new.side_files)
    if names_no_class and case.old.legacy and CONFIG in case.new.side_files and "tokenizer_class" in case.old.settings:
        new.append(Requirement("transformers", "5.0", "A folder that names no class", Spot(CONFIG)))
    for library, oldest in (
        ("tokenizers", case.options.oldest_tokenizers),
        ("transformers", case.options.oldest_transformers),
    ):
        if library == "transformers" and case.resolved is None:
            continue
        before = max((_parsed(need.version) for need in old if need.library == library), default=())
        raised = [need for need in new if need.library == library and _parsed(need.version) > before]
        if raised:
            need = max(raised, key=lambda each: _parsed(each.version))
            allowed = _parsed(need.version) <= _parsed(oldest)
            message = f"{need.feature} needs {library} {need.version} or later"
            message += "." if allowed else f", but {library} {oldest} has to read the files."
            evidence = Named(library, sorted(each.feature for each in raised))
            yield Draft(READER_RAISED if allowed else READER_TOO_OLD, message, evidence, need.spot)


def needs(bundle: Bundle) -> Iterator[Requirement]:
    """An older release either refuses each of these or, worse, ignores it."""
    if bundle.own.format.startswith("tokenizer.json"):
        yield from (
            Requirement("tokenizers", version, feature, Spot(bundle.own.file, keys))
            for version, feature, keys in _file_features(bundle.own)
        )
    config = bundle.side_files.get(CONFIG, {})
    if config.get("tokenizer_class") == "TokenizersBackend":
        yield Requirement("transformers", "5.0", "The class TokenizersBackend", Spot(CONFIG, ("tokenizer_class",)))
    if isinstance(config.get("extra_special_tokens"), list):
        yield Requirement(
            "transformers", "5.0", "A list in extra_special_tokens", Spot(CONFIG, ("extra_special_tokens",))
        )
    sentinels = count_sentinels(config.get("additional_special_tokens"))
    if sentinels and config.get("extra_ids") not in (None, 0, sentinels):
        yield Requirement(
            "transformers",
            "5.0",
            "An extra_ids other than the number of sentinels listed",
            Spot(CONFIG, ("extra_ids",)),
        )
    for template in (bundle.templates or {}).values():
        if template.spot.file == TEMPLATE_FILE and not config.get("chat_template"):
            yield Requirement("transformers", "4.47", "A chat template in a file of its own", template.spot)
        elif template.spot.file.startswith(f"{TEMPLATE_FOLDER}/"):
            yield Requirement("transformers", "4.52", "A named chat template in a file of its own", template.spot)


def _file_features(own: Contract) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    if own.format == "tokenizer.json 2.0":
        yield "1.0", "Format 2.0 of tokenizer.json", ("version",)
    if own.merges and re.match(rb"\[\s*\[", own.merges.raw):
        yield "0.20", "Writing merges as pairs", ("model", "merges")
    if own.options.get("ignore_merges"):
        yield "0.19.1", "ignore_merges", ("model", "ignore_merges")
    if own.options.get("byte_fallback"):
        yield "0.14" if own.algorithm == "Unigram" else "0.13.3", "Byte fallback", ("model", "byte_fallback")
    for stage in ("normalizer", "pre_tokenizer", "decoder"):
        for step in flatten(own.stages.get(stage)):
            if step["type"] == "Metaspace" and "add_prefix_space" not in step:
                yield "0.19", "Metaspace without add_prefix_space", (stage,)
            elif (stage, step["type"]) == ("normalizer", "ByteLevel"):
                yield "0.20", "The ByteLevel normalizer", (stage,)
            elif step["type"] == "FixedLength":
                yield "0.21.2", "The FixedLength pre-tokenizer", (stage,)


def _parsed(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", version)), 0, 0, 0)[:3]
