"""Sentences that several formats share. They quote names and paths as they are, so each format escapes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from tokcompat.core.decision import Compared, Outcome, Report
from tokcompat.core.phrasing import counted, in_words, percent, shorten
from tokcompat.core.verdict import Verdict
from tokcompat.reports import listing
from tokcompat.reports.listing import Listed

if TYPE_CHECKING:
    from tokcompat.core.findings import Comparison, Emep, Finding, Location

FLOW_LIMITS = (
    "The EMEP flow compares sets of tokens and kinds of component. It does not look at ordinary tokens' IDs, merges, "
    "scores, split patterns, settings or chat templates, so it can say COMPATIBLE where a rule finds a break."
)
_NAMED = 3
_ANSWERS = {
    "same-family": ("other family", "same family"),
    "same-normalization": ("other normalization", "same normalization"),
    "same-special-tokens": ("other special tokens", "same special tokens"),
    "same-added-tokens": ("other added tokens", "same added tokens"),
}


def place(location: Location) -> str:
    return f"{location.path}:{location.line}" if location.line else location.path


def decision(report: Report) -> str:
    return "Could not check" if report.errors else "Passed" if report.passed else "Blocked"


def headline(report: Report) -> str:
    """What follows the decision: why, and what that does not cover."""
    paths = list(dict.fromkeys(each.path for each in report.not_checked))
    named = ", ".join("the branch's commits" if path == "." else path for path in paths[:_NAMED])
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    return f"{_reason(report)} Not checked: {named}{more}." if paths else _reason(report)


def _reason(report: Report) -> str:
    if report.errors:
        names = [each for each in report.tokenizers if each.error]
        return f"no verdict for {_some(names)}." if names and not report.error else "there is no verdict."
    if broken := list(filter(blocking_defects, report.tokenizers)):
        rules = list(dict.fromkeys(rule for each in broken for rule in blocking_defects(each)))
        if rules == ["server-disagrees"]:
            return f"{broken[0].name} disagrees with {broken[0].comparisons[0].reference}."
        rest = [each for each in report.tokenizers if not each.passed and each not in broken]
        also = f" Besides, {_undeclared(rest)}" if rest else ""
        return f"{_some(broken)} {_verb(broken, 'is', 'are')} broken ({in_words(rules)}).{also}"
    if report.command == "lint":
        flaws = sum(listed.status == "allowed" for _, listed in listing.all_findings(report))
        waived = " that is not waived" * any(each.comparisons[0].comparison.defects for each in report.tokenizers)
        often = f" There {'is' if flaws == 1 else 'are'} {counted(flaws, 'warning')}." * bool(flaws)
        return f"no defect{waived} in {_some(report.tokenizers) or 'any tokenizer'}.{often}"
    compared = [each for each in report.tokenizers if not each.is_linted]
    if report.command == "diff" and compared:
        return _between(compared[0])
    blocked = [each for each in compared if not each.passed]
    if not report.passed and not any(each.verdict for each in blocked):
        return f"{_some(blocked) if blocked else 'the manifest'} needs an edit."
    if blocked:
        return _undeclared(blocked)
    if changed := [each for each in compared if any(listed.finding.verdict for listed in listing.news(each))]:
        return f"{_has_changed(changed)}, {' and '.join(_grounds(changed, listing.news))}."
    if earlier := [each for each in compared if each.verdict]:
        grounds = " and ".join(_grounds(earlier, listing.findings))
        return f"this change does not affect {_some(earlier)}. The earlier changes are {grounds}."
    if new := [each for each in compared if each.is_new and not each.comparisons]:
        return f"{_some(new)} {_verb(new, 'is new, and has', 'are new, and have')} no defect."
    if alike := [each for each in compared if each.comparisons]:
        return f"{_some(alike)} {_verb(alike, 'is', 'are')} unchanged for the model (COMPATIBLE)."
    return "nothing that could be checked has changed." if report.not_checked else "no tokenizer changed (COMPATIBLE)."


def _between(outcome: Outcome) -> str:
    old = outcome.comparisons[0].reference if outcome.comparisons else "the other"
    if not outcome.verdict:
        return f"for the model, {_some([outcome])} is the same as {old} (COMPATIBLE)."
    return f"{_has_changed([outcome])} from {old}{', which --allow accepts' * outcome.passed}."


def _has_changed(outcomes: Sequence[Outcome]) -> str:
    breaks = [
        any(each.finding.verdict is Verdict.INCOMPATIBLE for each in listing.news(outcome)) for outcome in outcomes
    ]
    change = "breaking change" if all(breaks) else "change"
    return f"{_some(outcomes)} {_verb(outcomes, f'has a {change}', f'have {change}s')}"


def _undeclared(blocked: Sequence[Outcome]) -> str:
    if all(each.undeclarable for each in blocked):
        return f"{_has_changed(blocked)} that the policy does not allow."
    return f"{_has_changed(blocked)} that {_verb(blocked, 'is', 'are')} not yet declared."


def _verb(subjects: Sequence[Outcome], one: str, many: str) -> str:
    return one if len(subjects) == 1 else many


def noun(outcomes: Sequence[Outcome]) -> str:
    return "template" if all(each.is_template for each in outcomes) else "tokenizer"


def is_release_note(report: Report) -> bool:
    """A `diff` that passes with findings lists what changed, and asks nothing of its reader."""
    return report.command == "diff" and report.passed and bool(report.verdict)


def changes_title(report: Report) -> str:
    (outcome,) = report.tokenizers
    return f"Changes from {outcome.comparisons[0].reference} to {outcome.name}"


def kind_outcome(comparison: Comparison, kind: str, outcome: str) -> str:
    error = comparison.unsupported.get(kind) if outcome == "unsupported" else None
    return f"{outcome}: {shorten(error, 100)}" if error else outcome


def changed_kinds(outcome: Outcome) -> str:
    tables = [
        each.comparison.conversations or {} for each in outcome.comparisons if listing.has_background(each, outcome)
    ]
    kinds = dict.fromkeys(kind for table in tables for kind, result in table.items() if differs(result))
    tried = {kind for table in tables for kind, result in table.items() if result != "unsupported"}
    return "all" if kinds and kinds.keys() == tried else ", ".join(kinds)


def also_in(others: Sequence[Outcome]) -> str:
    what = "flaw" if all(each.is_linted for each in others) else "edit"
    return f"The same {what} is in {in_words(each.name for each in others)}."


def blocking_defects(outcome: Outcome) -> list[str]:
    return [rule for each in listing.findings(outcome) if each.status == "blocking" for rule in each.finding.defects]


def compared_with(report: Report) -> list[str]:
    """A pass means little until the reader knows what it was measured from. `diff` has no target."""
    return [f"Target: {report.target}."] if report.target else []


def result(outcome: Outcome) -> str:
    if outcome.error:
        return "could not be checked"
    if not outcome.passed:
        return "blocked"
    unsaid = ("notice", "allowed") if outcome.is_linted else ("notice",)
    statuses = dict.fromkeys(each.status for each in listing.news(outcome) if each.status not in unsaid)
    return ", ".join(("passed", *statuses))


def versions(outcome: Outcome) -> str:
    """Such as "1.0.0, needs 2.0.0 (major)"."""
    needed = outcome.required_version
    if not outcome.passed and needed and needed != outcome.version and not blocking_defects(outcome):
        return f"{outcome.version or 'none'}, needs {needed} ({outcome.required_bump})"
    before = next((each.reference_version for each in reversed(outcome.comparisons) if each.reference_version), None)
    if before and outcome.version and before != outcome.version:
        return f"{before} → {outcome.version}"
    return outcome.version or ""


def reference(compared: Compared) -> str:
    names = compared.reference.split(", ")
    if compared.against in ((), ("old",)):
        return compared.reference
    if len(names) == len(compared.against):
        return ", ".join(f"{role} {name}" for role, name in zip(compared.against, names, strict=True))
    return f"{' and '.join(compared.against)} {compared.reference}"


def qualifiers(listed: Listed, outcome: Outcome) -> list[str]:
    """What sets a finding apart from one that simply blocks."""
    if outcome.is_linted:
        return ["waived"] * (listed.status == "waived")
    words = ["defect"] * bool(listed.finding.defects) + [str(listed.status)] * (
        listed.status not in ("blocking", "notice")
    )
    if listed.finding.unproven:
        words.append("unproven")
    if len(listed.against) < sum(len(compared.against) for compared in outcome.comparisons):
        words.append(f"against the {listed.against[0]}")
    return words


def advice(listed: Listed, outcome: Outcome) -> str:
    if listed.waiver_reason is not None:
        return f"Waived: {listed.waiver_reason}"
    if listed.status == "declared":
        return f"Declared by version {outcome.version}. Ship it only with weights and code that expect it."
    if listed.status == "allowed" and outcome.policy:
        return "The policy allows this with no bump."
    return action(listed.finding, outcome)


def action(finding: Finding, outcome: Outcome) -> str:
    """While a defect blocks, nothing advises a bump: the defect's fix changes what there is to declare."""
    if finding.defects and not outcome.is_linted:
        return f"{finding.action} No version declares this defect."
    if listing.BUMP in finding.action and blocking_defects(outcome):
        return "Undo this if you did not mean it. It can be declared once no defect is left."
    return finding.action


def label(finding: Finding, outcome: Outcome) -> str:
    """A verdict says how two sides relate, so a flaw of one side goes by its gravity."""
    if outcome.is_linted and finding.verdict:
        return "DEFECT" if finding.defects else "WARNING"
    return str(finding.verdict) if finding.verdict else "NOTICE"


def differs(outcome: str) -> bool:
    """Of a kind of conversation."""
    return outcome not in ("same", "unsupported")


def flow(emep: Emep) -> str:
    """The EMEP flow's own verdict and the path to it, as one line."""
    steps = []
    for question, answer in emep.path:
        if question in _ANSWERS:
            steps.append(_ANSWERS[question][answer])
        else:
            threshold = emep.same_family_threshold if question == "overlap-same-family" else emep.cross_family_threshold
            steps.append(f"overlap {percent(emep.overlap)} {'reaches' if answer else 'is below'} {percent(threshold)}")
    return f"The EMEP flow says {emep.verdict}: {', '.join(steps)}."


def limits(compared: Compared) -> Iterator[str]:
    """What the comparison does not vouch for."""
    comparison, verb = compared.comparison, "compared" if compared.against else "checked"
    if comparison.swept:
        yield comparison.swept
    if comparison.not_compared:
        yield f"Not {verb}: {'; '.join(each.rstrip('.') for each in comparison.not_compared)}."


def caveats(report: Report) -> list[str]:
    """The limits of the comparisons that get no section of their own."""
    many = listing.are_many(report)
    every = ((compared, each) for each in report.tokenizers for compared in each.comparisons)
    # Those of a comparison whose findings are all old would be as old.
    rest = (one for one, each in every if (many if listing.has_background(one, each) else not _has_findings(one)))
    return list(dict.fromkeys(line for each in rest for line in limits(each)))


def _has_findings(compared: Compared) -> bool:
    return bool(compared.comparison.findings and compared.against)


def _grounds(outcomes: Sequence[Outcome], findings: Callable[[Outcome], list[Listed]]) -> list[str]:
    """What lets these findings pass."""
    statuses = [each.status for outcome in outcomes for each in findings(outcome)]
    grounds = {
        "declared": _verb(outcomes, f"declared by version {outcomes[0].version}", "declared by their versions"),
        "allowed": "allowed by the policy",
        "waived": "accepted by a waiver" if statuses.count("waived") == 1 else "accepted by waivers",
        "inherited": "already merged",
    }
    return [words for status, words in grounds.items() if status in statuses]


def _some(outcomes: Sequence[Outcome]) -> str:
    if len(outcomes) > _NAMED:
        return counted(len(outcomes), noun(outcomes))
    # A tokenizer without an entry goes by its path, and a lone dot would read as a full stop.
    return in_words("the tokenizer in ./" if each.name == "." else each.name for each in outcomes)
