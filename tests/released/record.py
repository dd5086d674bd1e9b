"""Records what release c13b830 made of its own test pairs and manifests. It runs in that release, not in this one:

git worktree add ../released c13b830 && cp -r tests/released ../released/tests/
cd ../released && python -m tests.released.record

That writes c13b830.json, which is what the release printed, and c13b830.files.xz, which is what it read.
"""

import json
import lzma
import tempfile
from pathlib import Path

import yaml
from tokcompat.catalog import RULES

from tests import tiny
from tests.analysis import test_emep, test_rules
from tests.comparing import edited, with_pattern
from tests.gate import test_manifest
from tests.released.repositories import check, fields, findings, pull_request
from tokcompat.formats import patterns

HERE = Path(__file__).parent
BPE = tiny.byte_bpe()
CORPUS = {"eval/a.jsonl": '{"text": "the cat and the dog"}\n'}


def files_of(tokenizer, folder="chat"):
    with tempfile.TemporaryDirectory() as scratch:
        found = [path for path in tiny.write(scratch, tokenizer).rglob("*") if path.is_file()]
        return {f"{folder}/{path.relative_to(scratch)}": path.read_bytes().decode("latin-1") for path in found}


def manifest(**keys):
    entry = {"path": "chat", "version": "1.0.0", "baseline": {"git": "v1"}, **keys}
    return {"tokcompat.yaml": yaml.safe_dump({"schema": 1, "tokenizers": {"chat": entry}}, sort_keys=False)}


def change(old, new, **keys):
    return tuple(files_of(side) | CORPUS | manifest(**keys) for side in (old, new))


def changes():
    for name, old, new, *_ in (*test_rules.PAIRS, *test_rules.FLAWS):
        yield name, change(old, new)
    for name, old, new, rule, _ in test_emep.ROWS:
        if rule:
            yield f"flow: {name}", change(old, new, policy={"profile": "emep"})
    ranks = {"tokenizer.model": tiny.ranks()}
    few_merges = edited(BPE, ("model", "merges", lambda merges: merges[:3]))
    yield "old readers", change(BPE, test_rules.AS_PAIRS, policy={"readers": {"tokenizers": "0.19"}})
    yield "growth", change(BPE, few_merges, corpus=["eval/*.jsonl"], policy={"max_token_growth": "2%"})
    yield "conversion", change(ranks, with_pattern(BPE, r"\S|\s"), pattern=patterns.GPT2)
    yield "says less", change(tiny.chat_folder(), ranks)
    before = change(BPE, BPE)[0]
    yield "deleted", (before, CORPUS | manifest())
    yield "dropped", (before, before | {"tokcompat.yaml": "schema: 1\ntokenizers: {}\n"})


def manifests():
    (mark,) = test_manifest.test_a_manifest_as_people_save_it_reads_like_the_clean_one.pytestmark
    shared = "schema: 1\npolicy: {floor: compatible, same_family_overlap: 99.5%}\ntokenizers:\n"
    anchors = "  a: &a {path: models/chät, version: 1.0.0, baseline: {dir: released}}\n  b: {<<: *a, version: v2.1.0}\n"
    files = files_of(tiny.wordlevel(), "models/chät") | files_of(tiny.wordlevel(), "released") | CORPUS
    for number, saved in enumerate([*mark.args[1], shared + anchors]):
        content = saved if isinstance(saved, bytes) else saved.encode()
        # The pin becomes a tag that the test's repository has.
        codec = json.detect_encoding(content)
        content = content.decode(codec).replace("0123456", "v1").encode(codec)
        yield f"manifest {number}", (files | {"tokcompat.yaml": content.decode("latin-1")},) * 2


def report_on(before, after):
    with tempfile.TemporaryDirectory() as scratch:
        report = check(pull_request(Path(scratch, "repo"), before, after))
    assert not report["errors"], report["errors"]
    return report


def main():
    files = dict((*changes(), *manifests()))
    reports = {name: report_on(*sides) for name, sides in files.items()}
    record = {
        "rules": sorted(RULES),
        "report_fields": sorted({field for report in reports.values() for field in fields(report)}),
        "fingerprints": {name: {f["fingerprint"]: f["rule"] for f in findings(reports[name])} for name, _ in changes()},
        "entries": {
            name: [{key: each[key] for key in ("name", "path", "version", "policy")} for each in report["tokenizers"]]
            for name, report in reports.items()
            if name.startswith("manifest ")
        },
    }
    (HERE / "c13b830.json").write_text(json.dumps(record, indent=1) + "\n")
    (HERE / "c13b830.files.xz").write_bytes(lzma.compress(json.dumps(files).encode()))


if __name__ == "__main__":
    main()
