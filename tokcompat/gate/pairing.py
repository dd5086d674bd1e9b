"""Finds the pairs to check: each entry with its past, and the changed tokenizers that no entry covers."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.decision import Note
from tokcompat.core.names import is_template_name
from tokcompat.gate import discovery
from tokcompat.gate.change import Change
from tokcompat.gate.copies import touches_a_copy
from tokcompat.gate.files import TokenizerFiles, files_at, files_of
from tokcompat.gate.lone_templates import changed_templates, templates_among
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pairs import Pair
from tokcompat.manifest.contents import Entry, Manifest
from tokcompat.manifest.paths import flaw, is_within, normal
from tokcompat.sources.snapshot import Snapshot, join, parent


class Pairing(NamedTuple):
    change: Change
    manifests: Manifests
    pairs: Sequence[Pair]
    # Those that have to be compared.
    affected: Sequence[Pair]
    # What moved.
    notes: Sequence[Note]
    # The paths that an entry or a pair answers for.
    guarded: Container[str]


def pair_up(change: Change, manifests: Manifests) -> Pairing:
    listed = list(listed_pairs(change, manifests))
    guarded = _covered(manifests.before, change.target) | _covered(manifests.after, change.candidate)
    guarded.update(path for each in listed for path in (*each.old.real_paths, *each.new.real_paths))
    unlisted, notes = _unlisted(change, manifests, listed, guarded)
    # Where an entry is one file of a folder, its version declares that file's change, and the folder has no version.
    unlisted = [
        pair
        for pair in unlisted
        if not any(join(pair.before.path, name) in guarded for name in pair.old.differing(pair.new))
    ]
    touched = [pair for pair in listed if pair.is_touched or touches_a_copy(pair)]
    # What a job leaves lying about is checked, but does not take the place of the baselines.
    is_audit = not (touched or manifests.is_edited or change.is_proposed) and bool(listed or not unlisted)
    if manifests.error and not manifests.is_edited:
        # A manifest that was broken already stops every change that it might have a say in, but no other.
        if touched or unlisted or is_audit or _concerns_a_broken_manifest(change, manifests):
            raise manifests.error
        return Pairing(change, manifests, (), (), (), guarded)
    if is_audit:
        if change.lost and not (listed and all(pair.before.pin for pair in listed)):
            raise change.lost
        listed = [replace(pair, is_audit=True) for pair in listed]
    touched = [pair for pair in listed if pair in touched or pair.edits_corpus]
    # Any tokenizer may depend on a waiver that came or went.
    affects_all = is_audit or manifests.before.waivers.keys() != manifests.after.waivers.keys()
    guarded.update(path for each in unlisted for side in (each.old, each.new) for path in _paths_of(side))
    return Pairing(
        change, manifests, listed + unlisted, (listed if affects_all else touched) + unlisted, notes, guarded
    )


def paths_in(manifest: Manifest) -> set[str]:
    """Of the entries, their copies and their baseline folders."""
    entries = manifest.entries.values()
    folders = {each.pin.path for each in entries if each.pin and each.pin.kind == "dir"}
    copies = {copy.path for each in entries for copy in each.copies if copy.path}
    return {each.path for each in entries} | copies | folders


def unlisted_paths(snapshot: Snapshot, manifest: Manifest) -> list[str]:
    """The tokenizers and lone templates that the manifest does not mention."""
    known, skipped = paths_in(manifest), (*manifest.exclude, "**/.*/*")
    found = (files_at(snapshot, path) for path in discovery.every_tokenizer(snapshot, skipped))
    paths = [
        each.path
        for each in found
        if known.isdisjoint([each.path, *([parent(each.path)] if each.only else each.real_paths)])
    ]
    guarded = templates_in(manifest, snapshot)
    templates = templates_among(snapshot, discovery.searched_paths(snapshot, skipped, is_template_name))
    return paths + [path for path in templates if path not in guarded]


def gaps(pairing: Pairing) -> Iterator[Note]:
    """What the edits to the entries leave unchecked."""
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
            runtime = manifests.before.runtime if entry.runtime and entry.runtime.is_shared else None
            terms = replace(entry, policy=manifests.before.default_policy(entry.path), runtime=runtime)
            yield Pair(change, manifests, "new", terms, entry)
            continue
        yield Pair(change, manifests, "kept", old, entry)
        for pair in _left_behind(change, manifests, old, entry):
            yield replace(pair, after=newcomers.get(pair.after.path, pair.after))
    for name, old in before.items():
        if name not in after:
            yield Pair(change, manifests, "dropped", old, newcomers.get(old.path, old))


def _unlisted(
    change: Change, manifests: Manifests, listed: Sequence[Pair], covered: Container[str]
) -> tuple[list[Pair], list[Note]]:
    """The changed tokenizers and chat templates that no entry covers. They are checked under the shared policy."""
    before, after = manifests.before, manifests.after

    def pair(path: str, now: str) -> Pair:
        entry = before.default_entry(path)
        proposed = replace(entry, path=now, runtime=after.runtime, variables=after.variables)
        return Pair(change, manifests, "unlisted", entry, proposed)

    changed, new = discovery.changed_tokenizers(change, covered, before.exclude)
    if manifests.moves(change).changed or (before.runtime and after.runtime and before.runtime != after.runtime):
        others = (path for path in discovery.every_tokenizer(change.target, before.exclude) if path not in covered)
        changed += [path for path in others if path not in changed and not pair(path, path).has_same_files]
    with_entries = templates_in(before, change.target) | templates_in(after, change.candidate)
    templates = [path for path in changed_templates(change) if path not in with_entries]
    templates = [path for path in templates if not is_within(path, before.exclude)]
    were_there = [path for path in templates if change.target.item_at(path)]
    newly_listed = [each.after.path for each in listed if each.kind == "new"]
    pairs, sentences = [], []
    for old_paths, new_paths in ((changed, new), (were_there, [path for path in templates if path not in were_there])):
        unchanged, edited = discovery.moves(change, old_paths, new_paths, newly_listed)
        moved = unchanged | edited
        pairs += [pair(path, moved.get(path, path)) for path in old_paths]
        # A path that the target lacks has no past to protect, so the change's own `exclude` counts.
        pairs += [
            pair(path, path) for path in new_paths if path not in moved.values() and not is_within(path, after.exclude)
        ]
        sentences += [f"{path} moved to {now}, unchanged." for path, now in unchanged.items()]
        sentences += [f"{path} is taken to be {now} now." for path, now in edited.items()]
    return pairs, [Note("tokenizer-moved", "notice", sentence) for sentence in sentences]


def _concerns_a_broken_manifest(change: Change, manifests: Manifests) -> bool:
    """Its entries may be lost, so any release that moves counts, and any file whose path is written in it."""
    paths = (path for path in map(normal, manifests.words_in_broken(change)) if not flaw(path))
    items = ((change.target.item_at(path), change.candidate.item_at(path)) for path in paths)
    return any(old and old.kind != "folder" and old != new for old, new in items) or bool(
        manifests.moves(change).changed
    )


def templates_in(manifest: Manifest, snapshot: Snapshot) -> set[str]:
    """The files that could be lone templates and that a manifest guards, also behind links."""
    entries = manifest.entries.values()
    named = paths_in(manifest) | {each.chat_template for each in entries if each.chat_template}
    released = {
        join(each.pin.path, posixpath.basename(each.path)) for each in entries if each.pin and each.pin.kind == "dir"
    }
    found = [files_at(snapshot, path) for path in named | released]
    found += filter(None, (files_of(snapshot, each).override for each in entries if each.hub_from))
    return {path for files in found if files.only for path in (files.path, *files.real_paths)}


def _covered(manifest: Manifest, snapshot: Snapshot) -> set[str]:
    """What a manifest guards, both by the paths that it gives and behind their links."""
    covered = paths_in(manifest) | {each.hub_from.file for each in manifest.entries.values() if each.hub_from}
    for files in [files_at(snapshot, path) for path in covered]:
        covered.update(_paths_of(files))
    return covered


def _paths_of(files: TokenizerFiles) -> set[str]:
    return files.real_paths | {join(files.path, name) for name in files.by_name}


def _left_behind(change: Change, manifests: Manifests, old: Entry, new: Entry) -> Iterator[Pair]:
    """What an entry stops pointing at may still be in use, so an edit to it in the same change is checked too."""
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
