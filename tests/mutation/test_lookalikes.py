"""Pairs that look equivalent and are not. Each needs both sides set up, so no random edit of one side reaches it."""

import pytest

from tests import tiny
from tests.mutation import trial
from tests.mutation.conversions import UNUSED, byte_level_document, document_to_lists
from tests.mutation.edits import Edit
from tests.mutation.judge import BREAKING
from tests.mutation.sides import ENTRY, Side, write
from tests.mutation.specimens import missing_library, with_character_map

# What tokenizers 1.x recommends instead does not exist in 0.x.
pytestmark = pytest.mark.filterwarnings("ignore:`get_added_tokens_decoder:DeprecationWarning")

LOOKALIKES = {}


def lookalike(format, *texts):
    """Registers a function that makes the old side from False, and the new side from True."""

    def register(make):
        LOOKALIKES[make.__name__] = (make, format, texts)
        return make

    return register


def _unigram(**scores):
    document = tiny.unigram() | {"post_processor": None}
    document["model"]["vocab"][3:] = [["▁", -1.0], *map(list, scores.items())]
    return document


@lookalike("json", "＜/s＞")
def score_of_a_marker_that_the_normalizer_can_produce(changed):
    document = _unigram(**dict.fromkeys("</s>", -2.0))
    document["model"]["vocab"][1][1] = -20.0 if changed else 0.0
    return document


@lookalike("json", "abx")
def score_of_a_marker_that_sets_the_unknown_penalty(changed):
    document = _unigram(ab=-1.0, a=-15.0, bx=-15.0)
    document["model"]["vocab"][0][1] = -100.0 if changed else 0.0
    return document


@lookalike("json", "\n\n")
def merge_of_two_fallback_bytes(changed):
    document = tiny.metaspace_bpe()
    model = document["model"]
    model["vocab"]["<0x0A><0x0A>"] = len(model["vocab"])
    model["merges"] += [] if changed else ["<0x0A> <0x0A>"]
    return document


def _merging(*merges):
    pairs = [merge.split(" ") for merge in merges]
    tokens = sorted({token for pair in pairs for token in (*pair, "".join(pair))})
    return byte_level_document({token: id for id, token in enumerate(tokens)}, pairs)


@lookalike("json", "abbb")
def rival_merges_that_agree_on_their_own_span(changed):
    rivals = ["a b", "b b"]
    return _merging(*(rivals[::-1] if changed else rivals), "a bb", "ab b")


@lookalike("json", "cbbccb")
def merge_moved_past_another_way_to_the_same_token(changed):
    middle = ["b c", "cb bc", "cbbc c"]
    return _merging("c b", *([*middle, "cb b"] if changed else ["cb b", *middle]), "c cb", "cbb c")


@lookalike("json", "xyzzy<|end|>")
def normalized_flag_beside_a_single_word_token(changed):
    document = tiny.appended(tiny.byte_bpe(), "xyzzy", special=False)
    document["added_tokens"][2] |= {"single_word": True, "normalized": changed}
    return document


@lookalike("json", "a\n<|end|>")
def normalized_flag_beside_a_whitespace_token(changed):
    document = tiny.appended(tiny.byte_bpe(), "\n", special=False, normalized=changed)
    document["added_tokens"][2]["lstrip"] = True
    return document


@lookalike("json", "</s>\u00a0\u0301a")
def stripping_flag_before_a_character_map(changed):
    document = with_character_map()
    document["added_tokens"][1]["rstrip"] = changed
    return document


@lookalike("json", "the cat")
def replacement_by_itself_that_moves_the_first_offset(changed):
    replace = {"type": "Replace", "pattern": {"String": "the"}, "content": "the"}
    return tiny.metaspace_bpe() | {"normalizer": replace if changed else None}


@lookalike("pieces", "abc")
def score_of_an_unused_piece_that_still_merges(changed):
    proto = tiny.sentencepiece("bpe")
    del proto.pieces[3:]
    for piece, score in {"bc": -2, "▁": -5, "a": -6, "b": -7, "c": -8}.items():
        proto.pieces.add(piece=piece, score=score)
    proto.pieces.add(piece="ab", score=-1 if changed else -3, type=UNUSED)
    return proto


@lookalike("pieces", "abc")
def score_of_a_piece_whose_first_character_is_no_piece(changed):
    proto = tiny.sentencepiece("bpe")
    del proto.pieces[3:]
    for piece, score in {"ab": -1 if changed else -3, "bc": -2, "▁": -5, "b": -7, "c": -8}.items():
        proto.pieces.add(piece=piece, score=score)
    return proto


@lookalike("folder")
def macro_parameter_that_is_filled_from_a_dict(changed):
    macro = "{% macro turn(role, NAME) %}{{ NAME }}{{ kwargs | length }}{% endmacro %}"
    loop = "{% for message in messages %}{{ turn(**message) }}{% endfor %}"
    return tiny.chat_folder(macro.replace("NAME", "text" if changed else "content") + loop)


@lookalike("folder", "<sep>")
def added_token_that_a_class_forgets_once_the_config_lists_others(changed):
    document = tiny.appended(tiny.wordpiece(), "<sep>")
    listed = {entry["id"]: entry.copy() for entry in document["added_tokens"][:-1]}
    for entry in listed.values():
        del entry["id"]
    roles = {
        "bos_token": "[CLS]",
        "eos_token": "[SEP]",
        **{f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "pad", "mask")},
    }
    config = {"tokenizer_class": "MPNetTokenizer", **roles} | ({"added_tokens_decoder": listed} if changed else {})
    return {"tokenizer.json": document, "tokenizer_config.json": config}


@lookalike("folder", "The Cat")
def cased_folder_converted_to_a_file_that_lowers_case(changed):
    if changed:
        return {"tokenizer.json": tiny.wordpiece()}
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    return document_to_lists(tiny.wordpiece()) | {"tokenizer_config.json": config}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_does_not_pass(name, tmp_path):
    make, format, texts = LOOKALIKES[name]
    if library := missing_library(format):
        pytest.skip(f"needs {library}")
    sides = [make(changed) if format == "folder" else {ENTRY[format]: make(changed)} for changed in (False, True)]
    old, new = (
        Side(write(tmp_path / label, files), format) for label, files in zip(("old", "new"), sides, strict=True)
    )
    pair = trial.Pair(name, Edit(name, make, BREAKING), old, old, new, texts)
    if not (trial.loads(old) and (difference := trial.ask_judge(pair))):
        pytest.skip("this release of the library refuses the pair, or treats both sides alike")
    answer = trial.ask_analyzer(old, new)
    replays = [trial.replay_on(pair, each.witness) for each in answer.findings if each.witness]
    # Unproven is an honest answer to these, so only a pass is wrong.
    assert trial.faults(pair, difference, answer, replays).keys() <= {"too mild"}, f"{difference.what}, got {answer}"
