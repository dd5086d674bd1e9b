"""What users stored with release c13b830 still works. record.py made the data, which must never be edited."""

import json
import lzma
from pathlib import Path

import pytest

from tests.released.repositories import check, fields, findings, pull_request
from tokcompat.rules.catalog import RULES

HERE = Path(__file__).parent
RECORD = json.loads((HERE / "c13b830.json").read_bytes())
FILES = json.loads(lzma.decompress((HERE / "c13b830.files.xz").read_bytes()))
# Real flaws that the release could not see. Each is a finding of its own, which its waivers never accepted.
NEW_FLAWS = {"reported: generation prompt": ["prompt-prefix-broken"]}


def with_waivers(files, fingerprints):
    waivers = "".join(f'- {{finding: "{each}", reason: reviewed}}\n' for each in fingerprints)
    return files | {"tokcompat.yaml": f"{files['tokcompat.yaml']}waivers:\n{waivers}"}


def test_every_released_rule_is_recorded_and_still_exists():
    assert {rule for found in RECORD["fingerprints"].values() for rule in found.values()} == set(RECORD["rules"])
    assert RULES.keys() >= set(RECORD["rules"])


@pytest.mark.parametrize("name", RECORD["fingerprints"])
def test_a_released_waiver_still_lets_its_change_through(name, tmp_path):
    released, (before, after) = RECORD["fingerprints"][name], FILES[name]
    report = check(pull_request(tmp_path / "repo", before, with_waivers(after, released)))
    found = {each["fingerprint"]: each["rule"] for each in findings(report)}
    assert found.items() >= released.items(), report
    blocking = [each["rule"] for each in findings(report) if each["status"] == "blocking"]
    assert (report["passed"], blocking) == (name not in NEW_FLAWS, NEW_FLAWS.get(name, [])), report


def test_a_waiver_released_under_a_stricter_rule_still_holds(tmp_path):
    """Such a policy kept an echo out of its host's fingerprint."""
    policy = "policy: {rules: {framing-changed: INCOMPATIBLE}}\n"
    sides = FILES["CLS, which framing follows"]
    before, after = (files | {"tokcompat.yaml": files["tokcompat.yaml"] + policy} for files in sides)
    report = check(pull_request(tmp_path / "repo", before, with_waivers(after, ["90190f85fa03", "46de9c56ade4"])))
    assert [each["status"] for each in findings(report)] == ["waived", "waived"]
    assert report["passed"]


@pytest.mark.parametrize("name", RECORD["entries"])
def test_a_released_manifest_means_what_it_did(name, tmp_path):
    report = check(pull_request(tmp_path / "repo", *FILES[name]))
    assert report["passed"], report
    for outcome, entry in zip(report["tokenizers"], RECORD["entries"][name], strict=True):
        policy = {key: outcome["policy"][key] for key in entry["policy"]}
        assert {key: outcome[key] for key in entry} | {"policy": policy} == entry


def test_the_report_keeps_its_fields(tmp_path):
    names = ("swap", "growth", "dropped", "token only in the config", "manifest 0")
    reports = [check(pull_request(tmp_path / str(number), *FILES[name])) for number, name in enumerate(names)]
    assert {field for report in reports for field in fields(report)} >= set(RECORD["report_fields"])
    assert {report["schema"] for report in reports} == {1}
