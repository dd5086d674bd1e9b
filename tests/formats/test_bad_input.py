"""Bad files end in an error that names the file, the cause and the fix, within a cap on time and memory."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import tiny
from tests.comparing import GONE, HAS_TOKENIZERS_1, compared, edited, sequence, split, vocab_and_merges, vocab_txt
from tests.formats.writers import tekken
from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.source import RankSettings
from tokcompat.core.verdict import Verdict

BPE, BERT, T5 = tiny.byte_bpe(), tiny.wordpiece(), tiny.unigram()
TEXT = json.dumps(BPE, indent=1)
MODEL = tiny.sentencepiece().SerializeToString()
CHAT, CONFIG = tiny.chat_folder(), "tokenizer_config.json"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
CONFLICT = "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n"
SOUND = {
    "tokenizer.json": {"tokenizer.json": BPE},
    "vocab.txt": {"vocab.txt": vocab_txt(BERT)},
    "tokenizer.model": {"tokenizer.model": tiny.ranks()},
    "spiece.model": {"spiece.model": MODEL},
    "merges.txt": vocab_and_merges(BPE),
    "vocab.json": vocab_and_merges(BPE),
    "tekken.json": {"tekken.json": tekken(BPE)},
}
GROWING = sequence("normalizers", *[{"type": "Replace", "pattern": {"String": "a"}, "content": "a" * 1000}] * 4)


def in_json(*changes, document=BPE):
    return "tokenizer.json", edited(document, *changes)


def with_duplicate_piece():
    model = tiny.sentencepiece()
    model.pieces[9].piece = model.pieces[8].piece
    return model


def with_charsmap(charsmap):
    model = tiny.sentencepiece()
    model.normalizer_spec.precompiled_charsmap = charsmap
    return model


def only_pieces():
    model = tiny.sentencepiece()
    model.ClearField("trainer_spec")
    model.ClearField("normalizer_spec")
    return model


ACCIDENTS = [("empty", b""), ("LFS pointer", POINTER), ("HTML", "<!DOCTYPE html>\n<html>404</html>")]
BAD = [
    *(
        (f"{cause}: {name}", name, content, cause)
        for cause, content in ACCIDENTS
        for name in ("tokenizer.json", "vocab.txt", "spiece.model", CONFIG)
    ),
    ("cut off", "tokenizer.json", TEXT[:5000], "cut-off"),
    (
        "cut off inside a character",
        "tokenizer.json",
        json.dumps(BPE, ensure_ascii=False).encode().partition("Ġ".encode())[0] + b"\xc4",
        "cut-off",
    ),
    ("BOM", "tokenizer.json", "\ufeff" + TEXT, "byte-order mark"),
    ("UTF-16", "tokenizer.json", TEXT.encode("utf-16"), "UTF-16"),
    (
        "conflict",
        "tokenizer.json",
        TEXT.replace('\n "padding"', f'\n{CONFLICT} "padding"'),
        ":4: The file holds merge conflict markers",
    ),
    (
        "trailing comma",
        "tokenizer.json",
        TEXT.replace('"padding": null,', '"padding": null,,'),
        ":4:18: The file is not valid JSON",
    ),
    ("lone surrogate", "tokenizer.json", TEXT.replace('"a":', '"\\ud800":'), "surrogate"),
    (
        "NaN",
        "tokenizer.json",
        json.dumps(edited(T5, ("model", "vocab", 5, 1, float("nan")))),
        "not valid for its format",
    ),
    (
        "deep nesting",
        "tokenizer.json",
        TEXT.replace('"padding": null', f'"padding": {"[" * 100_000}{"]" * 100_000}'),
        "nested",
    ),
    ("no model", *in_json(("model", GONE)), 'no "model"'),
    ("unknown component", *in_json(("normalizer", {"type": "Shout"})), 'unknown type "Shout"'),
    ("unknown top-level key", *in_json(("extra", 1)), "cannot load"),
    ("unknown version", *in_json(("version", "3.0")), 'version "3.0"'),
    (
        "invalid pattern",
        *in_json(("normalizer", {"type": "Replace", "pattern": {"Regex": "("}, "content": ""})),
        "cannot load",
    ),
    ("negative ID", *in_json(("model", "vocab", "a", -1)), "outside the range"),
    ("huge ID", *in_json(("model", "vocab", "a", 4_000_000_000)), "outside the range"),
    ("huge token", *in_json(("model", "vocab", "x" * 20_000, 400)), "20,000 characters"),
    ("model as a list", "tokenizer.json", '{"model": []}', "no object"),
    ("ID as text", *in_json(("model", "vocab", "a", "1")), "wrong shape"),
    ("merge of an absent part", *in_json(("model", "merges", 3, "a zzz")), '"zzz", which is not in the vocabulary'),
    (
        "merge with a long absent result",
        *in_json(("model", "merges", 3, "<|endoftext|> <|endoftext|>")),
        "not in the vocabulary",
    ),
    ("merge shorter than the prefix", *in_json(("model", "continuing_subword_prefix", "####")), "merge"),
    (
        "BPE that would load as WordLevel",
        *in_json(("model", "type", GONE), ("model", "unk_token", "a"), ("model", "merges", 0, "a zzz")),
        "zzz",
    ),
    (
        "WordPiece that would load as WordLevel",
        *in_json(("model", "type", GONE), ("model", "max_input_chars_per_word", GONE), document=BERT),
        "another kind|cannot load",
    ),
    ("unknown token absent", *in_json(("model", "unk_token", "<?>"), document=BERT), "not in the vocabulary"),
    ("no unk_id", *in_json(("model", "unk_id", None), document=T5), "unk_id"),
    *(
        (
            f"charsmap {value!r}",
            *in_json(("normalizer", {"type": "Precompiled", "precompiled_charsmap": value})),
            "precompiled_charsmap",
        )
        for value in (None, "", "junk", "BAAAAAAAAAA=", "/////wAAAAA=")
    ),
    ("growing text", *in_json(("normalizer", GROWING)), "memory|did not finish"),
    (
        "huge padding",
        *in_json(
            (
                "padding",
                {
                    "strategy": {"Fixed": 10**12},
                    "direction": "Right",
                    "pad_to_multiple_of": None,
                    "pad_id": 0,
                    "pad_type_id": 0,
                    "pad_token": "a",
                },
            )
        ),
        "padded",
    ),
    ("undefined special token", *in_json(("post_processor", "special_tokens", {}), document=T5), "do not define"),
    ("vocab.txt: conflict", "vocab.txt", vocab_txt(BERT) + CONFLICT, "conflict"),
    ("vocab.txt: BOM", "vocab.txt", "\ufeff" + vocab_txt(BERT), "byte-order mark"),
    ("vocab.txt: Latin-1", "vocab.txt", b"[UNK]\ncaf\xe9\n", ":2: The file is not valid UTF-8"),
    ("merges: blank line", "merges.txt", "#version: 0.2\n\n", ":2: A merge must be two parts"),
    ("merges: absent part", "merges.txt", "#version: 0.2\na zzz\n", ":2: The merge"),
    ("vocab.json: ID as text", "vocab.json", {**BPE["model"]["vocab"], "a": "x"}, "not a whole number"),
    ("ranks: repeated rank", "tokenizer.model", tiny.ranks() + b"enp6 5\n", ":318: Two tokens have the rank 5"),
    ("ranks: missing byte", "tokenizer.model", tiny.ranks().replace(b"YQ== 97\n", b""), "0x61 has no rank"),
    ("ranks: not base64", "tokenizer.model", tiny.ranks().replace(b"YQ== ", b"Y!Q== "), ":98: This line"),
    ("ranks: conflict", "tokenizer.model", tiny.ranks() + CONFLICT.encode(), "conflict"),
    ("ranks: cut off", "tokenizer.model", tiny.ranks() + b"enp", "cut-off"),
    ("pieces: cut off", "spiece.model", MODEL[: 1000 + 1], "cut.off"),
    ("pieces: cut between two", "spiece.model", only_pieces(), "cut-off"),
    ("pieces: line ends converted", "spiece.model", MODEL.replace(b"\n", b"\r\n"), "line-end conversion"),
    ("pieces: duplicate", "spiece.model", with_duplicate_piece(), "twice"),
    ("pieces: bad charsmap", "spiece.model", with_charsmap(b"junk"), "cannot load"),
    (
        "tekken: too few entries",
        "tekken.json",
        edited(tekken(BPE), ("config", "default_vocab_size", 999)),
        "declares 999",
    ),
    ("GGUF: cut off", "model.gguf", b"GGUF\3\0\0\0" + bytes(8) + b"\1" + bytes(7) + b"\xff" * 8, "cut-off"),
    (
        "no known format",
        "tokenizer.model",
        b"\x89PNG" + bytes(range(256)),
        "Known formats: tokenizer.json, SentencePiece",
    ),
    ("config: BOM", CONFIG, "\ufeff{}", "byte-order mark"),
    ("config: a list", CONFIG, "[]", "object"),
    ("config: a role that is no token", CONFIG, {"eos_token": 5}, "eos_token"),
    ("config: added tokens as a list", CONFIG, {"added_tokens_decoder": []}, "added_tokens_decoder"),
    ("template: syntax", "chat_template.jinja", "one\n{% if %}", ":2: The chat template does not compile"),
    ("template: conflict", "chat_template.jinja", CONFLICT, "conflict"),
    (
        "template: nested loops",
        "chat_template.jinja",
        "{% for a in b %}" * 25 + "{% endfor %}" * 25,
        "does not compile",
    ),
    ("template: a huge string", "chat_template.jinja", "{{ 'x' * 10**10 }}", "memory"),
    (
        "template: huge output",
        "chat_template.jinja",
        "{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
        "a prompt is longer than the limit",
    ),
]
HANGS = [
    ("backtracking", *in_json(("pre_tokenizer", split(r"(a|aa|a{3})+(?=b)")), document=BERT)),
    (
        "nested ranges",
        "chat_template.jinja",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
    ),
    ("a power in a dead branch", "chat_template.jinja", "{% if false %}{{ 9**(9**9) }}{% endif %}"),
]


@pytest.fixture(autouse=True)
def capped():
    """A hang or a runaway allocation in the parent fails the test instead of the machine."""
    if sys.platform != "linux":
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2048 * limits.MIB, before[1]))
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It hung."))
    signal.alarm(180)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    resource.setrlimit(resource.RLIMIT_AS, before)


def pair(name, content):
    if isinstance(content, dict) and name == "tokenizer.json" and "model" in content:
        kind = content["model"]["vocab"]
        return {name: T5 if isinstance(kind, list) else BERT if "[UNK]" in kind else BPE}, {name: content}
    old = SOUND.get(name, {"tokenizer.json": BPE} if name == "model.gguf" else CHAT)
    return old, {name: content} if name == "model.gguf" else {**old, name: content}


@pytest.mark.parametrize(("name", "content", "cause"), [pytest.param(*row[1:], id=row[0]) for row in BAD])
def test_a_bad_candidate_is_an_error_with_its_file_cause_and_fix(name, content, cause):
    with pytest.raises(TokcompatError, match=cause) as caught:
        compared(*pair(name, content))
    assert (caught.value.side, Path(caught.value.path).name, bool(caught.value.fix)) == ("new", name, True)
    assert "panic" not in str(caught.value).lower()


@pytest.mark.parametrize(("name", "content"), [pytest.param(*row[1:], id=row[0]) for row in HANGS])
@pytest.mark.slow
def test_a_hang_is_cut_short(name, content, monkeypatch):
    if HAS_TOKENIZERS_1 and name == "tokenizer.json":
        pytest.skip("the regex engine of tokenizers 1 does not backtrack on this")
    monkeypatch.setattr(limits, "CALL_SECONDS", 2)
    with pytest.raises(TokcompatError, match=r"did not finish|fails on the text") as caught:
        compared(*pair(name, content))
    assert Path(caught.value.path).name == name


@pytest.mark.parametrize(
    "row",
    [row for row in BAD if row[0] in ("cut off", "merge of an absent part", "pieces: bad charsmap")],
    ids=lambda row: row[0],
)
def test_the_old_side_is_blamed_for_its_own_faults_and_a_broken_file_does_not_pass_against_itself(row):
    sound, broken = pair(*row[1:3])
    with pytest.raises(TokcompatError) as caught:
        compared(broken, sound)
    assert (caught.value.side, "/old/" in caught.value.path) == ("old", True)
    with pytest.raises(TokcompatError):
        compared(broken, broken)


def test_a_broken_file_is_not_passed_over_for_a_sound_one_beside_it():
    files = {"tokenizer.json": BERT, "vocab.txt": vocab_txt(BERT), "pieces.bin": MODEL}
    for name in files:
        with pytest.raises(TokcompatError, match=name):
            compared(files, {**files, name: POINTER})


def test_a_pattern_that_matches_empty_text_is_an_error():
    with pytest.raises(TokcompatError, match="tiktoken fails"):
        compared(
            SOUND["tokenizer.model"],
            SOUND["tokenizer.model"],
            (RankSettings(encoding="gpt2"), RankSettings(pattern="a*")),
        )


@pytest.mark.parametrize(
    "new",
    [
        {"tokenizer.json": TEXT.replace('"a": 97,', '"a": 97, "a": 98,')},
        edited(BPE, ("model", "vocab", "a", 98)),
        edited(BPE, ("model", "vocab", "a", 5000)),
        edited(BPE, ("post_processor", tiny.framed(("<s>", 9999)))),
        edited(BPE, ("post_processor", {"type": "Other", "sep": ["a", 97], "cls": ["b", 98]})),
        edited(BPE, ("truncation", {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 4})),
        edited(BPE, ("decoder", {"type": "Strip", "content": "a", "start": 5, "stop": 5})),
    ],
    ids=[
        "repeated key",
        "shared ID",
        "gap",
        "framing outside the vocabulary",
        "unknown post-processor",
        "stride",
        "Strip",
    ],
)
def test_what_the_library_takes_in_silence_does_not_pass(new):
    try:
        assert compared(BPE, new).verdict > Verdict.COMPATIBLE
    except TokcompatError as error:
        assert error.side == "new"


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tiny.write(tmp_path, BPE) / "tokenizer.json").open("ab") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(TokcompatError, match="larger than the limit"):
        compared(BPE, tmp_path)


def run_diff(tmp_path, old, new):
    command = [
        sys.executable,
        "-I",
        "-c",
        f"import sys; sys.path += {sys.path!r}; from tokcompat.cli import main; sys.exit(main())",
        "diff",
        "old",
        "new",
    ]
    tiny.write(tmp_path / "old", old)
    tiny.write(tmp_path / "new", new)
    environment = {key: value for key, value in os.environ.items() if key != "GITHUB_ACTIONS"} | {
        "TMPDIR": str(tmp_path)
    }
    return subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_no_panic_text_reaches_the_user_and_no_module_of_the_repository_runs(tmp_path):
    tiny.write(tmp_path, {f"{name}.py": "open('ran', 'w')" for name in ("tokenizers", "pickle", "sitecustomize")})
    process = run_diff(tmp_path, *pair(*in_json(("normalizer", {"type": "Precompiled", "precompiled_charsmap": ""}))))
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, "precompiled_charsmap" in output, (tmp_path / "ran").exists()) == (2, True, False)
    assert not any(word in output for word in ("panicked", "Traceback", "RUST_BACKTRACE"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing_behind(tmp_path, interruption):
    process = run_diff(tmp_path, *pair(*HANGS[1][1:]))
    children = []
    while len(children) < 2 and process.poll() is None:
        time.sleep(0.05)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    time.sleep(0.5)
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate(timeout=120)[0]
    assert (process.returncode not in (0, 1), len(children) >= 2) == (True, True)
    assert not [child for child in children if Path("/proc", child).exists()]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "old"]


@pytest.mark.parametrize("config", [{}, {"tokenizer_config.json": {"tokenizer_class": "BertTokenizer"}}])
def test_line_ends_of_cr_alone_are_named(config):
    with pytest.raises(TokcompatError, match=r"vocab\.txt:1: The lines end in CR alone"):
        compared({"vocab.txt": vocab_txt(BERT), **config}, {"vocab.txt": vocab_txt(BERT).replace("\n", "\r"), **config})


def test_a_version_stamp_that_is_no_version_is_refused_only_where_transformers_parses_it():
    def stamped(words, stamp):
        document = tiny.wordlevel([f"w{index}" for index in range(words)])
        return {"tokenizer.json": document, "config.json": {"transformers_version": stamp}}

    assert compared(stamped(10, "4.57.0"), stamped(10, "latest")).findings == ()
    with pytest.raises(BrokenFile, match="transformers_version is not a version"):
        compared(stamped(100_000, "4.57.0"), stamped(100_000, "latest"))
