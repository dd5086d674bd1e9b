"""Each runtime other than transformers, against the real program."""

import json
import subprocess
import sys

import pytest

from tests import tiny
from tests.comparing import GONE, edited, only, rules, sequence
from tests.downloads import real
from tests.formats.writers import gguf, gguf_keys, tekken_v3
from tests.runtimes.programs import runtime
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.verdict import Verdict

pytestmark = pytest.mark.programs

BPE = tiny.byte_bpe()
IDS = BPE["model"]["vocab"]
CHAT = tiny.chat_folder()
KEYS = gguf_keys(BPE) | {"bos_token_id": IDS["<|endoftext|>"], "eos_token_id": IDS["<|end|>"], "add_bos_token": False}
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
MARKED = tiny.CHAT_TEMPLATE.replace("{{ '<|start|>' +", "{% generation %}{{ '<|start|>' +").replace(
    "{% endfor", "{% endgeneration %}{% endfor"
)


@pytest.mark.parametrize("name", ["tokenizers==0.21.4", "transformers.js"])
def test_a_change_is_shown_by_the_program_that_was_named(under, name):
    witness = only(under(name)(BPE, SWAPPED)).witness
    assert (witness.reader, witness.modelled) == (name.partition("==")[0], (False, False))
    assert {*witness.old, *witness.new} == {IDS["Ġcat"], IDS["Ġdog"]}


@pytest.mark.parametrize("name", ["tokenizers==0.21.4", "transformers.js", "minijinja"])
def test_a_program_that_agrees_with_builtin_passes_and_says_what_was_swept(under, name):
    folder = tiny.chat_folder(clean_up_tokenization_spaces=False)
    comparison = under("builtin", name)(folder, folder)
    assert comparison.findings == ()
    assert f"gave the same output on both sides, in builtin and {name.partition('==')[0]}" in comparison.swept


def test_a_setting_that_only_transformers_js_obeys(under):
    finding, loss = under("transformers.js")(CHAT, tiny.chat_folder(remove_space=True)).findings
    assert loss.rule == "coverage-lost"
    assert (finding.rule, finding.witness.input.strip(), finding.witness.new) == ("encoding-changed", "", [])


def test_transformers_js_renders_a_changed_template(under):
    witness = only(under("transformers.js")(CHAT, tiny.chat_folder("Go:\n" + tiny.CHAT_TEMPLATE))).witness
    assert (witness.reader, witness.new) == ("transformers.js", "Go:\n" + witness.old)


def test_a_template_that_minijinja_cannot_parse(under):
    finding = only(under("builtin", "minijinja")(tiny.chat_folder(MARKED), tiny.chat_folder(MARKED)))
    assert finding.witness.old.endswith("<|end|><|start|>assistant\n")
    assert "unknown statement generation" in finding.witness.new["error"]
    assert finding.defects == ("template-fails",)


def test_minijinja_renders_with_the_folders_tokens_and_reaches_no_python(under):
    old = tiny.chat_folder("{{ eos_token }}{{ messages[0].content.upper() }}")
    new = tiny.chat_folder("{{ raise_exception.__globals__ }}{{ messages[0].__class__ }}.")
    witness = next(each.witness for each in under("minijinja")(old, new).findings if each.witness)
    assert (witness.reader, witness.old[:7], witness.new) == ("minijinja", "<|end|>", ".")


def test_a_faithful_gguf_agrees_with_its_folder_and_a_stale_one_does_not(under):
    compare = under("builtin", "llama.cpp")
    assert [each for each in compare(CHAT, gguf(KEYS, tiny.CHAT_TEMPLATE)).findings if each.witness] == []
    stale = compare({**CHAT, "tokenizer.json": SWAPPED}, gguf(KEYS, tiny.CHAT_TEMPLATE)).findings[0]
    assert (stale.rule, stale.witness.reader, stale.witness.old_reader) == ("token-moved", "llama.cpp", "transformers")
    assert {*stale.witness.old, *stale.witness.new} == {IDS["Ġcat"], IDS["Ġdog"]}


@pytest.mark.parametrize(("name", "verdict"), [("jais", Verdict.COMPATIBLE), ("falcon", Verdict.INCOMPATIBLE)])
def test_llama_cpp_judges_a_pattern_name_that_builtin_does_not_know(under, name, verdict):
    tokens = [*KEYS["tokens"], "Ġ."]
    keys = KEYS | {"tokens": tokens, "token_type": [*KEYS["token_type"], 1], "merges": [*KEYS["merges"], "Ġ ."]}
    comparison = under("llama.cpp")(gguf(keys), gguf(keys | {"pre": name}))
    assert comparison.verdict is verdict
    assert all(each.witness.reader == "llama.cpp" for each in comparison.findings)


def test_a_gguf_that_llama_cpp_refuses_is_an_error_in_its_words(under):
    with pytest.raises(BrokenFile, match=r"llama\.cpp cannot load the files: unknown pre-tokenizer type: 'novel'"):
        under("llama.cpp")(gguf(KEYS), gguf(KEYS | {"pre": "novel"}))


def test_llama_cpp_renders_a_changed_template(under):
    comparison = under("llama.cpp")(gguf(KEYS, tiny.CHAT_TEMPLATE), gguf(KEYS, "Go:\n" + tiny.CHAT_TEMPLATE))
    witness = only(comparison).witness
    assert (witness.reader, witness.new) == ("llama.cpp", "Go:\n" + witness.old)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_server_outlives_the_command(tmp_path):
    runtime("llama.cpp")
    model, scratch = tiny.write(tmp_path / "model", gguf(KEYS)), tmp_path / "scratch"
    scratch.mkdir()
    command = ["env", f"TMPDIR={scratch}", sys.executable, "-m", "tokcompat", "inspect", model, "--runtime=llama.cpp"]
    assert "llama.cpp" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert subprocess.run(["pgrep", "-f", str(scratch)], capture_output=True).stdout == b""
    assert list(scratch.iterdir()) == []


def test_mistral_common_shows_a_changed_pattern(under):
    old = tekken_v3(BPE)
    new = edited(old, ("config", "pattern", r"\S+|\s"))
    finding = only(under("mistral-common")({"tekken.json": old}, {"tekken.json": new}))
    assert (finding.verdict, finding.witness.reader) == (Verdict.INCOMPATIBLE, "mistral-common")


@pytest.mark.real
def test_mistral_common_shows_the_prompt_of_another_version(under):
    model = real("mistral-v3").read_bytes()
    comparison = under("mistral-common")({"tokenizer.model.v2": model}, {"tokenizer.model.v3": model})
    assert "[TOOL_RESULTS]" in only(comparison).witness.new


def test_a_format_that_the_runtime_does_not_read(under):
    with pytest.raises(TokcompatError, match=r"llama\.cpp reads a GGUF file, and this is a tokenizer\.json file"):
        under("llama.cpp")(BPE, BPE)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="tokenizers 1 needs Python 3.11")
def test_format_2_is_read_whatever_tokenizers_is_installed(under, programs):
    environment = programs.provide(runtime("tokenizers==1.0.0"))
    code = "import sys; sys.path[:0] = sys.argv[1:]\n"
    code += "from tokenizers import Tokenizer; print(Tokenizer.from_str(input()).to_str())"

    def saved(document):
        command = [sys.executable, "-X", "utf8", "-c", code, str(environment.packages)]
        text = json.dumps(document).encode()
        return {"tokenizer.json": subprocess.run(command, input=text, capture_output=True, check=True).stdout}

    assert rules(under("auto")(BPE, saved(BPE))) == ["reader-too-old"]
    fewer = edited(BPE, ("model", "merges", -1, GONE))
    assert only(under("auto")(saved(BPE), saved(fewer))).witness.reader == "tokenizers"


WORDS = {"tokenizer.json": tiny.wordpiece() | {"post_processor": tiny.framed(after=("[SEP]", 3))}}


def replacing(kind, pattern):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": "x"}


@pytest.mark.parametrize(
    ("old", "change", "rule", "is_shown"),
    [
        (
            CHAT,
            ("decoder", lambda step: sequence("decoders", step, replacing("String", "zq"))),
            "decoder-changed",
            True,
        ),
        (CHAT, ("normalizer", replacing("Regex", "[0-9]{3}-[0-9]{4}")), "normalizer-changed", False),
        (WORDS, ("model", "max_input_chars_per_word", 101), "encoding-changed", True),
        (WORDS, ("post_processor", "pair", -2, "Sequence", "type_id", 0), "framing-changed", True),
    ],
)
def test_a_change_that_no_usual_text_shows_does_not_pass_under_transformers_js(under, old, change, rule, is_shown):
    finding = only(under("transformers.js")(old, edited(old, ("tokenizer.json", *change))))
    assert (finding.rule, finding.witness is not None) == (rule, is_shown)
