"""The quick pass for the usual commit, which has nothing to do with a tokenizer.

It goes by names, object ids and the first bytes of changed files, and leaves anything doubtful to the full check.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from tokcompat.core import limits
from tokcompat.core.decision import Note, Outcome, Report
from tokcompat.core.errors import BrokenFile
from tokcompat.gate.change import Change
from tokcompat.manifest import document, paths
from tokcompat.manifest.hub_models import hub_from_of, path_of
from tokcompat.sources.members import could_be_custom_code, differing, members
from tokcompat.sources.names import (
    could_be_included,
    could_be_tokenizer_file,
    could_hold_settings,
    is_dependency_file,
    is_named_like_tokenizer_file,
    is_template_name,
    why_unread,
)
from tokcompat.sources.snapshot import Item, Snapshot

_DVC = (".dvc", "dvc.lock")


def pass_if_unrelated(change: Change) -> Report | None:
    if not change.is_proposed or change.lost or changed_pointers(change):
        return None
    try:
        report = _by_names_and_ids(change)
    except BrokenFile:
        return None
    if report and any(map(is_template_name, change.candidate.changes)):
        from tokcompat.gate.lone_templates import changed_templates

        report = None if changed_templates(change) else report
    return None if report is None or unjudged_files(change) else report


def of_interest(change: Change) -> Change:
    """Lists only the changes that the full check may look for. It still sees any other at a path that it is led to."""
    found = {*changed_pointers(change), *unjudged_files(change)}
    tests = (found.__contains__, is_template_name, is_dependency_file, partial(_could_be_member, change))
    paths = (path for path in change.candidate.changes if any(test(path) for test in tests))
    return change._replace(candidate=change.candidate.naming_only(paths))


def changed_pointers(change: Change) -> dict[str, Item]:
    """The links, submodules and DVC files that the change writes."""
    written = ((path, item) for path, item in change.candidate.changes.items() if item)
    return {path: item for path, item in written if item.kind in ("link", "submodule") or path.endswith(_DVC)}


def unjudged_files(change: Change) -> dict[str, str]:
    """The changed files that matter and that cannot be judged as they are, each with the reason."""
    reasons = {path: why_unread(path) for path in change.candidate.changes}
    if settings := [path for path, reason in reasons.items() if not reason and could_hold_settings(path)]:
        from tokcompat.gate.not_checked import unjudged_content

        reasons |= {path: unjudged_content(change, path) for path in settings}
    return {path: reason for path, reason in reasons.items() if reason}


def no_manifest_note(path: str) -> Note:
    message = f"There is no {path}, so no version can declare a change. Run `tokcompat init` to write one."
    return Note("no-manifest", "notice", message)


def _by_names_and_ids(change: Change) -> Report | None:
    path = change.checkout.manifest_path
    found = change.target.resolve(path)
    if found != change.candidate.resolve(path):
        return None
    if found is None:
        if change.checkout.manifest_named or _may_touch_any_tokenizer(change) or _moves_a_release(change, None):
            return None
        return Report("check", notes=(no_manifest_note(path),), target=change.description)
    if found[1].kind != "file" or _may_touch_any_tokenizer(change):
        return None
    manifest = _unvalidated(change.target, path)
    entries = _field(manifest, "tokenizers")
    if not isinstance(entries, dict) or not all(_is_untouched(change, entry) for entry in entries.values()):
        return None
    if _moves_a_release(change, manifest):
        return None
    outcomes = (
        Outcome(name, path_of(entry), passed=True, version=entry["version"].lstrip("vV"))
        for name, entry in entries.items()
    )
    return Report("check", tuple(outcomes), target=change.description)


def _unvalidated(snapshot: Snapshot, path: str) -> Any:
    """A manifest was validated when it landed, and importing the validator would cost more than all the rest."""
    found = snapshot.resolve(path)
    content = snapshot.repository.content(found[1].oid) if found and found[1].oid else b""
    # One that is too large or not UTF-8 is left to the full check.
    text = content.decode("utf-8", "surrogateescape") if len(content) <= limits.MANIFEST_BYTES else ""
    return document.plain(document.parse(text, path))


def _may_touch_any_tokenizer(change: Change) -> bool:
    doubtful = [path for path in change.candidate.changes if _could_be_member(change, path)]
    if not doubtful or any(map(is_named_like_tokenizer_file, doubtful)):
        return bool(doubtful)
    from tokcompat.gate.plain_files import worth_a_search

    return bool(worth_a_search(change, doubtful))


def _could_be_member(change: Change, path: str) -> bool:
    return could_be_tokenizer_file(path) or could_be_custom_code(change.candidate, path)


def _is_untouched(change: Change, entry: Any) -> bool:
    if not isinstance(_field(entry, "version"), str):
        return False
    if any(_edits_corpus(change, glob) for glob in _texts(entry, "corpus")):
        return False
    copies = [_field(copy, "path") for copy in _copies(entry)]
    others = (_field(_field(entry, "baseline"), "dir"), entry.get("chat_template"), *copies)
    if not all(_has_same_files(change, path) for path in others if path is not None):
        return False
    return _deploys_same_model(change, entry) if "hub_from" in entry else _has_same_files(change, entry.get("path"))


def _has_same_files(change: Change, path: Any) -> bool:
    if not isinstance(path, str) or paths.flaw(path):
        return False
    return not differing(members(change.target, paths.normal(path)), members(change.candidate, paths.normal(path)))


def _edits_corpus(change: Change, glob: str) -> bool:
    # Matching takes an import, so only the paths that start as the glob does are tried.
    start = re.split(r"[*?\[]", glob)[0].removesuffix(".")
    nearby = (path for path in change.candidate.changes if path.startswith(start) or start.startswith(path))
    return any(paths.is_within(path, [glob]) or start.startswith(path) for path in nearby)


def _deploys_same_model(change: Change, entry: Any) -> bool:
    written = entry["hub_from"]
    is_text = isinstance(written, dict) and all(isinstance(value, str) for value in written.values())
    keys = hub_from_of(entry) if is_text and written.keys() >= {"file", "name"} else None
    if keys is None or paths.flaw(keys.file):
        return False
    if _has_same_files(change, keys.file):
        return True
    from tokcompat.gate.deploy_files import deployed

    return deployed(change.target, keys).model == deployed(change.candidate, keys).model


def _moves_a_release(change: Change, manifest: Any) -> bool:
    """Whether the dependency files now install other releases. They are read only if the change may edit one."""
    entries = (_field(manifest, "tokenizers") or {}).values()
    owners = [manifest, *entries, *(copy for entry in entries for copy in _copies(entry))]
    # The name of a program is the path of no file.
    named = frozenset(path for owner in owners for path in _texts(owner, "runtime"))
    sides = change.target, change.candidate
    edits_named = any(sides[0].resolve(path) != sides[1].resolve(path) for path in named)
    if not edits_named and not any(_may_want_a_release(change, path) for path in change.candidate.changes):
        return False
    from tokcompat.gate.dependencies import Dependencies, moves

    found = moves(*(Dependencies(side, _texts(manifest, "exclude"), named) for side in sides))
    return bool(found.changed or found.not_checked)


def _may_want_a_release(change: Change, path: str) -> bool:
    if is_dependency_file(path) or not could_be_included(path):
        return is_dependency_file(path)
    from tokcompat.formats.dependency_files import may_want, text_of
    from tokcompat.sources.tracked import head_at

    sides = change.target, change.candidate
    return any(may_want(text_of(head_at(side, path, limits.DEPLOY_FILE_BYTES))) for side in sides)


def _texts(mapping: Any, key: str) -> tuple[str, ...]:
    """The paths under a key that takes one or a list."""
    value = _field(mapping, key)
    return tuple(
        paths.normal(each.strip()) for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
    )


def _copies(entry: Any) -> list[Any]:
    copies = _field(entry, "copies")
    return copies if isinstance(copies, list) else []


def _field(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None
