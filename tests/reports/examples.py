"""Reports written out by hand, so that these tests are about the formats and not about the analyzer's wording."""

from dataclasses import replace

from tokcompat.core.decision import Compared, Note, Outcome, Report, Step
from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Comparison, Dimension, Emep, Finding, Location, Witness
from tokcompat.core.fingerprints import fingerprint
from tokcompat.core.measures import EmbeddingCost, Impact, ImpactRow, Usage
from tokcompat.core.phrasing import quoted, visible
from tokcompat.core.verdict import Bump, Verdict
from tokcompat.rules.registry import RULES

FILE = "models/chat/tokenizer.json"
FLOW = Emep(
    Verdict.COMPATIBLE,
    "Nothing that the flow looks at differs.",
    None,
    1.0,
    (
        Dimension("vocabulary overlap", "50,257 tokens", "50,257 tokens", True),
        Dimension("special tokens", 'EOS "<|end|>" 2', "unknown", None),
    ),
    (("same-family", True), ("overlap-same-family", True), ("same-special-tokens", True), ("same-added-tokens", True)),
    0.98,
    0.95,
)
USAGE = Usage(texts=200, bytes=40_000, words=7_000, tokens=10_000)
IMPACT = Impact(
    (
        ImpactRow("English", True, USAGE, USAGE, 0, 0),
        ImpactRow("Thai", True, USAGE, replace(USAGE, tokens=9_000, unknown_tokens=90), 200, 0),
        ImpactRow("eval/chat.jsonl", False, USAGE, replace(USAGE, tokens=10_300, too_long=2), 61, 2),
    ),
    EmbeddingCost(rows=2, width=768, tied=False, parameters=3072, bytes=6144, dtype="bfloat16"),
)


def finding(rule, message, **fields):
    fields = {"location": Location(FILE, 812, 7, 12), **fields}
    identity = fingerprint("chat", rule, message.encode("utf-8", "surrogatepass"))
    return Finding(
        rule, RULES[rule].verdict, message, "Restore it, or declare it (tokcompat bump).", identity, **fields
    )


SWAP = finding(
    "token-moved",
    "2 tokens swapped IDs, so the weights will read each as the other.",
    samples=('" cat"  3797 → 3290', '" dog"  3290 → 3797'),
    count=2,
    witness=Witness("encode", "tokenizers", "a cat", [64, 3797], [64, 3290], ("a", " cat"), ("a", " cat")),
)
TEMPLATE = finding(
    "chat-template-changed",
    "The chat template renders another prompt.",
    location=Location("models/chat/chat_template.jinja", 6),
    witness=Witness(
        "chat",
        "transformers",
        {"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True},
        "<|start|>user\nHi<|end|>\n<|start|>assistant\n",
        "<|start|>user\nHi<|end|>\n<|start|>assistant\n<think>\n",
    ),
)
FRAMING = finding(
    "framing-changed",
    "The second text of a pair has another type ID.",
    witness=Witness(
        "pair", "tokenizers", ["a", "b"], {"ids": [5, 6], "type_ids": [0, 1]}, {"ids": [5, 6], "type_ids": [0, 0]}
    ),
)
DECODER = finding(
    "decoder-changed",
    "The same IDs no longer decode.",
    location=Location("models/chat/spiece.model"),
    witness=Witness("decode", "sentencepiece", [7, 8], "a b", {"error": "piece id is out of range"}),
)
NOTICE = finding("offsets-changed", "Only offsets move.")


def checked(*findings, passed=False, **fields):
    comparison = Comparison(findings, FLOW, ("The split pattern: a rank file has none.",), impact=IMPACT)
    judged = Compared(("baseline", "target"), "3f2a9c1", comparison, passed, "1.0.0")
    fields = {"version": "1.0.0", "required_bump": comparison.verdict.bump, **fields}
    return Outcome("chat", "models/chat", passed, (judged,), **fields)


def report_of(*outcomes, **fields):
    return Report("check", outcomes, target="3f2a9c1 (merge base with origin/main)", **fields)


def blocked(*findings):
    way = (Step("If the change is meant, declare it with version 2.0.0:", "tokcompat bump chat"),)
    return report_of(checked(*findings, required_version="2.0.0", way_through=way))


def _mixed():
    both = Comparison((SWAP, FRAMING, DECODER, NOTICE))
    baseline = Compared(("baseline",), "released/chat", both, True, "1.0.0", inherited=frozenset({SWAP.fingerprint}))
    waived = ((DECODER.fingerprint, "nothing reads the output"),)
    target = Compared(("target",), "3f2a9c1", Comparison((FRAMING, DECODER, NOTICE)), True, "1.0.0", waived)
    comparisons = (baseline._replace(waived=waived), target)
    chat = Outcome("chat", "models/chat", True, comparisons, Bump.MINOR, "1.1.0", "1.1.0", declared=True)
    error = BrokenFile("This line is a conflict marker.", "Finish the merge.", "models/search/vocab.txt", 40)
    note = Note("new-waiver", "warning", "This change adds a waiver.", Location("tokcompat.yaml", 9), leads=True)
    return report_of(chat, Outcome("search", "models/search", False, error=error), notes=(note,))


REPORTS = {
    "pass": report_of(Outcome("chat", "models/chat", True, version="1.0.0")),
    "blocked": blocked(SWAP, TEMPLATE),
    "mixed": _mixed(),
}


def saturated(text):
    """A report with `text` wherever users' files, names or paths can reach."""
    where = Location(f"models/{text}", 3, 4, 5)
    witnesses = [
        Witness("encode", "tokenizers", text, [1], [2], (text,), (text,), labels=(f"a{text}", f"b{text}")),
        Witness("decode", "tokenizers", [1], f"old{text}", {"error": f"a{text}a"}),
        Witness("chat", "transformers", {"messages": [{"role": text, "content": text}], text: text}, text, "\1"),
    ]
    message = f"{quoted(text)} moved."
    findings = [
        finding("token-moved", f"{message} {each.kind}", location=where, samples=(quoted(text),), witness=each)
        for each in witnesses
    ]
    flow = replace(FLOW, dimensions=(Dimension("special tokens", quoted(text), quoted(text), False),))
    impact = Impact((ImpactRow(f"a{text}", False, USAGE, USAGE, 1, 0),))
    comparison = Comparison(tuple(findings), flow, (message,), message, impact)
    judged = Compared(("target",), f"a{text}", comparison, False, waived=((findings[1].fingerprint, quoted(text)),))
    steps = (*[Step(message, f"entry:\n  path: {text}")] * 2, Step(message, f"bump {visible(text)}"))
    outcome = Outcome(f"a{text}a", f"a{text}", False, (judged,), way_through=steps)
    error = BrokenFile(message, "Fix it.", f"a{text}")
    notes = (Note("new-waiver", "warning", message, where, leads=True),)
    return report_of(outcome, Outcome("other", "other", False, error=error), notes=notes)


LONG = "😀|" * 5000
HUGE = [finding("token-moved", f"{number} {LONG}", samples=(LONG,) * 8) for number in range(60)]
