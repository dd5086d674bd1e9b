"""What every runtime offers. Rules and searches use nothing else, so none of them knows which program it talks to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypedDict, final

# Children import this module, and need none of these.
if TYPE_CHECKING:
    from tokcompat.core.contract import Bundle, Contract, Stated, Template
    from tokcompat.core.json_types import Json, JsonObject
    from tokcompat.core.source import Source

# The day on which searches run, so that runs agree. Each field differs, so that a changed format shows.
FROZEN_NOW = datetime(2025, 3, 14, 15, 9, 26)


@final
class Refusal(TypedDict):
    """Stands in for one output where the program raised."""

    error: str


@final
class PairEncoding(TypedDict):
    ids: list[int]
    type_ids: list[int]


Encoded = list[int] | Refusal
Text = str | Refusal
# Whose settings a config holds. A plain processor hands text to the tokenizer as it is.
ConfigKind = Literal["tokenizer", "generation", "processor", "plain processor", "sentence"]


class ConfigReading(NamedTuple):
    """What one reader of the configs finds in the old and the new folder."""

    kind: ConfigKind
    old: dict[str, Stated]
    new: dict[str, Stated]
    defaults: Mapping[str, Json] = {}


class Engine(ABC):
    """One running tokenizer. Each method gives one output for each input, or raises for them all."""

    @abstractmethod
    def ask(self, method: str, inputs: Sequence[object], *arguments: object) -> list[Json]:
        """The outputs of the runner's method of this name."""

    def wait_until_loaded(self) -> None:
        return None

    def algorithm(self) -> str | None:
        """The kind of model that tokenizers took the file for."""
        return None

    def encode(self, texts: Sequence[str], framed: bool = False) -> list[Encoded]:
        """`framed` adds the post-processor's tokens. Nothing is truncated or padded."""
        return self.ask("encode", texts, framed)

    def encode_as_stored(self, texts: Sequence[str]) -> list[Encoded]:
        """Encodes with the truncation and padding that the file stores."""
        return self.ask("encode_as_stored", texts)

    def encode_targets(self, texts: Sequence[str]) -> list[Encoded]:
        """Encodes the labels of a translation, which some classes frame in another way."""
        return self.ask("encode_targets", texts)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[PairEncoding | Refusal]:
        return self.ask("encode_pairs", pairs)

    def decode(self, sequences: Sequence[Sequence[int]], skip_special: bool = False) -> list[Text]:
        return self.ask("decode", sequences, skip_special)


class Runtime(Protocol):
    """A program that reads a tokenizer's files."""

    def load(self, source: Source, runs_soon: bool) -> Bundle:
        """Describe the files as this program reads them. With `runs_soon`, an engine may start loading meanwhile."""

    def engine(self, contract: Contract) -> Engine:
        """Runs a contract that `load` returned. Asking again gives the same engine."""

    def render(
        self, side: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
    ) -> list[Text]:
        """A conversation holds `messages` and any other variables. Without `now`, the date is a fixed one."""
