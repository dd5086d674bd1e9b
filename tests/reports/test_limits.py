"""Reports fit the places that show them, and keep what matters most."""

import json
from dataclasses import replace

import pytest

from tests import runner
from tests.reports.examples import HUGE, NOTICE, SWAP, TEMPLATE, blocked, checked, report_of, saturated
from tokcompat import reports
from tokcompat.core.decision import Outcome, Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Location, Witness
from tokcompat.core.phrasing import percent
from tokcompat.reports import github, markdown
from tokcompat.reports.drawing import draw


def annotations(report, workspace=None):
    return runner.commands("".join(github.all_annotations(report, workspace)))


@pytest.mark.parametrize("limit", [markdown.SUMMARY_BYTES, 65_000])
def test_a_huge_summary_keeps_the_decision_and_says_what_it_left_out(limit):
    summary = markdown.render(blocked(*HUGE), limit)
    assert limit / 2 < len(summary.encode()) <= limit
    assert summary.startswith("### ❌ Blocked")
    assert "tokcompat bump chat" in summary
    assert "Left out to fit" in summary
    assert summary.count("<details>") == summary.count("</details>")


def test_annotations_keep_to_the_runners_limits_with_the_worst_first():
    shown = annotations(blocked(NOTICE, TEMPLATE, *HUGE))
    errors = [each for each in shown if each.name == "error"]
    assert len(errors) == 9
    assert all(each.properties["title"].startswith("INCOMPATIBLE") for each in errors[:-1])
    assert "53 more errors" in errors[-1].message
    assert max(len(each.message.encode("utf-16-le")) // 2 for each in shown) <= 4096
    assert [each.name for each in shown[9:]] == ["notice"]


def test_a_declared_break_is_no_error():
    (annotation,) = annotations(report_of(checked(SWAP, passed=True, declared=True, version="2.0.0")))
    assert annotation.name == "warning"
    assert "declared" in annotation.properties["title"]


def test_a_block_without_a_finding_still_has_an_annotation():
    assert [each.name for each in annotations(report_of(checked()))] == ["error"]


def test_an_absolute_path_is_annotated_from_the_workspace():
    report = blocked(replace(SWAP, location=Location("/runner/repo/tok/vocab.txt", 2)))
    assert annotations(report, "/runner/repo")[0].properties["file"] == "tok/vocab.txt"


def test_an_error_in_another_revision_points_at_no_line():
    error = TokcompatError("Broken.", "Fix it.", "tok/vocab.txt", 9)
    error.revision = "3f2a9c1"
    (annotation,) = annotations(Report("check", error=error))
    assert "line" not in annotation.properties
    assert "tok/vocab.txt:9 (at 3f2a9c1)" in annotation.message


def test_what_could_not_be_checked_is_never_called_compatible():
    report = report_of(Outcome("chat", "tok", False, error=TokcompatError("Broken.", "Fix it.")))
    data = json.loads(reports.render(report, "json"))
    assert data["verdict"] is data["tokenizers"][0]["verdict"] is None
    assert runner.outputs(github.outputs(report, "r.json"))["verdict"] == "UNKNOWN"
    assert json.loads(reports.render(report, "gitlab"))[0]["severity"] == "blocker"
    assert json.loads(reports.render(report, "sarif"))["runs"][0]["invocations"][0]["executionSuccessful"] is False
    assert "COMPATIBLE" not in reports.render(report, "text") + reports.render(report, "markdown")


def test_a_long_witness_is_cut_down_to_where_it_differs():
    old = list(range(5000))
    new = [*old[:3000], 9999, *old[3000:]]
    (_, before), (_, after) = draw(Witness("encode", "tokenizers", "x" * 9000, old, new)).sides
    assert [token.id for token in after.tokens if token.changed] == ["9999"]
    assert not any(token.changed for token in before.tokens)
    assert after.more_before and after.more_after


def test_an_overlap_below_the_threshold_never_rounds_up_to_it():
    assert [percent(share) for share in (0.979999, 0.98, 0.95, 1.0)] == ["97.99%", "98%", "95%", "100%"]


def test_sarif_holds_nothing_that_code_scanning_ignores_or_warns_of():
    report = saturated("x")
    results = json.loads(reports.render(report, "sarif"))["runs"][0]["results"]
    (judged,) = report.tokenizers[0].comparisons
    unwaived = {each.fingerprint for each in judged.comparison.findings} - dict(judged.waived).keys()
    listed = [each["partialFingerprints"] for each in results if each["ruleId"] == "token-moved"]
    assert len(unwaived) == 2
    assert sorted(listed, key=str) == [{"tokcompat/v1": each} for each in sorted(unwaived)]
