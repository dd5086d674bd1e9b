"""tokcompat never imports transformers, so these tests hold its model of transformers to the real one."""

import importlib.util
import re
import shutil
from itertools import islice
from pathlib import Path

import pytest

from tests import tiny
from tests.comparing import compared
from tests.downloads import HUB, real
from tests.folders import FOLDERS
from tests.runtimes.programs import TEXTS, ask
from tokcompat.core.names import CALLERS_CONFIGS
from tokcompat.core.verdict import Verdict
from tokcompat.runtimes.load import load
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.runners.run_jinja import FROZEN_NOW, JinjaRunner
from tokcompat.runtimes.transformers_model import facts
from tokcompat.sources.folder import from_path
from tokcompat.templates.search.seeds import seeds

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")

# transformers 4 converts .model files in its own way, and one setting makes it look for one.
NOT_IN_V4 = ("Llama, .model", "T5, .model", "XLM-R, .model", "Llama, no prefix")


def differences(folder, version, expected):
    bundle = load(from_path(folder))
    view = bundle.resolved if version == 5 else bundle.legacy
    with Pool() as pool:
        ids = pool.engine(view).encode(TEXTS, framed=True)
        ours = {"roles": {f"{role}_token": text for role, text in view.roles.items() if text}, "ids": ids}
        # Classes that are written in Python put spaces around added tokens, and list their tokens in their own way.
        if view.family not in ("Byte", "Character"):
            ours |= {"text": pool.engine(view).decode(ids), "added": {token.text: token.id for token in view.added}}
        else:
            ours["ids"][-1] = expected["ids"][-1]
    return {
        key: (value, expected[key])
        if key in ("roles", "added")
        else next(pair for pair in zip(TEXTS, value, expected[key], strict=True) if pair[1] != pair[2])
        for key, value in ours.items()
        if value != expected[key]
    }


@pytest.mark.parametrize("version", [5, 4])
@pytest.mark.slow
def test_small_folders_resolve_as_in_transformers(tmp_path, version):
    names = [name for name in FOLDERS if version == 5 or name not in NOT_IN_V4]
    folders = [tiny.write(tmp_path / str(index), FOLDERS[name]) for index, name in enumerate(names)]
    found = {
        name: differences(folder, version, expected)
        for name, folder, expected in zip(names, folders, ask(version, observe=folders), strict=True)
    }
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.real
def test_real_folders_resolve_as_in_transformers():
    folders = [real(name) for name in HUB]
    found = {
        folder.name: differences(folder, 5, expected)
        for folder, expected in zip(folders, ask(5, observe=folders), strict=True)
    }
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.real
@pytest.mark.parametrize(
    ("version", "real_changes"), [(4, {}), (5, {"smollm2": ["pre-tokenizer-changed"], "whisper": ["decoder-changed"]})]
)
def test_a_re_save_is_compatible_unless_it_really_changes_something(tmp_path, version, real_changes):
    ask(version, resave=[(real(name), tmp_path / name) for name in HUB])
    found = {}
    for name in HUB:
        for model_file in real(name).iterdir():
            if model_file.name in ("config.json", "generation_config.json", *CALLERS_CONFIGS):
                shutil.copy(model_file, tmp_path / name)
        found[name] = [
            finding
            for finding in compared(real(name), tmp_path / name).findings
            if finding.verdict > Verdict.COMPATIBLE
        ]
    assert {
        name: [finding.rule for finding in findings] for name, findings in found.items() if findings
    } == real_changes
    if version == 5:
        witness = found["smollm2"][0].witness
        assert (witness.input, witness.old, witness.new) == ("  1", [256, 33], [216, 216, 33])


@pytest.mark.real
def test_real_templates_render_as_in_transformers(tmp_path, monkeypatch):
    import transformers

    class Frozen:
        now = staticmethod(lambda: FROZEN_NOW)

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Frozen)
    folder = tiny.write(tmp_path, tiny.chat_folder(bos_token="<|start|>"))
    theirs, ours, variables = (
        transformers.AutoTokenizer.from_pretrained(folder),
        JinjaRunner({}),
        load(from_path(folder)).template_variables,
    )
    chosen = list(islice(seeds(), 0, None, 11))
    rendered = 0
    for path in sorted(real("templates").glob("*.jinja")):
        template = path.read_text(encoding="utf-8")
        for conversation, prompt in zip(chosen, ours.render(template, chosen, variables), strict=True):
            options = {key: value for key, value in conversation.items() if key != "messages"}
            try:
                expected = theirs.apply_chat_template(
                    conversation["messages"], chat_template=template, tokenize=False, **options
                )
            except Exception:
                assert isinstance(prompt, dict), (path.name, conversation)
            else:
                assert re.sub("0x[0-9a-f]+", "", str(prompt)) == re.sub("0x[0-9a-f]+", "", expected), (
                    path.name,
                    conversation,
                )
                rendered += 1
    assert rendered > 1200


@pytest.mark.slow
def test_the_class_facts_are_those_of_the_installed_transformers():
    specification = importlib.util.spec_from_file_location(
        "facts", Path(__file__).parents[2] / "scripts" / "write_class_facts.py"
    )
    script = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(script)
    assert script.collect() == facts()
