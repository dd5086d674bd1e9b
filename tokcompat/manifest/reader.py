"""A manifest's bytes to a `Manifest`, or to an error that names the line."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from yaml import Node

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.options import Options
from tokcompat.core.source import File, RankSettings
from tokcompat.core.verdict import Verdict, parse_verdict
from tokcompat.manifest import document, paths
from tokcompat.manifest.contents import FIRST, Copy, Entry, Manifest, Pin, Policy, RuntimeKey, parse_version
from tokcompat.manifest.document import Keys
from tokcompat.manifest.paths import hub_from_of, path_of
from tokcompat.manifest.validation import problems

RANK_KEYS = ("pattern", "special_tokens", "encoding")
# YAML's parser drops comments.
_WAIVER_COMMENT = re.compile(r"""finding: +["']?([0-9a-f]{12})\b[^#\r\n]{0,500} #+ *([^\r\n]+)""")


# A key with nothing under it, as is left when the last item is deleted, says no more than an absent key.
_MAY_BE_EMPTY = ("tokenizers", "waivers", "policy", "rules", "readers", "corpus", "copies", "exclude", "variables")


def content_of(file: File) -> bytes:
    if file.size > limits.MANIFEST_BYTES:
        cause = f"It is larger than {limits.MANIFEST_BYTES // limits.MIB} MiB, the limit for a manifest."
        raise BrokenFile(cause, "Check that this is the right file.", file.path)
    with file.open() as stream:
        return stream.read()


def read(content: bytes, path: str) -> Manifest:
    text = document.decode(content, path)
    root = document.parse(text, path)
    data = canonical(document.plain(root))
    if found := problems(data):
        first = min(found, key=lambda problem: document.position(root, problem.keys))
        raise BrokenFile(first.cause, first.fix, path, *document.position(root, first.keys))
    manifest = replace(_manifest(data, path, root), waiver_comments=dict(_WAIVER_COMMENT.findall(text)))
    return _from_the_tree(manifest, data)


def salvage(content: bytes, path: str) -> Manifest:
    """What still stands in an invalid manifest, so that a typo on the target does not switch off its floors and pins.

    Of one that is not even YAML nothing stands, and the result has no `tree`.
    """
    with suppress(BrokenFile):
        root = document.parse(document.decode(content, path), path)
        data = canonical(document.plain(root))
        if isinstance(data, dict):
            data["schema"] = 1
            _complete_versions(data.get("tokenizers"))
            while found := problems(data):
                data = _without(data, {problem.keys for problem in found})
            return _from_the_tree(_manifest(data, path, root), data)
    return Manifest(path)


def _complete_versions(entries: Json) -> None:
    for entry in entries.values() if isinstance(entries, dict) else ():
        if isinstance(entry, dict):
            numbers = re.findall("[0-9]{1,9}", str(entry.get("version")))
            entry["version"] = ".".join([*numbers, "0", "0"][:3]) if numbers else str(FIRST)


def _without(value: Json, unwanted: set[Keys], keys: Keys = ()) -> Json:
    if not isinstance(value, (dict, list)):
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {key: _without(each, unwanted, (*keys, key)) for key, each in items if (*keys, key) not in unwanted}
    return kept if isinstance(value, dict) else list(kept.values())


def _manifest(data: dict[str, Json], path: str, root: Node) -> Manifest:
    shared = data.get("policy", {})
    entries = {name: _entry(name, entry, shared) for name, entry in data.get("tokenizers", {}).items()}
    waivers = {waiver["finding"]: waiver["reason"].strip() for waiver in data.get("waivers", ())}
    return Manifest(
        path, entries, _policy(shared, {}), waivers, root, exclude=tuple(map(paths.normal, data.get("exclude", ())))
    )


def _entry(name: str, data: dict[str, Json], shared: dict[str, Json]) -> Entry:
    return Entry(
        name,
        path_of(data),
        parse_version(data["version"]),
        _pin(data["baseline"], data) if "baseline" in data else None,
        tuple(map(paths.normal, data.get("corpus", ()))),
        _policy(shared, data.get("policy", {})),
        _ranks(data),
        hub_from=hub_from_of(data),
        chat_template=_override(data),
    )


def _pin(data: dict[str, Json], entry: dict[str, Json]) -> Pin:
    version = parse_version(data["version"]) if "version" in data else None
    ranks = _ranks(data if any(key in data for key in RANK_KEYS) else entry)
    if "dir" in data:
        folder = paths.normal(data["dir"])
        return Pin("dir", folder, None, folder, version, ranks, states_path=True)
    if "git" in data:
        states_path = "path" in data or "config" in data
        place = data if states_path else entry | data
        pin = Pin("git", data["git"], None, path_of(place), version, ranks, states_path)
        return replace(pin, hub_from=hub_from_of(place), chat_template=_override(place))
    path = paths.normal(data.get("path", "."))
    return Pin("hub", data["hub"], data.get("revision"), path, version, ranks, states_path=True)


def _override(data: dict[str, Json]) -> str | None:
    return paths.normal(data["chat_template"]) if "chat_template" in data else None


def _ranks(data: dict[str, Json]) -> RankSettings:
    special = tuple(sorted(data["special_tokens"].items())) if "special_tokens" in data else None
    return RankSettings(data.get("pattern"), special, data.get("encoding"))


def _policy(shared: dict[str, Json], own: dict[str, Json]) -> Policy:
    data = shared | own
    rules, readers = (shared.get(key, {}) | own.get(key, {}) for key in ("rules", "readers"))
    stated = {f"oldest_{library}": release.strip() for library, release in readers.items()}
    for key in data.keys() & {"max_token_growth", "same_family_overlap", "cross_family_overlap"}:
        stated[key] = Fraction(data[key].rstrip(" %\n")) / 100
    overrides = {rule: Verdict[verdict] for rule, verdict in rules.items()}
    options = Options(
        profile=data.get("profile", "strict"), rules=overrides, corpus_field=data.get("corpus_field"), **stated
    )
    floor, allow = Verdict[data.get("floor", "INCOMPATIBLE")], Verdict[data.get("allow", "COMPATIBLE")]
    return Policy(floor, options, data.get("waivers", "merged"), allow)


def canonical(value: Json, keys: Keys = ()) -> Json:
    if isinstance(value, dict):
        present = (
            key for key in value if value[key] is not None or key not in _MAY_BE_EMPTY or keys == ("tokenizers",)
        )
        return {key: canonical(value[key], (*keys, key)) for key in present}
    if isinstance(value, list):
        return [canonical(each, (*keys, index)) for index, each in enumerate(value)]
    return _scalar(value, keys) if isinstance(value, str) else value


def _scalar(text: str, keys: Keys) -> Json:
    match keys:
        case ("schema",) | ("tokenizers", _, *_, "special_tokens", _):
            return int(text) if re.fullmatch("0|[1-9][0-9]{0,17}", text) else text
        case (*_, "policy", "floor" | "allow") | (*_, "policy", "rules", _):
            verdict = parse_verdict(text)
            return text if verdict is None else str(verdict)
        case (*_, "policy", "profile") | ("waivers", _, "finding"):
            return text.strip().lower()
        case (*_, "policy", "waivers"):
            return text.strip().lower().replace("_", "-")
        case (*_, "policy", "max_token_growth") if text == "0":
            return "0%"
        case ("tokenizers", _, "corpus") | ("exclude",):
            return [text]
    return text


def _from_the_tree(manifest: Manifest, data: JsonObject) -> Manifest:
    """Adds what plain data loses: the line of each `runtime` and copy, and the type of each variable."""

    def variables_of(owner: JsonObject, *keys: str) -> JsonObject:
        names = owner.get("variables", ())
        return {name: document.typed(manifest.tree, (*keys, "variables", name)) for name in names}

    def key_of(owner: JsonObject, *keys: str | int) -> RuntimeKey | None:
        if "runtime" not in owner:
            return None
        return RuntimeKey(paths.normal(owner["runtime"].strip()), manifest.locate(*keys, "runtime"), is_shared=not keys)

    def copy_of(copy: JsonObject, *keys: str | int) -> Copy:
        path = paths.normal(copy["path"]) if "path" in copy else None
        return Copy(path, key_of(copy, *keys), manifest.locate(*keys))

    def completed(entry: Entry) -> Entry:
        keys, written = ("tokenizers", entry.name), data["tokenizers"][entry.name]
        copies = (copy_of(copy, *keys, "copies", index) for index, copy in enumerate(written.get("copies", ())))
        pin = entry.pin and replace(entry.pin, runtime=key_of(written["baseline"], *keys, "baseline"))
        entry = replace(entry, variables={**manifest.variables, **variables_of(written, *keys)})
        return replace(entry, pin=pin, runtime=key_of(written, *keys) or manifest.runtime, copies=tuple(copies))

    manifest = replace(manifest, runtime=key_of(data), variables=variables_of(data))
    return replace(manifest, entries={name: completed(each) for name, each in manifest.entries.items()})
