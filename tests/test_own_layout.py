"""The tests' folders mirror the packages, and what tests share is in plain modules."""

import ast

from tests.scratch import ROOT

TESTS = ROOT / "tests"
# These test the whole program, and no one package.
UNMIRRORED = {"mutation", "packaging", "released"}
# This runs in an old release, and imports that release's tests.
RECORDER = TESTS / "released" / "record.py"


def folders_with_code(parent):
    return {path.relative_to(parent).parts[0] for path in parent.glob("*/**/*.py")}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from f"{getattr(node, 'module', '')}.{alias.name}".split(".")


def test_each_package_has_a_folder_of_tests_and_each_folder_a_package():
    assert folders_with_code(TESTS) - UNMIRRORED == folders_with_code(ROOT / "tokcompat")


def test_nothing_imports_a_test_module():
    paths = {path for folder in ("tests", "benchmarks", "scripts") for path in (ROOT / folder).rglob("*.py")}
    imports = {(path, name) for path in paths - {RECORDER} for name in imported_names(path)}
    assert {(path, name) for path, name in imports if name.startswith("test_")} == set()
