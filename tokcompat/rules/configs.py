"""The configs around the tokenizer: generation, processors, sentence-transformers, and the loader's switches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from tokcompat.core.contract import Spot
from tokcompat.core.fingerprints import KeyChanged
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.rules.config_keys import RECUTS, Effect, effect_of
from tokcompat.rules.rule import UNPROVEN_CHANGE, Draft, changes
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.interface import ConfigReading

_ACTION = "Restore the setting, or evaluate the model with the new one and declare it (tokcompat bump)."
# Lists whose order means nothing.
_SETS = ("stop_strings", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids")
# Lists of (position, ID) or (IDs, bias), and which member holds the IDs.
_PAIRS = {"forced_decoder_ids": 1, "sequence_bias": 0}


def check(case: Case) -> Iterator[Draft]:
    if case.old.source.only is not None or case.new.source.only is not None:
        return
    by_effect: dict[Effect, list[tuple[KeyChanged, Spot]]] = {}
    for reading in case.config_readings():
        for effect, row, spot in _changes(case, reading):
            if all(row != seen for seen, _ in by_effect.setdefault(effect, [])):
                by_effect[effect].append((row, spot))
    for effect, entries in by_effect.items():
        rows = [row for row, _ in entries]
        unproven = effect.rule is UNPROVEN_CHANGE
        yield Draft(
            effect.rule,
            effect.message,
            rows,
            entries[0][1],
            samples=changes(map(_narrowed, rows)),
            count=len(rows),
            unproven=unproven,
            action=None if unproven else _ACTION,
            at_worst=Verdict.INCOMPATIBLE if effect is RECUTS else None,
            apart=True,
        )


def _changes(case: Case, reading: ConfigReading) -> Iterator[tuple[Effect, KeyChanged, Spot]]:
    for key in sorted(reading.old.keys() | reading.new.keys()):
        old, new = (
            side[key].value if key in side else reading.defaults.get(key) for side in (reading.old, reading.new)
        )
        old, new = _canonical(key, old), _canonical(key, new)
        if old == new or (effect := effect_of(reading.kind, key)) is None:
            continue
        follow = (case.resolved or case.own).tokens.follow
        if not (effect.names_ids and _canonical(key, _followed(old, follow, _PAIRS.get(key))) == new):
            spot = reading.new[key].spot if key in reading.new else Spot(reading.old[key].spot.file)
            yield effect, KeyChanged(key, old, new), spot


def _canonical(key: str, value: Json) -> Json:
    if value in ("", [], {}):
        return None
    if key in _SETS and value is not None:
        members = {repr(each): each for each in (value if isinstance(value, list) else [value])}
        return [members[name] for name in sorted(members, key=lambda name: (len(name), name))]
    return value


def _followed(value: Json, follow: Callable[[Json], Json], member: int | None = None) -> Json:
    if isinstance(value, Mapping):
        return {key: _followed(each, follow) for key, each in value.items()}
    if not isinstance(value, list):
        return value if isinstance(value, bool) else follow(value)
    if member is not None and all(isinstance(pair, list) for pair in value):
        return [[_followed(each, follow) if at == member else each for at, each in enumerate(pair)] for pair in value]
    return [_followed(each, follow) for each in value]


def _narrowed(row: KeyChanged) -> tuple[str, object, object]:
    """Of two long lists or tables, only what differs, since a sample is cut short."""
    key, old, new = row
    if isinstance(old, dict) and isinstance(new, dict):
        names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        return key, {name: old.get(name) for name in names}, {name: new.get(name) for name in names}
    if key in _SETS and old and new:
        shared = set(map(repr, old)) & set(map(repr, new))
        gone, come = ([each for each in side if repr(each) not in shared] for side in (old, new))
        return f"{key} (in part)" if shared else key, gone, come
    return row
