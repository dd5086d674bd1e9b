"""The job summary and pull request comment: the decision and the next step, then the evidence, then the detail."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from itertools import compress

from tokcompat.core.decision import Compared, Note, Outcome, Report, Step
from tokcompat.core.findings import Dimension, Emep, Finding, Witness
from tokcompat.core.measures import Impact
from tokcompat.core.phrasing import counted, percent
from tokcompat.reports import impact_tables, listing, wording
from tokcompat.reports.drawing import Excerpt, Remark, Side, Token, diff_title, draw, prompt_diff
from tokcompat.reports.escape import block, code, folded, prose, table, text
from tokcompat.reports.listing import Listed, next_steps

# GitHub drops a summary above 1 MiB whole.
SUMMARY_BYTES = 1_000_000

_MARKS = ("🟢", "🟡", "🔴")
_ALERTS = {"error": "CAUTION", "warning": "WARNING", "notice": "NOTE"}
# What a match means, for the dimensions of the flow in which it does not mean "same".
_MATCHING = {
    "Vocabulary overlap": "enough",
    "Unicode normalization": "same form",
    "Pre-tokenizer": "same kind",
    "Decoder": "same kind",
}
_TABLE_ROWS, _PROMPT_LINES = 30, 200
_LEFT_OUT = "*Left out to fit GitHub's size limit: {}. The JSON report has everything.*"


# Each question's node, and where "no" and "yes" lead.
_QUESTIONS = {
    "same-family": ("family", "normalization", "overlap"),
    "same-normalization": ("normalization", "incompatible", "cross"),
    "overlap-cross-family": ("cross", "incompatible", "special"),
    "overlap-same-family": ("overlap", "conditional", "special"),
    "same-special-tokens": ("special", "conditional", "added"),
    "same-added-tokens": ("added", "conditional", "compatible"),
}
_ENDS = {"compatible": "COMPATIBLE", "conditional": "CONDITIONALLY_COMPATIBLE", "incompatible": "INCOMPATIBLE"}
_END_COLOURS = ("#1a7f37", "#9a6700", "#cf222e")


class _Need(IntEnum):
    """What to keep when not everything fits, most needed first."""

    DECISION = 0
    NEXT_STEP = 1
    BLOCKING_FINDING = 2
    FINDING = 3
    DETAIL = 4


_Part = tuple[_Need, str]


def render(report: Report, limit: int = SUMMARY_BYTES) -> str:
    mark = "⚠️" if report.errors else "✅" if report.passed else "❌"
    headline = f"{wording.decision(report)}: {prose(wording.headline(report))}"
    if listing.is_quiet(report):
        remarks = map(prose, (*wording.compared_with(report), *wording.caveats(report)))
        return " ".join((f"{mark} **tokcompat** {headline}", *remarks)) + "\n"
    title = prose(wording.changes_title(report)) if wording.is_release_note(report) else f"{mark} {headline}"
    return _fit([(_Need.DECISION, f"### {title}"), *_parts(report)], limit)


def _fit(parts: list[_Part], limit: int) -> str:
    room, kept = limit - len(_LEFT_OUT) - 30, set()
    for at in sorted(range(len(parts)), key=lambda at: parts[at][0]):
        size = len(parts[at][1].encode()) + 2
        if size <= room:
            room -= size
            kept.add(at)
    blocks = [part for at, (_, part) in enumerate(parts) if at in kept]
    if missing := len(parts) - len(kept):
        blocks.append(_LEFT_OUT.format(counted(missing, "section")))
    return "\n\n".join(blocks) + "\n"


def _parts(report: Report) -> Iterator[_Part]:
    outcomes, notes = listing.noteworthy(report), listing.all_notes(report)
    for error in report.errors:
        where = f"{code(error.place)}: " if error.place else ""
        yield _Need.NEXT_STEP, f"> [!CAUTION]\n> {where}{prose(error.cause)} {prose(error.fix)}"
    yield from ((_Need.NEXT_STEP, _note(note)) for note in notes if note.leads or note.level == "error")
    if steps := next_steps(report):
        # The alternatives must not push the findings off the screen.
        options = [folded("Other options", map(_step, steps[1:]))] if steps[1:] else []
        yield _Need.NEXT_STEP, "\n\n".join((f"**Next step:** {_step(steps[0])}", *options))
    if report.command != "diff" and outcomes:
        others = [each for each in report.tokenizers if each not in outcomes]
        yield _Need.DECISION, _overview([*outcomes, *others], listing.are_many(report))
    yield from ((_Need.DECISION, prose(sentence)) for sentence in wording.compared_with(report))
    yield from ((_Need.BLOCKING_FINDING, prose(cause)) for each in outcomes for cause in listing.causes(each))
    for outcome, listed, others in listing.by_edit(report):
        need = _Need.BLOCKING_FINDING if listed.status == "blocking" else _Need.FINDING
        also = [prose(wording.also_in(others))] if others else []
        yield need, "\n\n".join((*_finding(listed, outcome, report, named=len(outcomes) > 1), *also))
    yield from ((_Need.FINDING, _note(note)) for note in notes if not note.leads and note.level != "error")
    with_findings = [
        (each, compared)
        for each in outcomes
        for compared in each.comparisons
        if listing.has_background(compared, each) and not listing.are_many(report)
    ]
    for outcome, compared in with_findings:
        subject = f" ({outcome.name} against {wording.reference(compared)})" if len(with_findings) > 1 else ""
        yield from (
            (_Need.DETAIL, part)
            for part in _background(compared, text(subject), listing.repeats_impact(compared, outcome), report)
        )
    yield from ((_Need.DETAIL, prose(caveat)) for caveat in wording.caveats(report))


def _note(note: Note) -> str:
    where = f" ({code(wording.place(note.location))})" if note.location else ""
    alert = "IMPORTANT" if note.leads and note.level != "error" else _ALERTS[note.level]
    return f"> [!{alert}]\n> {prose(note.message)}{where}"


def _step(step: Step) -> str:
    lines = (step.snippet or "").splitlines()
    return (
        f"{prose(step.text)}\n\n{block(lines)}" if len(lines) > 1 else " ".join((prose(step.text), *map(code, lines)))
    )


def _overview(outcomes: list[Outcome], are_many: bool) -> str:
    """Without the columns that are empty. Many rows get only the narrow ones."""

    def row(outcome: Outcome) -> tuple[str, ...]:
        path = f" {code(outcome.path)}" * (outcome.path != outcome.name and not are_many)
        references = "<br>".join(text(wording.reference(compared)) for compared in outcome.comparisons)
        return (
            f"**{text(outcome.name)}**{path}",
            _verdict(outcome, are_many),
            wording.result(outcome),
            text(wording.versions(outcome)),
            wording.changed_kinds(outcome) * (len(outcomes) > 1),
            references * (not are_many),
        )

    rows = list(map(row, outcomes[:_TABLE_ROWS]))
    if len(outcomes) > _TABLE_ROWS:
        rows.append((f"and {len(outcomes) - _TABLE_ROWS:,} more", "", "", "", "", ""))
    header = (wording.noun(outcomes).capitalize(), "Verdict", "Result", "Version", "Conversations", "Compared with")
    filled = [any(column) for column in zip(*rows, strict=True)]
    return table(list(compress(header, filled)), (list(compress(each, filled)) for each in rows))


def _verdict(outcome: Outcome, is_brief: bool) -> str:
    verdict = listing.known_verdict(outcome)
    if wording.blocking_defects(outcome):
        return f"{_MARKS[-1]}&nbsp;broken"
    if verdict is None or outcome.is_linted:
        return "unknown" * (verdict is None)
    return f"{_MARKS[verdict]}&nbsp;{('unchanged', 'changed', 'breaking')[verdict] if is_brief else verdict}"


def _finding(listed: Listed, outcome: Outcome, report: Report, named: bool) -> Iterator[str]:
    finding = listed.finding
    owner = f"{code(outcome.name)} " if named else ""
    yield f"#### {_mark(finding)} {owner}{prose(finding.message)}"
    is_a_note = wording.is_release_note(report)
    qualifiers = (each for each in wording.qualifiers(listed, outcome) if not (is_a_note and each == "allowed"))
    facts = [wording.label(finding, outcome), *qualifiers, code(finding.rule)]
    facts.append(code(wording.place(finding.location)))
    if report.command != "diff":
        facts.append(f"fingerprint {code(finding.fingerprint)}")
    yield " · ".join(facts)
    if finding.samples:
        yield block(finding.samples)
    for witness in finding.witnesses:
        yield from [prose(witness.cause)] if witness.cause else ()
        yield _witness(witness)
        if lines := prompt_diff(witness, _PROMPT_LINES):
            yield folded(text(diff_title(witness)), [block(lines, '<pre lang="diff">')])
    if is_a_note:
        return
    if listed.waiver_reason is not None:
        yield f"**Waived:** {prose(listed.waiver_reason)}"
    elif listed.status == "declared" or (listed.status == "allowed" and outcome.policy):
        yield prose(wording.advice(listed, outcome))
    else:
        yield f"**What to do:** {prose(wording.action(finding, outcome))}"


def _mark(finding: Finding) -> str:
    return _MARKS[-1] if finding.defects else _MARKS[finding.verdict] if finding.verdict else "🔵"


def _witness(witness: Witness) -> str:
    drawing = draw(witness)
    rows = [(text(label), _side(side)) for label, side in drawing.sides]
    return table(("", f"{drawing.caption} {prose(drawing.input)}"), rows)


def _side(side: Side) -> str:
    if isinstance(side, Remark):
        return f"*{text(side.text.strip())}*"
    if isinstance(side, Excerpt):
        changed = f"<b><ins>{text(side.changed)}</ins></b>" if side.changed else ""
        return f'<code>"{text(side.before)}{changed}{text(side.after)}"</code>'
    return " ".join((*["…"] * side.more_before, *map(_token, side.tokens), *["…"] * side.more_after))


def _token(token: Token) -> str:
    drawn = code(token.text or token.id) + f"<sub>{token.id}</sub>" * bool(token.text and token.id)
    return f"<b>{drawn}</b>" if token.changed else drawn


def _background(compared: Compared, subject: str, impact_shown: bool, report: Report) -> Iterator[str]:
    comparison = compared.comparison
    if comparison.conversations:
        outcomes = comparison.conversations.items()
        cells = (
            (kind, text(wording.kind_outcome(comparison, kind, each)), wording.differs(each)) for kind, each in outcomes
        )
        rows = [(code(kind), f"**{cell}**" if differs else cell) for kind, cell, differs in cells]
        yield f"#### Conversations{subject}\n\n{table(('Kind', 'Outcome'), rows)}"
    if comparison.weights:
        yield f"#### Weights{subject}\n\n{'<br>'.join(map(prose, comparison.weights))}"
    if (
        comparison.impact
        and not impact_shown
        and (sentences := "<br>".join(map(text, impact_tables.sentences(comparison.impact))))
    ):
        yield "\n\n".join((f"#### Impact{subject}", sentences, *_impact_table(comparison.impact)))
    if comparison.swept:
        yield prose(comparison.swept)
    if comparison.emep:
        role = "which decides here" if listing.flow_decides(comparison) else "for reference only"
        # A diagram that ends in green would contradict a block, or a release's list of changes.
        may_be_green = report.passed and not wording.is_release_note(report)
        diagram = [mermaid(comparison.emep)] if may_be_green or comparison.emep.verdict else []
        yield folded(f"The EMEP flow, {role}{subject}", [*_flow(comparison.emep), *diagram])
    if comparison.not_compared:
        items = "\n".join(f"- {prose(each)}" for each in comparison.not_compared)
        yield folded(f"Not compared: {counted(len(comparison.not_compared), 'item')}{subject}", [items])


def _impact_table(impact: Impact) -> Iterator[str]:
    if cells := impact_tables.impact_table(impact):
        header = [title.replace("/", " per ") for title in cells[0]]
        drawn = table(header, [[text(cell).replace(" → ", "&nbsp;→&nbsp;") for cell in row] for row in cells[1:]])
        # The user's own corpus is always in view. A long list of built-in samples would push the rest down.
        in_view = len(cells) <= 5 or not all(row.built_in for row in impact.rows)
        yield drawn if in_view else folded("By language and kind of text", [drawn])


def _flow(emep: Emep) -> Iterator[str]:
    yield prose(wording.FLOW_LIMITS)
    yield prose(f"{wording.flow(emep)} {emep.reason} {emep.action or ''}")
    rows = [(text(each.name), prose(each.old), prose(each.new), _match(each)) for each in emep.dimensions]
    yield table(("Dimension", "Old", "New", ""), rows)


def _match(dimension: Dimension) -> str:
    if dimension.matches is None:
        return "*not compared*"
    return _MATCHING.get(dimension.name, "same") if dimension.matches else "**differs**"


def mermaid(emep: Emep) -> str:
    labels = {
        "family": "Same family?",
        "normalization": "Same normalization?",
        "cross": f"Overlap at least {percent(emep.cross_family_threshold)}?",
        "overlap": f"Overlap at least {percent(emep.same_family_threshold)}?",
        "special": "Same special tokens?",
        "added": "Same added tokens?",
    }
    edges = [(question, answer) for question in _QUESTIONS for answer in (False, True)]
    lines = ["flowchart TD", *(f'{node}["{label}"]' for node, label in labels.items())]
    lines += [f'{node}(["{label}"])' for node, label in _ENDS.items()]
    for question, answer in edges:
        node, *next_nodes = _QUESTIONS[question]
        arrow = "==>" if (question, answer) in emep.path else "-.->"
        lines.append(f"{node} {arrow}|{'yes' if answer else 'no'}| {next_nodes[answer]}")
    lines += [
        "classDef taken fill:#0969da,stroke:#0969da,color:#fff",
        f"class {','.join(_QUESTIONS[question][0] for question, _ in emep.path)} taken",
        f"style {list(_ENDS)[emep.verdict]} fill:{_END_COLOURS[emep.verdict]},stroke:none,color:#fff",
    ]
    return "```mermaid\n" + "\n  ".join(lines) + "\n```"
