"""What users stored with each release still works. record.py made the data, which must never be edited."""

import json
import lzma
from pathlib import Path

import pytest

from tests.released.repositories import check, fields, findings, pull_request
from tests.runtimes.programs import runtime
from tokcompat.rules.registry import RULES

HERE = Path(__file__).parent
RELEASES = ("c13b830", "b3529f2")
RECORDS = {release: json.loads((HERE / f"{release}.json").read_bytes()) for release in RELEASES}
FILES = {release: json.loads(lzma.decompress((HERE / f"{release}.files.xz").read_bytes())) for release in RELEASES}
# Real flaws that a release could not see. Each is a finding of its own, which its waivers never accepted.
NEW_FLAWS = {
    ("c13b830", "reported: generation prompt"): ["prompt-prefix-broken"],
    ("b3529f2", "generation marks arrive"): ["loss-mask-wrong"],
}
# Between them, the reports on these have every field.
WITH_EVERY_FIELD = {
    "c13b830": ("swap", "growth", "dropped", "token only in the config", "manifest 0"),
    "b3529f2": ("swap", "growth", "dropped", "token only in the config", "manifest policy", "lone template", "copy"),
}


def recorded(part):
    """A change that an earlier release recorded with the same result is run once."""
    seen = []
    for release, record in RECORDS.items():
        for name, result in record[part].items():
            if (FILES[release][name], result) not in seen:
                seen.append((FILES[release][name], result))
                marks = [pytest.mark.programs] if name in record.get("programs", ()) else []
                yield pytest.param(release, name, marks=marks)


def with_waivers(files, fingerprints):
    waivers = "".join(f'- {{finding: "{each}", reason: reviewed}}\n' for each in fingerprints)
    return files | {"tokcompat.yaml": f"{files['tokcompat.yaml']}waivers:\n{waivers}"}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RELEASES)
def test_every_released_rule_is_recorded_and_still_exists(record):
    assert {rule for found in record["fingerprints"].values() for rule in found.values()} == set(record["rules"])
    assert RULES.keys() >= set(record["rules"])


@pytest.mark.parametrize(("release", "name"), list(recorded("fingerprints")))
@pytest.mark.slow
def test_a_released_waiver_still_lets_its_change_through(release, name, tmp_path):
    for program in RECORDS[release].get("programs", {}).get(name, ()):
        runtime(program)
    released, (before, after) = RECORDS[release]["fingerprints"][name], FILES[release][name]
    report = check(pull_request(tmp_path / "repo", before, with_waivers(after, released)))
    found = {each["fingerprint"]: each["rule"] for each in findings(report)}
    assert found.items() >= released.items(), report
    blocking = [each["rule"] for each in findings(report) if each["status"] == "blocking"]
    assert (report["passed"], blocking) == ((release, name) not in NEW_FLAWS, NEW_FLAWS.get((release, name), [])), (
        report
    )


def test_a_waiver_released_under_a_stricter_rule_still_holds(tmp_path):
    """Such a policy kept an echo out of its host's fingerprint."""
    policy = "policy: {rules: {framing-changed: INCOMPATIBLE}}\n"
    sides = FILES["c13b830"]["CLS, which framing follows"]
    before, after = (files | {"tokcompat.yaml": files["tokcompat.yaml"] + policy} for files in sides)
    report = check(pull_request(tmp_path / "repo", before, with_waivers(after, ["90190f85fa03", "46de9c56ade4"])))
    assert [each["status"] for each in findings(report)] == ["waived", "waived"]
    assert report["passed"]


@pytest.mark.parametrize(("release", "name"), list(recorded("entries")))
def test_a_released_manifest_means_what_it_did(release, name, tmp_path):
    report = check(pull_request(tmp_path / "repo", *FILES[release][name]))
    assert report["passed"], report
    for outcome, entry in zip(report["tokenizers"], RECORDS[release]["entries"][name], strict=True):
        policy = entry["policy"] and {key: outcome["policy"][key] for key in entry["policy"]}
        assert {key: outcome[key] for key in entry} | {"policy": policy} == entry


@pytest.mark.parametrize("release", RELEASES)
def test_the_report_keeps_its_fields(release, tmp_path):
    changes = (FILES[release][name] for name in WITH_EVERY_FIELD[release])
    reports = [check(pull_request(tmp_path / str(number), *sides)) for number, sides in enumerate(changes)]
    assert {field for report in reports for field in fields(report)} >= set(RECORDS[release]["report_fields"])
    assert {report["schema"] for report in reports} == {1}
