"""A pull request as a repository, checked through the command line alone, which every release has."""

import contextlib
import io
import json
import os
import subprocess
from unittest import mock

from tests.scratch import NO_COVERAGE, environment
from tokcompat.cli import main


def pull_request(root, before, after):
    """`before` is committed on main and `after` is in the working tree. Both map paths to bytes, spelled in Latin-1."""
    root.mkdir()
    _write(root, before)
    for words in (("init", "--template=", "--initial-branch=main"), ("add", "--all"), ("commit", "--message=Old")):
        subprocess.run(["git", *words], cwd=root, env=environment(), capture_output=True, check=True)
    subprocess.run(["git", "tag", "v1"], cwd=root, env=environment(), check=True)
    for path in before.keys() - after.keys():
        (root / path).unlink()
    _write(root, after)
    return root


def check(root):
    printed, start = io.StringIO(), os.getcwd()
    os.chdir(root)
    try:
        with mock.patch.dict(os.environ, environment(**NO_COVERAGE), clear=True), contextlib.redirect_stdout(printed):
            main(["check", "--format", "json"])
    finally:
        os.chdir(start)
    return json.loads(printed.getvalue())


def findings(report):
    comparisons = (each for outcome in report["tokenizers"] for each in outcome["comparisons"])
    return [finding for each in comparisons for finding in each["findings"]]


def fields(value, path=""):
    """The path of every value in a report, but for those inside users' own data."""
    if isinstance(value, list):
        return {field for each in value for field in fields(each, path)}
    if not isinstance(value, dict) or path.endswith(("witness.input", "witness.old", "witness.new", ".options")):
        return {path}
    return {path} | {field for key, each in value.items() for field in fields(each, f"{path}.{key}")}


def _write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode("latin-1"))
