"""Which changed files are within a check's reach, and the quick pass for the usual commit, which has none that matters.

It goes by names, object ids and the first bytes of changed files, and leaves anything doubtful to the full check.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.decision import Note, Outcome, Report
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.core.names import (
    TEMPLATE_FOLDER,
    could_be_tokenizer_file,
    could_hold_settings,
    could_name_a_release,
    is_dependency_file,
    is_named_like_tokenizer_file,
    is_template_name,
    is_usual_member,
    is_vendored,
    why_unread,
)
from tokcompat.gate.change import Change
from tokcompat.manifest import DEFAULT_PATH, document, paths
from tokcompat.manifest.paths import HubFrom, hub_from_of, path_of
from tokcompat.sources.git import encode
from tokcompat.sources.members import Member, Members, could_be_custom_code, followed, members
from tokcompat.sources.snapshot import Item, Snapshot, parent

_DVC = (".dvc", "dvc.lock")
# A change to a file under one of these keys of the manifest can be shown to be harmless without a full check.
_READ_QUICKLY = {"runtime", "file", "config", "exclude"}


class Reach(NamedTuple):
    """The changed paths that can have a say in a check. No other can."""

    paths: Collection[str]
    # The target's manifest as plain data. It was validated when it landed, and importing the validator is slow.
    manifest: Json = None
    # Whether only a full check can judge the change.
    is_doubtful: bool = True


def within_reach(change: Change) -> Reach:
    """By their names, or because some value of a manifest leads to them, whatever its key."""
    changes, sides = change.candidate.changes, (change.target, change.candidate)
    try:
        manifests = [followed(side, change.checkout.manifest_path) for side in sides]
        old, new = _plain(change.target, manifests[0]), _plain(change.candidate, manifests[1])
    except BrokenFile:
        return Reach(changes)
    values = {("manifest", change.checkout.manifest_path), *_values(old), *_values(new)}
    values |= {("pointer", path) for path in changed_pointers(change)}
    named = {(key, path) for key, value in values for path in _led_to(change, key, value) if path in changes}
    named |= {
        ("named by a config", path) for key, value in values if key == "config" for path in _named_in(change, value)
    }
    unjudged = unjudged_files(change)
    found = {*unjudged, *(path for _, path in named)}
    # The last of these reads the file.
    tests = (
        DEFAULT_PATH.__eq__,
        is_template_name,
        partial(_could_be_member, change),
        partial(_may_want_a_release, change),
    )
    found |= {path for path in changes if path not in found and any(test(path) for test in tests)}
    is_doubtful = bool(unjudged) or manifests[0] != manifests[1] or any(key not in _READ_QUICKLY for key, _ in named)
    return Reach(found, old, is_doubtful)


def pass_if_unrelated(change: Change, reach: Reach) -> Report | None:
    if reach.is_doubtful or not change.is_proposed or change.lost:
        return None
    # A manifest that is not as its schema says is left to the full check.
    with suppress(BrokenFile, LookupError, TypeError, AttributeError):
        path, is_absent = change.checkout.manifest_path, change.target.resolve(change.checkout.manifest_path) is None
        entries = {} if is_absent and not change.checkout.manifest_named else reach.manifest["tokenizers"]
        outcomes = [
            Outcome(name, path_of(entries[name]), True, version=entries[name]["version"].lstrip("vV"))
            for name in entries
        ]
        if not (reach.paths and _may_matter(change, reach, entries)):
            return Report("check", tuple(outcomes), (no_manifest_note(path),) * is_absent, change.description)
    return None


def changed_pointers(change: Change) -> dict[str, Item]:
    """The links, submodules and DVC files that the change writes."""
    written = ((path, item) for path, item in change.candidate.changes.items() if item)
    return {path: item for path, item in written if item.kind in ("link", "submodule") or path.endswith(_DVC)}


def unjudged_files(change: Change) -> dict[str, str]:
    """The changed files that matter and that cannot be judged as they are, each with the reason."""
    reasons = {path: why_unread(path) for path in change.candidate.changes}
    if settings := [path for path, reason in reasons.items() if not reason and _could_set_up_a_model(change, path)]:
        from tokcompat.gate.not_checked import unjudged_content

        reasons |= {path: unjudged_content(change, path) for path in settings}
    return {path: reason for path, reason in reasons.items() if reason}


def _could_set_up_a_model(change: Change, path: str) -> bool:
    is_ours = "tokcompat" in posixpath.basename(path) or path == change.checkout.manifest_path
    return could_hold_settings(path) and not is_ours and not is_vendored(path)


def no_manifest_note(path: str) -> Note:
    message = f"There is no {path}, so no version can declare a change. Run `tokcompat init` to write one."
    return Note("no-manifest", "notice", message)


def worth_a_search(change: Change, files: Collection[str]) -> list[str]:
    """Those of the changed files whose folder may hold a changed tokenizer, and the links that lead to any of them."""
    links = change.target.links() if files else []
    by_folder: dict[str, list[str]] = {}
    for path in files:
        by_folder.setdefault(parent(path), []).append(path)
    # A link beside a file can give it a second name, under which it reads differently.
    with_links = set(map(parent, links))
    plain = {
        folder for folder, paths in by_folder.items() if folder not in with_links and _are_plain(change, folder, paths)
    }
    return [*(path for path in files if parent(path) not in plain), *_leading_to(change.target, links, files)]


def _are_plain(change: Change, folder: str, paths: Collection[str]) -> bool:
    """Whether neither name nor content marks any of these as a tokenizer's, before the change or after it."""
    if any(
        is_usual_member(posixpath.basename(path)) or path.endswith((".py", ".safetensors", ".jinja")) for path in paths
    ):
        return False
    candidate = change.candidate
    for snapshot, item_at in ((candidate, candidate.item_at), (change.target, candidate.replaced_at)):
        found = {posixpath.basename(path): Member(path, item) for path in paths if (item := item_at(path))}
        if any(member.item.kind != "file" for member in found.values()) or _reads_any(Members(snapshot, found), folder):
            return False
    return True


def _reads_any(files: Members, folder: str) -> bool:
    from tokcompat.formats import inventory
    from tokcompat.sources.tracked import from_members

    with suppress(TokcompatError):
        return bool(inventory.tokenizer_files(from_members(files, folder)))
    return True


def _leading_to(snapshot: Snapshot, links: Collection[str], files: Collection[str]) -> Iterator[str]:
    """The links that lead to one of these files, or to its folder. A tokenizer changes when what it links to does."""
    destinations = {*files, *map(parent, files)}
    for path in links:
        name = posixpath.basename(path)
        # In a partial clone, each link that is followed is a download.
        matters = name == TEMPLATE_FOLDER or is_named_like_tokenizer_file(name) or could_be_custom_code(snapshot, path)
        if matters and (found := followed(snapshot, path)) and found.real_path in destinations:
            yield path


def _plain(snapshot: Snapshot, manifest: Member | None) -> Json:
    """Raises for one that is not YAML in UTF-8, or that git does not have yet."""
    if manifest is None:
        return None
    content = manifest.item.kind == "file" and manifest.item.oid and snapshot.repository.content(manifest.item.oid)
    if not content or len(content) > limits.MANIFEST_BYTES:
        raise BrokenFile("The manifest cannot be read quickly.", "The full check reads it.")
    return _parsed(content)


@lru_cache(maxsize=1)
def _parsed(content: bytes) -> Json:
    return document.plain(document.parse(content.decode("utf-8", "surrogateescape"), ""))


def _values(data: Json, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text that could be a path, with the key that it stands under."""
    if isinstance(data, (dict, list)):
        for name, value in data.items() if isinstance(data, dict) else ((key, each) for each in data):
            yield from _values(value, name)
    elif isinstance(data, str) and not paths.flaw(data):
        yield key, paths.normal(data.strip())


def _led_to(change: Change, key: str, path: str) -> Iterator[str]:
    """The path itself with the folders above it, any of which could be a link, and the files that it stands for."""
    start = re.sub(r"(^|/)[^/]*[*?].*", "", path) if key == "corpus" else path
    yield from accumulate(start.split("/"), "{}/{}".format)
    for side in (change.target, change.candidate):
        if key in ("corpus", "pointer") and (found := followed(side, start)):
            # Matching takes an import, so only the paths that start as the glob does are tried.
            glob = paths.normal(f"{found.real_path}/{path.removeprefix(start)}")
            nearby = (
                each for each in change.candidate.changes if found.real_path == "." or each.startswith(found.real_path)
            )
            yield from (each for each in nearby if paths.is_within(each, [glob]))
        elif key != "exclude":
            with suppress(BrokenFile):
                yield from (member.real_path for member in members(side, path).by_name.values())


def _named_in(change: Change, config: str) -> Iterator[str]:
    """The changed files that the config may lead to, such as its template."""
    from tokcompat.sources.tracked import head_at

    text = b"".join(head_at(side, config, limits.DEPLOY_FILE_BYTES) for side in (change.target, change.candidate))
    for path in change.candidate.changes:
        name = posixpath.basename(path)
        # A .env file or a ConfigMap is found by its place.
        is_beside = parent(path) == parent(config) and name.endswith((".env", ".yaml", ".yml"))
        if path != config and (encode(name) in text or (is_beside and (b"$" in text or b"chat-template" in text))):
            yield path


def _may_matter(change: Change, reach: Reach, entries: Mapping[str, Json]) -> bool:
    """Looks into the changed files, as far as it takes to tell that no tokenizer, template or release has changed."""
    doubtful = [path for path in reach.paths if _could_be_member(change, path)]
    if any(map(is_named_like_tokenizer_file, doubtful)) or worth_a_search(change, doubtful):
        return True
    if any(map(is_template_name, reach.paths)):
        from tokcompat.gate.lone_templates import changed_templates

        if changed_templates(change):
            return True
    deploy_keys = filter(None, map(hub_from_of, entries.values()))
    return any(_deploys_another_model(change, keys) for keys in deploy_keys) or _moves_a_release(change, reach)


def _could_be_member(change: Change, path: str) -> bool:
    return could_be_tokenizer_file(path) or could_be_custom_code(change.candidate, path)


def _deploys_another_model(change: Change, keys: HubFrom) -> bool:
    if change.target.resolve(keys.file) == change.candidate.resolve(keys.file):
        return False
    from tokcompat.gate.configs import configured

    old, new = (configured(side, keys) for side in (change.target, change.candidate))
    return (old.effect, old.value("image")) != (new.effect, new.value("image"))


def _moves_a_release(change: Change, reach: Reach) -> bool:
    """The dependency files are read only if the change may edit one."""
    values = list(_values(reach.manifest))
    # The name of a program is the path of no file.
    named = frozenset(value for key, value in values if key == "runtime")
    sides = change.target, change.candidate
    edits_named = any(sides[0].resolve(path) != sides[1].resolve(path) for path in named)
    if not edits_named and not any(_may_want_a_release(change, path) for path in reach.paths):
        return False
    from tokcompat.gate.dependencies import Dependencies, moves

    exclude = tuple(value for key, value in values if key == "exclude")
    found = moves(*(Dependencies(side, exclude, named) for side in sides))
    return bool(found.changed or found.not_checked)


def _may_want_a_release(change: Change, path: str) -> bool:
    if is_dependency_file(path) or not could_name_a_release(path):
        return is_dependency_file(path)
    from tokcompat.formats.dependency_files import may_want, text_of
    from tokcompat.sources.tracked import settings_at

    sides = change.target, change.candidate
    return any(may_want(text_of(settings_at(side, path))) for side in sides)
