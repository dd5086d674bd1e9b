"""`check` as the Action runs it: one commit deep, on the pull request's test merge."""

import json
from pathlib import Path

import jsonschema
import pytest

from tests import runner
from tests.scratch import ROOT, commit, guarded_repository, run, swap, tokcompat


@pytest.fixture
def pull_request(tmp_path):
    def check(edit, status):
        origin, clone = guarded_repository(tmp_path / "origin"), tmp_path / "clone"
        base = run("git", "rev-parse", "HEAD", cwd=origin).stdout.strip()
        run("git", "switch", "--create", "change", cwd=origin)
        edit(origin / "models" / "chat")
        commit(origin, "Change")
        run("git", "switch", "--create", "test-merge", "main", cwd=origin)
        run("git", "merge", "--no-ff", "--no-edit", "change", cwd=origin)
        run("git", "clone", "--depth=1", origin.as_uri(), clone)
        (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"base": {"sha": base, "ref": "main"}}}))
        done = tokcompat(
            "check",
            cwd=clone,
            status=status,
            GITHUB_ACTIONS="true",
            GITHUB_EVENT_NAME="pull_request",
            GITHUB_EVENT_PATH=tmp_path / "event.json",
            GITHUB_SHA=run("git", "rev-parse", "HEAD", cwd=clone).stdout.strip(),
            GITHUB_OUTPUT=tmp_path / "output",
            GITHUB_STEP_SUMMARY=tmp_path / "summary",
            RUNNER_TEMP=tmp_path,
        )
        outputs = runner.outputs((tmp_path / "output").read_text(encoding="utf-8"))
        report = json.loads(Path(outputs.pop("report")).read_bytes())
        jsonschema.validate(report, json.loads((ROOT / "schema" / "report.schema.json").read_bytes()))
        assert report["passed"] == (status == 0)
        assert not run("git", "status", "--porcelain", cwd=clone).stdout
        summary = (tmp_path / "summary").read_text(encoding="utf-8")
        return runner.commands(done.stdout + done.stderr), outputs, summary

    return check


def test_a_break_is_annotated_on_the_very_token(pull_request, tmp_path):
    (annotation,), outputs, summary = pull_request(swap, status=1)
    assert outputs == {"verdict": "INCOMPATIBLE", "passed": "false", "required-bump": "major"}
    assert summary.startswith("### ❌ Blocked")
    where = annotation.properties
    lines = (tmp_path / "clone" / where["file"]).read_text(encoding="utf-8").split("\n")
    assert lines[int(where["line"]) - 1][int(where["col"]) - 1 : int(where["endColumn"])] in ('"Ġcat"', '"Ġdog"')
    assert annotation.name == "error"


def test_a_pass_is_one_line_and_no_annotation(pull_request):
    annotations, outputs, summary = pull_request(lambda folder: (folder / "README.md").write_text("Notes"), status=0)
    assert outputs == {"verdict": "COMPATIBLE", "passed": "true", "required-bump": "none"}
    assert (annotations, summary.count("\n")) == ([], 1)


def test_a_broken_file_is_annotated_and_has_no_verdict(pull_request):
    (annotation,), outputs, summary = pull_request(lambda folder: (folder / "tokenizer.json").write_text("{"), status=2)
    assert (outputs["verdict"], outputs["passed"]) == ("UNKNOWN", "false")
    assert (annotation.name, annotation.properties["file"]) == ("error", "models/chat/tokenizer.json")
    assert "Could not check" in summary


def test_the_jobs_own_checkout_is_trusted_whoever_owns_it(tmp_path):
    repository = guarded_repository(tmp_path / "workspace" / "code")
    swap(repository / "models" / "chat")
    # Git's own switch for testing what a `container:` job sees.
    job = {"cwd": repository / "models", "GIT_TEST_ASSUME_DIFFERENT_OWNER": 1, "GITHUB_ACTIONS": "true"}
    assert "token-moved" in tokcompat("check", status=1, GITHUB_WORKSPACE=tmp_path / "workspace", **job).stdout
    assert "safe.directory" in tokcompat("check", status=2, GITHUB_WORKSPACE=tmp_path / "elsewhere", **job).stdout
