"""Finds the pairs to check: each entry with its past, and the changed tokenizers that no entry covers."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.decision import Note
from tokcompat.core.findings import Location
from tokcompat.gate import discovery
from tokcompat.gate.change import Change
from tokcompat.gate.copies import touches_a_copy
from tokcompat.gate.files import files_at
from tokcompat.gate.left_behind import left_behind
from tokcompat.gate.lone_templates import changed_templates
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pairs import Pair
from tokcompat.gate.upgrades import moves_shared_runtime, unfollowed_upgrade
from tokcompat.manifest.model import Entry, Manifest
from tokcompat.manifest.paths import is_within
from tokcompat.manifest.version import FIRST
from tokcompat.sources.names import is_named_like_tokenizer_file
from tokcompat.sources.snapshot import Snapshot, join


class Pairing(NamedTuple):
    change: Change
    manifests: Manifests
    pairs: Sequence[Pair]
    # Those that have to be compared.
    affected: Sequence[Pair]
    # What moved, and what no pair covers.
    notes: Sequence[Note]


def pair_up(change: Change, manifests: Manifests) -> Pairing:
    listed = list(listed_pairs(change, manifests))
    unlisted, notes = _unlisted(change, manifests, listed)
    notes += _uncovered_templates(change, manifests)
    pairs = listed + unlisted
    touched = [pair for pair in pairs if pair.is_touched or touches_a_copy(pair)]
    notes += unfollowed_upgrade(change, manifests, listed)
    is_audit = not (touched or manifests.is_edited or change.is_proposed)
    if manifests.error and not manifests.is_edited:
        # A manifest that was broken already stops every change to a tokenizer, but no other.
        if touched or is_audit:
            raise manifests.error
        return Pairing(change, manifests, (), (), ())
    if is_audit:
        if change.lost and not (pairs and all(pair.before.pin for pair in pairs)):
            raise change.lost
        pairs = [replace(pair, is_audit=True) for pair in pairs]
    # Any tokenizer may depend on a waiver that came or went.
    affects_all = is_audit or manifests.before.waivers.keys() != manifests.after.waivers.keys()
    return Pairing(change, manifests, pairs, pairs if affects_all else touched, notes)


def paths_in(manifest: Manifest) -> set[str]:
    """Of the entries, their copies and their baseline folders."""
    entries = manifest.entries.values()
    folders = {each.pin.path for each in entries if each.pin and each.pin.kind == "dir"}
    copies = {copy.path for each in entries for copy in each.copies if copy.path}
    return {each.path for each in entries} | copies | folders


def gaps(pairing: Pairing) -> Iterator[Note]:
    """What the edits to the entries leave unchecked."""
    moved = [pair for pair in pairing.pairs if pair.kind == "kept" and pair.before.path != pair.after.path]
    covered = _covered(pairing.manifests.after, pairing.change.candidate) if moved else set()
    # An entry that moves or narrows can leave files behind, which the next change could then edit unchecked.
    for pair in moved:
        behind = files_at(pairing.change.candidate, pair.before.path)
        loose = sorted(filter(is_named_like_tokenizer_file, behind.real_paths - covered))
        if loose and behind.holds_tokenizer:
            message = f"Once this is merged, no entry guards {', '.join(loose[:5])}. Delete what is no longer used."
            yield pair.note("left-unguarded", message, "path", leads=True)
    # A new entry beside a dropped one is usually a rename, which must not look as if it had been compared.
    dropped = [pair for pair in pairing.pairs if pair.kind == "dropped"]
    for pair in pairing.pairs if dropped else ():
        has_no_past = pair.kind == "new" and pair.after.pin is None and pair.old.is_empty
        if has_no_past and not any(each.old.same_as(pair.new) for each in dropped):
            message = (
                f"{pair.name} is new, differs from the dropped {dropped[0].name}, and was compared with nothing. "
                f"If it is the same tokenizer, give it a baseline with `path: {dropped[0].before.path}`."
            )
            yield pair.note("nothing-to-compare", message, "path", leads=True)


def listed_pairs(change: Change, manifests: Manifests) -> Iterator[Pair]:
    """Files that lose their entry stay under the target's terms. Only a new entry at their path can version them."""
    before, after = manifests.before.entries, manifests.after.entries
    newcomers = {entry.path: entry for name, entry in after.items() if name not in before}
    for name, entry in after.items():
        old = before.get(name)
        if old is None:
            runtime = manifests.before.runtime if manifests.guards_all else None
            yield Pair(change, manifests, "new", replace(entry, policy=manifests.before.policy, runtime=runtime), entry)
            continue
        yield Pair(change, manifests, "kept", old, entry)
        for pair in left_behind(change, manifests, old, entry):
            yield replace(pair, after=newcomers.get(pair.after.path, pair.after))
    for name, old in before.items():
        if name not in after:
            yield Pair(change, manifests, "dropped", old, newcomers.get(old.path, old))


def _unlisted(change: Change, manifests: Manifests, listed: Sequence[Pair]) -> tuple[list[Pair], list[Note]]:
    """They get a warning, unless every tokenizer is guarded. Then they are checked."""

    def pair(path: str, now: str) -> Pair:
        entry = Entry(path, path, FIRST, policy=manifests.before.policy, runtime=manifests.before.runtime)
        return Pair(change, manifests, "unlisted", entry, replace(entry, path=now, runtime=manifests.after.runtime))

    covered = _covered(manifests.before, change.target) | _covered(manifests.after, change.candidate)
    covered.update(path for each in listed for path in (*each.old.real_paths, *each.new.real_paths))
    changed, new = discovery.changed_tokenizers(
        change, covered, manifests.before.exclude, thorough=manifests.guards_all
    )
    if not manifests.guards_all:
        message = (
            f"This tokenizer changed, but no entry in {manifests.after.path} covers it, so it was not checked. "
            "`tokcompat init --add` adds one."
        )
        return [], [Note("tokenizer-not-covered", "warning", message, Location(path)) for path in (*changed, *new)]
    if moves_shared_runtime(change, manifests):
        every = discovery.every_tokenizer(change.target, manifests.before.exclude)
        changed += [path for path in every if path not in {*covered, *changed}]
    newly_listed = [each.after.path for each in listed if each.kind == "new"]
    unchanged, edited = discovery.moves(change, changed, new, newly_listed)
    pairs = [pair(path, edited.get(path, path)) for path in changed if path not in unchanged]
    pairs += [pair(path, path) for path in new if path not in edited.values()]
    moves = [f"The tokenizer at {path} moved to {now}, unchanged." for path, now in unchanged.items()]
    moves += [f"The tokenizer at {path} is taken to be {now} now." for path, now in edited.items()]
    return pairs, [Note("tokenizer-moved", "notice", message) for message in moves]


def _uncovered_templates(change: Change, manifests: Manifests) -> Iterator[Note]:
    """Even where every tokenizer is guarded, a lone template is checked only once it has an entry."""
    covered = templates_in(manifests.before, change.target) | templates_in(manifests.after, change.candidate)
    command = "tokcompat init --add" if manifests.after.tree else "tokcompat init"
    message = f"This chat template changed, but no entry covers it, so it was not checked. `{command}` adds one."
    for path in changed_templates(change):
        if path not in covered and not is_within(path, manifests.before.exclude):
            yield Note("template-not-covered", "warning", message, Location(path))


def templates_in(manifest: Manifest, snapshot: Snapshot) -> set[str]:
    """The files that could be lone templates and that a manifest guards, also behind links."""
    entries = manifest.entries.values()
    named = paths_in(manifest) | {each.chat_template for each in entries if each.chat_template}
    released = {
        join(each.pin.path, posixpath.basename(each.path)) for each in entries if each.pin and each.pin.kind == "dir"
    }
    found = (files_at(snapshot, path) for path in named | released)
    return {path for files in found if files.only for path in (files.path, *files.real_paths)}


def _covered(manifest: Manifest, snapshot: Snapshot) -> set[str]:
    """What a manifest guards, both by the paths that it gives and behind their links."""
    covered = paths_in(manifest)
    for files in [files_at(snapshot, path) for path in covered]:
        covered.update(files.real_paths, (join(files.path, name) for name in files.by_name))
    return covered
