"""What users read. After a change that is meant, `make snapshots` rewrites the files for review."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

from tests.reports.examples import REPORTS
from tokcompat import reports
from tokcompat.core.version import __version__
from tokcompat.reports import github, text

ROOT = Path(__file__).parents[2]
RENDERERS = {
    "txt": lambda report: reports.render(report, "text"),
    "ansi.txt": lambda report: text.render(report, colour=True).replace("\x1b", "␛"),
    "md": lambda report: reports.render(report, "markdown"),
    "github.txt": lambda report: "".join(github.all_annotations(report)) + github.outputs(report, "report.json"),
    "json": lambda report: reports.render(report, "json"),
    "sarif": lambda report: reports.render(report, "sarif"),
    "gitlab.json": lambda report: reports.render(report, "gitlab"),
}


@pytest.mark.parametrize("ending", RENDERERS)
@pytest.mark.parametrize("name", REPORTS)
def test_snapshot(name, ending):
    path = Path(__file__).parent / "snapshots" / f"{name}.{ending}"
    rendered = RENDERERS[ending](REPORTS[name]).replace(f'"{__version__}"', '"VERSION"')
    if os.environ.get("TOKCOMPAT_UPDATE_SNAPSHOTS"):
        path.write_bytes(rendered.encode())
    assert rendered == path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", REPORTS)
def test_json_follows_its_schema(name):
    schema = json.loads((ROOT / "schema" / "report.schema.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(json.loads(reports.render(REPORTS[name], "json")), schema)


@pytest.mark.parametrize("format_", ["text", "markdown"])
def test_a_pass_is_one_line(format_):
    assert reports.render(REPORTS["pass"], format_).count("\n") == 1
