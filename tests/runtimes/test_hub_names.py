"""transformers picks the class of some models by their name on the Hub."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests import tiny
from tests.comparing import edited, only, rules
from tests.runtimes.programs import V5, runtime
from tokcompat.analysis import compare
from tokcompat.core.options import Options
from tokcompat.sources.folder import from_path

pytestmark = pytest.mark.programs

# GPT-2's class builds a pipeline of its own, with no normalizer. The generic class runs the file's.
OLD = tiny.chat_folder(tokenizer_class="GPT2Tokenizer") | {"config.json": {"model_type": "gpt2"}}
NEW = edited(OLD, ("tokenizer.json", "normalizer", {"type": "Lowercase"}))
NAME = "deepseek-ai/DeepSeek-Coder-tiny"


def on_hub(folder, files, name):
    return replace(from_path(tiny.write(folder / name, files)), hub_name=name)


@pytest.mark.parametrize("reader", ["builtin", V5])
def test_the_same_files_under_a_name_that_picks_another_class(tmp_path, programs, reader):
    options = Options(old_runtime=runtime(reader), new_runtime=runtime(reader))
    named, plain, other = (on_hub(tmp_path, NEW, name) for name in (NAME, "org/plain", "org/other"))
    assert rules(compare(plain, other, options, programs)) == []
    assert any(each.witness for each in compare(plain, named, options, programs).findings)


def test_a_witness_replays_under_the_models_name(tmp_path, programs):
    spec = runtime(V5)
    sides = [on_hub(tmp_path / side, files, NAME) for side, files in (("old", OLD), ("new", NEW))]
    witness = only(compare(*sides, Options(old_runtime=spec, new_runtime=spec), programs)).witness
    code = "import sys; sys.path[:0] = sys.argv[3:]; from transformers import AutoTokenizer\n"
    code += "print(AutoTokenizer.from_pretrained(sys.argv[1]).encode(sys.argv[2]))"
    packages = filter(None, [programs.provide(spec).packages])
    command = [sys.executable, "-c", code, NAME, witness.input, *packages]
    assert subprocess.check_output(command, cwd=tmp_path / "new", text=True).strip() == str(witness.new)
