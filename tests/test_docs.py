"""The manual's examples run, and its reference is current. In a console block, `...` stands for any text."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from tests import tiny
from tests.scratch import (
    EXAMPLE,
    ROOT,
    commit,
    copy,
    environment,
    guarded_repository,
    run,
    swap,
    swapped_copy,
)
from tests.weights import checkpoints
from tokcompat.core.version import __version__
from tokcompat.reports import rules

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")

SETUP, COMMANDS = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("setup.md", "commands.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def shell(line, folder, **env):
    script = f"tokcompat() {{ '{sys.executable}' -m tokcompat \"$@\"; }}; {line}"
    script = script.replace("'tokcompat inspect", f"'{sys.executable} -m tokcompat inspect")
    return subprocess.run(
        ["sh", "-c", script], cwd=folder, env=environment(**env), capture_output=True, encoding="utf-8"
    )


def follow(session, folder):
    for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        done = shell(line, folder)
        assert done.returncode == ("Blocked" in shown or '"passed": false' in shown), done.stdout + done.stderr
        assert re.match(".*".join(map(re.escape, re.split(r"\n?\.\.\.\n?", shown))), done.stdout, re.DOTALL), (
            done.stdout
        )


@pytest.fixture
def repository(tmp_path):
    guarded_repository(tmp_path)
    (tmp_path / "eval").mkdir()
    records = [{"text": "the cat"}, {"messages": [{"role": "user", "content": "Hello"}]}]
    (tmp_path / "eval" / "chat.jsonl").write_text("\n".join(map(json.dumps, records)))
    swapped_copy(tmp_path / "retrained")
    return tmp_path


@pytest.mark.parametrize("session", blocks(COMMANDS, "console"), ids=lambda session: session[2:40].split("\n")[0])
def test_commands(session, repository):
    follow(session, repository)


@pytest.mark.parametrize("page", ["weights.md", "caches.md"])
def test_from_blocked_to_shipped(page, repository):
    rows = json.loads((EXAMPLE / "config.json").read_bytes())["vocab_size"]
    tiny.write(
        repository / "models" / "chat", checkpoints.weights({checkpoints.EMBEDDING: checkpoints.normal(rows, 8)})
    )
    follow("".join(blocks((ROOT / "docs" / page).read_text(encoding="utf-8"), "console")), repository)


def test_first_steps(tmp_path):
    copy(tmp_path / "models" / "chat")
    run("git", "init", "--initial-branch=main", cwd=tmp_path)
    commit(tmp_path, "Add the tokenizer")
    (session,) = blocks(SETUP, "console")
    follow(session, tmp_path)


def test_python_examples(repository):
    (api,) = blocks(COMMANDS, "python")
    script = f"{api}\ntest_the_tokenizer_still_fits_the_weights()"
    assert run(sys.executable, "-c", script, cwd=repository).stdout.startswith("token-moved")


def test_the_gitlab_job(tmp_path):
    (job,) = (yaml.safe_load(block)["tokcompat"] for block in blocks(SETUP, "yaml") if ".gitlab-ci.yml" in block)
    base = run("git", "rev-parse", "HEAD", cwd=guarded_repository(tmp_path)).stdout.strip()
    swap(tmp_path / "models" / "chat")
    commit(tmp_path, "Swap")
    env = {"GITLAB_CI": "true", "CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    assert shell(*job["script"], tmp_path, **env).returncode == 1
    (issue,) = json.loads((tmp_path / job["artifacts"]["reports"]["codequality"]).read_bytes())
    assert (issue["check_name"], issue["location"]["path"]) == ("token-moved", "models/chat/tokenizer.json")
    # Code Quality shows what is new since the target branch's own report.
    assert {"if": "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"} in job["rules"]


def test_the_actions_inputs_and_outputs_are_as_documented():
    action = yaml.safe_load((ROOT / "action.yml").read_bytes())
    assert set(re.findall(r"^\| `([\w-]+)` \|", SETUP, re.MULTILINE)) == {*action["inputs"], *action["outputs"]}
    workflows = [yaml.safe_load(block) for block in blocks(SETUP, "yaml") if "workflows/" in block]
    ours = [step for each in workflows for step in each["jobs"]["tokcompat"]["steps"] if "/tokcompat@" in step["uses"]]
    assert len(ours) == 2
    assert all(step.get("with", {}).keys() <= action["inputs"].keys() for step in ours)
    assert set(re.findall(r"\bv(\d+\.\d+\.\d+)", SETUP)) == {__version__}


def test_the_rule_reference_is_current():
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == rules.reference(), "run `make docs`"
