"""Other people's readers of the files that we ship and write."""

import csv
import sys

import pytest

from tests.reports.examples import REPORTS, SWAP
from tests.scratch import ROOT, run
from tokcompat import reports

pytestmark = pytest.mark.installs


@pytest.mark.parametrize(
    ("schema", "path"), [("github-actions", "action.yml"), ("github-workflows", ".github/workflows/ci.yml")]
)
def test_githubs_files_are_valid_and_safe(schema, path):
    assert "ok" in run("check-jsonschema", "--builtin-schema", f"vendor.{schema}", path, cwd=ROOT).stdout
    assert "No findings" in run("zizmor", "--offline", path, cwd=ROOT).stdout


def test_pre_commit_accepts_the_hooks_manifest():
    assert not run(sys.executable, "-m", "pre_commit", "validate-manifest", ROOT / ".pre-commit-hooks.yaml").stdout


def test_sarif_tools_reads_our_sarif(tmp_path):
    (tmp_path / "report.sarif").write_text(reports.render(REPORTS["blocked"], "sarif"))
    run("sarif", "csv", "--output", "report.csv", "report.sarif", cwd=tmp_path)
    with (tmp_path / "report.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["Code"]: row for row in csv.DictReader(file)}
    assert set(rows) == {"token-moved", "chat-template-changed"}
    moved = rows["token-moved"]
    assert (moved["Severity"], moved["Location"], moved["Line"]) == ("error", SWAP.location.path, "812")
    assert moved["Description"].startswith(SWAP.message)
