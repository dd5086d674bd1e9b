"""What is known of transformers' architectures."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import msgspec


class Architecture(msgspec.Struct, frozen=True):
    # The config class's own IDs and sizes, other names for those keys, and the model types of nested configs.
    defaults: dict[str, Any] = {}
    aliases: dict[str, str] = {}
    parts: dict[str, str] = {}
    # Whether positions are counted from the padding token's ID.
    counts_from_pad: bool = False
    # IDs that the model's code spells out.
    spelled_ids: tuple[int, ...] = ()
    # Whether the model pools at the highest ID.
    pools_at_highest: bool = False
    # The key of an ID from which on the model tells tokens apart by their order.
    ordered_from: str | None = None
    # Why no ID may change, as what the model does.
    fixed: str | None = None
    # Whether some token tensors have a few more rows than others.
    is_uneven: bool = False
    has_vocabulary: bool = False
    # Whether it cannot be run at a tiny size, so that no test holds `remap` to it.
    is_untried: bool = False


class KnownNames(msgspec.Struct, frozen=True):
    architectures: dict[str, Architecture]
    # Config keys that hold token IDs, and those that hold neither IDs nor the vocabulary's size.
    id_keys: frozenset[str]
    other_keys: frozenset[str]
    # By `short_name`: the axis that IDs index, and the tensors that have no such axis.
    token_axes: dict[str, int]
    other_tensors: frozenset[str]


@cache
def known() -> KnownNames:
    """Written by scripts/write_architecture_facts.py."""
    return msgspec.json.decode(Path(__file__).with_name("architectures.json").read_bytes(), type=KnownNames)


def architecture(model_type: object) -> Architecture | None:
    return known().architectures.get(str(model_type))


def short_name(tensor: str) -> str:
    """The last two modules, without layer numbers. What comes before them depends on the model's class."""
    parts = [part for part in tensor.split(".") if not part.isdigit()]
    return ".".join(parts[-3:]).removesuffix(".weight")
