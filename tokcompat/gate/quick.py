"""The quick pass for the usual commit, which has nothing to do with a tokenizer.

It goes by names, object ids and the first bytes of changed files, and leaves anything doubtful to the full check.
"""

from __future__ import annotations

from typing import Any

from tokcompat.core import limits
from tokcompat.core.decision import Note, Outcome, Report
from tokcompat.core.errors import BrokenFile
from tokcompat.gate.change import Change
from tokcompat.manifest import document, paths
from tokcompat.manifest.hub_models import hub_from_of, path_of
from tokcompat.sources.members import could_be_custom_code, differing, members
from tokcompat.sources.names import (
    could_be_tokenizer_file,
    is_named_like_lock_file,
    is_named_like_tokenizer_file,
    is_template_name,
)
from tokcompat.sources.snapshot import Item


def pass_if_unrelated(change: Change) -> Report | None:
    if not change.is_proposed or change.lost or changed_pointers(change):
        return None
    try:
        report = _by_names_and_ids(change)
    except BrokenFile:
        return None
    if report and any(map(is_template_name, change.candidate.changes)):
        from tokcompat.gate.lone_templates import changed_templates

        return None if changed_templates(change) else report
    return report


def of_interest(change: Change) -> Change:
    """Lists only the changes that the full check may look for. It still sees any other at a path that it is led to."""
    pointers = changed_pointers(change)
    paths = (
        path
        for path in change.candidate.changes
        if path in pointers or is_template_name(path) or is_named_like_lock_file(path) or _could_be_member(change, path)
    )
    return change._replace(candidate=change.candidate.naming_only(paths))


def changed_pointers(change: Change) -> dict[str, Item]:
    """The links, submodules and DVC files that the change writes."""
    written = {path: item for path, item in change.candidate.changes.items() if item}
    return {path: item for path, item in written.items() if item.kind in ("link", "submodule") or path.endswith(".dvc")}


def no_manifest_note(path: str) -> Note:
    message = f"There is no {path}, so only COMPATIBLE changes pass. Run `tokcompat init` to give tokenizers versions."
    return Note("no-manifest", "notice", message)


def _by_names_and_ids(change: Change) -> Report | None:
    path, changed = change.checkout.manifest_path, change.candidate.changes
    found = change.target.resolve(path)
    if found != change.candidate.resolve(path):
        return None
    if found is None:
        if change.checkout.manifest_named or _may_touch_any_tokenizer(change) or _moves_a_runtime(change, None):
            return None
        return Report("check", notes=(no_manifest_note(path),), target=change.description)
    if found[1].kind != "file" or any(map(is_named_like_tokenizer_file, changed)):
        return None
    content = change.target.repository.content(found[1].oid or "")
    if len(content) > limits.MANIFEST_BYTES:
        return None
    # The manifest was validated when it landed, and importing the validator would cost more than all the rest.
    # One that is not UTF-8 does not parse here, and is left to the full check.
    manifest = document.plain(document.parse(content.decode("utf-8", "surrogateescape"), path))
    entries = _field(manifest, "tokenizers")
    if not isinstance(entries, dict) or not all(_is_untouched(change, entry) for entry in entries.values()):
        return None
    if _moves_a_runtime(change, manifest):
        return None
    outcomes = (
        Outcome(name, path_of(entry), passed=True, version=entry["version"].lstrip("vV"))
        for name, entry in entries.items()
    )
    return Report("check", tuple(outcomes), target=change.description)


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
    copies = [_field(copy, "path") for copy in _copies(entry)]
    others = (_field(_field(entry, "baseline"), "dir"), entry.get("chat_template"), *copies)
    if not all(_has_same_files(change, path) for path in others if path is not None):
        return False
    return _deploys_same_model(change, entry) if "hub_from" in entry else _has_same_files(change, entry.get("path"))


def _has_same_files(change: Change, path: Any) -> bool:
    if not isinstance(path, str) or paths.flaw(path):
        return False
    return not differing(members(change.target, paths.normal(path)), members(change.candidate, paths.normal(path)))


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


def _moves_a_runtime(change: Change, manifest: Any) -> bool:
    """Whether a lock file now pins other releases. Only one that the change edits is read."""
    entries = (_field(manifest, "tokenizers") or {}).values()
    owners = [manifest, *entries, *(copy for entry in entries for copy in _copies(entry))]
    # The name of a program is the path of no file.
    named = {paths.normal(value.strip()) for owner in owners if isinstance(value := _field(owner, "runtime"), str)}
    followed = {path for path in named if change.target.resolve(path) != change.candidate.resolve(path)}
    others = set(filter(is_named_like_lock_file, change.candidate.changes)) - named
    if not followed and not others:
        return False
    from tokcompat.gate.locks import may_move_runtime, moved_transformers

    moves = (may_move_runtime(change, path) for path in followed)
    return any(moves) or any(moved_transformers(change, path) for path in others)


def _copies(entry: Any) -> list[Any]:
    copies = _field(entry, "copies")
    return copies if isinstance(copies, list) else []


def _field(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None
