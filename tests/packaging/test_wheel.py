"""Installed far from the checkout, tokcompat does the same."""

import json
import os
import re
import sys
import zipfile

import pytest

from tests.scratch import guarded_repository, project_copy, run, swap

pytestmark = pytest.mark.installs


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return project_copy(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def wheel(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, project)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_package_and_its_schemas_alone(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"tokcompat/py.typed", *(f"tokcompat/schema/{n}.schema.json" for n in ("manifest", "report"))} <= set(names)
    assert all(name.startswith("tokcompat") for name in names)


@pytest.mark.parametrize("beside", [(), ("transformers",)], ids=["alone", "beside-transformers"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_passes_and_blocks(origin, beside, wheel, project, tmp_path):
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    requirement = wheel if origin == "wheel" else f"git+{project.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", tmp_path / "env", "install", "--no-compile", requirement, *beside)

    repository = guarded_repository(tmp_path / "repository")
    assert run(scripts / "tokcompat", "check", cwd=repository).stdout.startswith("Passed")
    swap(repository / "models" / "chat")
    report = json.loads(run(scripts / "tokcompat", "check", "--format", "json", cwd=repository, status=1).stdout)
    (finding,) = report["tokenizers"][0]["comparisons"][0]["findings"]
    assert finding["rule"] == "token-moved"
    assert finding["witness"]["old"] != finding["witness"]["new"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="tokenizers 1 needs Python 3.11")
def test_the_actions_installer_takes_either_release_of_tokenizers(project, tmp_path):
    for major in ("0", "1"):
        python = run(sys.executable, project / "action" / "install.py", tmp_path / "environment", major).stdout.strip()
        assert run(python, "-c", "import tokenizers; print(tokenizers.__version__)").stdout.startswith(f"{major}.")


def test_in_the_actions_environment_every_module_finds_its_imports(project, tmp_path):
    """Each starts with no package on its path, so one that the groups leave out would fail."""
    python = run(sys.executable, project / "action" / "install.py", tmp_path / "environment").stdout.strip()
    statement = re.compile(r"(?m)^ *(?:import|from(?= [\w.]+ import )) (\w+)")
    imports = (statement.findall(path.read_text()) for path in project.glob("tokcompat/**/*.py"))
    of_runtimes = {"minijinja", "mistral_common", "pyarrow", "torch", "transformers"}
    names = set().union(*imports) - of_runtimes - {"tokcompat", "tomli", "tomllib", "_typeshed"}
    names -= sys.stdlib_module_names
    assert len(names) > 12
    for name in names:
        run(python, "-I", "-c", f"import {name}")
