"""Records what a release makes of its own test pairs and manifests. It runs in that release, not in this one:

git worktree add ../released b3529f2 && cp -r tests/released ../released/tests/
cd ../released && python -m tests.released.record b3529f2

That writes b3529f2.json, which is what the release printed, and b3529f2.files.xz, which is what it read.
The recorder for c13b830 is this file as b3529f2 has it.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path

import yaml

from tests import tiny
from tests.comparing import edited, with_pattern
from tests.formats.writers import gguf, gguf_keys
from tests.released.repositories import check, fields, findings, pull_request
from tests.rules import pairs, test_emep
from tests.runtimes.programs import V4, V5
from tests.runtimes.test_transformers import SMOL
from tokcompat.formats.canonical import stand_ins
from tokcompat.rules.registry import RULES

HERE = Path(__file__).parent
BPE, CHAT = tiny.byte_bpe(), tiny.chat_folder()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
CORPUS = {"eval/a.jsonl": '{"text": "the cat and the dog"}\n'}
REWORDED = tiny.CHAT_TEMPLATE.replace("<|end|>", " <|end|>")
# Every key that release 0.2.0 added.
MANIFESTS = {
    "policy": """\
schema: 1
runtime: builtin
policy: {waivers: same-change, corpus_field: text, floor: conditional}
exclude: [tests/fixtures, "**/checkpoint-*"]
tokenizers:
  chat:
    path: chat
    chat_template: chat.jinja
    version: 1.2.0
    runtime: auto
    corpus: [eval/*.jsonl]
    baseline: {git: v1, path: chat, chat_template: chat.jinja, runtime: builtin, version: 1.1.0}
    copies: [{path: web}, {runtime: builtin}]
  lone: {path: chat.jinja, version: 3.0.0, policy: {waivers: merged}}
""",
    "served": """\
schema: 1
runtime: requirements.txt
tokenizers:
  served: {path: "hf:org/name@3f2a9c1e7b5d4a6c8e0f1a2b3c4d5e6f7a8b9c0d", chat_template: chat.jinja, version: 1.0.0}
  deployed:
    hub_from: {file: values.yaml, name: chat.model, revision: chat.revision}
    version: 2.0.0
    copies: [{path: web, runtime: transformers.js}]
""",
}


def files_of(tokenizer, folder="chat"):
    with tempfile.TemporaryDirectory() as scratch:
        found = [path for path in tiny.write(scratch, tokenizer).rglob("*") if path.is_file()]
        return {f"{folder}/{path.relative_to(scratch)}": path.read_bytes().decode("latin-1") for path in found}


def manifest(**keys):
    entry = {"path": "chat", "version": "1.0.0", "baseline": {"git": "v1"}, **keys}
    return {"tokcompat.yaml": yaml.safe_dump({"schema": 1, "tokenizers": {"chat": entry}}, sort_keys=False)}


def change(old, new, beside=({}, {}), **keys):
    return tuple(
        files_of(side) | CORPUS | manifest(**keys) | more for side, more in zip((old, new), beside, strict=True)
    )


def changes():
    for name, old, new, *_ in (*pairs.PAIRS, *pairs.FLAWS):
        yield name, change(old, new)
    for name, old, new, rule, _ in test_emep.ROWS:
        if rule:
            yield f"flow: {name}", change(old, new, policy={"profile": "emep"})
    ranks = {"tokenizer.model": tiny.ranks()}
    few_merges = edited(BPE, ("model", "merges", lambda merges: merges[:3]))
    yield "old readers", change(BPE, pairs.AS_PAIRS, policy={"readers": {"tokenizers": "0.19"}})
    yield "growth", change(BPE, few_merges, corpus=["eval/*.jsonl"], policy={"max_token_growth": "2%"})
    yield "conversion", change(ranks, with_pattern(BPE, r"\S|\s"), pattern=stand_ins.GPT2)
    yield "says less", change(CHAT, ranks)
    before = change(BPE, BPE)[0]
    yield "deleted", (before, CORPUS | manifest())
    yield "dropped", (before, before | {"tokcompat.yaml": "schema: 1\ntokenizers: {}\n"})
    templates = {"chat.jinja": tiny.CHAT_TEMPLATE}, {"chat.jinja": REWORDED}
    yield "lone template", change(BPE, BPE, templates, path="chat.jinja")
    yield "override", change(CHAT, CHAT, templates, chat_template="chat.jinja")
    yield "no entry", tuple(files_of(side) | {"tokcompat.yaml": "schema: 1\n"} for side in (BPE, SWAPPED))
    folders = [files_of(side, "web") for side in (CHAT, CHAT | {"tokenizer.json": SWAPPED})]
    yield "copy", change(CHAT, CHAT, folders, copies=[{"path": "web"}])
    folders = [files_of(side, "web") for side in (CHAT, tiny.chat_folder(REWORDED))]
    yield "copy's template", change(CHAT, CHAT, folders, copies=[{"path": "web"}])
    exports = [files_of(gguf(gguf_keys(side)), "export") for side in (BPE, SWAPPED)]
    yield "GGUF copy", change(BPE, BPE, exports, copies=[{"path": "export/model.gguf"}])


def changes_under_programs():
    def locks(*releases):
        return [{"requirements.txt": release} for release in releases]

    generic = tiny.chat_folder(tokenizer_class="TokenizersBackend")
    yield "upgrade", change(SMOL, SMOL, locks(V4, V5), runtime="requirements.txt")
    yield "downgrade", change(generic, generic, locks(V5, V4), runtime="requirements.txt")
    yield "named release", change(CHAT, CHAT | {"tokenizer.json": SWAPPED}, runtime=V4)
    yield "swept", change(CHAT, tiny.chat_folder(remove_space=True), runtime="transformers.js")


def manifests():
    files = files_of(CHAT) | files_of(CHAT, "web") | CORPUS
    files |= {"chat.jinja": tiny.CHAT_TEMPLATE, "requirements.txt": V4}
    files |= {"values.yaml": "chat: {model: org/name, revision: 0123456}\n"}
    audited, served = (files | {"tokcompat.yaml": text} for text in MANIFESTS.values())
    yield "manifest policy", (audited, audited)
    # An edit to another file, so that the Hub is not asked.
    yield "manifest served", (served, served | {"eval/a.jsonl": "{}\n"})


def report_on(before, after):
    with tempfile.TemporaryDirectory() as scratch:
        report = check(pull_request(Path(scratch, "repo"), before, after))
    assert not report["errors"], report["errors"]
    return report


def main(release):
    under_programs = dict(changes_under_programs())
    changed = dict(changes()) | under_programs
    files = changed | dict(manifests())
    reports = {name: report_on(*sides) for name, sides in files.items()}
    record = {
        "rules": sorted(RULES),
        "report_fields": sorted({field for report in reports.values() for field in fields(report)}),
        "fingerprints": {name: {f["fingerprint"]: f["rule"] for f in findings(reports[name])} for name in changed},
        "programs": {name: [V4, V5] if name != "swept" else ["transformers.js"] for name in under_programs},
        "entries": {
            name: [{key: each[key] for key in ("name", "path", "version", "policy")} for each in report["tokenizers"]]
            for name, report in reports.items()
            if name not in changed
        },
    }
    (HERE / f"{release}.json").write_text(json.dumps(record, indent=1) + "\n")
    (HERE / f"{release}.files.xz").write_bytes(lzma.compress(json.dumps(files).encode()))


if __name__ == "__main__":
    main(sys.argv[1])
