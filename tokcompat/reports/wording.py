"""Sentences that several formats share. They quote names and paths as they are, so each format escapes them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokcompat.core.decision import Compared, Outcome, Report
from tokcompat.core.phrasing import counted, in_words, percent
from tokcompat.core.verdict import Verdict
from tokcompat.reports import listing
from tokcompat.reports.listing import Listed

if TYPE_CHECKING:
    from tokcompat.core.findings import Emep, Finding, Location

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
        names = [each.name for each in report.tokenizers if each.error]
        return f"no verdict for {_some(names)}." if names and not report.error else "there is no verdict."
    if broken := {each.name: rules for each in report.tokenizers if (rules := _blocking_defects(each))}:
        rules = list(dict.fromkeys(rule for each in broken.values() for rule in each))
        return f"{_some(list(broken))} {'is' if len(broken) == 1 else 'are'} broken ({in_words(rules)})."
    if report.command == "lint":
        flaws = sum(listed.status == "allowed" for _, listed in listing.all_findings(report))
        waived = " that is not waived" * any(each.comparisons[0].comparison.defects for each in report.tokenizers)
        often = f" See the {counted(flaws, 'warning')} above." * bool(flaws)
        return f"no defect{waived} in {_some([each.name for each in report.tokenizers]) or 'any tokenizer'}.{often}"
    report = report._replace(tokenizers=tuple(each for each in report.tokenizers if not each.is_linted))
    blocked = [each for each in report.tokenizers if not each.passed]
    if not report.passed and not any(each.verdict for each in blocked):
        return "the manifest needs an edit." if not blocked else f"{_some([e.name for e in blocked])} needs an edit."
    subjects = blocked or [each for each in report.tokenizers if each.verdict]
    if len(subjects) == 1 or (report.command == "diff" and report.tokenizers):
        return _about(report, (subjects or report.tokenizers)[0])
    if subjects and report.passed:
        if len(subjects) > _NAMED:
            return f"the changes to {counted(len(subjects), 'tokenizer')} are declared, allowed or waived."
        return " ".join(_about(report, each) for each in subjects)
    if subjects:
        worst = max(each.verdict for each in subjects)
        how = "" if all(each.verdict == worst for each in subjects) else "at worst "
        return f"{_some([each.name for each in subjects])} are {how}{worst}."
    names = [each.name for each in report.tokenizers if each.comparisons]
    if not names:
        if report.not_checked:
            return "nothing that could be checked has changed."
        return "no tokenizer changed, so the verdict is COMPATIBLE."
    return f"{_some(names)} {'is' if len(names) == 1 else 'are'} COMPATIBLE."


def _blocking_defects(outcome: Outcome) -> list[str]:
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
    statuses = dict.fromkeys(each.status for each in listing.findings(outcome) if each.status not in unsaid)
    return ", ".join(("passed", *statuses))


def versions(outcome: Outcome) -> str:
    """Such as "1.0.0, needs 2.0.0 (major)"."""
    needed = outcome.required_version
    if not outcome.passed and needed and needed != outcome.version and not _blocking_defects(outcome):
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
    if listing.BUMP in finding.action and _blocking_defects(outcome):
        return "Fix the defect first, and then check again."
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
    every = (compared for each in report.tokenizers for compared in each.comparisons)
    return list(dict.fromkeys(line for each in every if not listing.has_background(each) for line in limits(each)))


def _about(report: Report, outcome: Outcome) -> str:
    name = _some([outcome.name])
    # "Passed: chat is INCOMPATIBLE" would read as a contradiction.
    is_accepted_break = outcome.passed and outcome.verdict is Verdict.INCOMPATIBLE
    sentence = f"{name} has a breaking change" if is_accepted_break else f"{name} is {outcome.verdict}"
    preposition = "from" if is_accepted_break else "with"
    if report.command == "diff":
        sentence += f" {preposition} {outcome.comparisons[0].reference}" if outcome.comparisons else ""
        return f"{sentence}, accepted by --allow." if outcome.passed and outcome.verdict else f"{sentence}."
    own = next((each.comparison.verdict for each in outcome.comparisons if each.against == ("target",)), None)
    is_mostly_earlier = own is not None and own < outcome.verdict
    if is_mostly_earlier:
        sentence += f" {preposition} its baseline"
    if outcome.passed and (grounds := _grounds(outcome)):
        sentence += f", {' and '.join(grounds)}"
    return f"{sentence}, and this change is {own}." if is_mostly_earlier else f"{sentence}."


def _grounds(outcome: Outcome) -> list[str]:
    """What lets a tokenizer's findings pass."""
    statuses = [each.status for each in listing.findings(outcome)]
    grounds = {
        "declared": f"declared by version {outcome.version}",
        "allowed": "which the policy allows",
        "waived": "accepted by a waiver" if statuses.count("waived") == 1 else "accepted by waivers",
        "inherited": "already on the target",
    }
    return [words for status, words in grounds.items() if status in statuses]


def _some(names: list[str]) -> str:
    if len(names) > _NAMED:
        return counted(len(names), "tokenizer")
    # A tokenizer without an entry goes by its path, and a lone dot would read as a full stop.
    return in_words("the tokenizer in ./" if name == "." else name for name in names)
