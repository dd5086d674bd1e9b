"""Copies through `check`, under builtin and under the real programs."""

import json
import shutil

import pytest

from tests import downloads, tiny
from tests.comparing import GONE, HAS_TOKENIZERS_1, edited, sequence, vocab_and_merges
from tests.formats.writers import gguf, gguf_keys
from tests.gate.repos import CHAT, codes, expect
from tests.runtimes.programs import runtime
from tokcompat.reports import text

BPE = tiny.byte_bpe()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
GGUF, WEB = "export/chat.gguf", "web/chat"
programs = pytest.mark.programs


def export(repo, document=BPE, template=tiny.CHAT_TEMPLATE, **keys):
    end = document["model"]["vocab"]["<|end|>"]
    stated = gguf_keys(document) | {"bos_token_id": end, "eos_token_id": end} | keys
    repo.write(GGUF, gguf(stated, template)["model.gguf"])


def write(repo, folder=CHAT, document=BPE, template=tiny.CHAT_TEMPLATE):
    tiny.write(repo.root / folder, {**tiny.chat_folder(template), "tokenizer.json": document})


@pytest.fixture
def served(bare):
    """Gives a repository whose main holds a chat tokenizer with one faithful copy, which it lists."""

    def with_copy(path=None, program=None):
        write(bare)
        if path:
            export(bare) if path == GGUF else write(bare, path)
        copy = ({"path": path} if path else {}) | ({"runtime": str(runtime(program))} if program else {})
        bare.set(copies=[copy])
        bare.commit()
        bare.branch()
        return bare

    return with_copy


def disagreement(repo):
    """No version lets it through."""
    repo.set(version="2.0.0")
    (outcome,) = expect(repo.check(), 1).tokenizers
    (finding,) = (each for each in outcome.comparisons[-1].comparison.findings if each.rule == "copy-disagrees")
    assert outcome.undeclarable and finding.witness.labels == ("entry", "copy")
    return finding


COPIES = [
    (GGUF, None),
    (WEB, None),
    pytest.param(GGUF, "llama.cpp", marks=programs),
    pytest.param(WEB, "transformers.js", marks=programs),
]


@pytest.mark.parametrize(("path", "program"), COPIES)
def test_a_stale_copy_blocks_until_it_is_exported_again(served, path, program):
    repo = served(path, program)
    write(repo, document=SWAPPED)
    finding = disagreement(repo)
    ids = {BPE["model"]["vocab"][text] for text in ("Ġcat", "Ġdog")}
    assert {*finding.witness.old, *finding.witness.new} == ids and finding.location.path.startswith(path)
    export(repo, SWAPPED) if path == GGUF else write(repo, path, SWAPPED)
    assert not codes(expect(repo.check(), 0))


@pytest.mark.parametrize(("path", "program"), COPIES)
def test_a_change_to_the_copy_alone_is_checked(served, path, program):
    repo = served(path, program)
    edited = json.loads(json.dumps(BPE))
    edited["model"]["merges"].pop()
    export(repo, edited) if path == GGUF else write(repo, path, edited)
    witness = disagreement(repo).witness
    assert len(witness.new) > len(witness.old)


def test_a_copy_whose_file_has_no_telling_name_is_checked(served):
    repo = served(GGUF)
    repo.move(GGUF, "export/weights.bin")
    repo.set(copies=[{"path": "export/weights.bin"}])
    expect(repo.check(), 0)
    repo.squash_into_main()
    export(repo, SWAPPED)
    repo.move(GGUF, "export/weights.bin")
    assert disagreement(repo).count == 2


@pytest.mark.parametrize("template", [tiny.CHAT_TEMPLATE + "Go:", None])
def test_a_template_that_is_stale_or_missing(served, template):
    repo = served(GGUF)
    export(repo, template=template)
    witness = disagreement(repo).witness
    assert witness.new == witness.old + "Go:" if template else "no chat template" in witness.new["error"]


@programs
@pytest.mark.parametrize("program", ["minijinja", "transformers.js", "llama.cpp"])
def test_a_template_that_another_engine_cannot_run_for_one_kind_of_conversation(served, program):
    repo = served(GGUF if program == "llama.cpp" else None, program)
    template = tiny.CHAT_TEMPLATE + "{% if documents %}{{ documents[0].title.zfill(12) }}{% endif %}"
    write(repo, template=template)
    if program == "llama.cpp":
        export(repo, template=template)
    finding = disagreement(repo)
    assert finding.message.endswith("cannot render this kind of conversation: documents.")
    assert finding.witness.old.endswith("0000Forecast") and finding.witness.reader == program


@programs
def test_a_branch_that_only_the_search_reaches_is_tried_in_the_other_engine(served):
    repo = served(program="minijinja")
    write(repo, template=tiny.CHAT_TEMPLATE + "{% if terse %}{{ 'a'.zfill(2) }}{% endif %}")
    assert disagreement(repo).witness.input["terse"]


@programs
def test_a_lone_template_is_held_to_another_engine_and_to_a_gguf(bare):
    runtime("minijinja")
    bare.write("chat.jinja", tiny.CHAT_TEMPLATE)
    export(bare)
    bare.set(path="chat.jinja", copies=[{"runtime": "minijinja"}, {"path": GGUF}])
    bare.commit()
    bare.write("chat.jinja", tiny.CHAT_TEMPLATE + "Go:")
    assert disagreement(bare).location.path == GGUF
    bare.write("chat.jinja", tiny.CHAT_TEMPLATE + "{{ ''.zfill(0) }}")
    assert disagreement(bare).witness.reader == "minijinja"


@programs
@pytest.mark.real
@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5"])
def test_what_a_server_does_to_a_request_is_no_fault_of_a_published_template(bare, name):
    copies = [{"path": GGUF, "runtime": "llama.cpp"}, {"runtime": "transformers.js"}, {"runtime": "minijinja"}]
    for copy in copies:
        runtime(copy["runtime"])
    bare.commit()
    template = (downloads.real("templates") / f"{name}.jinja").read_text(encoding="utf-8")
    tiny.write(bare.root / CHAT, tiny.chat_folder(template, bos_token="<|end|>"))
    bare.set()
    bare.commit()
    export(bare, template=template)
    bare.set(copies=copies)
    assert codes(expect(bare.check(), 0)) <= {"defect-on-target"}


@programs
def test_a_wrong_pattern_name_blocks_a_copy_that_arrives(bare):
    runtime("llama.cpp")
    write(bare)
    bare.set()
    bare.commit()
    export(bare, pre="qwen2")
    bare.set(copies=[{"path": GGUF, "runtime": "llama.cpp"}])
    assert disagreement(bare).witness.input.isascii()


@programs
def test_a_copy_that_its_program_refuses(served):
    repo = served(GGUF, "llama.cpp")
    export(repo, pre="novel")
    expect(repo.check(), 1, "copy-disagrees", "does not load")


def test_a_disagreement_that_the_target_has_warns_and_hides_no_new_one(served):
    repo = served(WEB)
    write(repo, WEB, SWAPPED)
    repo.squash_into_main()
    repo.write("README.md", "Unrelated\n")
    repo.commit()
    assert not codes(expect(repo.check(), 0))
    repo.resave()
    assert codes(expect(repo.check(), 0, "does not block")) == {"copy-disagrees"}
    write(repo, WEB, tiny.swapped(SWAPPED, "a", "b"))
    assert disagreement(repo).samples[0].startswith('"a"')


def test_listing_a_copy_that_is_merged_already_never_blocks(served):
    repo = served(GGUF)
    repo.set(copies=None)
    export(repo, SWAPPED)
    repo.squash_into_main()
    repo.set(copies=[{"path": GGUF}])
    assert codes(expect(repo.check(), 0)) == {"copy-disagrees"}


def test_a_change_cannot_take_its_stale_copy_off_the_list_but_can_delete_or_waive_it(served):
    repo = served(GGUF)
    write(repo, document=SWAPPED)
    fingerprint = disagreement(repo).fingerprint
    repo.set(copies=None)
    assert disagreement(repo).fingerprint == fingerprint
    repo.move(GGUF, "../elsewhere")
    assert "copy-dropped" in codes(expect(repo.check(), 0))
    repo.move("../elsewhere", GGUF)
    repo.waive(fingerprint)
    expect(repo.check(), 0)


REAL_KEYS = {
    "smollm2": {"pre": "smollm", "bos_token_id": 1, "eos_token_id": 2, "add_bos_token": False},
    "gpt2": {"bos_token_id": 50256, "eos_token_id": 50256},
    "bert": {"unknown_token_id": 100, "seperator_token_id": 102, "padding_token_id": 0, "mask_token_id": 103},
}


@programs
@pytest.mark.real
@pytest.mark.parametrize("name", REAL_KEYS)
def test_faithful_copies_of_a_real_tokenizer_pass(bare, name):
    others = [{"path": GGUF, "runtime": "llama.cpp"}, {"runtime": "transformers.js"}, {"runtime": "minijinja"}]
    for copy in others:
        runtime(copy["runtime"])
    bare.commit()
    shutil.copytree(downloads.real(name), bare.root / CHAT)
    bare.commit()
    document, config = (json.loads(bare.read(f"{CHAT}/{file}.json")) for file in ("tokenizer", "tokenizer_config"))
    bare.write(GGUF, gguf(gguf_keys(document) | REAL_KEYS[name], config.get("chat_template"))["model.gguf"])
    bare.set(copies=[{"path": GGUF}, *others])
    # Both programs have their own ways with BERT's normalizer, as with a form feed or a final sigma.
    assert codes(expect(bare.check(), 0)) == ({"copy-disagrees"} if name == "bert" else set())


@pytest.mark.slow
def test_a_copy_that_stops_at_the_token_that_the_entry_gave_up(served):
    repo = served(GGUF)
    end = BPE["model"]["vocab"]["<|endoftext|>"]
    files = tiny.chat_folder(eos_token="<|endoftext|>", pad_token="<|end|>")
    repo.set(policy={"rules": {"stop-misses-turn-end": "COMPATIBLE"}})
    repo.squash_into_main()
    tiny.write(repo.root / CHAT, edited(files, ("config.json", "eos_token_id", end)))
    repo.set(version="2.0.0")
    expect(repo.check(), 1, "copy-disagrees", 'stops generation at "<|end|>"')
    export(repo, eos_token_id=end)
    expect(repo.check(), 0)


@pytest.mark.skipif(HAS_TOKENIZERS_1, reason="tokenizers 1 decodes these two files alike")
def test_a_known_difference_in_decoding_hides_no_new_one(served):
    def decoding(*words):
        steps = ({"type": "Replace", "pattern": {"String": word}, "content": "x"} for word in words)
        return edited(BPE, ("decoder", sequence("decoders", BPE["decoder"], *steps)))

    repo = served(WEB)
    write(repo, WEB, decoding("e"))
    repo.squash_into_main()
    write(repo, WEB, decoding("e", "zq"))
    witness = disagreement(repo).witness
    assert (witness.old, witness.new) == ("zq", "x")


END = BPE["model"]["vocab"]["<|end|>"]
FOLDER = tiny.chat_folder() | {"generation_config.json": {"eos_token_id": [END, 7]}}
TRUNCATION = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
TOKENIZER, CONFIG, MODEL, GENERATION = FOLDER
TERSE = "{% if terse %}Be brief.{% endif %}"
# Each would block in the entry. With it, what the finding on the copy says.
DRIFTS = {
    "truncation": ([(TOKENIZER, "truncation", TRUNCATION)], "length-changed"),
    "maximum length": ([(CONFIG, "model_max_length", 64)], "512 → 64"),
    "padding side": ([(CONFIG, "padding_side", "left")], "length-changed"),
    "another stop ID": ([(MODEL, "eos_token_id", 9), (GENERATION, "eos_token_id", 9)], "stop-ids-changed"),
    "one stop ID more": ([(GENERATION, "eos_token_id", [END, 7, 9])], "now stops"),
    "one stop ID less": ([(GENERATION, "eos_token_id", END)], "no longer stops"),
    "no generation config": ([(GENERATION, GONE)], "no longer stops"),
    "stop strings": ([(GENERATION, "stop_strings", ["."])], "stop-ids-changed"),
    "a banned token": ([(GENERATION, "suppress_tokens", [9])], "role-changed"),
    "PAD": ([(CONFIG, "pad_token", "<|start|>")], "role-changed"),
    "too few rows": ([(MODEL, "vocab_size", 300)], "ids-exceed-embedding"),
    "a rare branch": ([(CONFIG, "chat_template", tiny.CHAT_TEMPLATE + TERSE)], "Be brief."),
}
# An export may differ in these from the start.
LATER_DRIFTS = {
    "an unknown key": ([(CONFIG, "novel", 1)], "unproven-change"),
    "the model's inputs": ([(CONFIG, "model_input_names", ["input_ids"])], "framing-changed"),
    "no model configs": ([(MODEL, GONE), (GENERATION, GONE)], "no longer stops"),
}


def put(repo, path, files):
    shutil.rmtree(repo.root / path, ignore_errors=True)
    tiny.write(repo.root / path, files)


def with_folder(repo, copy=FOLDER, **keys):
    """On main, an entry and a folder that it lists as a copy. With no `copy`, the folder is yet to arrive."""
    put(repo, CHAT, FOLDER)
    repo.set()
    if copy:
        put(repo, WEB, copy)
        repo.set(copies=[{"path": WEB, **keys}])
    repo.commit()
    repo.branch()
    repo.set(version="2.0.0", copies=[{"path": WEB, **keys}])


@pytest.mark.parametrize("name", DRIFTS | LATER_DRIFTS)
def test_what_would_block_in_the_entry_blocks_in_a_copy_unless_the_entry_has_it_too(bare, name):
    edits, said = (DRIFTS | LATER_DRIFTS)[name]
    with_folder(bare)
    put(bare, WEB, edited(FOLDER, *edits))
    expect(bare.check(), 1, "copy-disagrees", said)
    put(bare, CHAT, edited(FOLDER, *edits))
    assert "copy-disagrees" not in text.render(bare.check())


@pytest.mark.parametrize("name", ["truncation", "one stop ID more", "too few rows"])
def test_a_copy_cannot_arrive_with_other_settings_or_stay_behind_its_entry(bare, name):
    edits, _ = DRIFTS[name]
    with_folder(bare, copy=None)
    put(bare, WEB, edited(FOLDER, *edits))
    expect(bare.check(), 1, "copy-disagrees")
    put(bare, CHAT, edited(FOLDER, *edits))
    bare.squash_into_main()
    put(bare, CHAT, FOLDER)
    bare.set(version="3.0.0")
    # A flaw that the copy had already is no news.
    expect(bare.check(), 0 if name == "too few rows" else 1, "copy-disagrees")


def test_a_copys_second_vocabulary_file_is_held_too(bare):
    with_folder(bare, FOLDER | vocab_and_merges(BPE))
    put(bare, WEB, FOLDER | vocab_and_merges(SWAPPED))
    expect(bare.check(), 1, "copy-disagrees", f"{WEB}/vocab.json")


def test_the_backstop_stands_behind_a_copy_too(served):
    repo = served(GGUF)
    export(repo, model="novel", scores=[0.0] * len(BPE["model"]["vocab"]))
    repo.squash_into_main()
    export(repo, model="novel", scores=[1.0] * len(BPE["model"]["vocab"]))
    expect(repo.check(), 1, "copy-disagrees", "unproven-change")


def test_a_token_past_the_copys_own_vocab_size(bare):
    tight = edited(FOLDER, (MODEL, "vocab_size", len(BPE["model"]["vocab"])))
    with_folder(bare, tight)
    grown = {TOKENIZER: tiny.appended(BPE, "<|tool|>")}
    put(bare, CHAT, FOLDER | grown)
    put(bare, WEB, tight | grown)
    expect(bare.check(), 1, "copy-disagrees", "ids-exceed-embedding", f"{WEB}/config.json")


@pytest.mark.parametrize("kept", [[TOKENIZER, CONFIG], [TOKENIZER, CONFIG, GENERATION]])
def test_an_export_need_not_carry_the_models_configs(bare, kept):
    with_folder(bare, copy=None)
    put(bare, WEB, {name: FOLDER[name] for name in kept})
    assert not codes(expect(bare.check(), 0))


def test_settings_that_differ_on_the_target_warn_and_can_be_repaired_one_at_a_time(bare):
    short = edited(FOLDER, (CONFIG, "model_max_length", 64))
    with_folder(bare, edited(short, (CONFIG, "padding_side", "left")))
    put(bare, WEB, short)
    assert codes(expect(bare.check(), 0, "does not block")) == {"copy-disagrees"}
    put(bare, WEB, edited(short, (CONFIG, "model_max_length", 32)))
    expect(bare.check(), 1, "512 → 32")


@pytest.mark.parametrize("keys", [{"eot_token_id": 7}, {"pre": "novel"}, {"novel": 1}, {"padding_token_id": 7}])
@pytest.mark.slow
def test_a_gguf_is_held_to_keys_that_builtin_cannot_run(served, keys):
    repo = served(GGUF)
    export(repo, **keys)
    expect(repo.check(), 1, "copy-disagrees")


def test_a_gguf_may_gain_a_stop_token_of_its_entry_and_not_lose_one(served):
    repo = served(GGUF)
    put(repo, CHAT, FOLDER)
    repo.squash_into_main()
    export(repo, eot_token_id=7)
    assert not codes(expect(repo.check(), 0))
    repo.squash_into_main()
    export(repo)
    expect(repo.check(), 1, "copy-disagrees", "stop-ids-changed")


@programs
@pytest.mark.parametrize(("name", "status"), [("truncation", 0), ("maximum length", 1), ("a rare branch", 1)])
def test_transformers_js_is_held_to_the_settings_that_it_reads(bare, name, status):
    with_folder(bare, runtime=str(runtime("transformers.js")))
    put(bare, WEB, edited(FOLDER, *DRIFTS[name][0]))
    expect(bare.check(), status)


@programs
@pytest.mark.parametrize("program", ["transformers.js", "minijinja"])
def test_a_template_that_moves_to_a_file_which_the_program_does_not_read(bare, program):
    with_folder(bare, runtime=str(runtime(program)))
    put(bare, WEB, FOLDER | {"chat_template.jinja": "Not read"})
    expect(bare.check(), 0)
    put(bare, WEB, edited(FOLDER, (CONFIG, "chat_template", GONE)) | {"chat_template.jinja": tiny.CHAT_TEMPLATE})
    expect(bare.check(), 1, "copy-disagrees")


@programs
def test_transformers_js_gives_a_template_no_token_of_the_special_tokens_map(bare):
    with_folder(bare, runtime=str(runtime("transformers.js")))
    files = edited(FOLDER, (CONFIG, "chat_template", "{{ unk_token }}" + tiny.CHAT_TEMPLATE))
    for path in (CHAT, WEB):
        put(bare, path, files | {"special_tokens_map.json": {"unk_token": "<|endoftext|>"}})
    witness = disagreement(bare).witness
    assert witness.old == "<|endoftext|>" + witness.new


@programs
def test_minijinja_keeps_the_line_end_after_a_block_tag(served):
    repo = served(program="minijinja")
    write(repo, template="{% if true %}\n{% endif %}" + tiny.CHAT_TEMPLATE)
    witness = disagreement(repo).witness
    assert witness.new == "\n" + witness.old


@programs
@pytest.mark.parametrize("ending", ["{{ eos_token }}", "."])
def test_llama_cpp_ends_each_prompt_with_one_eos_if_the_gguf_adds_it(bare, ending):
    bare.commit()
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}" + ending
    document = BPE | {"post_processor": tiny.framed(after=("<|end|>", END))}
    write(bare, document=document, template=template)
    bare.commit()
    export(bare, document, template, add_bos_token=False, add_eos_token=True)
    bare.set(copies=[{"path": GGUF, "runtime": str(runtime("llama.cpp"))}])
    if ending == ".":
        witness = disagreement(bare).witness
        assert witness.new == witness.old + "<|end|>"
    else:
        assert "copy-disagrees" not in codes(expect(bare.check(), 0))
