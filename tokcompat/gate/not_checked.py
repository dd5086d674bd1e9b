"""Changed files that bear on what a model reads, and that cannot be judged."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tokcompat.core import limits
from tokcompat.core.errors import NotChecked
from tokcompat.core.names import is_named_like_tokenizer_file, suggests_tokenizer
from tokcompat.gate.change import Change
from tokcompat.gate.lone_templates import holds_chat_template
from tokcompat.sources.git import decode
from tokcompat.sources.members import followed
from tokcompat.sources.snapshot import Item, Snapshot
from tokcompat.sources.tracked import head_at, settings_at

_BY_HAND = "If a tokenizer is among them, fetch both versions and run `tokcompat diff OLD NEW`."
# The keys and flags by which trainers and servers choose a tokenizer or edit one, and the servers' images.
_SETTING = re.compile(
    rb"""\b(chat[-_]template\w*|tokenizer(_[a-z_]+)?|\w*special_tokens|added_tokens\w*|(bos|eos|pad|unk)_token(_id)?"""
    rb"""|base_model\w*|model_name_or_path|MODEL_(ID|NAME)|model_revision|VLLM_(VERSION|TAG)|modules_to_save|storageUri)["']?\s*[:=]"""
    rb"|--(chat-template|tokenizer|model|revision)\b|vllm serve|vllm[-/]openai|lmsysorg/sglang"
    rb"|text-generation-inference|ollama/ollama|ggml-org/llama"
)
# Helm's values give an image's tag on a line of its own, and a mount decides which files a flag's path names.
_OF_A_SERVER = re.compile(
    rb"(?m)^ *(?:tag|runtimeVersion):.*|^[^#\n]*(?:\.jinja|:/(?!/)\S{0,200}(?:model|templ|token)).*"
)
_TOKEN_FILES = ("added_tokens.json", "special_tokens_map.json", "tokenizer_config.json")


def unjudged_content(change: Change, path: str) -> str | None:
    """Why a changed file of settings matters, if it does. It may yet turn out that an entry covers it."""
    old, new = (settings_at(side, path) for side in (change.target, change.candidate))
    if old != new and any(holds_chat_template(side.replace(b'\\"', b'"')) for side in (old, new)):
        return "It holds a chat template, which is checked only in a .jinja file or in a tokenizer's folder."
    if _settings(old) != _settings(new) or (posixpath.basename(path) in _TOKEN_FILES and old != new):
        return "It sets a model, a tokenizer or a chat template, and no entry covers it."
    return None


def unfollowed_pointer(change: Change, path: str, item: Item, lists_tokenizers: bool) -> Iterator[NotChecked]:
    """Where nothing tells what a link, submodule or DVC file points at, the manifest's list settles the doubt."""
    before = change.target.item_at(path)
    if before is None or before.kind != item.kind:
        return
    if item.kind == "submodule":
        what, matters = "submodule", _submodule_matters(change.target, path, before, item)
    elif item.kind == "link":
        what, matters = "link", False if followed(change.target, path) else None
    else:
        what, matters = "DVC file", _dvc_output_matters(change, path)
    if matters or (matters is None and (not lists_tokenizers or suggests_tokenizer(path))):
        yield NotChecked(
            path, f"This {what} now points at other files, which this repository does not hold. {_BY_HAND}"
        )


def _settings(content: bytes) -> list[bytes]:
    """Each line that has such a setting, with the lines that are indented or listed under it."""
    depth = None
    found = _OF_A_SERVER.findall(content) if re.search(rb"vllm|sglang|text-generation-|ollama", content) else []
    for line in content.splitlines() if _SETTING.search(content) else ():
        text = line.lstrip()
        indent = len(line) - len(text)
        if depth is None or indent < depth or (indent == depth and not text.startswith(b"-")):
            depth = indent if _SETTING.search(text) else None
        if depth is not None and text and not text.startswith(b"#"):
            found.append(text.rstrip(b", "))
    return found


def _submodule_matters(target: Snapshot, path: str, before: Item, after: Item) -> bool | None:
    """None where the submodule is not checked out with both commits."""
    command = ("diff-tree", "-r", "-z", "--name-only", before.oid or "", after.oid or "HEAD", "--")
    done = target.repository.run(f"--git-dir={path}/.git", *command)
    return None if done.returncode else any(map(is_named_like_tokenizer_file, decode(done.stdout).split("\0")))


def _dvc_output_matters(change: Change, path: str) -> bool | None:
    """None for a folder, whose hash ends in `.dir` and whose files are listed only in DVC's store."""
    old, new = (_dvc_outputs(side, path) for side in (change.target, change.candidate))
    changed = [(name, hashes) for name, hashes in new.items() if old.get(name) != hashes]
    if any(is_named_like_tokenizer_file(name) or "tokeniz" in name for name, _ in changed):
        return True
    return None if any(".dir" in hashes for _, hashes in changed) else False


def _dvc_outputs(snapshot: Snapshot, path: str) -> dict[str, str]:
    """Of a .dvc file or a dvc.lock: the text of each item, by its path."""
    items = re.split(r"\n *- ", head_at(snapshot, path, limits.DEPLOY_FILE_BYTES).decode(errors="replace"))
    return {
        named[1] if (named := re.search("path: *(.*)", each)) else path.removesuffix(".dvc"): each for each in items[1:]
    }
