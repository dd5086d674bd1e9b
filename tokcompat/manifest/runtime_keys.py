"""The keys `runtime` and `copies`. Each keeps its line, since findings point there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcompat.core.errors import TokcompatError
from tokcompat.core.json_types import JsonObject
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.manifest import paths
from tokcompat.manifest.document import Keys
from tokcompat.manifest.model import Copy, Entry, Manifest, RuntimeKey
from tokcompat.sources.names import is_runtime_file


def with_runtimes(manifest: Manifest, data: JsonObject) -> Manifest:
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
        return replace(entry, pin=pin, runtime=key_of(written, *keys) or shared, copies=tuple(copies))

    shared = key_of(data)
    return replace(manifest, entries={name: completed(each) for name, each in manifest.entries.items()}, runtime=shared)


def flaws(data: JsonObject) -> Iterator[tuple[Keys, str, str]]:
    """What the schema cannot refuse: each value's keys, the cause and the fix."""
    owners: dict[Keys, JsonObject] = {(): data}
    for name, entry in data.get("tokenizers", {}).items():
        owners |= {("tokenizers", name): entry, ("tokenizers", name, "baseline"): entry.get("baseline", {})}
        for index, copy in enumerate(entry.get("copies", ())):
            owners["tokenizers", name, "copies", index] = copy
            yield from _of_path(("tokenizers", name, "copies", index, "path"), copy.get("path", "."))
    for keys, owner in owners.items():
        value = owner.get("runtime", "auto").strip()
        if is_runtime_file(value):
            yield from _of_path((*keys, "runtime"), value)
            continue
        try:
            parse_runtime(value, allow_python=False)
        except TokcompatError as error:
            yield (*keys, "runtime"), error.cause, error.fix


def _of_path(keys: Keys, path: str) -> Iterator[tuple[Keys, str, str]]:
    if flaw := paths.flaw(path):
        yield keys, f"The path `{path[:60]}` {flaw[0]}.", flaw[1]
