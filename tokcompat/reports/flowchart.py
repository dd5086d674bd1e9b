"""The EMEP flow as a Mermaid diagram, with the path taken. It holds numbers and fixed words, never users' text."""

from __future__ import annotations

from tokcompat.core.amounts import percent
from tokcompat.core.findings import Emep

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
