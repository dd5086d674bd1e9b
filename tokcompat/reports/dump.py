"""A tokenizer as one line a fact, so that `git diff` can show what changed in a binary or one-line file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping

from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.phrasing import quoted, visible
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.canonical.tables import FLAGS

# Longer than any pattern that a person would read: a compiled normalization table.
_LONGEST_STRING = 2000


def render(bundle: Bundle) -> str:
    """No line names the file, which git hands over under a temporary name."""
    return "".join(f"{line}\n" for line in (*_settings(bundle), *_pipeline(bundle.own), *_vocabulary(bundle.own)))


def _settings(bundle: Bundle) -> Iterator[str]:
    yield f"format {bundle.own.format}"
    if bundle.tokenizer_class:
        yield f"class {visible(bundle.tokenizer_class)}"
    for role, token in sorted(bundle.effective.roles.items()):
        if token is not None:
            yield f"role {visible(role)} {quoted(token)} {bundle.effective.ids.get(token)}"
    stated = {**bundle.settings, **bundle.model_ids}
    stated.pop("chat_template", None)
    yield from _facts("setting", {key: each.value for key, each in stated.items()})
    yield from _facts("embedding rows in", {where: each.value for where, each in bundle.embedding.rows.items()})
    for name, template in sorted((bundle.templates or {}).items()):
        yield from (f"template {visible(name)} {quoted(line)}" for line in template.text.split("\n"))


def _pipeline(contract: Contract) -> Iterator[str]:
    yield f"algorithm {contract.algorithm}"
    yield from _facts("option", contract.options)
    for stage, component in sorted(contract.stages.items()):
        steps = [component] if stage in ("truncation", "padding") else flatten(component)
        if component is not None and stage not in contract.unknown:
            yield from (f"{stage} {_value(step)}" for step in steps)
    yield from _facts("other", contract.extras)


def _vocabulary(contract: Contract) -> Iterator[str]:
    for added in sorted(contract.added, key=lambda token: token.id):
        flags = [flag for flag in (*FLAGS, "matched") if getattr(added, flag)]
        yield " ".join((f"added {added.id} {quoted(added.text)}", *flags))
    for token, id in sorted(contract.vocab.items(), key=lambda entry: entry[::-1]):
        # Nine digits tell any two float32 values apart.
        score = f" {contract.scores[id]:.9g}" if contract.scores else ""
        yield f"token {id} {quoted(token)}{score} {contract.piece_types.get(token, '')}".rstrip()
    # Unnumbered, so that one inserted merge is one inserted line.
    for left, right in contract.merges.pairs if contract.merges else ():
        yield f"merge {quoted(left)} {quoted(right)}"


def _facts(kind: str, table: Mapping[str, object]) -> Iterator[str]:
    for key, value in sorted(table.items()):
        if isinstance(value, Mapping) and value:
            yield from _facts(f"{kind} {visible(key)}", value)
        else:
            yield f"{kind} {visible(key)} {_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        value = {key: _digest(each) for key, each in value.items()}
    return visible(json.dumps(value, ensure_ascii=False, sort_keys=True))


def _digest(value: object) -> object:
    if isinstance(value, str) and len(value) > _LONGEST_STRING:
        return f"{len(value)} characters, SHA-256 {hashlib.sha256(value.encode()).hexdigest()[:16]}"
    return value
