"""Finds chat templates that belong to no tokenizer's folder, among all the other things that Jinja is used for."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator

from tokcompat.core import limits
from tokcompat.core.names import TEMPLATE_FOLDER, is_template_name, is_vendored, is_worth_reading
from tokcompat.gate.change import Change
from tokcompat.sources.snapshot import Snapshot, parent
from tokcompat.sources.tracked import head_at

# Patterns, and not Jinja's parser: a template that does not compile must be recognised too.
_IN_A_TAG = rb"\{[{%][^{}]*"
_READS_MESSAGES = re.compile(_IN_A_TAG + rb"\bmessages\b")
_READS_ROLE = re.compile(_IN_A_TAG + rb"""(\.role\b|["']role["'])""")
_ONLY_IN_CHAT = re.compile(_IN_A_TAG + rb"\b(add_generation_prompt|[be]os_token|raise_exception)\b")
_WEB_PAGE = re.compile(rb"<(!doctype|html|body|div|span|p|ul|li|tr)[\s>]|\{%-?\s*(extends|block)\b", re.I)
_SCAFFOLD = re.compile(_IN_A_TAG + rb"\bcookiecutter\b")


def changed_templates(change: Change) -> list[str]:
    """Those that the change adds, edits or deletes."""
    sides = (change.candidate, change.target)
    named = sorted(filter(_may_be_chat_template, change.candidate.changes))
    edited = (path for path in named if not _is_same(change, path))
    found = (path for path in edited if any(_is_chat_template(side, path) for side in sides))
    return [path for path in found if not any(_belongs_to_tokenizer(side, path) for side in sides)]


def templates_among(snapshot: Snapshot, files: Iterable[str]) -> Iterator[str]:
    for path in sorted(filter(_may_be_chat_template, files)):
        if _is_chat_template(snapshot, path) and not _belongs_to_tokenizer(snapshot, path):
            yield path


def _may_be_chat_template(path: str) -> bool:
    """False for a name such as values.yaml.j2 or page.html.jinja, which says what it renders."""
    if not is_template_name(path) or is_vendored(path) or "{{" in path:
        return False
    rendered = posixpath.basename(path).rpartition(".")[0]
    return is_worth_reading(rendered) and not rendered.endswith((".py", ".json", ".conf"))


def _is_chat_template(snapshot: Snapshot, path: str) -> bool:
    content = _content(snapshot, path)
    if not content or _SCAFFOLD.search(content):
        return False
    return bool(re.search("chat[-_]template", posixpath.basename(path), re.I)) or holds_chat_template(content)


def holds_chat_template(content: bytes) -> bool:
    if not _READS_MESSAGES.search(content):
        return False
    return bool(_ONLY_IN_CHAT.search(content) or (_READS_ROLE.search(content) and not _WEB_PAGE.search(content)))


def _is_same(change: Change, path: str) -> bool:
    """A file can be listed as changed and yet be the target's, as when a commit is undone on disk."""
    return _content(change.target, path) == _content(change.candidate, path)


def _content(snapshot: Snapshot, path: str) -> bytes:
    return head_at(snapshot, path, limits.TEMPLATE_BYTES)


def _belongs_to_tokenizer(snapshot: Snapshot, path: str) -> bool:
    folder = parent(path)
    if posixpath.basename(folder) == TEMPLATE_FOLDER:
        folder = parent(folder)
    elif posixpath.basename(path) != "chat_template.jinja":
        return False
    # The quick pass seldom gets here, and is spared the import.
    from tokcompat.gate.files import files_at

    return files_at(snapshot, folder).holds_tokenizer
