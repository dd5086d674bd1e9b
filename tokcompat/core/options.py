"""How to compare two tokenizers: the part of a policy that the analyzer reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from tokcompat.core.json_types import JsonObject
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec
from tokcompat.core.source import File, Source
from tokcompat.core.verdict import Verdict


@dataclass(frozen=True)
class Options:
    # The manifest entry's name, which is part of every fingerprint.
    name: str = ""
    profile: Literal["strict", "emep"] = "strict"
    # Verdicts that replace the rules' defaults, by rule id.
    rules: Mapping[str, Verdict] = field(default_factory=dict)
    # Fractions, because exactly 98% must pass.
    same_family_overlap: Fraction = Fraction(98, 100)
    cross_family_overlap: Fraction = Fraction(95, 100)
    # The oldest releases that must still be able to load the files.
    oldest_tokenizers: str = "0.21"
    oldest_transformers: str = "5"
    # As a share: 2% is Fraction(2, 100).
    max_token_growth: Fraction | None = None
    corpus: tuple[File, ...] = ()
    # The program that reads each side's files.
    old_runtime: RuntimeSpec = AUTO
    new_runtime: RuntimeSpec = AUTO
    # Whether a runtime that is not yet installed must be done without.
    offline: bool = False
    # The one field of the corpus's records to measure, with dots between nested names. None measures them all.
    corpus_field: str | None = None
    # The most tokens that a trainer keeps of a row.
    max_length: int | None = None
    # What the server passes to a chat template besides the conversation. A request may override each.
    variables: JsonObject = field(default_factory=dict)
    # Which of a server's models to ask, if it has several.
    served_model: str | None = None
    # Whether the repository names a server, such as "vLLM". Finding out takes a search.
    names_server: Callable[[str], bool] = field(default=lambda _: False, compare=False)
    # Opens the folder that an adapter names as its base, or gives None. By default it is looked for on disk.
    find_folder: Callable[[str], Source | None] | None = field(default=None, compare=False)
    # Told the file and line of each corpus text whose IDs change, and a conversation's two prompts.
    on_changed_row: Callable[[JsonObject], None] | None = None
    # Told the name of each long step as it starts.
    progress: Callable[[str], None] | None = None
