"""Repositories that name a model on the Hub. huggingface_hub reads its settings once, so each check is a process."""

import json

import pytest
import yaml

from tests import tiny
from tests.downloads import HUB, real
from tests.formats.writers import gguf, gguf_keys
from tests.gate.repos import CHAT, TEMPLATE, expect
from tests.scratch import tokcompat
from tests.sources.hub_server import serving_hub

pytestmark = pytest.mark.slow

FIRST, RESAVED, SWAPPED, TWICE_SWAPPED, MISSING = (digit * 40 for digit in "12345")
VALUES, OVERRIDE = "deploy/values.yaml", "templates/chat.jinja"
KEYS = {"file": VALUES, "name": "chat.model", "revision": "chat.revision"}
REWORDED = TEMPLATE.replace(": ", " says ")


@pytest.fixture
def hub(origin, tmp_path):
    with serving_hub(tmp_path) as server:
        edits = {FIRST: str, RESAVED: origin.resave, SWAPPED: origin.swap}
        for commit, edit in (edits | {TWICE_SWAPPED: lambda: origin.swap("red", "blue")}).items():
            edit()
            server.publish("team/chat", commit, origin.read(f"{CHAT}/tokenizer.json"), TEMPLATE)
        server.publish("team/other", FIRST, origin.read(f"{CHAT}/tokenizer.json"), TEMPLATE)
        yield server


@pytest.fixture
def serving(bare):
    """On main, a deploy file names team/chat at its first revision. A new branch is checked out."""
    deploy(bare)
    bare.set(path=None, hub_from=KEYS)
    bare.commit()
    bare.branch()
    return bare


def deploy(repo, revision=FIRST, model="team/chat", more=""):
    repo.write(VALUES, f"chat:\n  model: {model}\n  revision: {revision}\n{more}")


def run(repo, hub, *words, status=0, **env):
    done = tokcompat(*words, cwd=repo.root, status=status, **hub.env | env)
    return done.stdout + done.stderr


def check(repo, hub, status):
    return json.loads(tokcompat("check", "--format=json", cwd=repo.root, status=status, **hub.env).stdout)


def found(report):
    """Each finding's tokenizer, rule, file and line."""
    return {
        (each["name"], finding["rule"], finding["location"]["path"], finding["location"]["line"])
        for each in report["tokenizers"]
        for comparison in each["comparisons"]
        for finding in comparison["findings"]
    }


def baseline(repo):
    return yaml.safe_load(repo.read())["tokenizers"]["chat"]["baseline"]


def test_a_bumped_revision_is_blocked_on_its_line_then_declared_and_pinned(serving, hub):
    deploy(serving, SWAPPED)
    assert found(check(serving, hub, 1)) == {("chat", "token-moved", VALUES, 3)}
    assert not [path for path in hub.requests if "safetensors" in path]
    assert "cannot be pinned yet" in run(serving, hub, "pin", status=2)
    assert "1.0.0 → 2.0.0" in run(serving, hub, "bump")
    serving.squash_into_main()
    run(serving, hub, "pin")
    assert baseline(serving) == {"hub": "team/chat", "revision": SWAPPED, "version": "2.0.0"}
    run(serving, hub, "check")


def test_another_model_is_blocked_on_the_line_of_its_name_and_a_resave_passes(serving, hub):
    serving.set("same", path=f"hf:team/chat@{FIRST}")
    serving.set("moved", path=f"hf://team/chat@{FIRST}")
    serving.squash_into_main()
    deploy(serving, model="team/other")
    serving.set("same", path=f"hf:team/chat@{RESAVED}")
    serving.set("moved", path=f"hf:team/chat@{SWAPPED}")
    line = serving.read().splitlines().index(f"    path: hf:team/chat@{SWAPPED}") + 1
    report = check(serving, hub, 1)
    assert found(report) == {("chat", "token-moved", VALUES, 2), ("moved", "token-moved", "tokcompat.yaml", line)}
    assert [each["name"] for each in report["tokenizers"] if each["passed"]] == ["same"]


def test_of_a_gguf_model_only_the_header_is_downloaded(serving, hub):
    weights, keys = bytes(8 << 20), gguf_keys(tiny.byte_bpe())
    for commit, template in ((FIRST, TEMPLATE), (SWAPPED, REWORDED)):
        model = gguf(keys, template)["model.gguf"] + weights
        hub.revisions["team/chat", commit] = commit, {"model-Q4.gguf": model, "model-Q8.gguf": model}
    deploy(serving, SWAPPED)
    assert found(check(serving, hub, 1)) == {("chat", "chat-template-changed", VALUES, 3)}
    assert hub.bytes_sent < len(weights) / 4


def test_an_edit_to_other_keys_passes_without_the_hub_or_the_validator(serving, hub):
    deploy(serving, f'"{FIRST}"', more="replicas: 3\n")
    imports = run(serving, hub, "check", PYTHONPROFILEIMPORTTIME=1)
    assert "tokcompat.gate.quick" in imports
    assert "huggingface_hub" not in imports and "jsonschema" not in imports
    assert not hub.requests


@pytest.mark.parametrize(
    "decoy", [{"hub_from": KEYS | {"revision": "old.revision"}}, {"hub_from": None, "path": f"hf:team/chat@{FIRST}"}]
)
def test_repointing_the_entry_does_not_hide_a_change(serving, hub, decoy):
    deploy(serving, SWAPPED, more=f"old:\n  revision: {FIRST}\n")
    serving.set(**decoy)
    assert {(rule, line) for _, rule, _, line in found(check(serving, hub, 1))} == {("token-moved", 3)}


@pytest.mark.parametrize(
    "decoy", [{"hub_from": KEYS | {"revision": "chat.was"}}, {"hub_from": None, "path": f"hf:team/chat@{FIRST}"}]
)
def test_deleting_the_revision_key_is_a_move_to_the_default_branch(serving, hub, decoy):
    serving.write(VALUES, f"chat:\n  model: team/chat\n  was: {FIRST}\n")
    serving.set(**decoy)
    shown = run(serving, hub, "check", status=1)
    assert "token-moved" in shown and "`chat.revision` no longer gives a revision" in shown


def test_a_revision_key_is_renamed_in_two_steps(serving, hub):
    deploy(serving, more=f"  sha: {FIRST}\n")
    serving.set(hub_from=KEYS | {"revision": "chat.sha"})
    assert "moves the entry chat" in run(serving, hub, "check")
    serving.squash_into_main()
    serving.write(VALUES, f"chat:\n  model: team/chat\n  sha: {FIRST}\n")
    assert "no tokenizer changed" in run(serving, hub, "check")


def test_renamed_keys_pass_with_a_warning_unless_the_old_name_key_names_another_model(serving, hub):
    serving.write(VALUES, f"llm:\n  model: team/chat\n  sha: {FIRST}\n")
    serving.set(hub_from=KEYS | {"name": "llm.model", "revision": "llm.sha"})
    assert "moves the entry chat" in run(serving, hub, "check")
    serving.write(VALUES, f"chat:\n  model: team/other\n  was: team/chat\n  sha: {FIRST}\n")
    serving.set(hub_from=KEYS | {"name": "chat.was", "revision": "chat.sha"})
    assert "token-moved" in run(serving, hub, "check", status=1)


def test_an_argument_that_shifts_the_list_is_no_other_model(serving, hub):
    def arguments(*before):
        serving.write(VALUES, json.dumps({"args": [*before, "--model", f"team/chat@{FIRST}"]}))
        serving.set(hub_from={"file": VALUES, "name": f"args.{len(before) + 1}"})

    arguments()
    serving.squash_into_main()
    arguments("--port", "8000")
    run(serving, hub, "check", HF_TOKEN="")


def test_what_is_missing_is_an_error_on_its_line(serving, hub):
    for name in ("model", "key", "template"):
        serving.set(name, path=f"hf:team/chat@{FIRST}")
    serving.squash_into_main()
    deploy(serving, MISSING)
    serving.set("model", path=f"hf:team/none@{FIRST}")
    serving.set("key", path=None, hub_from=KEYS | {"name": "chat.name"})
    serving.set("template", chat_template=OVERRIDE)
    serving.set("new", path="hf:team/nothing")
    shown = " ".join(run(serving, hub, "check", status=2).split())
    assert f"{VALUES}:3" in shown and f"hf:team/chat@{MISSING}" in shown
    assert "hf:team/none" in shown and "hf:team/nothing" in shown and "Check the name and the revision" in shown
    assert "There is no key `chat.name`. `chat` has: model, revision." in shown
    assert "There is no such chat template" in shown


def test_a_key_that_the_target_lacks_too_stops_only_edits_to_that_file(serving):
    serving.set(hub_from=KEYS | {"name": "chat.name"})
    expect(serving.check(), 2, "There is no key")
    serving.squash_into_main()
    serving.write("tokenizer_notes.txt", "Unrelated")
    serving.commit()
    expect(serving.check(), 0)
    deploy(serving, SWAPPED)
    expect(serving.check(), 2, "There is no key")


def test_leaving_a_model_that_the_hub_has_lost_takes_a_major_version(serving, hub):
    deploy(serving, MISSING)
    serving.squash_into_main()
    deploy(serving)
    assert found(check(serving, hub, 1)) == {("chat", "tokenizer-deleted", VALUES, 3)}
    serving.set(version="2.0.0")
    run(serving, hub, "check")


def test_a_revision_that_can_move_warns_and_its_pin_catches_the_move(serving, hub):
    serving.set(hub_from=None, path="hf:team/other")
    serving.squash_into_main()
    run(serving, hub, "pin")
    assert baseline(serving)["revision"] == FIRST
    assert "can change on the Hub" in run(serving, hub, "check")
    serving.squash_into_main()
    hub.revisions["team/other", RESAVED] = hub.revisions["team/other", "main"] = (
        RESAVED,
        hub.revisions["team/chat", FIRST][1],
    )
    assert "token-moved" in run(serving, hub, "check", status=1)


def test_waivers_carry_a_model_through_two_revisions(serving, hub):
    serving.set(baseline={"hub": "team/chat", "revision": FIRST})
    serving.squash_into_main()
    for revision in (SWAPPED, TWICE_SWAPPED):
        deploy(serving, revision)
        comparisons = check(serving, hub, 1)["tokenizers"][0]["comparisons"]
        serving.waive(comparisons[-1]["findings"][0]["fingerprint"])
        serving.squash_into_main()
    run(serving, hub, "check")


def test_offline_is_served_from_the_cache_or_is_an_error(serving, hub):
    deploy(serving, SWAPPED)
    assert "not in the Hugging Face cache" in run(serving, hub, "check", "--offline", status=2)
    assert not hub.requests
    run(serving, hub, "check", status=1)
    hub.requests.clear()
    assert "token-moved" in run(serving, hub, "check", "--offline", status=1)
    assert not hub.requests


def test_adding_editing_and_removing_an_override_are_changes(serving, hub):
    serving.write(OVERRIDE, REWORDED)
    serving.write("templates/same.jinja", TEMPLATE)
    for name, template in {"edited": OVERRIDE, "removed": OVERRIDE, "copied": None}.items():
        serving.set(name, path=f"hf:team/chat@{FIRST}", chat_template=template)
    serving.squash_into_main()
    serving.write(OVERRIDE, REWORDED + "!")
    serving.set(chat_template=OVERRIDE)
    serving.set("removed", chat_template=None)
    serving.set("copied", chat_template="templates/same.jinja")
    places = {(name, path) for name, rule, path, _ in found(check(serving, hub, 1)) if rule == "chat-template-changed"}
    assert places == {("chat", OVERRIDE), ("edited", OVERRIDE), ("removed", "tokcompat.yaml")}


def test_a_pin_holds_the_model_and_its_override(serving, hub):
    serving.write(OVERRIDE, REWORDED)
    serving.set(chat_template=OVERRIDE)
    commit = serving.squash_into_main()
    run(serving, hub, "pin")
    model = f"hf:team/chat@{FIRST}"
    assert baseline(serving) == {"git": commit, "path": model, "chat_template": OVERRIDE, "version": "1.0.0"}
    serving.squash_into_main()
    run(serving, hub, "check")
    serving.write(OVERRIDE, TEMPLATE)
    serving.squash_into_main()
    assert "chat-template-changed" in run(serving, hub, "check", status=1)


@pytest.mark.parametrize("path", [CHAT, f"{CHAT}/tokenizer.json"])
def test_an_override_applies_to_files_in_the_repository(repo, path):
    repo.set(path=path, baseline=None)
    repo.squash_into_main()
    repo.write(OVERRIDE, TEMPLATE)
    repo.set(chat_template=OVERRIDE)
    assert len(expect(repo.check(), 1, "chat-template-changed", OVERRIDE).tokenizers) == 1
    repo.squash_into_main()
    repo.write(f"{CHAT}/chat_template.jinja", REWORDED)
    assert repo.check().tokenizers[0].passed
    repo.remove(f"{CHAT}/chat_template.jinja")
    repo.write(OVERRIDE, REWORDED)
    expect(repo.check(), 1, "chat-template-changed")
    repo.write(OVERRIDE, "{% if %}")
    expect(repo.check(), 2, OVERRIDE)


def test_repairing_an_override_hides_no_change_to_the_tokenizer(repo):
    repo.set(baseline=None, chat_template=OVERRIDE)
    repo.squash_into_main()
    repo.write(OVERRIDE, TEMPLATE)
    expect(repo.check(), 1, "is broken", "The chat template is new")
    repo.set(version="1.1.0")
    expect(repo.check(), 0, "is broken")
    repo.swap()
    expect(repo.check(), 1, "token-moved")


@pytest.mark.parametrize("deleted", [OVERRIDE, VALUES])
def test_retiring_an_entry_with_its_files_takes_one_waiver_and_no_network(serving, deleted):
    serving.write(OVERRIDE, TEMPLATE)
    serving.set(chat_template=OVERRIDE)
    serving.squash_into_main()
    serving.drop()
    serving.remove(deleted)
    [fingerprint] = serving.fingerprints()
    serving.waive(fingerprint)
    expect(serving.check(), 0, "entry-dropped")


def test_a_new_entry_with_a_new_override_hides_no_change_to_merged_files(repo):
    repo.remove("tokcompat.yaml")
    repo.squash_into_main()
    repo.swap()
    repo.write(OVERRIDE, TEMPLATE)
    repo.set(chat_template=OVERRIDE)
    expect(repo.check(), 1, "token-moved")


def test_a_new_entry_for_a_model_needs_only_to_load(bare, hub):
    bare.commit()
    bare.write(OVERRIDE, REWORDED)
    bare.set(path=f"hf:team/chat@{FIRST}", chat_template=OVERRIDE)
    run(bare, hub, "check")
    bare.write(OVERRIDE, "{% if %}")
    assert OVERRIDE in run(bare, hub, "check", status=2)


@pytest.mark.real
def test_real_models(bare):
    for name in ("smollm2", "gpt2"):
        real(name)
        bare.set(path="hf:{}@{}".format(*HUB[name]))
        if name == "smollm2":
            bare.commit()
    assert "vocabulary-replaced" in tokcompat("check", cwd=bare.root, status=1).stdout


def test_a_compose_file_is_read_by_flag_name_and_its_other_flags_cost_no_network(bare, hub):
    def serve(*flags):
        lines = "".join(f"      {flag}\n" for flag in flags)
        bare.write("compose.yaml", f"services:\n  chat:\n    image: vllm/vllm-openai\n    command: >\n{lines}")

    model = f"--model team/chat --revision {FIRST}"
    serve(model)
    bare.commit()
    run(bare, hub, "init")
    bare.squash_into_main()
    hub.requests.clear()
    serve("--max-model-len 4096", model)
    run(bare, hub, "check")
    assert not hub.requests
    serve(model, "--tokenizer team/other")
    assert found(check(bare, hub, 1)) == {("chat", "token-moved", "compose.yaml", 6)}
    assert "Keep the earlier setting" in run(bare, hub, "check", status=1)
