"""init, bump and pin, and the gate without a manifest."""

import os
from base64 import b64encode

import pytest
import yaml

from tests import tiny
from tests.comparing import vocab_txt
from tests.gate.repos import CHAT, TEMPLATE, codes, expect

RANKS = "".join(f"{b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))


def entries(repo):
    return yaml.safe_load(repo.read())["tokenizers"]


def test_a_year_in_the_life_of_a_tokenizer(bare, command):
    repo = bare

    def declare(rule, version):
        assert rule in command(repo, "check", status=1)
        command(repo, "bump")
        assert entries(repo)["chat"]["version"] == version
        assert f"declared by version {version}" in command(repo, "check")

    repo.add_tokenizer()
    repo.write(f"{CHAT}/chat_template.jinja", TEMPLATE)
    repo.commit()
    repo.branch()
    command(repo, "init")
    repo.set(policy={"floor": "CONDITIONALLY_COMPATIBLE"})
    command(repo, "check")
    repo.squash_into_main()

    repo.append("<|tool|>")
    declare("token-added", "1.1.0")
    repo.squash_into_main()

    repo.write(f"{CHAT}/chat_template.jinja", TEMPLATE.replace(":", " says"))
    declare("chat-template-changed", "1.2.0")
    repo.squash_into_main()

    repo.swap()
    assert "Undo the change, or ship it in three" in command(repo, "bump", status=1)
    repo.git("restore", ".")
    repo.set(policy={"floor": "INCOMPATIBLE"})
    command(repo, "check")
    repo.squash_into_main()

    repo.swap()
    declare("token-moved", "2.0.0")
    repo.commit()
    assert "cannot be pinned yet" in command(repo, "pin", status=2)
    retrained = repo.squash_into_main()

    command(repo, "pin")
    repo.set(policy={"floor": "CONDITIONALLY_COMPATIBLE"})
    assert entries(repo)["chat"]["baseline"] == {"git": retrained, "path": CHAT, "version": "2.0.0"}
    command(repo, "check")
    repo.squash_into_main()
    assert "chat is unchanged for the model" in command(repo, "check")


def test_init_in_a_monorepo(bare, command):
    for folder in ("speech/tok", "vision/tok", "models/chat", ".venv/lib/theirs"):
        bare.add_tokenizer(folder)
    bare.write("encodings/small.tiktoken", RANKS)
    bare.write("encodings/large.tiktoken", f"{RANKS}YWI= 256\n")
    bare.write("web/config.json", "{}")
    bare.write("web/tokens.json", '{"colour": {"red": "#f00"}}')
    main = bare.commit()
    bare.branch()
    bare.add_tokenizer("models/new")
    bare.commit()
    printed = command(bare, "init")
    assert "uses: OWNER/tokcompat@v" in printed and "- id: tokcompat" in printed
    assert "new: models/new, version 1.0.0, not pinned yet" in printed
    assert {name: entry.get("baseline", {}).get("git") for name, entry in entries(bare).items()} == {
        **dict.fromkeys(("speech/tok", "vision/tok", "chat", "small.tiktoken", "large.tiktoken"), main),
        "new": None,
    }
    expect(bare.check(), 0)


def test_init_never_overwrites_but_can_add(origin, command):
    origin.write("tokcompat.yaml", before := f"# Ours\n{origin.read()}")
    origin.add_tokenizer("code/chat")
    assert "--add" in command(origin, "init", status=2)
    command(origin, "init", "--add")
    assert origin.read() == f"{before}  code/chat:\n    path: code/chat\n    version: 1.0.0\n"
    assert "lists every tokenizer already" in command(origin, "init", "--add")


def test_init_with_nothing_to_guard(bare, command):
    assert "No tokenizer was found" in command(bare, "init", status=2)
    assert not (bare.root / "tokcompat.yaml").exists()


def test_bump_writes_only_the_version_and_only_once(repo, command):
    repo.add_tokenizer("models/code")
    repo.set("code", path="models/code", version="3.1.4")
    repo.write("tokcompat.yaml", before := repo.read().replace("3.1.4", "'v3.1.4'  # π"))
    repo.squash_into_main()
    (repo.root / "tokcompat.yaml").chmod(0o640)
    repo.remove(CHAT)
    repo.append(folder="models/code")
    assert "Did you mean `code`?" in command(repo, "bump", "cod", status=2)
    command(repo, "bump", "code")
    assert "No version needs a bump" in command(repo, "bump", "code")
    assert repo.read() == before.replace("3.1.4", "3.2.0")
    assert os.name == "nt" or (repo.root / "tokcompat.yaml").stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in repo.root.iterdir()) == [".git", "README.md", "models", "tokcompat.yaml"]


def test_the_waiver_that_a_report_prints_can_be_pasted(repo):
    repo.swap()
    repo.write("tokcompat.yaml", repo.read() + repo.check().tokenizers[0].way_through[-1].snippet)
    expect(repo.check(), 1, "the report's placeholder")
    repo.write("tokcompat.yaml", repo.read().replace("say why the weights are safe", "the rows were swapped too"))
    report = expect(repo.check(), 0, "Waived: ")
    assert [note.code for note in report.notes if note.leads] == ["waiver-added"]


@pytest.mark.parametrize(
    "baseline", [None, {"dir": "released"}, {"hub": "team/chat", "revision": "main"}, {"git": "v0"}]
)
def test_pin_replaces_any_baseline_with_a_merged_commit(repo, command, baseline):
    repo.set(baseline=baseline, version="1.4.0", pattern=r"\S+|\s+")
    main = repo.squash_into_main()
    repo.commit()
    command(repo, "pin")
    assert entries(repo)["chat"]["baseline"] == {"git": main, "path": CHAT, "version": "1.4.0", "pattern": r"\S+|\s+"}


def test_pin_without_a_name_leaves_sound_pins_alone(origin, command):
    origin.add_tokenizer("models/code")
    origin.set("code", path="models/code")
    before, main = entries(origin), origin.commit()
    command(origin, "pin")
    assert entries(origin)["chat"] == before["chat"]
    assert entries(origin)["code"]["baseline"]["git"] == main
    assert "up to date" in command(origin, "pin")


@pytest.fixture
def unguarded(repo):
    repo.remove("tokcompat.yaml")
    repo.squash_into_main()
    return repo


def test_without_a_manifest_any_downgrade_blocks_and_init_is_the_way_through(unguarded, command):
    unguarded.append()
    expect(unguarded.check(), 1, "token-added", "tokcompat init")
    command(unguarded, "init")
    command(unguarded, "bump")
    expect(unguarded.check(), 0, "declared by version 1.1.0")


def test_a_tokenizer_at_the_root_is_not_called_by_a_lone_dot(unguarded):
    unguarded.add_tokenizer(".")
    unguarded.squash_into_main()
    unguarded.swap(folder=".")
    expect(unguarded.check(), 1, "the tokenizer in ./ has a breaking change that is not yet declared.")


def test_without_a_manifest_a_move_passes_and_a_deletion_does_not(unguarded):
    unguarded.move(CHAT, "models/talk")
    assert "tokenizer-moved" in codes(expect(unguarded.check(), 0))
    unguarded.remove("models/talk")
    (outcome,) = expect(unguarded.check(), 1, "tokenizer-deleted").tokenizers
    unguarded.write("tokcompat.yaml", outcome.way_through[-1].snippet.replace("say why", "we know that"))
    expect(unguarded.check(), 0, "Waived: ")


def test_without_a_manifest_a_tokenizer_that_is_edited_as_it_moves_is_compared(unguarded):
    unguarded.move(CHAT, "archive/chat")
    unguarded.resave("archive/chat")
    unguarded.add_tokenizer("archive/base")
    unguarded.append(folder="archive/base")
    expect(unguarded.check(), 0)
    unguarded.swap(folder="archive/chat")
    expect(unguarded.check(), 1, "token-moved", "archive/chat/tokenizer.json")


def test_without_a_manifest_one_new_tokenizer_cannot_stand_for_two_that_went(unguarded):
    unguarded.add_tokenizer("models/base")
    unguarded.squash_into_main()
    unguarded.remove("models/base")
    unguarded.move(CHAT, "archive/chat")
    unguarded.resave("archive/chat")
    expect(unguarded.check(), 1, "tokenizer-deleted")


@pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")
@pytest.mark.parametrize(
    ("link", "destination"), [("chat_template.jinja", "shared/chat.jinja"), ("additional_chat_templates", "shared")]
)
def test_without_a_manifest_an_edit_behind_a_link_is_seen(unguarded, link, destination):
    unguarded.write("shared/chat.jinja", "{{ messages[0].content }}")
    (unguarded.root / CHAT / link).symlink_to(f"../../{destination}")
    unguarded.squash_into_main()
    unguarded.write("shared/chat.jinja", "{{ messages[0].role }}")
    expect(unguarded.check(), 1, "chat-template-changed")


@pytest.mark.parametrize("model_config", [{"config.json": {"model_type": "bert"}}, {}])
def test_a_new_config_counts_in_a_folder_with_two_vocabularies(unguarded, model_config):
    files = {"vocab.txt": vocab_txt(tiny.wordpiece()), "entity_vocab.json": {"[PAD]": 0, "Paris": 1}, **model_config}
    tiny.write(unguarded.root / "bert", files)
    unguarded.squash_into_main()
    unguarded.write("bert/tokenizer_config.json", '{"tokenizer_class": "BertTokenizer", "do_lower_case": false}')
    expect(unguarded.check(), 1, "bert/tokenizer_config.json")


def test_a_file_that_only_the_class_reads_is_guarded(unguarded):
    files = {"vocab.txt": "the 5\ncat 3\n", "config.json": {"model_type": "bartpho"}, "dict.txt": "a 1\nb 1\n"}
    tiny.write(unguarded.root / "bartpho", files)
    unguarded.squash_into_main()
    unguarded.write("bartpho/dict.txt", "b 1\na 1\n")
    expect(unguarded.check(), 1, "unproven-change", "dict.txt")


def test_without_a_manifest_a_module_that_custom_code_imports_is_guarded(unguarded):
    config = {"auto_map": {"AutoTokenizer": ["tokenization_chat.Chat", None]}}
    modules = {"tokenization_chat.py": "from .cleaning import clean\n", "cleaning.py": "clean = str\n", "train.py": ""}
    tiny.write(unguarded.root / CHAT, {"tokenizer_config.json": config, **modules})
    unguarded.squash_into_main()
    unguarded.write(f"{CHAT}/train.py", "epochs = 2\n")
    expect(unguarded.check(), 0, "no tokenizer changed")
    unguarded.write(f"{CHAT}/cleaning.py", "clean = str.lower\n")
    expect(unguarded.check(), 1, "unproven-change", "cleaning.py")


def test_without_a_manifest_a_tokenizer_is_found_by_its_content(unguarded):
    unguarded.move(f"{CHAT}/tokenizer.json", "assets/english.json")
    unguarded.squash_into_main()
    unguarded.write("assets/english.json", unguarded.read("assets/english.json").replace('"cat"', '"cow"'))
    expect(unguarded.check(), 1, "token-replaced")
