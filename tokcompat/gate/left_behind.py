"""What an entry stops pointing at may still be in use, so an edit to it in the same change is checked too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcompat.gate.change import Change
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pairs import Pair
from tokcompat.gate.served import files_of
from tokcompat.manifest.model import Entry


def left_behind(change: Change, manifests: Manifests, old: Entry, new: Entry) -> Iterator[Pair]:
    parts = []
    if (
        old.chat_template
        and old.chat_template != new.chat_template
        and not _still_overrides(manifests, old.chat_template)
    ):
        template = Entry(old.name, old.chat_template, old.version, policy=old.policy)
        parts.append((template, template))
    if old.path != new.path:
        # The override is a part of its own, and a pin that has it would find it missing here.
        rest = replace(old, chat_template=None, pin=None) if old.chat_template else old
        if now := _under_old_keys(change, rest, new):
            parts.append((rest, now))
    pairs = (Pair(change, manifests, "left-behind", before, after) for before, after in parts)
    return (pair for pair in pairs if not pair.has_same_files and pair.new.holds_tokenizer)


def _still_overrides(manifests: Manifests, path: str) -> bool:
    """Whether another entry has this template before and after the change, and so answers for it."""
    before, after = manifests.before.entries, manifests.after.entries
    return any(before[name].chat_template == after[name].chat_template == path for name in before.keys() & after.keys())


def _under_old_keys(change: Change, old: Entry, new: Entry) -> Entry | None:
    """The old entry as the candidate's deploy file fills it in. None if that gives the model which the new one has."""
    if old.hub_from is None:
        return old
    followed, model = (files_of(change.candidate, entry).model for entry in (new, old))
    if model:
        return None if model == followed else old
    # With the key for the revision gone, whatever still reads these keys serves the default branch. Nothing in the
    # file tells a key that was renamed from a decoy.
    by_name = replace(old, hub_from=old.hub_from._replace(revision=None))
    model = files_of(change.candidate, by_name).model
    return None if model and model == followed else by_name
