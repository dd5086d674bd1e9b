"""What `check` and `diff` decide. Every report format is drawn from a `Report`.

These are named tuples because importing dataclasses would add a tenth to the hook's usual run.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tokcompat.core.errors import NotChecked, TokcompatError
from tokcompat.core.names import is_template_name
from tokcompat.core.verdict import Bump, Verdict, worst

if TYPE_CHECKING:
    # Defining these classes takes time that a commit with no findings should not pay.
    from tokcompat.core.findings import Comparison, Finding, Location


class Note(NamedTuple):
    """Something that the gate has to say that is no finding. A note at level `error` blocks."""

    code: str
    level: Literal["error", "warning", "notice"]
    message: str
    location: Location | None = None
    # Edits to policy or pins and new waivers go first, where a reviewer cannot miss them.
    leads: bool = False
    # A warning that held before this change too. A reader of a pass has seen it.
    is_old: bool = False


class Step(NamedTuple):
    """Something that ends a block: a sentence, and perhaps a command or manifest lines to paste."""

    text: str
    snippet: str | None = None


class Compared(NamedTuple):
    """A comparison with one reference, or with several that hold the same files."""

    # "baseline", "target" or both; ("old",) for `diff`; none for `lint`.
    against: tuple[str, ...]
    # The reference as a reader knows it, such as "3f2a9c1" or "released/chat".
    reference: str
    comparison: Comparison
    passed: bool
    reference_version: str | None = None
    # Fingerprint and reason of each finding that a waiver accepts.
    waived: tuple[tuple[str, str], ...] = ()
    # Fingerprints of findings that the target already has, which therefore do not block.
    inherited: frozenset[str] = frozenset()
    # Fingerprints of findings that `policy.allow` passes with no bump.
    allowed: frozenset[str] = frozenset()


class Outcome(NamedTuple):
    """The decision for one tokenizer. With an `error` it could not be checked, and has not passed."""

    name: str
    path: str
    passed: bool
    comparisons: tuple[Compared, ...] = ()
    # The bump that declares the findings that no waiver accepts.
    required_bump: Bump = Bump.NONE
    version: str | None = None
    required_version: str | None = None
    # True when a downgrade passes because the version says so.
    declared: bool = False
    # True when the floor or a defect blocks the change, so that no version could declare it.
    undeclarable: bool = False
    # The next step, then the alternatives to it and what may follow it.
    way_through: tuple[Step, ...] = ()
    notes: tuple[Note, ...] = ()
    # The policy that applied, as JSON data, and where it was read: "target", "candidate" or "default".
    policy: dict[str, Any] | None = None
    policy_source: str | None = None
    error: TokcompatError | None = None
    # The findings that stop the change, and those of them whose waiver would have to be merged first.
    blocking: tuple[Finding, ...] = ()
    awaiting_merge: tuple[Finding, ...] = ()
    # Whether its files have just arrived, and so were linted.
    is_new: bool = False

    @property
    def is_template(self) -> bool:
        return is_template_name(self.path)

    @property
    def is_linted(self) -> bool:
        """Whether it was judged as it stands, and not compared."""
        return any(not each.against for each in self.comparisons)

    @property
    def verdict(self) -> Verdict:
        return worst(judged.comparison.verdict for judged in self.comparisons)


class Report(NamedTuple):
    command: Literal["check", "diff", "lint"]
    tokenizers: tuple[Outcome, ...] = ()
    notes: tuple[Note, ...] = ()
    # The target commit and how it was chosen, such as "3f2a9c1 (merge base with origin/main)".
    target: str | None = None
    # What stopped the run as a whole.
    error: TokcompatError | None = None
    # True if an earlier run made it, from the same inputs.
    is_remembered: bool = False
    not_checked: tuple[NotChecked, ...] = ()

    @property
    def errors(self) -> tuple[TokcompatError, ...]:
        return tuple(error for error in (self.error, *(each.error for each in self.tokenizers)) if error)

    @property
    def passed(self) -> bool:
        blocked = any(note.level == "error" for note in self.notes)
        return not self.errors and not blocked and all(each.passed for each in self.tokenizers)

    @property
    def verdict(self) -> Verdict:
        return worst(each.verdict for each in self.tokenizers)

    @property
    def required_bump(self) -> Bump:
        return max((each.required_bump for each in self.tokenizers), default=Bump.NONE)

    @property
    def exit_status(self) -> int:
        return 2 if self.errors else 0 if self.passed else 1
