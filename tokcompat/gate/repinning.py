"""The edits that `pin` makes."""

from __future__ import annotations

from contextlib import suppress

from tokcompat.core.errors import TokcompatError
from tokcompat.gate.baselines import Baselines
from tokcompat.gate.change import Change
from tokcompat.gate.sides import holds_tokenizer, same_files, side_at
from tokcompat.manifest.editor import Edits
from tokcompat.manifest.model import Entry
from tokcompat.manifest.writing import Value
from tokcompat.sources.history import is_ancestor


def pin_edits(change: Change, entry: Entry) -> Edits:
    """Pin the entry's files as the target has them. Only a merged commit survives a squash or a rebase."""
    current = side_at(change.candidate, entry.path, entry.ranks)
    if not holds_tokenizer(current):
        raise TokcompatError("There is no tokenizer here to pin.", "Correct the path in the manifest.", entry.path)
    # A folder that is being moved is still at its old path on the target.
    places = [entry.path, *([entry.pin.path] if entry.pin and entry.pin.kind == "git" else ())]
    path = next((each for each in places if same_files(side_at(change.target, each, entry.ranks), current)), None)
    if path is None or change.target.commit is None:
        raise TokcompatError(
            f"{entry.name} cannot be pinned yet: its files are not those of the target, {change.description}, and a "
            "commit that is not merged would be lost in a squash or rebase merge.",
            "Merge or push the change first, then run `tokcompat pin`.",
            entry.path,
        )
    ranks = entry.ranks
    values: dict[str, Value | None] = {
        "git": change.target.commit,
        "path": path,
        "version": str(entry.version),
        # Copied, so that a later edit to the entry's settings does not move the baseline with it.
        "pattern": ranks.pattern,
        "special_tokens": None if ranks.special_tokens is None else dict(ranks.special_tokens),
        "encoding": ranks.encoding,
    }
    keys = ("tokenizers", entry.name, "baseline")
    if entry.pin is None:
        return {keys: {key: value for key, value in values.items() if value is not None}}
    return {(*keys, key): value for key, value in (values | dict.fromkeys(("dir", "hub", "revision"))).items()}


def is_up_to_date(change: Change, entry: Entry, baselines: Baselines) -> bool:
    """Whether the pin is sound, and already has the entry's version and files."""
    pin, target = entry.pin, change.target
    if pin is None or pin.version != entry.version or not pin.states_path:
        return False
    if pin.kind == "hub":
        return True
    with suppress(TokcompatError):
        commit = baselines.snapshot(pin.name).commit if pin.kind == "git" else None
        if baselines.can_move(pin, entry.path) or (
            commit and not is_ancestor(target.repository, commit, target.commit or "")
        ):
            return False
        current = side_at(change.candidate, entry.path, entry.ranks)
        return same_files(baselines.side(pin, current, change.candidate), current)
    return False
