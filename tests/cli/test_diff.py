"""Each flag of `diff` reaches the analyzer."""

import json

import jsonschema
import pytest

from tests import tiny
from tests.scratch import ROOT
from tokcompat.cli import main

SCHEMA = json.loads((ROOT / "schema" / "report.schema.json").read_bytes())
SWAPPED = tiny.swapped(tiny.byte_bpe(), "Ġcat", "Ġdog")


@pytest.fixture
def diff(tmp_path, capsys):
    def diff(old, new, *flags, only=""):
        paths = [str(tiny.write(tmp_path / name, files) / only) for name, files in (("old", old), ("new", new))]
        status = main(["diff", *paths, "--format", "json", *flags])
        report = json.loads(capsys.readouterr().out)
        jsonschema.validate(report, SCHEMA)
        assert report["passed"] == (status == 0)
        (comparison,) = report["tokenizers"][0]["comparisons"]
        return status, [finding["rule"] for finding in comparison["findings"]]

    return diff


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), (1, ["token-moved"])),
        (("--allow", "conditional"), (1, ["token-moved"])),
        (("--allow", "INCOMPATIBLE"), (0, ["token-moved"])),
        (("--rule", "token-moved=conditional", "--allow", "CONDITIONALLY_COMPATIBLE"), (0, ["token-moved"])),
        (("--profile", "emep"), (0, [])),
    ],
)
def test_what_is_allowed(diff, flags, expected):
    assert diff(tiny.byte_bpe(), SWAPPED, *flags) == expected


def test_the_flows_threshold(diff):
    words = [f"w{number}" for number in range(9)]
    sides = tiny.wordlevel(words), tiny.wordlevel(words[:-1]), "--profile", "emep"
    assert diff(*sides) == (1, ["emep-overlap"])
    assert diff(*sides, "--same-family-overlap", "90%") == (0, [])


def test_the_oldest_reader(diff):
    pairs = tiny.byte_bpe()
    pairs["model"]["merges"] = [merge.split() for merge in pairs["model"]["merges"]]
    assert diff(tiny.byte_bpe(), pairs) == (0, ["reader-raised"])
    assert diff(tiny.byte_bpe(), pairs, "--reader", "tokenizers=0.19") == (1, ["reader-too-old"])


@pytest.mark.parametrize(
    ("flags", "rules"),
    [
        (("--encoding", "cl100k_base"), []),
        (("--pattern", r"\s*\S+|\s+", "--new-pattern", r"\S+|\s+"), ["pre-tokenizer-changed"]),
        (("--old-special-tokens", '{"<|a|>": 900}', "--new-special-tokens", '{"<|a|>": 901}'), ["token-moved"]),
    ],
)
def test_what_a_rank_file_cannot_say(diff, flags, rules):
    files = {"ranks.tiktoken": tiny.ranks()}
    assert diff(files, files, *flags, only="ranks.tiktoken")[1] == rules
