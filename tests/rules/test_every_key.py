"""Edits every key of every config in the real folders, one at a time. What transformers notices must not pass."""

import json
import os

import pytest

from tests.comparing import GONE, another, compared, edited
from tests.downloads import HUB, real
from tests.runtimes.programs import ask
from tokcompat.core.errors import BrokenFile
from tokcompat.core.verdict import Verdict

pytestmark = [pytest.mark.real, pytest.mark.exhaustive]

VERSIONS = (5, 4) if os.environ.get("TOKCOMPAT_TRANSFORMERS4_PYTHON") else (5,)


def edits(folder):
    for path in sorted({*folder.glob("*config*.json"), *folder.glob("special_tokens_map.json")}):
        document = json.loads(path.read_bytes())
        # This one describes the training data, and nothing loads it.
        for key, value in document.items() if path.name != "data_config.json" else ():
            yield path.name, f"{key} changed", edited(document, (key, another(value)))
            yield path.name, f"{key} removed", edited(document, (key, GONE))


def copy_with(folder, name, document, into):
    into.mkdir()
    for path in folder.iterdir():
        if path.name != name:
            (into / path.name).symlink_to(path)
    (into / name).write_text(json.dumps(document))
    return into


def passes(old, new, version):
    try:
        return compared(old, new, oldest_transformers={5: "5.0", 4: "4.57"}[version]).verdict == Verdict.COMPATIBLE
    except BrokenFile:
        return False


@pytest.mark.parametrize("name", HUB)
def test_no_edit_that_transformers_notices_is_compatible(name, tmp_path):
    folder = real(name)
    copies = {
        (file, what): copy_with(folder, file, document, tmp_path / str(index))
        for index, (file, what, document) in enumerate(edits(folder))
    }
    # Loading costs less than comparing, so transformers goes first, and only what it notices is compared.
    noticed = {}
    for version in VERSIONS:
        unnoticed = [edit for edit in copies if edit not in noticed]
        before, *answers = ask(version, survey=[folder, *(copies[edit] for edit in unnoticed)])
        assert before["tokenizer"] != "fails"
        noticed |= {
            edit: version for edit, answer in zip(unnoticed, answers, strict=True) if answer not in (before, None)
        }
    print(f"{name}: {len(copies)} edits, {len(noticed)} noticed")
    assert noticed
    assert [edit for edit, version in noticed.items() if passes(folder, copies[edit], version)] == []
