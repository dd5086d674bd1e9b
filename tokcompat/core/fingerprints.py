"""All that a finding is about, as data. A fingerprint is its hash, so neither its shapes nor its bytes may ever change.

The serial form is UTF-8 JSON with no spaces, sorted keys and the shortest digits that give each number back. A named
tuple is an array of its fields in order, so a field may be renamed, but never added, removed or moved. Evidence holds
nothing that a search found, no wording, and no text that another library made, such as a repr.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import msgspec

from tokcompat.core.json_types import Json

Evidence: TypeAlias = "str | float | Sequence[Evidence] | Mapping[str, Evidence] | None"


class Changed(NamedTuple):
    old: Json
    new: Json


class KeyChanged(NamedTuple):
    key: str
    old: Json
    new: Json


class Named(NamedTuple):
    """Evidence under a name that says what it is of: a key, a file or a rule."""

    name: str
    evidence: Evidence


class Folded(NamedTuple):
    """A finding's own evidence, and that of an echo which became part of it."""

    own: Evidence
    echo_rule: str
    echo: Evidence


def serialize(evidence: Evidence) -> bytes:
    return msgspec.json.encode(evidence, order="deterministic")
