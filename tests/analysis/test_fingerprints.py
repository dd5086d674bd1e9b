"""Waivers store fingerprints, so they must survive re-saves and releases, and never stretch over a further change."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited
from tests.rules.pairs import with_merge
from tokcompat.analysis import finishing
from tokcompat.analysis.finishing import finish
from tokcompat.core.contract import Spot
from tokcompat.core.fingerprints import Changed, KeyChanged, serialize
from tokcompat.core.options import Options
from tokcompat.rules.registry import RULES
from tokcompat.rules.rule import Draft

BPE, BERT, CHAT = tiny.byte_bpe(), tiny.wordpiece(), tiny.chat_folder()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
CONFIG = "tokenizer_config.json"
BERT_FOLDER = {"tokenizer.json": BERT, CONFIG: {"tokenizer_class": "BertTokenizer"}}
STRIPPED = edited(BERT_FOLDER, ("tokenizer.json", "normalizer", "strip_accents", False))


def fingerprints(old, new, name="chat"):
    return [finding.fingerprint for finding in compared(old, new, name=name).findings]


def test_the_serial_form_of_evidence_is_the_documented_one():
    evidence = ([KeyChanged("é\n", {"b": 0.1, "a": 1e-7}, None)], "rule", Changed(True, (1, 2.0, 1e21)))
    assert serialize(evidence) == '[[["é\\n",{"a":1e-7,"b":0.1},null]],"rule",[true,[1,2.0,1e21]]]'.encode()


def test_a_fingerprint_does_not_depend_on_layout_but_does_on_the_name():
    assert fingerprints(BPE, SWAPPED) == fingerprints(BPE, {"tokenizer.json": json.dumps(SWAPPED, sort_keys=True)})
    assert fingerprints(BPE, SWAPPED) != fingerprints(BPE, SWAPPED, name="other")


@pytest.mark.parametrize(
    ("old", "waived", "further"),
    [
        (BPE, SWAPPED, tiny.swapped(SWAPPED, "a", "b")),
        (BPE, tiny.appended(BPE, "<a>"), tiny.appended(BPE, "<a>", lstrip=True)),
        (
            BPE,
            with_merge(BPE, "a", "b"),
            edited(with_merge(BPE, "a", "b"), ("model", "merges", lambda each: [each[-1], *each[:-1]])),
        ),
        (
            BPE,
            edited(BPE, ("model", "merges", -1, GONE)),
            edited(BPE, ("model", "merges", -1, GONE), ("model", "merges", -1, GONE)),
        ),
        (BERT_FOLDER, STRIPPED, edited(STRIPPED, (CONFIG, "do_lower_case", False))),
        (
            CHAT,
            tiny.chat_folder(tiny.CHAT_TEMPLATE + "x"),
            tiny.chat_folder(tiny.CHAT_TEMPLATE + "x{% if tools %}y{% endif %}"),
        ),
    ],
)
def test_a_further_change_has_another_fingerprint(old, waived, further):
    assert set(fingerprints(old, waived)).isdisjoint(fingerprints(old, further))


def test_a_later_rule_neither_takes_an_echo_into_its_fingerprint_nor_enters_anothers():
    side = SimpleNamespace(source=SimpleNamespace(files={"a": SimpleNamespace(path="a")}, setup=None))

    def found(*rules):
        return [
            each.fingerprint
            for each in finish([Draft(rule, "", 1, Spot("a", line=1)) for rule in rules], side, Options())
        ]

    host, echo = RULES["vocabulary-replaced"], RULES["role-changed"]
    assert len(found(host, echo)) == 1
    assert found(host, echo) != found(host)
    for rules in ((host, replace(echo, id="later")), (replace(host, id="later"), echo)):
        with patch.dict(finishing._RULE_ORDER, later=0):
            assert found(*rules) == [*found(rules[0]), *found(rules[1])]
