"""A running server as a side, and vLLM and Ollama as runtimes."""

import json
import os
import re
import socket
import time
from pathlib import Path
from urllib.request import urlopen

import pytest

import tokcompat
from tests import tiny
from tests.analysis.servers import as_gguf, llama_server, ollama, program, stand_in, vllm
from tests.comparing import only, rules, with_pattern
from tests.gate.repos import CHAT, expect
from tests.rules.pairs import BPE, JSON
from tests.templates.examples import SOUND
from tokcompat.cli import main
from tokcompat.core import limits
from tokcompat.runtimes.load import load
from tokcompat.sources.folder import from_path

BOS = "<|endoftext|>"
# Ollama's Go templates are written by hand, so its model gets a template of text alone.
RICH, PLAIN = ("{{ bos_token }}" + template for template in (SOUND, tiny.CHAT_TEMPLATE))
GO = "{{ range .Messages }}<|start|>{{ .Role }}\n{{ .Content }}<|end|>{{ end }}<|start|>assistant\n"
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")


def model(template=RICH, document=BPE):
    return tiny.chat_folder(template, bos_token=BOS) | {JSON: document}


def modelfile(template=BOS + GO):
    return f'TEMPLATE """{template}"""\nPARAMETER stop "<|end|>"\n'


STALE, TWO_BOS = model(RICH.replace("helpful", "kind")), model("{{ bos_token }}" + RICH)
REAL = {
    "llama.cpp": {
        "faithful": lambda folder: llama_server(folder, model(), add_bos_token=True),
        "stale": lambda folder: llama_server(folder, STALE),
        "swapped": lambda folder: llama_server(folder, model(document=SWAPPED)),
        "doubled": lambda folder: llama_server(folder, TWO_BOS, add_bos_token=True),
    },
    "vllm": {
        "faithful": lambda folder: vllm(folder, model()),
        "stale": lambda folder: vllm(folder, STALE),
        "swapped": lambda folder: vllm(folder, model(document=SWAPPED)),
        "doubled": lambda folder: vllm(folder, TWO_BOS),
    },
    "ollama": {
        "faithful": lambda folder: ollama(folder, model(PLAIN), modelfile(GO), add_bos_token=True),
        "stale": lambda folder: ollama(folder, model(PLAIN), modelfile() + "SYSTEM Be kind."),
        "swapped": lambda folder: ollama(folder, model(PLAIN, SWAPPED), modelfile()),
        "doubled": lambda folder: ollama(folder, model(PLAIN), modelfile(), add_bos_token=True),
    },
}
CAUSES = {"stale": "another template", "swapped": "other IDs", "doubled": "a second BOS"}


@pytest.fixture
def folder(tmp_path):
    return tiny.write(tmp_path / "model", model())


@pytest.mark.programs
@pytest.mark.parametrize("fault", ["faithful", *CAUSES])
@pytest.mark.parametrize("name", REAL)
def test_a_real_server(name, fault, tmp_path):
    reference = tiny.write(tmp_path / "model", model(PLAIN if name == "ollama" else RICH))
    with REAL[name][fault](tmp_path / "served") as address:
        found = tokcompat.compare(reference, f"{address}/v1/")
    assert name in found.swept.lower()
    if fault == "faithful":
        assert found.findings == ()
    else:
        witness = only(found).witness
        assert CAUSES[fault] in witness.cause and witness.old != witness.new


@pytest.mark.parametrize(("owner", "best"), [("sglang", "of IDs"), ("a company", "of counts of prompt tokens")])
def test_a_stand_in_is_asked_through_the_best_route_that_it_has(owner, best, folder):
    with stand_in(model(), owner) as server:
        found = tokcompat.compare(folder, server.address)
    assert (found.findings, best in found.swept) == ((), True)
    assert ("swapped IDs would pass" in str(found.not_compared)) == (owner != "sglang")
    generating = [body for path, body, _ in server.requests if path == "/v1/chat/completions"]
    assert all(body.get("max_tokens", body.get("max_completion_tokens")) == 1 for body in generating)
    assert len(server.requests) < 100
    with stand_in(TWO_BOS, owner) as server:
        assert "a second BOS" in only(tokcompat.compare(folder, server.address)).witness.cause


def test_another_split_is_named_and_its_witness_is_short(folder):
    with stand_in(model(document=with_pattern(BPE, r"\S+|\s"))) as server:
        witness = only(tokcompat.compare(server.address, folder)).witness
    assert ("split in another way" in witness.cause, witness.labels) == (True, ("server", "files"))
    assert len(witness.input) <= 3 and len(server.requests) < limits.SERVER_REQUESTS


def test_two_servers_are_compared_with_each_other():
    with (
        stand_in(model()) as one,
        stand_in(model()) as same,
        stand_in(model(document=with_pattern(BPE, r"\S+|\s"))) as other,
    ):
        assert tokcompat.compare(one.address, same.address).findings == ()
        assert set(rules(tokcompat.compare(one.address, other.address))) == {"server-disagrees"}


def test_the_corpus_is_sent_too(folder, tmp_path):
    corpus = tmp_path / "a.jsonl"
    corpus.write_text(
        json.dumps({"messages": [{"role": "user", "content": "open sesame"}, {"role": "assistant", "content": "No."}]})
    )
    with stand_in(model("{{ '!' if 'sesame' in messages[0].content }}" + RICH)) as server:
        assert tokcompat.compare(folder, server.address).findings == ()
        assert "sesame" in str(only(tokcompat.compare(folder, server.address, corpus=corpus)).witness.input)


def test_a_gateway_may_forbid_the_routes_that_it_does_not_pass_on(folder):
    def gateway(handler):
        return handler.path not in ("/v1/models", "/v1/chat/completions") and (403, b"", {})

    with stand_in(TWO_BOS, "a company", intercept=gateway) as server:
        assert "a second BOS" in only(tokcompat.compare(folder, server.address)).witness.cause


def test_what_was_not_sent_is_listed(tmp_path):
    files = {JSON: BPE, "rows.txt": "a\n" * 25}
    with stand_in(model()) as server:
        found = tokcompat.compare(tiny.write(tmp_path, files), server.address, corpus=tmp_path / "rows.txt")
    assert "no chat template" in str(found.not_compared) and "after its first 24 rows" in str(found.not_compared)


@pytest.mark.programs
@pytest.mark.parametrize("server", [llama_server, vllm])
def test_thinking_is_switched_on_and_off(server, tmp_path):
    def switched(text):
        return model(RICH + "{{ '" + text + "' if enable_thinking is false }}")

    with server(tmp_path / "served", switched("cat")) as address:
        assert tokcompat.compare(tiny.write(tmp_path / "same", switched("cat")), address).findings == ()
        witness = only(tokcompat.compare(tiny.write(tmp_path / "other", switched("dog")), address)).witness
    assert witness.input["enable_thinking"] is False


@pytest.mark.programs
def test_arguments_that_vllm_quotes_are_no_rewrite(tmp_path):
    template = RICH + "{% for call in messages[1].tool_calls if messages[1] %}{{ ARGUMENTS | tojson }}{% endfor %}"
    template = template.replace("messages[1].tool_calls if messages[1]", "(messages[1] or {}).get('tool_calls', [])")
    once, twice = (template.replace("ARGUMENTS", f"call.function.arguments{each}") for each in ("", " | tojson"))
    with vllm(tmp_path / "served", model(twice)) as address:
        assert rules(tokcompat.compare(tiny.write(tmp_path / "model", model(once)), address)) == ["server-disagrees"]


def drip(handler):
    handler.send_response(200)
    handler.end_headers()
    for _ in range(40):
        handler.wfile.write(b" ")
        time.sleep(0.05)
    return None, b"", {}


KEY = "sk-very-secret"
FAILURES = {
    "a wrong key": (lambda _: (401, {"error": f"{KEY} is wrong"}, {}), "refuses the key (HTTP 401)"),
    "a key for chat alone": (lambda handler: handler.command == "POST" and (401, b"", {}), "refuses the key"),
    "a page": (lambda _: (200, b"<html>Sign in</html>", {}), "an HTML page"),
    "a key that is echoed": (lambda _: (400, {"error": {"message": f"Bad: {KEY}"}}, {}), "Bad: ***"),
    "a redirect elsewhere": (
        lambda _: (307, b"", {"Location": "http://localhost:9/v1/models"}),
        "which is not followed",
    ),
    "a long wait": (lambda _: (429, b"", {"Retry-After": "3600"}), "busy or not ready (HTTP 429)"),
    "an endless reply": (drip, "did not finish an answer"),
    "a huge reply": (lambda _: (200, b" " * (2 * limits.MIB), {}), "longer than 1 MiB"),
    "no chat": (lambda handler: handler.command == "POST" and (500, {"error": "Out of memory"}, {}), "Out of memory"),
}


@pytest.mark.parametrize(("intercept", "words"), FAILURES.values(), ids=FAILURES)
def test_a_server_that_cannot_be_asked_is_exit_2(intercept, words, folder, monkeypatch, capsys):
    monkeypatch.setenv("TOKCOMPAT_SERVER_KEY", KEY + "\n")
    monkeypatch.setattr(limits, "SERVER_ANSWER_SECONDS", 1 if intercept is drip else 30)
    monkeypatch.setattr(limits, "SERVER_ANSWER_BYTES", limits.MIB)
    with stand_in(model(), intercept=intercept) as server:
        assert main(["diff", folder, server.address]) == 2
    printed = "".join(capsys.readouterr())
    assert words in printed and server.address in printed and KEY not in printed
    assert {key for _, _, key in server.requests} == {f"Bearer {KEY}"}


def test_a_port_with_no_server_and_an_address_with_a_password(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with pytest.raises(tokcompat.TokcompatError, match="cannot be reached"):
        tokcompat.compare(folder, f"http://127.0.0.1:{port}")
    with pytest.raises(tokcompat.TokcompatError, match="no password") as raised:
        tokcompat.compare(folder, f"http://me:{KEY}@127.0.0.1:{port}")
    assert KEY not in str(raised.value)


def test_one_of_several_models_must_be_chosen(folder):
    with stand_in(model(), models=("chat", "code")) as server:
        for name, words in ((None, 'serves "chat" and "code"'), ("chta", 'no model "chta"')):
            with pytest.raises(tokcompat.TokcompatError, match=words):
                tokcompat.compare(folder, server.address, served_model=name)
        tokcompat.assert_compatible(folder, server.address, served_model="code")
    assert server.requests[-1][1]["model"] == "code"


def test_it_waits_when_it_is_told_to_and_follows_a_redirect_on_the_host(folder):
    answers = [(308, b"", {"Location": "/v1/models"}), (429, b"", {"Retry-After": "0"})]
    with stand_in(model(), intercept=lambda _: answers and answers.pop()) as server:
        tokcompat.assert_compatible(folder, server.address)
    assert [path for path, _, _ in server.requests[:3]] == ["/v1/models"] * 3


def test_no_file_of_a_repository_names_a_server(bare):
    with stand_in(model()) as server:
        tiny.write(bare.root / CHAT, model())
        bare.set(copies=[{"path": server.address}])
        bare.set("other", path=server.address)
        assert (bare.check().exit_status, server.requests) == (2, [])


@pytest.fixture
def vllm_on_path(monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join((str(Path(program("vllm-rs")).parent), os.environ["PATH"])))


@pytest.mark.programs
def test_a_copy_is_held_to_vllm(bare, vllm_on_path):
    bare.commit()
    for path in (CHAT, "served"):
        tiny.write(bare.root / path, model())
    bare.set(copies=[{"path": "served", "runtime": "vllm"}])
    expect(bare.check(), 0)
    tiny.write(bare.root / "served", STALE)
    expect(bare.check(), 1, "under vllm, renders another prompt", "kind")


@pytest.mark.programs
def test_a_lone_template_is_linted_under_vllm(tmp_path, vllm_on_path):
    tiny.write(tmp_path, {"sound.jinja": SOUND, "spaced.jinja": SOUND.replace("assistant\\n'", "assistant '")})
    assert tokcompat.lint(tmp_path / "sound.jinja", runtime="vllm").passed
    assert [each.rule for each in tokcompat.lint(tmp_path / "spaced.jinja", runtime="vllm").defects] == [
        "prompt-prefix-broken"
    ]


@pytest.mark.programs
def test_a_modelfile_is_a_copy(bare):
    program("ollama")
    bare.commit()
    tiny.write(bare.root / CHAT, model(PLAIN))
    as_gguf(bare.root / "export", model(PLAIN))
    bare.write("ollama/Modelfile", "# The export\r\nfrom ../export/model.gguf\r\n" + modelfile())
    bare.set(copies=[{"path": "ollama/Modelfile"}])
    assert expect(bare.check(), 0).not_checked == ()
    bare.commit()
    bare.write("ollama/Modelfile", bare.read("ollama/Modelfile").replace("}}<|end|>", "}}<|edn|>"))
    expect(bare.check(), 1, "copy-disagrees  ollama/Modelfile:3", "<|edn|>")
    bare.git("restore", ".")
    as_gguf(bare.root / "export", model(PLAIN), add_bos_token=True)
    expect(bare.check(), 1, "renders another prompt", BOS * 2)


@pytest.mark.programs
def test_init_lists_a_modelfile_whose_stop_strings_are_then_held_to_the_entry(bare, command):
    program("ollama")
    tiny.write(bare.root / CHAT, model(PLAIN))
    as_gguf(bare.root / "export", model(PLAIN))
    bare.write("export/Modelfile", "FROM ./model.gguf\n" + modelfile())
    assert tokcompat.compare(bare.root / CHAT, bare.root / "export/Modelfile").verdict == "COMPATIBLE"
    bare.commit()
    assert f"export/Modelfile: a copy that must agree with {CHAT}, under ollama" in command(bare, "init")
    bare.commit()
    assert "lists every tokenizer already" in command(bare, "init", "--add")
    for stop, status in (("<|start|>", 0), (".", 1)):
        bare.write("export/Modelfile", f'FROM ./model.gguf\n{modelfile()}PARAMETER stop "{stop}"\n')
        expect(bare.check(), status)


@pytest.mark.programs
@pytest.mark.parametrize(
    ("printed", "rule"), [("", "prompt-drops-content"), ("{{ .Content }}" * 2, "prompt-repeats-content")]
)
def test_a_modelfile_prints_each_message_once(tmp_path, printed, rule):
    program("ollama")
    as_gguf(tmp_path, model(PLAIN))
    sound = "FROM model.gguf\n" + modelfile()
    tiny.write(tmp_path, {"Modelfile": sound, "Modelfile.new": sound.replace("{{ .Content }}", printed)})
    old, new = tmp_path / "Modelfile", tmp_path / "Modelfile.new"
    for found in (tokcompat.lint(new), tokcompat.compare(old, new)):
        assert [each.rule for each in found.defects] == [rule]


@pytest.mark.programs
def test_two_modelfiles_are_compared_and_one_is_linted(tmp_path):
    program("ollama")
    as_gguf(tmp_path, model(PLAIN))
    sound = "FROM model.gguf\n" + modelfile()
    edits = {
        "warmer": (sound + "PARAMETER temperature 1\n", []),
        "system": (sound + 'SYSTEM "Be kind."\n', ["chat-template-changed"]),
        "stop": (sound + "PARAMETER stop Bye\n", ["stop-ids-changed"]),
        "unreached": (sound.replace("{{ range", "{{ if .Suffix }}x{{ end }}{{ range"), ["chat-template-changed"]),
    }
    tiny.write(tmp_path, {"Modelfile": sound} | {f"Modelfile.{name}": text for name, (text, _) in edits.items()})
    found = {name: rules(tokcompat.compare(tmp_path / "Modelfile", tmp_path / f"Modelfile.{name}")) for name in edits}
    assert found == {name: expected for name, (_, expected) in edits.items()}
    assert tokcompat.lint(tmp_path / "Modelfile").passed
    (tmp_path / "Modelfile").write_text(sound.replace("<|start|>assistant", "<|strat|>assistant"))
    assert [each.rule for each in tokcompat.lint(tmp_path / "Modelfile").defects] == ["marker-not-a-token"]


@pytest.mark.programs
def test_a_modelfile_is_read_as_ollama_reads_it(tmp_path):
    text = 'template """ a "b"\r\n# c\n{{ .Prompt }} """\r\n'
    text += '  System "Two\nlines"  \n# A comment\nPARAMETER stop  x y \nparameter stop "z"\n'
    with ollama(tmp_path, model(PLAIN), text) as address:
        shown = json.load(urlopen(f"{address}/api/show", b'{"model": "chat"}'))
    side = load(from_path(tmp_path / "Modelfile"))
    assert json.loads(side.opaque["Modelfile"]) == {key: shown[key] for key in ("template", "system")}
    assert [each.value for each in side.stop_strings] == re.findall('"(.*)"', shown["parameters"])


def test_a_modelfile_never_pulls_a_model(tmp_path):
    (tmp_path / "Modelfile").write_text("FROM llama3.2\n")
    with pytest.raises(tokcompat.TokcompatError, match="never pulled"):
        load(from_path(tmp_path / "Modelfile"))
