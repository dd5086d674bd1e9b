"""The rule reference in Markdown: docs/rules.md, and the help that code scanning shows."""

from __future__ import annotations

from tokcompat.core.verdict import Verdict
from tokcompat.rules.registry import RULES
from tokcompat.rules.rule import Rule

_INTRODUCTION = """\
# Rules

<!-- Generated from tokcompat/rules/ by `make docs`. -->

A comparison's verdict is the worst of its findings, and each finding comes from one rule. `policy.rules` in the
[manifest](manifest.md) and `tokcompat diff --rule ID=VERDICT` replace a rule's default verdict.
`tokcompat explain RULE` prints the text below. A "new flaw" is reported only if the old tokenizer did not have it.
`tokcompat lint` reports flaws with no old tokenizer. No version declares a [defect](lint.md#defects): it is fixed or
waived.

CONDITIONALLY_COMPATIBLE means that every old token keeps its ID. The model's input can still change: new tokens for
Hindi, say, cut nearly every Hindi text differently. The examples show the kind of change, with made-up IDs.
"""


def default(rule: Rule) -> str:
    if rule.defect:
        return f"{rule.verdict}, can be a defect"
    return "notice" if rule.verdict is Verdict.COMPATIBLE else str(rule.verdict)


def example(rule: Rule) -> str:
    return f"Before: {rule.before}\nAfter:  {rule.after}"


def section(rule: Rule) -> str:
    return (
        f"## {rule.id}\n\n{rule.summary}\n\n```text\n{example(rule)}\n```\n\n- **Default:** {default(rule)}\n"
        f"- **Why it matters:** {rule.why}\n- **Fix:** {rule.action}\n"
    )


def reference() -> str:
    rows = "".join(f"| [{rule.id}](#{rule.id}) | {default(rule)} | {rule.summary} |\n" for rule in RULES.values())
    table = f"| Rule | Default | What changed |\n|---|---|---|\n{rows}"
    return "\n".join((_INTRODUCTION, table, *map(section, RULES.values())))
