"""action.yml, run for real by act. It always runs with no network, since it would otherwise call home."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.scratch import ACT, ROOT, commit, guarded_repository, project_copy, run, swap
from tokcompat.core.runtime_spec import LOCKED

pytestmark = pytest.mark.installs

MINIJINJA = f"minijinja=={LOCKED['minijinja']}"
KEEP_OUTPUTS = {
    "if": "always()",
    "env": {"OUTPUTS": "${{ toJSON(steps.tokcompat.outputs) }}", "REPORT": "${{ steps.tokcompat.outputs.report }}"},
    "run": 'echo "$OUTPUTS" > "$KEPT/outputs.json"; cp "$REPORT" *.sarif "$KEPT" || true',
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    run(sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, "-r", ROOT / "requirements/runtime.txt")
    run(sys.executable, "-m", "pip", "download", "-d", folder, MINIJINJA)
    return folder


@pytest.fixture
def act(wheels, tmp_path):
    def act(edit, status, inputs=None, **env):
        """Runs share the runner's caches, and nothing else."""
        here = Path(tempfile.mkdtemp(dir=tmp_path))
        repository, kept = guarded_repository(here / "repository"), here / "kept"
        kept.mkdir()
        project_copy(here / "project").rename(repository / ".action")
        (repository / ".action" / ".git").rename(here / "unused")
        step = {"id": "tokcompat", "uses": "./.action", **({"with": inputs} if inputs else {})}
        job = {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v7"}, step, KEEP_OUTPUTS]}
        (tmp_path / "workflow.yml").write_text(yaml.safe_dump({"on": "pull_request", "jobs": {"check": job}}))
        base = commit(repository, "Add the Action")
        run("git", "switch", "--create", "change", cwd=repository)
        edit(repository)
        event = {"pull_request": {"base": {"sha": base, "ref": "main"}, "head": {"sha": commit(repository, "Change")}}}
        (tmp_path / "event.json").write_text(json.dumps(event))
        done = run(
            *(*ACT, "--eventpath", tmp_path / "event.json", "--workflows", tmp_path / "workflow.yml"),
            cwd=repository,
            status=status,
            ACT_DISABLE_VERSION_CHECK=1,
            XDG_CACHE_HOME=tmp_path / "cache",
            PIP_NO_INDEX=1,
            KEPT=kept,
            **{"PIP_FIND_LINKS": wheels} | env,
        )
        log = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        return json.loads((kept / "outputs.json").read_bytes()), log, kept

    return act


def swap_ids(repository):
    swap(repository / "models" / "chat")


def test_it_passes_and_runs_nothing_from_the_repository(act):
    def add_lookalikes(repository):
        for name in ("pip", "tokcompat", "venv", "yaml"):
            (repository / f"{name}.py").write_text("raise SystemExit('this ran')")

    outputs, log, _ = act(add_lookalikes, status=0)
    assert (outputs["verdict"], outputs["passed"], outputs["required-bump"]) == ("COMPATIBLE", "true", "none")
    assert not [entry for entry in log if entry.get("command") == "error"]


def test_it_blocks_with_an_annotation_a_summary_and_a_report(act):
    outputs, log, kept = act(swap_ids, status=1)
    assert (outputs["verdict"], outputs["passed"], outputs["required-bump"]) == ("INCOMPATIBLE", "false", "major")
    (annotation,) = (entry for entry in log if entry.get("command") == "error")
    assert annotation["kvPairs"]["file"] == "models/chat/tokenizer.json"
    assert any("Blocked" in entry["content"] for entry in log if entry.get("command") == "summary")
    assert json.loads((kept / "report.json").read_bytes())["passed"] is False


def test_a_block_need_not_fail_the_step_and_can_be_written_as_sarif(act):
    outputs, _, kept = act(swap_ids, status=0, inputs={"fail-on-block": False, "sarif": "a b.sarif", "target": "main"})
    assert outputs["passed"] == "false"
    assert json.loads((kept / "a b.sarif").read_bytes())["runs"][0]["results"][0]["ruleId"] == "token-moved"


def test_a_runtime_is_installed_once_and_kept_for_a_run_that_is_offline(act):
    offline = {"runtime": "minijinja", "offline": True, "fail-on-block": False}
    outputs, log, _ = act(swap_ids, status=1, inputs=offline)
    assert outputs["verdict"] == "UNKNOWN"
    assert any("tokcompat runtimes" in entry["arg"] for entry in log if entry.get("command") == "error")
    assert act(swap_ids, status=1, inputs={"runtime": "minijinja"})[0]["verdict"] == "INCOMPATIBLE"
    assert act(swap_ids, status=0, inputs=offline)[0]["verdict"] == "INCOMPATIBLE"


def test_packages_are_installed_as_they_are_needed_and_a_cache_carries_them_over(act, tmp_path):
    def edit_the_readme(repository):
        (repository / "README.md").write_text("Text")

    cache = {"TOKCOMPAT_CACHE": tmp_path / "saved"}
    no_wheels = cache | {"PIP_FIND_LINKS": tmp_path / "none"}
    act(edit_the_readme, status=0, **cache)
    assert [each.name for each in tmp_path.glob("saved/packages/*/[a-z]*") if each.name.isalpha()] == ["yaml"]
    _, log, _ = act(swap_ids, status=1, inputs={"fail-on-block": False}, **no_wheels)
    assert any("could not be installed" in entry["arg"] for entry in log if entry.get("command") == "error")
    act(swap_ids, status=1, **cache)
    assert act(swap_ids, status=1, **no_wheels)[0]["verdict"] == "INCOMPATIBLE"


def test_what_could_not_be_checked_always_fails_the_step(act):
    outputs, log, _ = act(swap_ids, status=1, inputs={"fail-on-block": False, "manifest": "$(echo typo).yaml"})
    assert outputs["verdict"] == "UNKNOWN"
    assert any("$(echo typo).yaml" in entry["arg"] for entry in log if entry.get("command") == "error")
