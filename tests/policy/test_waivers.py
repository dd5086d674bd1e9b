"""Approval in one pull request, and waivers that are merged ahead of their change."""

import pytest
import yaml

from tests.gate.repos import CHAT, checkout, codes, expect
from tokcompat.core.errors import TokcompatError
from tokcompat.manifest.editor import Commented, append
from tokcompat.reports import markdown

SAME_CHANGE = {"floor": "COMPATIBLE", "waivers": "same-change"}
WAIVE = ("waive", "--reason", "rows moved: see #12")
ACCEPTS = "token-moved in chat (INCOMPATIBLE): 2 tokens swapped IDs"


def with_policy(repo, **policy):
    repo.set(policy=policy)
    repo.squash_into_main()


def waivers(repo):
    return {each["finding"]: each["reason"] for each in yaml.safe_load(repo.read())["waivers"]}


def test_a_break_under_a_floor_takes_one_pull_request(repo, command):
    with_policy(repo, **SAME_CHANGE)
    repo.swap()
    expect(repo.check(), 1, "without a waiver. Run `tokcompat waive --reason=TEXT`")
    before, (fingerprint,) = repo.read(), repo.fingerprints()
    assert "Commit tokcompat.yaml with the change." in command(repo, *WAIVE)
    assert repo.read().startswith(before)
    assert waivers(repo) == {fingerprint: WAIVE[2]}
    assert f"# {ACCEPTS}" in repo.read()

    report = expect(repo.check(), 0, f"It accepts {ACCEPTS}", '"cat" 2 → 3')
    assert "2 tokens swapped IDs" in markdown.render(report).partition("[!IMPORTANT]")[2].splitlines()[1]
    assert "No finding blocks" in command(repo, *WAIVE)
    repo.squash_into_main()
    assert not codes(expect(repo.check(), 0))


def test_a_second_break_takes_one_too(repo, command):
    with_policy(repo, **SAME_CHANGE)
    for pair in (("cat", "dog"), ("red", "blue")):
        repo.swap(*pair)
        expect(repo.check(), 1)
        command(repo, *WAIVE)
        assert "waiver-stale" not in codes(expect(repo.check(), 0))
        repo.squash_into_main()


def test_a_change_cannot_grant_itself_the_shorter_way(repo, command):
    with_policy(repo, floor="COMPATIBLE")
    repo.set(policy=SAME_CHANGE)
    repo.swap()
    assert "merge tokcompat.yaml alone first" in command(repo, *WAIVE)
    expect(repo.check(), 1, "waivers from merged to same-change")
    assert "has a waiver already" in command(repo, *WAIVE)
    assert len(waivers(repo)) == 1


def test_the_summary_shows_the_finding_and_not_what_a_comment_claims(repo, command):
    repo.swap()
    command(repo, *WAIVE)
    repo.write("tokcompat.yaml", repo.read().replace(ACCEPTS, "a typo"))
    assert not any("a typo" in note.message for note in expect(repo.check(), 0, ACCEPTS).notes)


def test_a_waiver_merged_ahead_is_stale_only_once_its_change_has_passed(repo, command, tmp_path):
    with_policy(repo, floor="COMPATIBLE")
    repo.swap()
    command(repo, *WAIVE)
    repo.swap()
    assert codes(expect(repo.check(), 0, "so it accepts a later one", f"says: {ACCEPTS}")) == {"waiver-added"}
    merged = repo.squash_into_main()
    assert codes(expect(repo.check(), 0)) == {"waiver-ahead"}
    assert codes(expect(checkout(repo, merged, tmp_path).check(target="HEAD"), 0)) == {"waiver-ahead"}

    repo.swap()
    repo.squash_into_main()
    assert not codes(expect(repo.check(), 0))
    command(repo, "pin")
    repo.squash_into_main()
    assert codes(expect(repo.check(), 0)) == {"waiver-stale"}


def test_only_what_blocks_or_is_named_is_waived(repo, command):
    repo.append()
    repo.set(version="1.1.0")
    repo.swap()
    moved, added = repo.fingerprints()
    command(repo, *WAIVE)
    assert list(waivers(repo)) == [moved]
    command(repo, *WAIVE, added.upper())
    assert list(waivers(repo)) == [moved, added]


def test_without_a_manifest_every_tokenizer_stays_guarded(repo, command):
    repo.remove("tokcompat.yaml")
    repo.squash_into_main()
    repo.swap()
    command(repo, *WAIVE)
    expect(repo.check(), 0)
    repo.squash_into_main()
    repo.swap("red", "blue")
    expect(repo.check(), 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("waive",), "--reason"),
        (("waive", "--reason", " "), "needs a reason"),
        (("waive", "--reason", "Say why the weights are safe."), "needs a reason"),
        ((*WAIVE, "0123456789ab"), "No finding of this change has the fingerprint 0123456789ab"),
    ],
)
def test_a_refusal_writes_nothing(repo, command, words, cause):
    repo.swap()
    before = repo.read()
    assert cause in command(repo, *words, status=2)
    assert repo.read() == before


def test_what_cannot_be_checked_cannot_be_waived(repo, command):
    repo.write(f"{CHAT}/tokenizer.json", "{")
    assert "tokenizer.json" in command(repo, *WAIVE, status=2)


@pytest.mark.parametrize("codec", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "schema: 1",
        "schema: 1\r\nwaivers:  # kept\r\npolicy: {}\r\n",
        "waivers: []  # kept\nschema: 1\n",
        "waivers:\n- finding: a\n  reason: b  # kept\n\nschema: 1\n",
        "waivers:\n    - finding: a\n      reason: |\n        b\n# kept\nschema: 1\n",
        "waivers: [{finding: a, reason: b},]  # kept\nschema: 1\n",
        '{"schema": 1}\n',
    ],
)
def test_appending_to_a_list_however_it_is_written(text, codec):
    items = [Commented({"finding": "123456789012", "reason": "é: #1\nmore"}, "one\nfloor: x")] * 2
    edited = append(text.encode(codec), "tokcompat.yaml", "waivers", items).decode(codec)
    before = yaml.safe_load(text)
    assert yaml.safe_load(edited) == {**before, "waivers": [*(before.get("waivers") or ()), *[items[0].fields] * 2]}
    assert edited.count("# one\\nfloor: x") == 2
    assert edited.count("# kept") == text.count("# kept")
    assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)


def test_a_list_that_is_shared_is_left_to_the_user():
    with pytest.raises(TokcompatError, match="by hand"):
        append(b"waivers: &all [a]\nothers: *all\n", "tokcompat.yaml", "waivers", [Commented({"finding": "b"}, "")])


def test_init_prints_the_owners_of_its_manifest(bare, command):
    bare.add_tokenizer()
    bare.commit()
    printed = command(bare, "init", "--manifest", "ci/our models.yaml")
    assert "\n/ci/our\\ models.yaml @your-org/model-owners\n/.github/ @your-org/model-owners\n" in printed
