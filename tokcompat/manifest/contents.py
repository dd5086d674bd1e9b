"""What a valid manifest says, with every default filled in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

from yaml import Node

from tokcompat.core.findings import Location
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.names import is_template_name
from tokcompat.core.options import Options
from tokcompat.core.source import RankSettings
from tokcompat.core.verdict import Bump, Verdict
from tokcompat.manifest.document import pairs, position
from tokcompat.manifest.paths import HubFrom


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    def bumped(self, bump: Bump) -> Version:
        """The lowest version that is that far from this one."""
        if bump is Bump.MAJOR:
            return Version(self.major + 1, 0, 0)
        if bump is Bump.MINOR:
            return Version(self.major, self.minor + 1, 0)
        return self._replace(patch=self.patch + 1) if bump is Bump.PATCH else self


# Also the version of a reference that states none.
FIRST = Version(1, 0, 0)


def parse_version(text: str) -> Version:
    return Version(*map(int, text.lstrip("vV").split(".")))


@dataclass(frozen=True)
class Policy:
    floor: Verdict = Verdict.INCOMPATIBLE
    # The rest of it is the analyzer's.
    options: Options = field(default_factory=Options)
    # When a waiver starts to count against the floor.
    waivers: Literal["merged", "same-change"] = "merged"
    # The worst verdict that passes with no bump.
    allow: Verdict = Verdict.COMPATIBLE

    def as_data(self) -> dict[str, Json]:
        """Under the manifest's own keys."""
        options = self.options
        return {
            "floor": str(self.floor),
            "allow": str(self.allow),
            "waivers": self.waivers,
            "profile": options.profile,
            "rules": {rule: str(verdict) for rule, verdict in sorted(options.rules.items())},
            "readers": {"tokenizers": options.oldest_tokenizers, "transformers": options.oldest_transformers},
            "corpus_field": options.corpus_field,
            "max_token_growth": None if options.max_token_growth is None else _percentage(options.max_token_growth),
            "same_family_overlap": _percentage(options.same_family_overlap),
            "cross_family_overlap": _percentage(options.cross_family_overlap),
        }


@dataclass(frozen=True)
class RuntimeKey:
    """A `runtime` as it is written: a program, or the path of a dependency file."""

    value: str
    place: Location = field(compare=False)
    # One that is shared applies only to the formats that it reads.
    is_shared: bool = False


@dataclass(frozen=True)
class Copy:
    # None stands for the entry's own.
    path: str | None
    runtime: RuntimeKey | None
    place: Location = field(compare=False)


@dataclass(frozen=True)
class Pin:
    kind: Literal["git", "dir", "hub"]
    # A commit or tag, a folder, or a Hub repository.
    name: str
    revision: str | None
    # Where the tokenizer is within the commit or the Hub repository; for `dir`, the folder again.
    path: str
    version: Version | None
    ranks: RankSettings
    # False where the path is only a default, which follows the entry when that moves.
    states_path: bool = field(compare=False)
    # For `git`: as in `Entry`, and read at that commit.
    hub_from: HubFrom | None = None
    chat_template: str | None = None
    runtime: RuntimeKey | None = None


@dataclass(frozen=True)
class Entry:
    name: str
    # In the repository, or `hf:ORG/NAME@REVISION`. With `hub_from`, that as text.
    path: str
    version: Version
    pin: Pin | None = None
    corpus: tuple[str, ...] = ()
    policy: Policy = field(default_factory=Policy)
    ranks: RankSettings = field(default_factory=RankSettings)
    hub_from: HubFrom | None = None
    # The path of a template that overrides the tokenizer's own.
    chat_template: str | None = None
    runtime: RuntimeKey | None = None
    copies: tuple[Copy, ...] = ()
    # What the server passes to the chat template, the shared ones included.
    variables: JsonObject = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    path: str
    entries: Mapping[str, Entry] = field(default_factory=dict)
    # The top-level policy, which is already part of each entry's.
    policy: Policy = field(default_factory=Policy)
    # Reasons by fingerprint.
    waivers: Mapping[str, str] = field(default_factory=dict)
    # None where there is no such file.
    tree: Node | None = field(default=None, compare=False)
    # The top-level one, which is already that of each entry without its own.
    runtime: RuntimeKey | None = None
    variables: JsonObject = field(default_factory=dict)
    # Globs of the paths in which no tokenizer is looked for.
    exclude: tuple[str, ...] = ()
    # The comment on each waiver's line, by fingerprint.
    waiver_comments: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def lists_tokenizers(self) -> bool:
        """A manifest that holds only waivers or policy has not said where the tokenizers are."""
        return self.tree is not None and "tokenizers" in pairs(self.tree)

    def default_policy(self, path: str) -> Policy:
        """For what has no entry. Most edits to a chat template that stands alone are deliberate."""
        allow = Verdict.CONDITIONALLY_COMPATIBLE if is_template_name(path) else Verdict.COMPATIBLE
        return replace(self.policy, allow=max(allow, self.policy.allow))

    def default_entry(self, path: str) -> Entry:
        policy = self.default_policy(path)
        return Entry(path, path, FIRST, policy=policy, runtime=self.runtime, variables=self.variables)

    def locate(self, *keys: str | int) -> Location:
        return Location(self.path, *position(self.tree, keys)) if self.tree else Location(self.path)

    def locate_waiver(self, fingerprint: str) -> Location:
        return self.locate("waivers", list(self.waivers).index(fingerprint))


def _percentage(share: Fraction) -> str:
    return f"{float(share * 100):.15g}%"
