"""Holds every rule to the pairs in pairs.py."""

import json
import re

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, only, rules, vocab_txt, with_pattern
from tests.rules.pairs import BERT, BPE, FLAWS, IDS, JSON, PAIRS, TRUNCATION, UNDER_OPTIONS, inserted
from tests.scratch import ROOT
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import stand_ins
from tokcompat.rules import leftovers, settings
from tokcompat.rules.config_keys import KEYS
from tokcompat.rules.registry import RULES

# With no two tokenizers to compare, these are tested with the gate.
IN_THE_GATE = {"copy-disagrees", "tokenizer-deleted", "entry-dropped", "server-reads-otherwise", "rows-untrained"}
# A comparison has another rule for their cause, so these are tested with `lint`.
IN_LINT = {"no-pad-token", "gguf-without-pre", "class-ignores-file", "data-trains-badly"}
WITH_A_REAL_RUNTIME = {"server-disagrees", "encoding-changed", "load-fails"}


def verdicts(comparison):
    return [(finding.rule, finding.verdict) for finding in comparison.findings]


@pytest.mark.parametrize(
    ("old", "new", "rule", "verdict", "kind"), [pytest.param(*pair[1:], id=pair[0]) for pair in PAIRS]
)
def test_one_cause_is_one_finding(old, new, rule, verdict, kind):
    finding = only(compared(old, new))
    assert (finding.rule, finding.verdict, finding.witness and finding.witness.kind) == (rule, verdict, kind)
    assert finding.unproven == (rule == "unproven-change")
    assert finding.witness is None or finding.witness.old != finding.witness.new


@pytest.mark.parametrize(("old", "new", "expected"), [pytest.param(*flaw[1:], id=flaw[0]) for flaw in FLAWS])
def test_a_flaw_counts_only_when_it_is_new(old, new, expected):
    assert verdicts(compared(old, new)) == list(expected.items())
    files = new if JSON in new else {JSON: new}
    assert rules(compared(files, edited(files, (JSON, "truncation", TRUNCATION)))) == ["length-changed"]


@pytest.mark.parametrize(
    ("old", "new", "options", "expected"), [pytest.param(*pair[1:], id=pair[0]) for pair in UNDER_OPTIONS]
)
def test_a_rule_that_needs_options(old, new, options, expected):
    assert verdicts(compared(old, new, **options)) == list(expected.items())


def test_the_manifests_schema_lists_every_rule():
    schema = json.loads((ROOT / "schema" / "manifest.schema.json").read_bytes())
    assert schema["$defs"]["policy"]["properties"]["rules"]["propertyNames"]["enum"] == sorted(RULES)


def test_every_topic_declares_rules_and_the_registry_lists_them():
    modules = (ROOT / "tokcompat" / "rules").glob("*.py")
    declared = {path.stem: re.findall(r'= Rule\(\s*"(.+?)"', path.read_text(encoding="utf-8")) for path in modules}
    assert {name for name, ids in declared.items() if not ids} == {"__init__", "rule", "registry", "config_keys"}
    assert sorted(id for ids in declared.values() for id in ids) == sorted(RULES)
    assert list(RULES) == sorted(RULES, key=lambda id: -RULES[id].verdict)


def test_the_table_of_keys_names_only_rules_that_its_users_know():
    for kind, effects in KEYS.items():
        user = leftovers if kind in ("GGUF", "tekken.json") else settings
        assert {effect.rule for effect in effects if effect} <= user._RULES.keys()


def test_every_rule_has_a_pair():
    tested = (
        {pair[3] for pair in PAIRS} | {rule for pair in (*FLAWS, *UNDER_OPTIONS) for rule in pair[-1]} | IN_THE_GATE
    )
    assert {rule for rule in RULES if not rule.startswith("emep-")} == tested | IN_LINT | WITH_A_REAL_RUNTIME


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("merges as pairs", {"oldest_tokenizers": "0.19"}),
        ("template in its own file", {"oldest_transformers": "4.46"}),
        ("extra_special_tokens as a list", {"oldest_transformers": "4.57"}),
    ],
)
def test_a_notice_becomes_a_finding_for_readers_that_the_policy_names(name, reader):
    old, new = next(pair[1:3] for pair in PAIRS if pair[0] == f"reported: {name}")
    finding = only(compared(old, new, **reader))
    assert (finding.rule, finding.verdict) == ("reader-too-old", Verdict.CONDITIONALLY_COMPATIBLE)
    assert rules(compared(new, old, **reader)) == []


def test_an_insertion_names_its_cause():
    finding = only(compared(BERT, inserted(BERT, "zebra", 30)))
    assert finding.message.startswith(f"1 token inserted at ID 30 moved {len(BERT['model']['vocab']) - 30} IDs")


def test_each_of_two_changes_has_its_own_witness():
    new = edited(
        tiny.swapped(BPE, "Ġcat", "Ġdog"),
        ("normalizer", {"type": "Replace", "pattern": {"String": "ß"}, "content": "ss"}),
        ("pre_tokenizer", "use_regex", False),
        ("model", "merges", -1, GONE),
    )
    inputs = {finding.rule: finding.witness and finding.witness.input for finding in compared(BPE, new).findings}
    assert (inputs["token-moved"], inputs["normalizer-changed"]) == (
        " dog" if IDS["Ġdog"] < IDS["Ġcat"] else " cat",
        "ß",
    )
    assert "ß" not in inputs["merges-changed"]
    assert (
        compared(BPE, edited(BPE, ("pre_tokenizer", "use_regex", False))).findings[0].witness.input
        == inputs["pre-tokenizer-changed"]
    )


@pytest.mark.slow
def test_a_change_that_nothing_shows_is_unproven_and_follows_its_rules_override():
    new = with_pattern(BPE, "qqq|" + stand_ins.GPT2)
    finding = only(compared(BPE, new))
    assert (finding.verdict, finding.unproven, finding.witness) == (Verdict.CONDITIONALLY_COMPATIBLE, True, None)
    assert compared(BPE, new, rules={"pre-tokenizer-changed": Verdict.INCOMPATIBLE}).verdict == Verdict.INCOMPATIBLE


def test_a_stale_companion_is_mentioned_under_its_cause():
    old = {JSON: BERT, "vocab.txt": vocab_txt(BERT)}
    finding = only(compared(old, edited(old, (JSON, tiny.swapped(BERT, "cat", "dog")))))
    assert (finding.rule, finding.samples[-1]) == ("token-moved", '"vocab.txt" and "tokenizer.json" now disagree.')
    finding = only(compared(old, edited(old, ("vocab.txt", vocab_txt(tiny.swapped(BERT, "cat", "dog"))))))
    assert (finding.rule, finding.location.path.endswith("vocab.txt")) == ("token-moved", True)


def test_embedding_rows_come_from_a_nested_config_or_a_safetensors_header():
    header = b'{"model.embed_tokens.weight": {"dtype": "BF16", "shape": [%d, 8], "data_offsets": [0, 0]}}' % len(IDS)
    for name, content in (
        ("config.json", {"vocab_size": 9999, "text_config": {"vocab_size": len(IDS)}}),
        ("model.safetensors", len(header).to_bytes(8, "little") + header),
    ):
        comparison = compared({JSON: BPE, name: content}, {JSON: tiny.appended(BPE, "<a>"), name: content})
        assert rules(comparison) == ["ids-exceed-embedding", "token-added"]
        assert comparison.findings[0].location.path.endswith(name)


def test_transformers_4_refuses_an_extra_ids_that_miscounts_the_listed_sentinels():
    document = tiny.appended(tiny.unigram(), "<extra_id_0>", special=True)
    config = {"tokenizer_class": "T5Tokenizer", "additional_special_tokens": ["<extra_id_0>"]}
    old, new = ({JSON: document, "tokenizer_config.json": {**config, "extra_ids": count}} for count in (1, 2))
    assert rules(compared(old, new)) == ["reader-raised"]
    assert rules(compared(old, new, oldest_transformers="4.57")) == ["reader-too-old"]
