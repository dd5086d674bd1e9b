"""The files around the package agree with it."""

import re
import sys

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.scratch import ROOT, run
from tokcompat.core.runtime_spec import LOCKED


@pytest.mark.parametrize("lock", ["runtime.txt", "dev.txt"])
def test_a_lock_covers_the_dependencies_and_names_no_index(lock):
    content = (ROOT / "requirements" / lock).read_text(encoding="utf-8")
    assert "://" not in content
    pins = re.findall(r"^([\w.-]+)==(\S+)", content, re.MULTILINE)
    declared = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.MULTILINE | re.DOTALL)
    for needed in map(Requirement, re.findall(r'"(.+)"', declared[1])):
        versions = [version for name, version in pins if name == canonicalize_name(needed.name)]
        assert versions and all(version in needed.specifier for version in versions), f"run `make lock`: {needed}"


def test_pip_and_the_hook_can_take_no_later_tokenizers_than_the_action_and_the_image():
    locked = re.search(r"^tokenizers==(\S+)", (ROOT / "requirements" / "runtime.txt").read_text(), re.MULTILINE)[1]
    allowed = Requirement(re.search(r'"(tokenizers>.+)"', (ROOT / "pyproject.toml").read_text())[1]).specifier
    major, minor, _ = map(int, locked.split("."))
    assert locked == LOCKED["tokenizers"] and locked in allowed
    assert f"{major}.{minor + 1}" not in allowed and f"{major + 1}" not in allowed


def test_the_action_needs_no_input_and_no_input_is_pasted_into_a_script():
    action = yaml.safe_load((ROOT / "action.yml").read_bytes())
    assert all("default" in each for each in action["inputs"].values())
    assert not any("${{" in step["run"] for step in action["runs"]["steps"])


def test_the_demo_is_blocked_and_then_declared(tmp_path):
    output = run(sys.executable, ROOT / "examples" / "demo.py", TOKCOMPAT_CACHE=tmp_path).stdout
    assert not list(tmp_path.iterdir()), "the demo installed a runtime"
    assert re.search(r"token-moved.*Blocked.*Passed[^\n]*declared", output, re.DOTALL)
