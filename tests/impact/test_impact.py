"""Impact, with the real libraries as the oracle for every count."""

import json

import pytest

import tokcompat
from tests import tiny
from tests.comparing import encoded, rules
from tests.scratch import tokcompat as command
from tokcompat import Verdict

TEXTS = ["the cat sat on the mat", "hello world", "the dog ran to the park and the garden", "Ω"]
CHAT = {"messages": [{"role": "user", "content": "the cat"}]}


@pytest.fixture
def sides(tmp_path):
    def write(old, new, corpus=TEXTS):
        (tmp_path / "corpus.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in corpus))
        return tiny.write(tmp_path / "old", old), tiny.write(tmp_path / "new", new), tmp_path / "corpus.jsonl"

    return write


def corpus_row(old, new, corpus):
    (row,) = (row for row in tokcompat.compare(old, new, corpus=corpus).impact.rows if not row.built_in)
    return row


def with_fewer_merges(document):
    return {**document, "model": {**document["model"], "merges": document["model"]["merges"][:8]}}


def test_counts_are_the_librarys(sides):
    old, new = tiny.metaspace_bpe(), with_fewer_merges(tiny.metaspace_bpe())
    row = corpus_row(*sides(old, new))
    before, after = encoded(old, TEXTS), encoded(new, TEXTS)
    assert (row.old.tokens, row.new.tokens) == (sum(map(len, before)), sum(map(len, after)))
    assert row.changed_texts == sum(one != other for one, other in zip(before, after, strict=True)) == 3
    assert (row.new.texts, row.new.words, row.new.bytes) == (4, 18, len("".join(TEXTS).encode()))
    assert (row.new.fallback_tokens, row.new.unknown_tokens, row.new.round_trip_failures) == (2, 0, 0)


def test_losing_byte_fallback_shows_as_unknown_tokens_and_failed_round_trips(sides):
    new = tiny.metaspace_bpe()
    new["model"]["byte_fallback"] = False
    usage = corpus_row(*sides(tiny.metaspace_bpe(), new)).new
    assert (usage.fallback_tokens, usage.unknown_tokens, usage.round_trip_failures) == (0, 1, 1)


def test_a_change_that_only_transformers_sees_is_measured_as_it_sees_it(sides):
    def bert(lower_case):
        config = {"tokenizer_class": "BertTokenizer", "do_lower_case": lower_case}
        return {"tokenizer.json": tiny.wordpiece(), "tokenizer_config.json": config}

    row = corpus_row(*sides(bert(True), bert(False), ["The Cat", "the cat"]))
    assert (row.changed_texts, row.old.unknown_tokens, row.new.unknown_tokens) == (1, 0, 2)


def test_conversations_go_through_each_sides_template(sides):
    prompt = "<|start|>user\nthe cat<|end|><|start|>assistant\n"
    (old_length, new_length) = map(len, encoded(tiny.byte_bpe(), [prompt, f"{prompt}well"]))
    old = tiny.chat_folder(model_max_length=old_length)
    new = tiny.chat_folder(tiny.CHAT_TEMPLATE + "well", model_max_length=old_length)
    row = corpus_row(*sides(old, new, [CHAT, "the cat"]))
    assert (row.changed_texts, row.newly_too_long, row.new.tokens - row.old.tokens) == (1, 1, new_length - old_length)


def test_a_conversation_that_a_side_has_no_template_for_is_plain_text_on_both(sides):
    row = corpus_row(*sides(tiny.chat_folder(None), tiny.chat_folder(), [CHAT]))
    assert (row.old.bytes, row.new.bytes, row.changed_texts) == (len("the cat"), len("the cat"), 0)
    assert "measured as plain text (line 1: one side has no chat template for it)" in row.gaps[0]


def test_without_a_template_calls_and_reasoning_are_measured_too(sides):
    turn = {"role": "assistant", "content": "a", "thinking": "bb", "tool_calls": [{"function": {"name": "ccc"}}]}
    row = corpus_row(*sides(tiny.byte_bpe(), tiny.byte_bpe(), [[turn]]))
    assert (row.new.bytes, row.gaps) == (len("a") + len("ccc\nbb"), ())


def test_a_conversation_that_one_side_cannot_render_is_reported_and_not_flattened(sides):
    picky = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn.') }}{% endif %}"
    instructed = [{"role": "system", "content": "the dog"}, *CHAT["messages"]]
    old, new, corpus = sides(tiny.chat_folder(), tiny.chat_folder(picky + tiny.CHAT_TEMPLATE), ["cat", instructed])
    row = corpus_row(old, new, corpus)
    assert (row.new.texts, row.changed_texts, row.old.bytes, row.new.bytes) == (2, 1, 3, 3)
    printed = command("diff", old, new, "--corpus", corpus, status=1).stdout
    assert "1 conversation that the new side cannot render, left out of the token counts (line 2: No system" in printed


def test_growth_in_text_beside_a_label_is_past_the_limit(sides):
    corpus = [{"category": "7", "turns": TEXTS}]
    old, new, corpus = sides(tiny.byte_bpe(), with_fewer_merges(tiny.byte_bpe()), corpus)
    assert "token-growth" in rules(tokcompat.compare(old, new, corpus=corpus, max_token_growth=0.02))


def test_text_beside_the_main_one_leaves_a_growths_fingerprint_alone(sides):
    def fingerprint(record):
        old, new, corpus = sides(tiny.byte_bpe(), with_fewer_merges(tiny.byte_bpe()), [record])
        return tokcompat.compare(old, new, corpus=corpus, max_token_growth=0.02).findings[-1].fingerprint

    assert fingerprint({"text": TEXTS[0], "also": TEXTS}) == fingerprint(TEXTS[0]) != fingerprint(TEXTS[2])


def test_the_frame_counts_towards_the_maximum_length(sides):
    def bert(length):
        config = {"tokenizer_class": "BertTokenizer", "model_max_length": length}
        return {"tokenizer.json": tiny.wordpiece(), "tokenizer_config.json": config}

    assert corpus_row(*sides(bert(5), bert(4), ["the cat", "the cat sat", "the cat sat on"])).newly_too_long == 1


def test_growth_is_enforced_exactly(sides):
    # With "cat" gone, one of fifty tokens becomes three: 4% more.
    new = tiny.wordpiece()
    new["model"]["vocab"]["zebra"] = new["model"]["vocab"].pop("cat")
    old, new, corpus = sides(tiny.wordpiece(), new, ["cat", *["dog"] * 49])
    assert "token-growth" not in rules(tokcompat.compare(old, new, corpus=corpus, max_token_growth=0.04))
    over = tokcompat.compare(old, new, corpus=corpus, max_token_growth=0.0399).findings[-1]
    assert (over.rule, over.verdict) == ("token-growth", Verdict.CONDITIONALLY_COMPATIBLE)
    assert "4% more tokens (50 → 52)" in over.message
    assert "token-growth" not in rules(tokcompat.compare(new, old, corpus=corpus, max_token_growth=0))


def test_growth_blocks_even_where_its_cause_is_allowed(sides):
    old, new, corpus = sides(tiny.byte_bpe(), with_fewer_merges(tiny.byte_bpe()))
    relaxed = ("diff", old, new, "--rule", "merges-changed=compatible", "--corpus", corpus, "--max-token-growth")
    assert "Passed" in command(*relaxed, "500%").stdout
    assert "token-growth" in command(*relaxed, "2%", status=1).stdout


def test_a_bad_corpus_never_passes(sides):
    old, new, corpus = sides(tiny.byte_bpe(), tiny.byte_bpe(), ["one", 2])
    assert "corpus.jsonl:2" in command("diff", old, new, "--corpus", corpus, status=2).stderr


@pytest.mark.parametrize(
    ("spare_rows", "config", "expected"),
    [
        (0, {}, (2, 32, 128, "float32")),
        (1, {"tie_word_embeddings": False, "dtype": "bfloat16"}, (1, 32, 64, "bfloat16")),
        (64, {}, (0, 0, 0, "float32")),
    ],
)
def test_what_new_tokens_cost_the_embedding(sides, spare_rows, config, expected):
    old = tiny.chat_folder()
    old["config.json"] |= {"vocab_size": len(old["tokenizer.json"]["model"]["vocab"]) + spare_rows, **config}
    new = {**old, "tokenizer.json": tiny.appended(tiny.appended(old["tokenizer.json"], "<|a|>"), "<|b|>")}
    cost = tokcompat.compare(*sides(old, new)[:2]).impact.embedding
    assert (cost.rows, cost.parameters, cost.bytes, cost.dtype) == expected


def test_nothing_is_measured_where_nothing_changed(sides):
    assert tokcompat.compare(*sides(tiny.byte_bpe(), tiny.byte_bpe())[:2]).impact is None
