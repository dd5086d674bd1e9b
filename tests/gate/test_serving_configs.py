"""Serving configs, read by flag name. The models here are folders of the repository, so no Hub is needed."""

import json
from contextlib import closing

import pytest
import yaml

from tests import tiny
from tests.gate.repos import CHAT, TEMPLATE, expect
from tests.scratch import environment, tokcompat
from tokcompat.core.errors import NoTokenizer
from tokcompat.gate.configs import configured
from tokcompat.manifest.paths import HubFrom
from tokcompat.sources.git import Repository
from tokcompat.sources.snapshot import working_tree

FILE = "deploy/compose.yaml"
TGI = "ghcr.io/huggingface/text-generation-inference"
REWORDED = TEMPLATE.replace(": ", " says ")


def compose(command, image="vllm/vllm-openai:v0.36.0", more=""):
    return f"services:\n  chat:\n    image: {image}\n    command: {command}\n{more}"


def pod(*args, name="chat", image="vllm/vllm-openai:v0.36.0", **more):
    container = {"name": "server", "image": image, "args": list(args), **more}
    spec = {"template": {"spec": {"containers": [container]}}}
    return yaml.safe_dump({"kind": "Deployment", "metadata": {"name": name}, "spec": spec}, sort_keys=False)


def read(repo, content, file=FILE, select=None):
    repo.write(file, content)
    with closing(Repository(repo.root, environment())) as repository:
        return configured(working_tree(repository, None)[0], HubFrom(file, select=select))


SCRIPT = """|
      bash -c "pip install x && \\
      vllm serve org/name \\
        --max-model-len 4096 \\
        --revision abc"
"""
LAYOUTS = {
    "one string": (compose("--max-model-len 4096 --model org/name --revision abc"), 4),
    "a list": (compose('["--max-model-len", "4096", "--model=org/name", "--revision", "abc"]'), 4),
    "folded": (compose(">\n      --model org/name\n      --revision abc"), 6),
    "a script": (compose(SCRIPT, image="python:3.12"), 8),
    "positional": (compose("vllm serve --max-model-len 4096 org/name --revision=abc", image="ours"), 4),
    "served under a name": (compose("--served-model-name our/chat --model org/name --revision abc"), 4),
    "a default": (compose("--model ${MODEL:-org/name} --revision abc"), 4),
    "its environment": (compose("--model $M --revision abc", more="    environment: [M=org/name]\n"), 4),
    "flags in a variable": (compose("--model org/name $$MORE", more="    environment: [MORE=--revision abc]\n"), 4),
    "SkyPilot": ("envs: {MODEL: org/name}\nrun: vllm serve $MODEL --revision abc", 2),
    "an anchor": ("x-all: &all {image: vllm, command: --model org/name --revision abc}\nservices: {a: *all}", 1),
    "SGLang": (compose("python3 -m sglang.launch_server --model-path org/name --revision abc", image="x"), 4),
    "TGI": (compose("--model-id org/name --revision abc", image=TGI), 4),
    "Kubernetes": (f"kind: Service\n---\n{pod('--port', '80', '--model', 'org/name', '--revision', 'abc')}", 18),
    "Helm": ("image: {repository: vllm/vllm-openai, tag: v1}\ncommand: [vllm, serve, org/name, --revision, abc]", 2),
    "KServe": ("kind: InferenceService\nspec:\n  predictor:\n    model:\n      storageUri: hf://org/name:abc", 5),
    "a comment": (compose("|\n      vllm serve org/name --revision abc  # Don't use --revision def"), 5),
    "an address": (compose("--otlp-traces-endpoint http://traces/v1 org/name --revision abc"), 4),
    "TGI's variables": (compose("[]", TGI, "    environment: {MODEL_ID: org/name, REVISION: abc}\n"), 5),
    "envFrom": (
        "kind: ConfigMap\nmetadata: {name: env}\ndata: {MODEL_ID: org/name, REVISION: abc}\n---\n"
        + pod(image=TGI, envFrom=[{"configMapRef": {"name": "env"}}]),
        3,
    ),
    "a download first": (
        "initContainers: [{image: vllm, command: [hf, download, org/draft]}]\n"
        "containers: [{image: vllm, args: [org/name, --revision, abc]}, {image: proxy, args: [--model, our/chat]}]",
        2,
    ),
    "Windows": (compose("--model org/name --revision abc").replace("\n", "\r\n").encode("utf-8-sig"), 4),
}


@pytest.mark.parametrize(("content", "line"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_model_is_found_by_its_flag(bare, content, line):
    found = read(bare, content)
    assert (found.model, found.settings.get("revision", found.settings["model"]).line) == (("org/name", "abc"), line)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.json", json.dumps({"containerDefinitions": [{"image": "vllm", "command": ["--model", "org/name"]}]})),
        ("a.toml", '[processes]\napp = "vllm serve org/name --port 80"\n'),
    ],
)
def test_json_and_toml_are_read_too(bare, file, content):
    assert read(bare, content, file).model.name == "org/name"


def test_of_several_models_one_is_selected_by_name(bare):
    both = f"{pod('--model', 'org/one', name='one')}---\n{pod('--model', 'org/two', name='two')}"
    with pytest.raises(NoTokenizer, match="Choose one with `select`: `one`, `two`"):
        read(bare, both)
    assert read(bare, both, select="two").model.name == "org/two"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (compose("--port 80"), "names no model"),
        (compose("--model ${MODEL}"), "A variable must be set in this file"),
        (compose("--model /weights/chat"), "neither on the Hub nor in this repository"),
        (compose("vllm serve org/name --revision 'abc"), "quote that is not closed"),
        (compose("--model org/name --default-chat-template-kwargs thinking"), "no JSON object"),
    ],
)
def test_what_cannot_be_followed_is_named(bare, content, words):
    with pytest.raises(NoTokenizer, match=words) as caught:
        read(bare, content)
    assert caught.value.path == FILE


def served(*flags, **more):
    lines = "".join(f"\n      - {flag}" for flag in (f"--model=/repo/{CHAT}", *flags))
    return compose(lines, more="    volumes: ['..:/repo', '../prompts:/etc/prompts:ro']\n", **more)


@pytest.fixture
def serving(repo):
    """On main, a compose file serves the repository's model with a template. A new branch is checked out."""
    repo.write("prompts/a.jinja", TEMPLATE)
    repo.write("prompts/b.jinja", REWORDED)
    repo.duplicate(CHAT, "models/other")
    repo.swap(folder="models/other")
    repo.write(FILE, served("--chat-template=/etc/prompts/a.jinja"))
    repo.set(path=None, baseline=None, config=FILE)
    repo.squash_into_main()
    return repo


def found(report):
    findings = (
        each for outcome in report.tokenizers for one in outcome.comparisons for each in one.comparison.findings
    )
    return {(each.rule, each.location.path, each.location.line) for each in findings}


@pytest.mark.parametrize(
    ("flags", "rule", "line"),
    [
        (["--chat-template=/etc/prompts/b.jinja"], "chat-template-changed", 6),
        (["--chat-template=/etc/prompts/a.jinja", "--tokenizer=/repo/models/other"], "token-moved", 7),
        (["--chat-template=/etc/prompts/a.jinja", "--tokenizer-mode=mistral"], "unproven-change", 7),
    ],
)
def test_a_finding_points_at_its_flag(serving, flags, rule, line):
    serving.write(FILE, served(*flags))
    report = serving.check()
    assert not report.passed and found(report) == {(rule, FILE, line)}


def test_an_edit_to_the_template_that_a_flag_names_is_found_there(serving):
    serving.write("prompts/a.jinja", REWORDED)
    assert found(serving.check()) == {("chat-template-changed", "prompts/a.jinja", 1)}


def test_the_templates_default_arguments_count_where_it_reads_them(serving):
    serving.write("prompts/a.jinja", "{{ 'Think. ' if thinking }}" + TEMPLATE)
    serving.squash_into_main()
    for name, expected in (("thinking", {("chat-template-changed", FILE, 7)}), ("unread", set())):
        arguments = f"""'--default-chat-template-kwargs={{"{name}": true}}'"""
        serving.write(FILE, served("--chat-template=/etc/prompts/a.jinja", arguments))
        assert found(serving.check()) == expected


SIDE_FILES = {
    ".env": ("--chat-template=/etc/prompts/${NAME:-a}.jinja", "deploy/.env", "NAME=a", "NAME=b"),
    "--config": ("--config=/repo/flags.yaml", "flags.yaml", "port: 1", "port: 1\ntokenizer: org/other"),
    "a ConfigMap": (
        "--chat-template=/maps/own.jinja",
        "deploy/map.yaml",
        *(yaml.safe_dump({"data": {"own.jinja": each}}) for each in (TEMPLATE, REWORDED)),
    ),
}


@pytest.mark.parametrize(("flag", "file", "old", "new"), SIDE_FILES.values(), ids=SIDE_FILES)
def test_an_edit_to_a_file_that_the_command_depends_on_is_found(serving, flag, file, old, new):
    serving.write(FILE, served(flag))
    serving.write(file, old)
    serving.squash_into_main()
    serving.write(file, f"# A comment\n{old}")
    assert serving.check().passed
    serving.write(file, new)
    assert [path for _, path, _ in found(serving.check())] == [FILE]


def with_config_map(name, template, mount, items=None):
    container = {"args": ["vllm", "serve", CHAT, "--chat-template=/maps/a.jinja"], "volumeMounts": [mount]}
    spec = {"containers": [container], "volumes": [{"name": "maps", "configMap": {"name": name, "items": items}}]}
    key = "own" if items or "subPath" in mount else "a.jinja"
    held = {"kind": "ConfigMap", "metadata": {"name": name}, "data": {key: template}}
    return held, {"kind": "Pod", "metadata": {"name": f"{name}-pod"}, "spec": spec}


@pytest.mark.parametrize(
    ("mount", "items"),
    [
        ({"mountPath": "/maps/"}, None),
        ({"mountPath": "/maps"}, [{"key": "own", "path": "a.jinja"}]),
        ({"mountPath": "/maps/a.jinja", "subPath": "own"}, None),
    ],
)
def test_a_volume_says_which_config_map_holds_the_template(serving, mount, items):
    """The repository has a file of that name, and so has another ConfigMap."""

    def write(first, second):
        pairs = (with_config_map(*each, {"name": "maps", **mount}, items) for each in (("a", first), ("b", second)))
        for file, documents in zip(("deploy/maps.yaml", FILE), zip(*pairs, strict=True), strict=True):
            serving.write(file, yaml.safe_dump_all(documents))

    write(TEMPLATE, TEMPLATE)
    serving.set(select="b-pod")
    serving.squash_into_main()
    write(TEMPLATE, REWORDED)
    report = expect(serving.check(), 1, "chat-template-changed", "See deploy/maps.yaml#template")
    assert report.not_checked == ()
    write(REWORDED, TEMPLATE)
    assert [each.path for each in expect(serving.check(), 0).not_checked] == ["deploy/maps.yaml"]


def test_a_server_that_no_entry_selects_is_listed_when_it_changes(serving):
    def write(own, other):
        serving.write(FILE, f"{served(own)}  other:\n    command: vllm serve {other}\n")

    write("--port=1", "org/one")
    serving.set(select="services.chat")
    serving.squash_into_main()
    write("--chat-template=/etc/prompts/a.jinja", "org/one")
    assert serving.check().not_checked == ()
    write("--port=1", "org/two")
    assert [each.path for each in expect(serving.check(), 0).not_checked] == [FILE]


def test_a_replica_that_moves_alone_is_listed(serving):
    def write(tag):
        serving.write(FILE, served() + served(image=f"vllm/vllm-openai:{tag}").replace("services:\n  chat", "  canary"))

    write("v0.36.0")
    serving.squash_into_main()
    write("v0.37.0")
    assert [each.path for each in expect(serving.check(), 0).not_checked] == [FILE]


def held_by_helm(template):
    spec = {"modelURL": CHAT, "chatTemplate": "own.jinja", "chatTemplateConfigMap": template}
    return yaml.safe_dump({"modelSpec": [spec | {"repository": "vllm/vllm-openai", "tag": "v1"}]})


def held_by_compose(**definition):
    service = served("--chat-template=/own") + "    configs: [own]\n"
    return service + yaml.safe_dump({"configs": {"own": definition}})


HOLDERS = {
    "Helm": (held_by_helm(TEMPLATE), held_by_helm(REWORDED)),
    "compose": (held_by_compose(content=TEMPLATE), held_by_compose(content=REWORDED)),
    "compose's file": (held_by_compose(file="../prompts/a.jinja"), held_by_compose(file="../prompts/b.jinja")),
}


@pytest.mark.parametrize(("old", "new"), HOLDERS.values(), ids=HOLDERS)
def test_a_template_that_the_config_holds_is_compared(serving, old, new):
    serving.write(FILE, old)
    serving.squash_into_main()
    serving.write(FILE, new)
    assert expect(serving.check(), 1, "chat-template-changed").not_checked == ()


def test_a_template_that_no_flag_leads_to_is_listed(serving):
    serving.write(FILE, served("--chat-template=/etc/prompts/a.jinja") + yaml.safe_dump({"files": {"a": REWORDED}}))
    assert [each.path for each in expect(serving.check(), 0).not_checked] == [FILE]


def test_flags_that_hub_from_does_not_read_are_listed(serving):
    serving.write(FILE, compose("[--model, org/name]"))
    serving.set(config=None, hub_from={"file": FILE, "name": "services.chat.command[1]"})
    serving.squash_into_main()
    serving.write(FILE, compose("[--model, org/name, --tokenizer, org/other]"))
    assert [each.path for each in expect(serving.check(), 0).not_checked] == [FILE]


def test_a_mount_counts_in_a_file_that_has_no_entry(repo):
    repo.write(FILE, served("--chat-template=/etc/prompts/a.jinja").replace("prompts", "templates"))
    repo.squash_into_main()
    repo.write(FILE, repo.read(FILE).replace("../templates", "../drafts"))
    assert [each.path for each in expect(repo.check(), 0).not_checked] == [FILE]


def test_an_env_file_is_followed(serving):
    serving.write(FILE, served("--chat-template=/etc/prompts/$$NAME.jinja") + "    env_file: [../chat.env]\n")
    serving.write("chat.env", "NAME=a")
    serving.squash_into_main()
    serving.write("chat.env", "NAME=b")
    expect(serving.check(), 1, "chat-template-changed")


@pytest.mark.parametrize(("flags", "status"), [((), 1), (("--chat-template-content-format=string",), 0)])
def test_a_flag_can_make_vllms_choice_for_it(serving, flags, status):
    serving.write(FILE, served("--chat-template=/etc/prompts/a.jinja", *flags))
    serving.squash_into_main()
    serving.write("prompts/a.jinja", "{% if false %}{% for part in content %}{% endfor %}{% endif %}" + TEMPLATE)
    expect(serving.check(), status, "server-reads-otherwise")


def test_an_image_tag_is_followed_into_the_env_file(serving):
    serving.write(FILE, served(image="vllm/vllm-openai:${TAG}"))
    serving.write("deploy/.env", "TAG=v1")
    serving.squash_into_main()
    serving.write("deploy/.env", "TAG=v2")
    expect(serving.check(), 0, "moves to the image vllm/vllm-openai:v2")


def test_lint_covers_a_config_that_has_no_entry_and_mends_its_template(bare, command):
    tiny.write(bare.root / CHAT, tiny.chat_folder())
    bare.write("prompts/a.txt", tiny.CHAT_TEMPLATE.replace("<|start|>ass", "<|strat|>ass"))
    bare.write(FILE, served("--chat-template=/etc/prompts/a.txt") + "  other:\n    command: vllm serve org/gone\n")
    shown = command(bare, "lint", "--offline", status=1)
    assert f"{FILE}#services.chat is broken" in shown and f"Not checked: {FILE}" in shown
    command(bare, "lint", "--offline", "--fix")
    assert bare.read("prompts/a.txt") == tiny.CHAT_TEMPLATE


def test_flags_in_their_rarer_forms_are_read(bare):
    flags = "--default-chat-template-kwargs.no_think=true --chat-template ${FILE}"
    flags += " --override-generation-config.eos_token_id=5"
    setup = read(bare, compose(f"--model org/name {flags}")).setup
    assert (setup.variables, setup.template) == ({"no_think": True}, None)
    assert setup.unmodelled.keys() == {"chat template", "--override-generation-config.eos_token_id"}
    helm = read(bare, "modelSpec: [{modelURL: org/name, vllmConfig: {chatTemplate: a, extraArgs: [--revision, abc]}}]")
    assert (helm.model.revision, helm.value("chat_template")) == ("abc", "a")


def test_other_flags_change_nothing_and_a_new_image_is_not_checked(serving):
    flags = ("--max-model-len=4096", "--tokenizer-mode=auto", "--chat-template=/etc/prompts/a.jinja")
    serving.write(FILE, served(*flags))
    assert not serving.check().not_checked and serving.check().passed
    serving.write(FILE, served(*flags, image="vllm/vllm-openai:v0.37.0"))
    expect(serving.check(), 0, "moves to the image vllm/vllm-openai:v0.37.0", f"tokcompat diff {CHAT} http://HOST:PORT")


@pytest.mark.parametrize(
    ("file", "server", "status"),
    [
        ("requirements.txt", "sglang==1.0.1", 1),
        ("serve.py", "import sglang", 1),
        ("requirements.txt", "vllm==0.36.0", 0),
    ],
)
def test_a_word_that_a_server_looks_for_counts_where_the_repository_names_that_server(repo, file, server, status):
    repo.write("chat.jinja", TEMPLATE)
    repo.write(file, server)
    repo.set("lone", path="chat.jinja")
    repo.squash_into_main()
    repo.write("chat.jinja", "{# no vision #}" + TEMPLATE)
    expect(repo.check(), status, "server-reads-otherwise", "SGLang reads the template's source")


def test_init_finds_configs_and_names_them_for_their_models(bare):
    bare.write(FILE, compose("--model org/small --revision " + "1" * 40))
    bare.write("k8s/all.yaml", f"{pod('--model', 'org/one', name='a')}---\n{pod('--model', 'org/two', name='b')}")
    bare.write("k8s/local.yaml", pod("--model", "/weights/chat"))
    bare.write("notes.yaml", "text: We may try vllm.")
    shown = tokcompat("init", cwd=bare.root, HF_HUB_OFFLINE=1)
    entries = yaml.safe_load(bare.read())["tokenizers"]
    assert {name: (each["config"], each.get("select")) for name, each in entries.items()} == {
        "small": (FILE, "services.chat"),
        "one": ("k8s/all.yaml", "a"),
        "two": ("k8s/all.yaml", "b"),
    }
    assert "Left out: k8s/local.yaml" in shown.stdout + shown.stderr
