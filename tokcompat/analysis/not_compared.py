"""What a comparison could not look at. Unknown is not absent, so the report says so."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.findings import plain_name
from tokcompat.core.fingerprints import PART_NAMES
from tokcompat.formats import gguf
from tokcompat.formats.canonical.tables import loaded_apart
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules.rule import data
from tokcompat.runtimes.case import Case, states_added_tokens

# A rule that has found a change in a part has plainly compared it.
_RULE_OF = {
    "merges": "merges-changed",
    "flags": "token-flags-changed",
    "normalizer": "normalizer-changed",
    "pre_tokenizer": "pre-tokenizer-changed",
    "options": "model-changed",
    "decoder": "decoder-changed",
    "framing": "framing-changed",
    "length": "length-changed",
    "roles": "role-changed",
    "stop IDs": "stop-ids-changed",
    "templates": "chat-template-changed",
    "rows": "ids-exceed-embedding",
}
_NAMED_FORMAT = "the chat format, and any tokens that it sets: the config only names it"
_NO_TOKENIZER = (
    "token IDs, stop IDs and whether markers are tokens: there is no tokenizer",
    "roles: stand-ins such as <BOS> and <EOS> take their place",
)


def not_linted(side: Bundle) -> tuple[str, ...]:
    if is_lone_template(side.source):
        return _NO_TOKENIZER
    gaps = {
        "whether every ID has a row: no config or weights give the embedding's size": not (
            side.embedding.rows or side.embedding.adapter
        ),
        "whether the adapter trains its new tokens: its base model is out of reach": _lacks_base(side),
        _NAMED_FORMAT: side.source.names_its_format,
        "what the tokenizer's own code does: it is never run": side.loader.is_custom,
    }
    return (*(gap for gap, is_there in gaps.items() if is_there), *_uncached(side))


def _lacks_base(side: Bundle) -> bool:
    return bool(side.embedding.adapter and not side.source.base_vocabulary)


def not_compared(case: Case, found: Collection[str], lone: Collection[str]) -> tuple[str, ...]:
    """`found` holds the ids of the rules that have a finding, and `lone` the sides that are a chat template alone."""
    if len(lone) == 2:
        return _NO_TOKENIZER
    if lone:
        rest = "all but the default chat template: one side is a template alone, tried with the other's tokens"
        return rest, *_uncached(case.old, case.new)
    seen = {part for part, rule in _RULE_OF.items() if rule in found}
    return tuple(dict.fromkeys(_gaps(case, seen, set(found))))


def _uncached(*sides: Bundle) -> Iterator[str]:
    for source in (side.source for side in sides):
        if source.uncached:
            yield (
                f"any of {', '.join(source.uncached)} that {data(source.path)} has at {source.revision}: "
                "they are not in the cache, and offline mode is on"
            )


def no_longer_stated(case: Case, lone: Collection[str]) -> tuple[str, ...]:
    """The parts that the old side states and the new one does not, in the words that fingerprints hold."""
    if lone:
        return () if "old" in lone else (PART_NAMES["tokenizer"],)
    view = case.resolved or case.own
    lost = [name for part, name in PART_NAMES.items() if part in _unseen(view.new) - view.old.unknown]
    if case.old.side_files and case.resolved is None:
        lost.append(PART_NAMES["settings"])
    if case.old.templates and not case.new.templates and case.resolved is None:
        lost.append(PART_NAMES["templates"])
    return tuple(lost)


def _unseen(side: Contract) -> frozenset[str]:
    """What a real program does not state, a sweep of its outputs has seen."""
    return frozenset() if side.shows_unstated else side.unknown


def _rounded_away(case: Case) -> bool:
    """Whether scores differ in their last digits alone, as when transformers 4 saves the scores that it loaded."""
    view = case.resolved
    if view is None or view.shows_unstated or not (view.old.scores and view.new.scores and case.own.same_format):
        return False
    return view.new.format == "tokenizer.json" and bool(loaded_apart(view.old, view.new))


def _what_it_says(side: Contract, part: str) -> str:
    name = side.extras.get(gguf.KEY) if part == "pre_tokenizer" else None
    if not name:
        return "does not say"
    stand_in = ", so the usual pattern of that name stands in" if gguf.has_known_pattern(side) else ""
    return f"only names it, as {data(name)}{stand_in}"


def _gaps(case: Case, seen: set[str], found: set[str]) -> Iterator[str]:
    yield from _uncached(case.old, case.new)
    view = case.resolved or case.own
    for side, other in ((view.old, view.new), (view.new, view.old)):
        for part in (part for part in PART_NAMES if part in _unseen(side) - seen):
            yield f"{plain_name(PART_NAMES[part])}: the {side.format} {_what_it_says(side, part)}"
        if "added" not in side.unknown and not states_added_tokens(side, other):
            yield f"added tokens beyond the model's own pieces: the {side.format} does not say"
    if case.own.old.library.has_typed_pieces != case.own.new.library.has_typed_pieces:
        yield (
            "text with a special token, U+0085 or ▁, and combining marks under a character map: "
            "the two libraries treat these differently in any conversion"
        )
    if not found & {"scores-changed", "vocabulary-replaced"} and _rounded_away(case):
        yield (
            f"ties between cuts in transformers 5, unless it is the runtime: its {data(case.new.tokenizer_class)} "
            "reads last digits of the scores that changed, which tokenizers and transformers 4 round away"
        )
    if case.resolved is None:
        described = [side for side in (case.old, case.new) if side.side_files]
        if described or not (view.old.roles.keys() & view.new.roles.keys()) >= {"bos", "eos"}:
            parts = ", ".join(part for part in ("roles", "stop IDs") if part not in seen)
            subject = f"{parts} and settings" if parts else "settings"
            yield f"{subject}: {'only one side has' if described else 'neither side has'} a config"
    if _lacks_base(case.new):
        yield "rows for the adapter's earlier tokens: its base model is out of reach"
    if case.new.source.names_its_format:
        yield _NAMED_FORMAT
    elif (case.old.templates is None) != (case.new.templates is None) and "templates" not in seen:
        yield "chat templates: one side has nowhere to keep them"
    for bundle in (case.old, case.new) if case.resolved else ():
        if bundle.loader.is_custom:
            yield "the behaviour of custom code (auto_map): it is compared as bytes and never run"
        elif not bundle.loader.is_generic and not bundle.has_known_pipeline:
            yield f"the pipeline of the class {data(bundle.tokenizer_class)}: its settings are compared as data"
    if case.resolved and (names := case.configs_left_out()):
        yield f"the settings in {', '.join(names)}: the other side has no such config"
    for bundle in (case.old, case.new):
        for name in bundle.unread:
            yield f"the tokenizer in {data(name)}: the file's header could not be read"
    if unread := case.new.embedding.unread:
        yield f"embedding rows in {data(unread)}: the header could not be read"
    if view.tokens.fresh and not (case.new.embedding.rows or case.new.embedding.adapter) and "rows" not in seen:
        yield "embedding rows: there is no config.json with vocab_size, and no safetensors file at hand"
