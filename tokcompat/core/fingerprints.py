"""The identity of a finding. Waivers store it, so nothing here may change, and tests/released holds the code to that.

A fingerprint hashes evidence: all that a finding is about, as data. Evidence holds nothing that a search found, no
wording, and no text that another library made, such as a repr. Its serial form is UTF-8 JSON with no spaces, sorted
keys and the shortest digits that give each number back. A named tuple is an array of its fields in order, so a field
may be renamed, but never added, removed or moved.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tokcompat.core.json_types import Json, JsonObject

if TYPE_CHECKING:
    from tokcompat.core.contract import Bundle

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


class FileKeys(list[KeyChanged]):
    """The changed keys of a GGUF or a tekken.json. They are hashed under the rules that reported them at first."""


class Echo(NamedTuple):
    """A draft that became part of another's finding, with the drafts that had become part of it."""

    rule: str
    evidence: Evidence
    echoes: Sequence[Echo] = ()


# How the serial form of a template, which templates/equivalence/form.py writes, spells {% generation %}.
GENERATION_TAG = "ExtensionAttribute(identifier='tokcompat.engines.run_jinja._Generation', name='generation')"
# The words for the parts that a side no longer states, which are the evidence of the gate's finding on them.
PART_NAMES = {
    "vocabulary": "the vocabulary",
    "merges": "merges",
    "added": "added and special tokens",
    "flags": "added tokens' flags",
    "normalizer": "the normalizer",
    "pre_tokenizer": "the pre-tokenizer (split pattern)",
    "options": "model options",
    "decoder": "the decoder",
    "framing": "framing",
    "length": "truncation and padding",
    "settings": "roles and settings",
    "templates": "chat templates",
    "tokenizer": "the vocabulary and its pipeline",
}
# A finding of one of these rules hashes its echoes too, in the order in which the registry runs the checks.
_RELEASED_RULES = """chat-template-changed class-changed conversion-differs copy-disagrees coverage-lost
    decoder-changed double-bos emep-added-tokens emep-cross-family-overlap emep-normalization emep-overlap
    emep-special-tokens encoding-changed entry-dropped file-renamed files-disagree framing-changed
    generation-marks-added id-conflict ids-exceed-embedding length-changed load-fails marker-not-a-token
    markers-unbalanced merges-changed model-changed normalizer-changed offsets-changed pad-is-eos
    pre-tokenizer-changed prompt-drops-content prompt-leaks-repr prompt-prefix-broken reader-raised reader-too-old
    role-changed scores-changed settings-disagree slot-renamed stop-ids-changed stop-ids-unstated
    stop-misses-turn-end template-fails token-added token-flags-changed token-growth token-moved token-removed
    token-replaced tokenizer-deleted unproven-change vocab-size-mismatch vocabulary-replaced word-matching-changed"""
_HASH_THEIR_ECHOES = frozenset(_RELEASED_RULES.split())


def can_hash_echo(host_rule: str, echo_rule: str) -> bool:
    """Whether the host's fingerprint can cover the echo's evidence. That of a later rule depends on no other draft."""
    return host_rule in _HASH_THEIR_ECHOES and echo_rule in _HASH_THEIR_ECHOES


def fingerprint(name: str, rule: str, evidence: Evidence, echoes: Iterable[Echo] = ()) -> str:
    """12 hex digits for the entry's name, the rule and the evidence. The gate's own evidence is bytes already."""
    import hashlib

    digest = hashlib.sha256(f"{name}\0{_first_reported_as(rule, evidence)}\0".encode("utf-8", "surrogatepass"))
    digest.update(evidence if isinstance(evidence, bytes) else serialize(_with_echoes(evidence, echoes)))
    return digest.hexdigest()[:12]


class Whole(NamedTuple):
    """A side as evidence where no part can be blamed, so that a waiver holds for these files under this program."""

    program: str
    digests: list[str]
    extras: JsonObject
    settings: JsonObject
    templates: JsonObject


def whole(bundle: Bundle) -> Whole:
    import hashlib

    contents = []
    for each in (bundle.own, *bundle.companions.values()):
        # A GGUF is never held whole.
        contents.append(each.data or "\0".join(each.vocab).encode(errors="replace"))
        contents.append(bytes(each.merges.raw) if each.merges else b"")
    return Whole(
        str(bundle.runtime or ""),
        [hashlib.sha256(each.replace(b"\r\n", b"\n")).hexdigest() for each in (*contents, *bundle.opaque.values())],
        {**bundle.own.extras, **bundle.own.metadata},
        {key: stated.value for key, stated in bundle.settings.items()},
        {name: template.text for name, template in (bundle.templates or {}).items()},
    )


def serialize(evidence: Evidence) -> bytes:
    # A report on a commit that touches no tokenizer loads this module too, and msgspec is slow to import.
    import msgspec

    return msgspec.json.encode(evidence, order="deterministic")


def _with_echoes(evidence: Evidence, echoes: Iterable[Echo]) -> Evidence:
    for echo in echoes:
        evidence = evidence, echo.rule, _with_echoes(echo.evidence, echo.echoes)
    return evidence


def _first_reported_as(rule: str, evidence: Evidence) -> str:
    if isinstance(evidence, FileKeys):
        names_pattern = any(row.key == "tokenizer.ggml.pre" for row in evidence)
        return "pre-tokenizer-changed" if names_pattern else "unproven-change"
    return "offsets-changed" if rule == "generation-marks-added" else rule
