"""Tells which tokenizers of a repository are exports of another, so that `init` can list them as its copies."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath

from tokcompat.core import limits
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import TokcompatError
from tokcompat.core.names import GENAI_CONFIG, is_modelfile, is_template_name
from tokcompat.core.processes import find_program
from tokcompat.gate.files import files_at
from tokcompat.runtimes.load import load
from tokcompat.sources.members import files_under
from tokcompat.sources.snapshot import Snapshot, join
from tokcompat.sources.tracked import head_at

_SAYS_EXPORT = re.compile(r"export(s|ed)?|merged|converted|quant(ized)?|gguf|onnx|awq|gptq|mlx|openvino|fp8|int[48]")
_SAME_IDS = 0.9


def originals_of(snapshot: Snapshot, found: Sequence[str], listed: Sequence[str]) -> dict[str, str]:
    """For each export among the `found` paths, the path among those or the `listed` ones that it was made from."""

    @cache
    def opened(path: str) -> Bundle | None:
        with suppress(TokcompatError):
            return load(files_at(snapshot, path).source)
        return None

    exports = [path for path in found if not is_template_name(path) and _is_export(snapshot, path)]
    sources = [path for path in (*listed, *found) if path not in exports and not is_template_name(path)]
    pairs = {}
    for path in exports:
        # A merged fine-tune may differ from the base model that it started from.
        others = [each for each in sources if not ("base" in _words(each) and "merged" in _words(path))]
        is_the_only_one = len(others) == 1 and "export" in posixpath.basename(path).lower()
        likeness = {each: _likeness(one, other) for each in others if (one := opened(each)) and (other := opened(path))}
        if related := [each for each in likeness if any(likeness[each][:2]) or is_the_only_one]:
            pairs[path] = max(related, key=lambda each: (len(_words(each) & _words(path)), likeness[each]))
    for path in sorted(filter(is_modelfile, snapshot.paths)) if find_program("ollama", os.environ) else ():
        ggufs = files_at(snapshot, path).real_paths - {path}
        holders = (each for each in (*pairs, *sources) if ggufs & files_at(snapshot, each).real_paths)
        if holder := next(holders, None):
            pairs[path] = pairs.get(holder, holder)
    return pairs


def runtime_of_export(snapshot: Snapshot, path: str) -> str | None:
    """The program that the export was made for, if this machine can run it."""
    if is_modelfile(path):
        return "ollama"
    if _is_gguf(snapshot, path):
        return "llama.cpp" if find_program("llama-server", os.environ) else None
    return "transformers.js" if _is_for_the_browser(snapshot, path) and find_program("npm", os.environ) else None


def _is_export(snapshot: Snapshot, path: str) -> bool:
    names = [each.removeprefix(f"{path}/") for each in files_under(snapshot, path)]
    # A model's own folder often holds ONNX files beside the weights that they were made from.
    has_weights = any(name.endswith((".safetensors", ".bin")) for name in names)
    is_onnx = any(re.fullmatch(rf"(onnx/)?[^/]*\.onnx|{GENAI_CONFIG}", name) for name in names) and not has_weights
    is_named_so = any(map(_SAYS_EXPORT.fullmatch, _words(path))) or bool(re.search(r"(?i)(^|/)web/|(\b|_)web$", path))
    return is_onnx or is_named_so or _is_gguf(snapshot, path) or _is_for_the_browser(snapshot, path)


def _is_gguf(snapshot: Snapshot, path: str) -> bool:
    return any(name.endswith(".gguf") for name in files_at(snapshot, path).vocabularies[:1])


def _is_for_the_browser(snapshot: Snapshot, path: str) -> bool:
    """A package at the repository's root speaks only for the folders that are served to browsers."""
    folders = [each.as_posix() for each in (PurePosixPath(path), *PurePosixPath(path).parents)]
    folders = folders if _words(path) & {"web", "public", "static"} else folders[:-1]
    packages = (head_at(snapshot, join(each, "package.json"), limits.DEPLOY_FILE_BYTES) for each in folders)
    return any(re.search(rb"@(huggingface|xenova)/transformers", each) for each in packages)


def _words(path: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", path.lower()))


def _likeness(original: Bundle, export: Bundle) -> tuple[bool, ...]:
    """An export with the wrong tokenizer still has the original's embedding, so the size of that counts too."""
    ours, theirs = original.effective, export.effective
    sizes = {len(ours.ids), *(each.value for each in original.embedding.rows.values())}
    templates = [{each.text for each in (side.templates or {}).values()} for side in (original, export)]
    return (
        len(ours.ids.items() & theirs.ids.items()) >= _SAME_IDS * len(ours.ids) or len(ours.ids) == len(theirs.ids),
        any(each.value in sizes for each in export.embedding.rows.values()),
        templates[0] == templates[1],
        ours.roles.get("eos") == theirs.roles.get("eos"),
    )
