"""Engines that any runtime can use: one in a child process, and one that borrows another's work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tokcompat.core.json_types import Json
from tokcompat.runtimes.child import Child
from tokcompat.runtimes.interface import Encoded, Engine, PairEncoding, Refusal, Text


@dataclass(frozen=True)
class InChild:
    """Its child's runner has the methods of `Engine`."""

    child: Child
    variant: int = 0

    def wait_until_loaded(self) -> None:
        self.child.wait_until_loaded(self.variant)

    def algorithm(self) -> str | None:
        name: str | None = self._call("algorithm")
        return name

    def encode(self, texts: Sequence[str], framed: bool = False) -> list[Encoded]:
        return list(self._call("encode", list(texts), framed))

    def encode_as_stored(self, texts: Sequence[str]) -> list[Encoded]:
        return list(self._call("encode_as_stored", list(texts)))

    def encode_targets(self, texts: Sequence[str]) -> list[Encoded]:
        return self.encode(texts, framed=True)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[PairEncoding | Refusal]:
        return list(self._call("encode_pairs", list(pairs)))

    def decode(self, sequences: Sequence[Sequence[int]], skip_special: bool = False) -> list[Text]:
        return list(self._call("decode", list(sequences), skip_special))

    def _call(self, method: str, *arguments: object) -> Json:
        return self.child.call(method, *arguments, variant=self.variant)


class Renumbered:
    """A tokenizer that differs from a running one in its IDs alone.

    IDs play no part in cutting text, so the running one does the work, and a large file is not loaded twice.
    """

    def __init__(self, running: Engine, running_id_of: Mapping[int, int]) -> None:
        self.running, self._theirs = running, running_id_of

    @cached_property
    def _ours(self) -> Mapping[int, int]:
        return dict(zip(self._theirs.values(), self._theirs, strict=True))

    def wait_until_loaded(self) -> None:
        self.running.wait_until_loaded()

    def algorithm(self) -> str | None:
        return self.running.algorithm()

    def encode(self, texts: Sequence[str], framed: bool = False) -> list[Encoded]:
        return [self._as_ours(each) for each in self.running.encode(texts, framed)]

    def encode_as_stored(self, texts: Sequence[str]) -> list[Encoded]:
        return [self._as_ours(each) for each in self.running.encode_as_stored(texts)]

    def encode_targets(self, texts: Sequence[str]) -> list[Encoded]:
        return self.encode(texts, framed=True)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[PairEncoding | Refusal]:
        return [
            {"ids": _translated(each["ids"], self._ours), "type_ids": each["type_ids"]} if "ids" in each else each
            for each in self.running.encode_pairs(pairs)
        ]

    def decode(self, sequences: Sequence[Sequence[int]], skip_special: bool = False) -> list[Text]:
        return self.running.decode([_translated(ids, self._theirs) for ids in sequences], skip_special)

    def _as_ours(self, output: Encoded) -> Encoded:
        return _translated(output, self._ours) if isinstance(output, list) else output


def runs_in(engine: Engine | None, child: Child, variant: int) -> bool:
    return _running(engine) == InChild(child, variant)


def take_turns(one: Engine, other: Engine) -> bool:
    """Whether they are two tokenizers in one child."""
    children = [each.child for each in map(_running, (one, other)) if isinstance(each, InChild)]
    return one != other and len(children) == 2 and children[0] is children[1]


def _running(engine: Engine | None) -> Engine | None:
    return engine.running if isinstance(engine, Renumbered) else engine


def _translated(ids: Sequence[int], table: Mapping[int, int]) -> list[int]:
    return [table.get(id, id) for id in ids]
