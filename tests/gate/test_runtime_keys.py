"""Which program reads each side. Nothing here installs or starts one."""

import subprocess
import sys

import pytest
import yaml

from tests.gate.repos import CHAT, codes, expect, only_pair
from tests.scratch import environment

LOCK = "requirements.txt"
V4, V5 = "transformers==4.57.6", "transformers==5.27.1"
# No release has these numbers, so neither is ever found installed.
OLD, NEW = "transformers==4.99.1", "transformers==4.99.2"


def share(repo, runtime):
    with repo.manifest() as data:
        data.pop("runtime", None)
        data |= {"runtime": runtime} if runtime else {}


@pytest.fixture
def locked(repo):
    """main follows a lock file, which the pinned commit has too."""
    repo.write(LOCK, f"numpy==2.0.0\n{OLD}\n")
    repo.set(baseline={"git": repo.squash_into_main()})
    share(repo, LOCK)
    repo.squash_into_main()
    return repo


def programs(repo):
    """The sides that judge the change, the others that it must pass, and the baseline's runtime."""
    with only_pair(repo) as pair:
        return [*map(str, (pair.runtimes.old, pair.runtimes.new, *pair.runtimes.others, pair.baseline.runtime))]


@pytest.mark.parametrize(
    ("key", "judge"), [(LOCK, NEW), (None, NEW), ("builtin", "builtin"), (OLD, OLD), ("a.txt", OLD)]
)
def test_the_lock_is_watched_whatever_the_change_names(locked, key, judge):
    locked.write(LOCK, NEW)
    locked.write("a.txt", OLD)
    share(locked, key)
    assert programs(locked) == [OLD, judge, OLD]
    with only_pair(locked) as pair:
        assert [tuple(map(str, each)) for each in pair.moves.upgrades] == [(OLD, NEW)]


def test_a_lock_that_is_replaced_by_another_is_an_upgrade(locked):
    locked.remove(LOCK)
    locked.write("uv.lock", '[[package]]\nname = "transformers"\nversion = "4.99.2"\n')
    share(locked, "uv.lock")
    assert programs(locked) == [OLD, NEW, OLD]


def test_naming_a_runtime_is_no_upgrade_and_does_not_replace_the_judge_of_a_change(repo):
    share(repo, OLD)
    assert programs(repo) == ["auto", "auto", OLD, "auto"]


def test_dropping_the_key_is_no_upgrade_either(locked):
    share(locked, None)
    assert programs(locked) == [OLD] * 3


def test_each_release_of_a_file_that_forks_judges(locked):
    locked.write(LOCK, f"{NEW}; python_version >= '3.11'\n{OLD}; python_version < '3.11'\n")
    locked.squash_into_main()
    assert programs(locked) == [NEW, NEW, OLD, OLD]


def test_a_baseline_keeps_the_lock_of_its_commit_unless_it_has_its_own_runtime(locked):
    locked.write(LOCK, NEW)
    locked.squash_into_main()
    assert programs(locked) == [NEW, NEW, OLD]
    with locked.manifest() as data:
        data["tokenizers"]["chat"]["baseline"]["runtime"] = "builtin"
    locked.squash_into_main()
    assert programs(locked)[-1] == "builtin"


def test_a_shared_runtime_leaves_a_format_that_it_does_not_read_to_auto(repo):
    share(repo, "llama.cpp")
    repo.squash_into_main()
    repo.swap()
    expect(repo.check(), 1, "token-moved")


def test_an_edit_to_other_packages_takes_the_quick_pass(locked):
    locked.write(LOCK, f"# new\nnumpy==2.1.0\n{OLD}\n")
    script = "import sys; from tokcompat.cli import main; print(main(['check']), *sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=locked.root, env=environment(), capture_output=True)
    status, *modules = done.stdout.decode().splitlines()[-1].split()
    assert status == "0" and "tokcompat.gate.dependencies" in modules
    assert {"jsonschema", "tokcompat.gate.pairs", "tokcompat.analysis"}.isdisjoint(modules)


def test_offline_an_upgrade_cannot_be_checked(locked, command):
    locked.write(LOCK, f"numpy==2.0.0\n{NEW}\n")
    for name in ("check", "bump", "runtimes"):
        printed = " ".join(command(locked, name, "--offline", status=2).split())
        assert f"{LOCK}:2" in printed and "is not installed" in printed and "tokcompat runtimes" in printed


def test_a_shared_lock_guards_tokenizers_that_no_entry_lists(repo, command):
    repo.write("tokcompat.yaml", f"schema: 1\nruntime: {LOCK}\n")
    repo.write(LOCK, OLD)
    repo.squash_into_main()
    repo.write(LOCK, NEW)
    assert "is not installed" in command(repo, "check", "--offline", status=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("numpy\n", "names no release of transformers"),
        ("transformers=5\n", "not a valid requirement"),
        ("transformers @ git+https://example.invalid/transformers\n", "only published releases"),
        (None, "no such dependency file"),
    ],
)
def test_a_lock_that_names_no_release_cannot_be_checked(locked, content, cause):
    locked.write(LOCK, content) if content else locked.remove(LOCK)
    expect(locked.check(), 2, LOCK, cause)


def test_a_lock_that_was_merged_broken_stops_only_a_change_to_a_tokenizer_and_can_be_repaired(locked):
    locked.write(LOCK, "numpy\n")
    locked.set(baseline=None)
    locked.squash_into_main()
    locked.write("README.md", "More\n")
    locked.waive("0123456789ab")
    expect(locked.check(), 0)
    locked.resave()
    expect(locked.check(), 2, "names no release")
    share(locked, "builtin")
    assert {"runtime-edited"} <= codes(expect(locked.check(), 0))


@pytest.mark.parametrize("where", ["shared", "entry", "baseline", "copy"])
def test_the_manifest_cannot_name_a_program_to_run(repo, where):
    repo.write("python", "#!/bin/sh\ntouch ran\n")
    (repo.root / "python").chmod(0o755)
    with repo.manifest() as data:
        entry = data["tokenizers"]["chat"]
        entry["copies"] = [{"path": CHAT}]
        owners = {"shared": data, "entry": entry, "baseline": entry["baseline"], "copy": entry["copies"][0]}
        owners[where]["runtime"] = "python:./python"
    line = next(number for number, text in enumerate(repo.read().splitlines(), 1) if "python:" in text)
    expect(repo.check(), 2, f"tokcompat.yaml:{line}", "cannot name an interpreter")
    assert not (repo.root / "ran").exists()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"runtime": "transformer"}, "Did you mean transformers?"),
        ({"runtime": "transformers>=5"}, "Name one release with =="),
        ({"runtime": "transformers==5.0 --index-url=x"}, "not the number of a published release"),
        ({"runtime": "../uv.lock"}, "leads out of the repository"),
        ({"runtime": ["llama.cpp"]}, "must be a runtime"),
        ({"copies": [{}]}, "a `path`, a `runtime` or both"),
        ({"copies": ["web/chat"]}, "Expected a mapping"),
        ({"copies": [{"path": "/etc"}]}, "leads out of the repository"),
        ({"copies": [{"path": "nowhere"}]}, "The copy at nowhere holds no tokenizer"),
    ],
)
def test_a_mistake_in_the_keys_is_named(repo, keys, words):
    repo.set(**keys)
    expect(repo.check(), 2, "tokcompat.yaml:", words)


def test_init_follows_the_nearest_pin_but_not_for_custom_code(bare, command):
    bare.add_tokenizer()
    bare.add_tokenizer("custom")
    bare.write("custom/tokenizer_config.json", '{"auto_map": {"AutoTokenizer": ["mine.Mine", null]}}')
    for path, content in {"uv.lock": "", "requirements-dev.txt": V5, LOCK: V4, "docs/requirements.txt": V5}.items():
        bare.write(path, content)
    bare.commit()
    assert f"runtime: {LOCK}" in command(bare, "init")
    data = yaml.safe_load(bare.read())
    assert data["runtime"] == LOCK
    assert {name: entry.get("runtime") for name, entry in data["tokenizers"].items()} == {
        "chat": None,
        "custom": "auto",
    }


@pytest.mark.parametrize(("key", "pinned", "stated"), [(LOCK, OLD, None), (LOCK, NEW, NEW), (OLD, OLD, OLD)])
def test_pin_states_the_runtime_unless_the_commits_lock_does(locked, command, key, pinned, stated):
    locked.write(LOCK, pinned)
    share(locked, key)
    command(locked, "pin")
    assert yaml.safe_load(locked.read())["tokenizers"]["chat"]["baseline"].get("runtime") == stated
