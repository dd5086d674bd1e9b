import io

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, only, rules, with_pattern
from tests.formats.writers import gguf, gguf_keys
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.gguf_container import read_metadata

package = pytest.importorskip("gguf")
BPE = tiny.byte_bpe()
KEYS = gguf_keys(BPE) | {"eos_token_id": BPE["model"]["vocab"]["<|end|>"], "add_bos_token": False, "bos_token_id": 317}


def named(name, *changes):
    return gguf(edited(KEYS, ("pre", name), *changes))


@pytest.mark.parametrize("endianess", list(package.GGUFEndian))
def test_the_reader_agrees_with_the_gguf_package(tmp_path, endianess):
    files = gguf(gguf_keys(tiny.unigram()) | {"eos_token_id": 1, "add_eos_token": True}, "{{ é }}", endianess=endianess)
    fields = package.GGUFReader(tiny.write(tmp_path, files) / "model.gguf").fields
    expected = {name: field.contents() for name, field in fields.items() if not name.startswith("GGUF.")}
    assert read_metadata(io.BytesIO(files["model.gguf"]), len(files["model.gguf"]), "") == expected


def test_nothing_past_the_header_is_read():
    header = gguf(KEYS)["model.gguf"]
    stream = io.BytesIO(header + bytes(1 << 20))
    read_metadata(stream, 1 << 40, "")
    assert stream.tell() <= len(header)


@pytest.mark.parametrize("family", ["byte_bpe", "metaspace_bpe", "wordpiece", "unigram"])
@pytest.mark.slow
def test_a_faithful_conversion_passes_and_a_swap_does_not(family):
    document = tiny.FAMILIES[family]()
    keys = gguf_keys(document)
    comparison = compared(document, gguf(keys))
    assert (rules(comparison), comparison.swept is not None) == ([], True)
    tokens = keys["tokens"]
    swapped = edited(keys, ("tokens", -10, tokens[-11]), ("tokens", -11, tokens[-10]))
    assert only(compared(gguf(keys), gguf(swapped))).rule == "token-moved"
    assert compared(document, gguf(swapped)).findings[0].witness


@pytest.mark.parametrize(("name", "rest"), [("falcon", ""), ("gpt-2", ", so the usual pattern of that name stands in")])
@pytest.mark.slow
def test_a_pre_tokenizer_that_is_only_a_name_is_listed_as_not_compared(name, rest):
    gap = f'the pre-tokenizer (split pattern): the GGUF only names it, as "{name}"{rest}'
    assert gap in compared(BPE, named(name)).not_compared


def test_a_change_between_known_names_has_a_witness_unless_they_are_synonyms():
    comparison = compared(named("gpt-2"), named("llama-bpe"))
    assert (comparison.verdict, bool(only(comparison).witness)) == (Verdict.INCOMPATIBLE, True)
    assert rules(compared(named("llama3"), named("llama-bpe"))) == []


@pytest.mark.parametrize(("old", "new"), [("gpt-2", "falcon"), ("falcon", "llama-bpe"), ("falcon", "falcon3")])
def test_a_change_from_or_to_an_unknown_name_is_unproven(old, new):
    finding = only(compared(named(old), named(new)))
    assert (finding.rule, finding.unproven) == ("pre-tokenizer-changed", True)


@pytest.mark.parametrize(("name", "expected"), [("gpt-2", []), ("llama-bpe", ["framing-changed"])])
def test_the_name_decides_whether_bos_is_added_when_the_file_does_not_say(name, expected):
    assert rules(compared(named(name, ("add_bos_token", GONE)), named(name))) == expected


@pytest.mark.parametrize(("name", "expected"), [("llama-bpe", []), ("dbrx", []), ("gpt-2", ["conversion-differs"])])
@pytest.mark.slow
def test_a_conversion_under_the_name_of_another_pattern_differs(name, expected):
    assert rules(compared(with_pattern(BPE, stand_ins.LLAMA3), named(name))) == expected


@pytest.mark.parametrize(("name", "pattern"), [("tekken", stand_ins.TEKKEN), ("gpt-4o", stand_ins.O200K)])
@pytest.mark.slow
def test_llama_cpps_own_approximation_is_no_fault_of_a_conversion(name, pattern):
    assert rules(compared(with_pattern(BPE, pattern), named(name))) == []


@pytest.mark.parametrize(("ignore_merges", "expected"), [(True, []), (False, ["conversion-differs"])])
@pytest.mark.slow
def test_a_name_that_ignores_merges_reaches_a_token_that_no_merge_builds(ignore_merges, expected):
    document = edited(
        with_pattern(BPE, stand_ins.LLAMA3), ("model", "merges", -1, GONE), ("model", "ignore_merges", ignore_merges)
    )
    assert rules(compared(document, named("llama-bpe", ("merges", -1, GONE)))) == expected


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (("pre", GONE), "pre-tokenizer-changed"),
        (("pre", "llama-bpe"), "pre-tokenizer-changed"),
        (("merges", -1, GONE), "merges-changed"),
        (("eos_token_id", 318), "role-changed"),
        (("add_bos_token", True), "framing-changed"),
        (("token_type", -1, 4), "token-flags-changed"),
        (("eot_token_id", 318), "stop-ids-changed"),
    ],
)
def test_each_key_is_compared(change, rule):
    assert only(compared(gguf(KEYS), gguf(edited(KEYS, change)))).rule == rule


def test_a_conversion_that_drops_a_control_flag_has_a_witness():
    finding = only(compared(BPE, gguf(edited(KEYS, ("token_type", -1, 1)))))
    assert (finding.rule, finding.witness.old) == ("token-flags-changed", "")


def test_rows_that_only_fill_the_embedding_are_no_tokens():
    padded = edited(
        KEYS, ("tokens", lambda each: [*each, f"[PAD{len(each)}]"]), ("token_type", lambda each: [*each, 5])
    )
    assert rules(compared(gguf(KEYS), gguf(padded))) == []


@pytest.mark.slow
def test_the_chat_template_is_compared_with_the_folders():
    folder = edited(tiny.chat_folder(), ("tokenizer_config.json", "pad_token", GONE))
    keys = edited(KEYS, ("bos_token_id", GONE))
    assert compared(folder, gguf(keys, tiny.CHAT_TEMPLATE)).verdict == Verdict.COMPATIBLE
    assert only(compared(folder, gguf(keys, "x" + tiny.CHAT_TEMPLATE))).witness.kind == "chat"


def test_a_gguf_beside_the_main_file_is_compared_with_its_own_past():
    old, new = ({"tokenizer.json": BPE, **gguf(KEYS, template)} for template in ("a", "b"))
    finding = only(compared(old, new))
    assert (finding.rule, finding.location.path.endswith("model.gguf")) == ("chat-template-changed", True)
