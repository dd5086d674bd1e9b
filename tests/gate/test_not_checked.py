"""What matters and cannot be judged is named beside the verdict."""

import json

import jsonschema
import pytest

from tests.gate.repos import CHAT, TEMPLATE, expect
from tests.scratch import ROOT

TRAINING = "base_model: org/name\nlearning_rate: 0.1\nspecial_tokens:\n  eos_token: </s>\nepochs: 1\n"
SERVING = "image: vllm/vllm-openai:v1\nreplicas: 1\nargs:\n- --tokenizer\n- org/one\n"
EDITS = [
    (f"{CHAT}/genai_config.json", '{"model": {"pad_token_id": 1}}', "1", "2"),
    ("ollama/chat.gotmpl", "<|start|>{{ .Prompt }}", "start", "strat"),
    ("Modelfile", "PARAMETER stop <|end|>", "end", "eot"),
    (f"{CHAT}/Modelfile", "PARAMETER stop <|end|>", "end", "eot"),
    ("models/tokenizer.pkl", "one", "one", "two"),
    ("prompts.json", json.dumps({"chat": TEMPLATE.replace("message.role", 'message["role"]')}), ": {{", " says {{"),
    ("deploy/map.yaml", f"chat: |\n  {TEMPLATE}", ": {{", " says {{"),
    ("train.yml", TRAINING, "</s>", "<|end|>"),
    ("serve.yaml", SERVING, "v1", "v2"),
    ("serve.yaml", SERVING, "org/one", "org/two"),
    ("values.yaml", "image:\n  repository: vllm/vllm-openai\n  tag: v1\n", "v1", "v2"),
    ("Dockerfile.gpu", "FROM a\nCMD serve --model org/one", "one", "two"),
    ("chat_template.txt", TEMPLATE, "endfor", "end"),
    ("adapter/added_tokens.json", '{"<a>": 1}', "1", "2"),
    ("adapter/generation_config.json", '{\n "eos_token_id": [\n  1\n ]\n}', "1", "2"),
]
HARMLESS = [
    ("train.yml", TRAINING, "0.1", "0.2"),
    ("train.yml", TRAINING, "epochs: 1", "epochs: 2"),
    ("serve.yaml", SERVING, "replicas: 1", "replicas: 2"),
    ("package.json", '{"name": "tokenizer-demo"}', "demo", "app"),
    (f"{CHAT}/generation_config.json", '{"eos_token_id": 1, "top_k": 5}', "5", "6"),
]


def edit(repo, path, content, old, new):
    repo.write(path, content)
    repo.set(baseline=None)
    repo.squash_into_main()
    repo.write(path, content.replace(old, new))


@pytest.mark.parametrize("change", EDITS, ids=lambda change: change[0])
def test_it_is_listed_unless_it_is_excluded(repo, change):
    edit(repo, *change)
    report = expect(repo.check(), 0, f"Not checked: {change[0]}.")
    assert [each.path for each in report.not_checked] == [change[0]]
    with repo.manifest() as data:
        data["exclude"] = [change[0]]
    edit(repo, *change)
    assert not expect(repo.check(), 0).not_checked


@pytest.mark.parametrize("change", HARMLESS, ids=lambda change: change[0])
def test_other_edits_are_not(repo, change):
    edit(repo, *change)
    assert not expect(repo.check(), 0).not_checked


@pytest.mark.parametrize("words", [["check"], ["diff", f"git:main:{CHAT}", CHAT]])
def test_every_format_shows_it(repo, command, words):
    edit(repo, *EDITS[0])
    path = EDITS[0][0]
    report = json.loads(command(repo, *words, "--format=json"))
    jsonschema.validate(report, json.loads((ROOT / "schema" / "report.schema.json").read_bytes()))
    assert [each["path"] for each in report["not_checked"]] == [path]
    last_line = command(repo, *words).splitlines()[-1]
    assert f"Not checked: {path}." in last_line and "no tokenizer changed" not in last_line
    assert "Not checked" in command(repo, *words, "--format=markdown").splitlines()[0]
    for name in ("github", "sarif", "gitlab"):
        assert "not-checked" in command(repo, *words, f"--format={name}")


def test_the_hook_does_not_remember_a_report_from_before_the_file_changed(repo):
    edit(repo, "train.yml", TRAINING, "0.1", "0.2")
    repo.resave()
    for count in (0, 1):
        repo.git("add", "--all")
        assert len(expect(repo.check(staged=True), 0).not_checked) == count
        repo.write("train.yml", TRAINING.replace("</s>", "<|end|>"))
