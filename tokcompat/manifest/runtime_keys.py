"""The keys `runtime` and `copies`. Each keeps its line, since findings point there."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.json_types import JsonObject
from tokcompat.manifest import paths
from tokcompat.manifest.model import Copy, Entry, Manifest, RuntimeKey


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
