import pytest
import yaml

from tests.gate.repos import CHAT, TEMPLATE, codes, expect
from tokcompat.manifest.paths import is_within

RUN = "runs/a/checkpoint-500"


@pytest.mark.parametrize("glob", ["runs", "runs/**", "runs/*", "**/checkpoint-*", "runs/*/*/tokenizer.json", "."])
def test_a_glob_takes_in_all_below_it(glob):
    assert is_within(f"{RUN}/tokenizer.json", [glob])
    assert is_within(f"{CHAT}/tokenizer.json", [glob]) == (glob == ".")


def exclude(repo, *globs):
    with repo.manifest() as data:
        data["exclude"] = list(globs)


def test_an_excluded_tokenizer_is_left_alone_and_an_entry_is_checked_all_the_same(repo):
    exclude(repo, "./runs/", "models")
    assert codes(expect(repo.check(), 0)) == {"exclude-edited"}
    repo.squash_into_main()
    repo.add_tokenizer(RUN)
    repo.write("runs/chat_template.jinja", TEMPLATE)
    assert len(expect(repo.check(), 0).tokenizers) == 1
    repo.add_tokenizer("runs-2")
    assert [each.name for each in expect(repo.check(), 0).tokenizers] == ["chat", "runs-2"]
    repo.swap()
    expect(repo.check(), 1)


def test_a_change_may_exclude_what_it_adds(repo):
    repo.write("fixtures/tokenizer.json", "")
    expect(repo.check(), 2)
    exclude(repo, "fixtures")
    expect(repo.check(), 0)


def test_a_change_cannot_exclude_what_it_breaks(repo):
    repo.write("tokcompat.yaml", "schema: 1\n")
    repo.squash_into_main()
    exclude(repo, "models")
    repo.swap()
    expect(repo.check(), 1, "sets `exclude` to models")
    repo.squash_into_main()
    repo.swap()
    expect(repo.check(), 0)


def test_init_leaves_excluded_paths_alone(bare, command):
    for folder in (CHAT, RUN, "tests/fixtures/tiny"):
        bare.add_tokenizer(folder)
    bare.commit()
    command(bare, "init", "--exclude", "**/checkpoint-*", "--exclude", "tests/")
    bare.add_tokenizer("runs/b/checkpoint-1")
    bare.write("tests/chat_template.jinja", TEMPLATE)
    bare.add_tokenizer("models/code")
    command(bare, "init", "--add")
    manifest = yaml.safe_load(bare.read())
    assert (list(manifest["tokenizers"]), manifest["exclude"]) == (["chat", "code"], ["**/checkpoint-*", "tests"])


def test_a_glob_stays_in_the_repository(repo):
    exclude(repo, "/runs")
    expect(repo.check(), 2, "leads out of the repository")
