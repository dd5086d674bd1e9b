"""The report for a terminal or a log. The decision comes last, where the eye lands when the output stops."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress, cycle
from typing import TYPE_CHECKING

from tokcompat.core.decision import Compared, Note, Outcome, Report, Step
from tokcompat.core.phrasing import counted, visible
from tokcompat.reports import listing, wording
from tokcompat.reports.listing import Listed, next_steps
from tokcompat.reports.markup import BOLD, CYAN, DIM, GREEN, OF_LEVEL, OF_VERDICT, RED, Paint, coloured, columns, plain

if TYPE_CHECKING:
    from tokcompat.core.findings import Comparison, Finding, Witness

# Black on red for what the old side had, and on green for what the new side has.
_PROMPT_LINES = 24
_OF_SIGN = {"-": RED, "+": GREEN}
_CHANGED = ("30;101", "30;102")


def render(report: Report, colour: bool = False, errors: bool = True, flow: bool = False) -> str:
    """With `errors` off, what could not be checked is named but not explained: the caller prints that.

    With `flow`, the EMEP flow is shown even where it does not decide.
    """
    paint = coloured if colour else plain
    notes = listing.all_notes(report)
    blocks = [[_note(note, paint) for note in notes if note.leads]]
    if wording.is_release_note(report):
        blocks.append([paint(visible(wording.changes_title(report)), BOLD)])
    if listing.are_many(report):
        blocks.append(_overview(listing.noteworthy(report), paint))
        for outcome, listed, others in listing.by_edit(report):
            also = [f"  {visible(wording.also_in(others))}"] if others else []
            blocks.append([*_finding(listed, outcome, report, paint), *also])
        blocks.append(_whole_prompt(listing.noteworthy(report)[0], paint, named=True))
    else:
        blocks += (block for each in listing.noteworthy(report) for block in _outcome(each, report, paint))
    blocks.append(list(_flows(report, flow, paint)))
    blocks.append([_note(note, paint) for note in notes if not note.leads])
    if errors:
        blocks.append([f"{paint('error', RED)}: {visible(str(error))}" for error in report.errors])
    steps = next_steps(report)
    blocks.append([line for other in steps[1:] for line in _step("", other, paint)])
    blocks.append([paint(visible(each), DIM) for each in wording.caveats(report)])
    next_step = _step(f"{paint('Next step:', BOLD)} ", steps[0], paint) if steps else ()
    blocks[-1] += [*next_step, _decision(report, paint)]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def reminder(report: Report, colour: bool) -> str:
    """For a pass that an earlier run has shown in full."""
    paint = coloured if colour else plain
    warnings = sum(note.level == "warning" for note in listing.all_notes(report))
    with_warnings = f", with {counted(warnings, 'warning')}" if warnings else ""
    again = f"This was checked before{with_warnings}. TOKCOMPAT_RECHECK=1 checks it again and shows the report."
    return f"{_decision(report, paint)}\n  {paint(again, DIM)}\n"


def evidence(finding: Finding, paint: Paint = plain) -> Iterator[str]:
    yield from (f"  {visible(sample)}" for sample in finding.samples)
    for witness in finding.witnesses:
        yield from [visible(witness.cause)] if witness.cause else ()
        yield from (f"{'  ' * bool(witness.cause)}{line}" for line in _witness(witness, paint))


def _note(note: Note, paint: Paint) -> str:
    where = f"{wording.place(note.location)}: " if note.location else ""
    return f"{paint(note.level, OF_LEVEL[note.level])}: {visible(where + note.message)}"


def _overview(outcomes: list[Outcome], paint: Paint) -> list[str]:
    rows = [(each.name, wording.result(each), wording.versions(each), wording.changed_kinds(each)) for each in outcomes]
    header = (wording.noun(outcomes).capitalize(), "Result", "Version", "Conversations that change")
    filled = [any(column) for column in zip(*rows, strict=True)]
    first, *rest = columns([list(map(visible, compress(row, filled))) for row in (header, *rows)])
    return [paint(first, BOLD), *rest]


def _outcome(outcome: Outcome, report: Report, paint: Paint) -> Iterator[list[str]]:
    if report.command == "check" and not outcome.is_linted:
        facts = [outcome.path, wording.versions(outcome) and f"version {wording.versions(outcome)}"]
        facts += [f"against {wording.reference(compared)}" for compared in outcome.comparisons]
        detail = visible("; ".join(filter(None, facts)))
        yield [f"{paint(visible(outcome.name), BOLD)}: {wording.result(outcome)} {paint(f'({detail})', DIM)}"]
    yield [paint(visible(cause), BOLD) for cause in listing.causes(outcome)]
    for listed in listing.in_sequence(outcome):
        yield list(_finding(listed, outcome, report, paint))
    yield _whole_prompt(outcome, paint)
    for compared in outcome.comparisons:
        if listing.has_background(compared, outcome):
            yield _background(compared, outcome, paint)


def _whole_prompt(outcome: Outcome, paint: Paint, named: bool = False) -> list[str]:
    """For the first conversation that shows a change."""
    from tokcompat.reports.drawing import diff_title, prompt_diff

    for witness in (witness for each in listing.news(outcome) for witness in each.finding.witnesses):
        if lines := prompt_diff(witness, _PROMPT_LINES):
            return [
                f"{diff_title(witness)}{f', for {visible(outcome.name)}' * named}:",
                *(f"  {paint(line, _OF_SIGN.get(line[0], DIM))}" for line in lines),
            ]
    return []


def _finding(listed: Listed, outcome: Outcome, report: Report, paint: Paint) -> Iterator[str]:
    finding = listed.finding
    style = RED if finding.defects else OF_VERDICT[finding.verdict] if finding.verdict else CYAN
    head = [paint(wording.label(finding, outcome), style), paint(finding.rule, BOLD)]
    head.append(visible(wording.place(finding.location)))
    if report.command != "diff":
        head.append(paint(f"[{finding.fingerprint}]", DIM))
    is_a_note = wording.is_release_note(report)
    if (qualifiers := wording.qualifiers(listed, outcome)) and qualifiers != ["allowed"] * is_a_note:
        head.append(f"({', '.join(qualifiers)})")
    yield "  ".join(head)
    yield f"  {visible(finding.message)}"
    yield from (f"  {line}" for line in evidence(finding, paint))
    if not is_a_note:
        yield f"  {visible(wording.advice(listed, outcome))}"


def _witness(witness: Witness, paint: Paint) -> Iterator[str]:
    from tokcompat.reports.drawing import Excerpt, Remark, draw

    drawing = draw(witness)
    yield f"{drawing.caption} {drawing.input}"
    width = max(len(label) for label, _ in drawing.sides)
    for (label, side), changed in zip(drawing.sides, cycle(_CHANGED), strict=False):
        if isinstance(side, Remark):
            shown = side.text
        elif isinstance(side, Excerpt):
            shown = f'"{side.before}{paint(side.changed, changed)}{side.after}"'
        else:
            before, after = ["…"] * side.more_before, ["…"] * side.more_after
            ids = [paint(token.id, BOLD if token.changed else DIM) for token in side.tokens]
            shown = f"[{', '.join(before + ids + after)}]" * any(token.id for token in side.tokens)
            if any(token.text for token in side.tokens):
                texts = [paint(token.text, changed) if token.changed else token.text for token in side.tokens]
                shown = paint("│", CYAN).join(["", *before, *texts, *after, ""]) + f"  {shown}".rstrip()
        yield f"  {label:<{width}}  {shown}"


def _background(compared: Compared, outcome: Outcome, paint: Paint) -> list[str]:
    from tokcompat.reports import impact_tables

    comparison = compared.comparison
    lines = list(_conversations(comparison, paint)) if comparison.conversations else []
    lines += map(visible, comparison.weights)
    if comparison.impact and not listing.repeats_impact(compared, outcome):
        table = impact_tables.impact_table(comparison.impact)
        lines += [visible(sentence) for sentence in impact_tables.sentences(comparison.impact)]
        lines += [f"  {line}" for line in columns([[visible(cell) for cell in row] for row in table])]
    lines += [paint(visible(remark), DIM) for remark in wording.limits(compared)]
    return (
        [f"Against the {visible(wording.reference(compared))}:", *lines]
        if lines and len(outcome.comparisons) > 1
        else lines
    )


def _conversations(comparison: Comparison, paint: Paint) -> Iterator[str]:
    outcomes = comparison.conversations or {}
    rows = [(kind, visible(wording.kind_outcome(comparison, kind, outcome))) for kind, outcome in outcomes.items()]
    yield "Conversations, by kind:"
    for line, outcome in zip(columns(rows), outcomes.values(), strict=True):
        yield f"  {paint(line, BOLD if wording.differs(outcome) else DIM)}"


def _flows(report: Report, asked: bool, paint: Paint) -> Iterator[str]:
    flows = [
        (outcome, compared, compared.comparison.emep)
        for outcome in report.tokenizers
        for compared in outcome.comparisons
        if compared.comparison.emep and (asked or listing.flow_decides(compared.comparison))
    ]
    for outcome, compared, emep in flows:
        subject = f" ({outcome.name} against {wording.reference(compared)})" if len(flows) > 1 else ""
        yield visible(wording.flow(emep) + subject)
    if flows:
        yield paint(wording.FLOW_LIMITS, DIM)


def _decision(report: Report, paint: Paint) -> str:
    decision = f"{paint(wording.decision(report), GREEN if report.passed else RED)}:"
    target = (paint(visible(sentence), DIM) for sentence in wording.compared_with(report))
    return " ".join((decision, visible(wording.headline(report)), *target))


def _step(opening: str, step: Step, paint: Paint) -> Iterator[str]:
    yield opening + visible(step.text)
    yield from (paint(f"      {visible(line)}", CYAN) for line in (step.snippet or "").splitlines())
