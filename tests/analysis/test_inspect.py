import json
import sys

import pytest

import tokcompat
from tests import tiny
from tests.downloads import real
from tests.scratch import EXAMPLE, commit, run
from tests.scratch import tokcompat as command


def flags(tmp_path, files):
    return {flag.code: flag for flag in tokcompat.inspect(tiny.write(tmp_path, files)).flags}


def test_every_format_shows_the_contract_and_the_corpus(tmp_path):
    (tmp_path / "own.txt").write_text("the cat\nthe dog\n")
    args = ("inspect", EXAMPLE, "--corpus", "own.txt", "--format")
    data = json.loads(command(*args, "json", cwd=tmp_path).stdout)
    assert (data["family"], data["max_length"], data["chat_templates"]) == ("BPE", 512, ["default"])
    assert data["roles"]["eos"] == {"token": "<|end|>", "id": 2}
    assert (data["usage"]["own.txt"]["tokens"], data["usage"]["own.txt"]["words"]) == (4, 4)
    for format_ in ("text", "markdown"):
        shown = command(*args, format_, cwd=tmp_path).stdout
        assert all(word in shown for word in ("own.txt", "high-fertility", "model-written"))


def test_a_sound_vocabulary_is_only_too_small(tmp_path):
    found = flags(tmp_path, tiny.chat_folder())
    assert set(found) == {"high-fertility"}
    assert "Russian" in found["high-fertility"].examples
    assert "Chinese" not in found["high-fertility"].examples


def test_missing_bytes_and_unreachable_and_long_tokens(tmp_path):
    document = tiny.byte_bpe()
    vocab = document["model"]["vocab"]
    vocab["=" * 40] = vocab.pop("~")
    found = flags(tmp_path, document)
    assert found["missing-bytes"].examples == ("<0x7E>",)
    assert found["unreachable-tokens"].examples == found["long-tokens"].examples == ("=" * 40,)


def test_a_token_that_the_normalizer_rules_out_is_unreachable(tmp_path):
    document = tiny.wordlevel(["paris", "Paris", "two words"]) | {"normalizer": {"type": "Lowercase"}}
    assert flags(tmp_path, document)["unreachable-tokens"].examples == ("Paris", "two words")


def test_flaws_that_block_no_change_still_show(tmp_path):
    files = tiny.chat_folder(tiny.CHAT_TEMPLATE + "<|typo|>", pad_token="<|end|>")
    files["config.json"]["vocab_size"] = 100
    assert {"ids-exceed-embedding", "pad-is-eos", "marker-not-a-token"} <= set(flags(tmp_path, files))


def test_git_diff_of_a_binary_model_is_readable(tmp_path):
    model = tiny.sentencepiece()
    tiny.write(tmp_path, {"spiece.model": model, ".gitattributes": "*.model diff=tokenizer\n"})
    run("git", "init", cwd=tmp_path)
    run("git", "config", "diff.tokenizer.textconv", f"'{sys.executable}' -m tokcompat inspect --dump", cwd=tmp_path)
    commit(tmp_path, "Add the model")
    before, model.pieces[20].piece = model.pieces[20].piece, "new\npiece"
    tiny.write(tmp_path, {"spiece.model": model})
    removed, added = run("git", "diff", "--unified=0", cwd=tmp_path).stdout.splitlines()[5:]
    assert removed.startswith(f'-token 20 "{before}" ')
    assert added.startswith('+token 20 "new\\npiece" ')


def test_a_dump_ignores_layout_and_misses_no_merge(tmp_path):
    document = tiny.byte_bpe()
    pairs = {
        **document,
        "model": {**document["model"], "merges": [each.split() for each in document["model"]["merges"]]},
    }
    tiny.write(tmp_path, {"one.json": document, "other.json": json.dumps(pairs, sort_keys=True)})
    one, other = (command("inspect", "--dump", tmp_path / name).stdout for name in ("one.json", "other.json"))
    assert one == other
    assert one.count("\nmerge ") == len(document["model"]["merges"])


@pytest.mark.real
def test_bert():
    found = tokcompat.inspect(real("bert"))
    assert (found.family, found.vocabulary_size, found.roles["cls"].id) == ("WordPiece", 30_522, 101)
    assert found.usage["Thai"].unknown_tokens == found.usage["Thai"].tokens
