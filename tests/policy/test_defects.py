"""No version declares a defect. It is fixed or waived, and one that is merged already only warns."""

import json

import pytest

from tests import tiny
from tests.comparing import vocab_txt
from tests.gate.repos import CHAT, WORDS, codes, expect

BERT = tiny.wordpiece()
SWAPPED = tiny.swapped(BERT, "cat", "dog")


def set_rows(repo, rows, folder=CHAT):
    repo.write(f"{folder}/config.json", json.dumps({"vocab_size": rows}))


@pytest.fixture
def full(repo):
    """Every embedding row is in use."""
    set_rows(repo, len(WORDS))
    repo.set(baseline={"git": repo.squash_into_main(), "path": CHAT})
    repo.squash_into_main()
    return repo


def test_tokens_without_rows_are_blocked_until_the_rows_come(full, command):
    full.append()
    expect(full.check(), 1, "No version declares this defect", "Next step: Fix ids-exceed-embedding")
    assert "Still blocked. Fix ids-exceed-embedding" in command(full, "bump", status=1)
    full.set(version="2.0.0")
    (outcome,) = expect(full.check(), 1).tokenizers
    assert not [step for step in outcome.way_through if "set the version" in step.text.lower()]
    set_rows(full, len(WORDS) + 1)
    expect(full.check(), 0, "declared by version 2.0.0")


def test_a_defect_can_be_waived_or_turned_off(full):
    set_rows(full, 50)
    full.waive(*full.fingerprints())
    expect(full.check(), 0, "Waived")
    full.git("restore", ".")
    full.set(policy={"rules": {"ids-exceed-embedding": "COMPATIBLE"}})
    full.squash_into_main()
    set_rows(full, 50)
    expect(full.check(), 0)


def test_a_defect_that_the_target_has_only_warns_until_it_grows(full):
    set_rows(full, 50)
    full.squash_into_main()
    expect(full.check(), 0, "The earlier changes are already merged")
    full.swap()
    full.set(version="2.0.0")
    expect(full.check(), 0, "ids-exceed-embedding", "inherited")
    set_rows(full, 40)
    expect(full.check(), 1, "No version declares")


def test_a_defect_is_not_declared_through_the_finding_that_it_folds_into(bare):
    tiny.write(bare.root / CHAT, {"tokenizer.json": BERT, "vocab.txt": vocab_txt(BERT)})
    bare.set()
    bare.commit()
    tiny.write(bare.root / CHAT, {"tokenizer.json": SWAPPED})
    bare.set(version="2.0.0")
    expect(bare.check(), 1, "token-moved", "Fix files-disagree")
    bare.waive(*bare.fingerprints())
    expect(bare.check(), 0, "Waived")
    bare.git("restore", "tokcompat.yaml")
    bare.set(version="2.0.0")
    tiny.write(bare.root / CHAT, {"vocab.txt": vocab_txt(SWAPPED)})
    expect(bare.check(), 0, "declared by version 2.0.0")


FLAWED = {
    "ids-exceed-embedding": {"tokenizer.json": BERT, "config.json": {"vocab_size": 10}},
    "files-disagree": {"tokenizer.json": BERT, "vocab.txt": vocab_txt(SWAPPED)},
    "id-conflict": {"tokenizer.json": BERT | {"added_tokens": [*BERT["added_tokens"], tiny.added("<a>", 9000)]}},
}


@pytest.mark.parametrize("rule", FLAWED)
def test_a_tokenizer_that_arrives_is_checked_but_one_that_is_adopted_is_not_blocked(bare, command, rule):
    bare.commit()
    tiny.write(bare.root / CHAT, FLAWED[rule])
    expect(bare.check(), 1, f"Fix {rule}")
    bare.set(version="3.0.0")
    expect(bare.check(), 1, f"Fix {rule}")
    bare.waive(*bare.fingerprints())
    expect(bare.check(), 0, "Waived")
    bare.remove("tokcompat.yaml")
    bare.commit()
    command(bare, "init")
    assert "defect-on-target" in codes(expect(bare.check(), 0, rule))


def test_a_defect_that_the_target_has_warns_when_the_tokenizer_changes(bare):
    folder = tiny.write(bare.root / CHAT, FLAWED["ids-exceed-embedding"])
    bare.commit()
    tiny.write(folder, {"generation_config.json": {"temperature": 0.5}})
    assert "defect-on-target" in codes(expect(bare.check(), 0, "ids-exceed-embedding"))


def test_a_merged_defect_may_move(bare):
    tiny.write(bare.root / CHAT, FLAWED["ids-exceed-embedding"])
    bare.commit()
    bare.move(CHAT, "models/talk")
    expect(bare.check(), 0)


def test_adopting_a_merged_tokenizer_that_does_not_load_only_warns(bare, command):
    bare.add_tokenizer()
    bare.write(f"{CHAT}/chat_template.jinja", "{% if %}")
    bare.commit()
    command(bare, "init")
    expect(bare.check(), 0, "already broken on the target", "chat_template.jinja")


def test_a_placeholder_that_is_merged_already_still_waives(repo):
    repo.swap()
    snippet = repo.check().tokenizers[0].way_through[-1].snippet
    repo.swap()
    repo.write("tokcompat.yaml", repo.read() + snippet)
    repo.squash_into_main()
    repo.swap()
    expect(repo.check(), 0, "Waived")
