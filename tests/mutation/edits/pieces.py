"""SentencePiece models."""

import tempfile
from pathlib import Path

from tests import tiny
from tests.mutation.conversions import CONTROL, NORMAL, UNUSED, USER_DEFINED
from tests.mutation.edits.choices import obscure_character
from tests.mutation.edits.registry import breaking, conditional, respelling
from tests.mutation.sides import require
from tests.mutation.spelling import aimed_at, around


def _of_type(copy, *types):
    return [each for each in copy.main.pieces if each.type in types]


def _aimed(copy, *pieces):
    return aimed_at([each.piece for each in pieces], [each.piece for each in copy.main.pieces])


@breaking("pieces")
def swap_pieces(copy):
    one, other = copy.pick_two(_of_type(copy, NORMAL))
    one.piece, one.score, other.piece, other.score = other.piece, other.score, one.piece, one.score
    return _aimed(copy, one, other)


@breaking("pieces")
def remove_piece(copy):
    piece = copy.pick(_of_type(copy, NORMAL))
    texts = _aimed(copy, piece)
    copy.main.pieces.remove(piece)
    return texts


@breaking("pieces")
def replace_piece(copy):
    piece = copy.pick(_of_type(copy, NORMAL))
    texts = _aimed(copy, piece)
    piece.piece += "qz"
    return texts


@conditional("pieces")
def append_piece(copy):
    text, kind = copy.pick([("<tool>", USER_DEFINED), ("<tool>", CONTROL), ("▁thethe", NORMAL)])
    copy.main.pieces.add(piece=text, type=kind, score=min(each.score for each in copy.main.pieces) * (kind == NORMAL))
    return around(text.lstrip("▁"))


@conditional("pieces")
def rename_control_slot(copy):
    copy.pick(each for each in _of_type(copy, CONTROL) if each.piece.startswith("[control_")).piece = "[THINK]"


@breaking("pieces")
def change_piece_score(copy):
    piece, other = copy.pick_two(_of_type(copy, NORMAL))
    piece.score = copy.pick([other.score + 0.25, piece.score - 12, piece.score / 2])
    return _aimed(copy, piece)


@breaking("pieces")
def nudge_piece_score(copy):
    piece = copy.pick(_of_type(copy, NORMAL))
    piece.score += copy.pick([-1.5, -0.05, 0.05, 1.5])
    return _aimed(copy, piece)


@breaking("pieces")
def retype_ordinary_piece(copy):
    piece = copy.pick(_of_type(copy, NORMAL))
    piece.type = copy.pick([UNUSED, CONTROL, USER_DEFINED])
    return _aimed(copy, piece)


@conditional("pieces")
def retype_marker(copy):
    piece = copy.pick(_of_type(copy, CONTROL, USER_DEFINED))
    piece.type = CONTROL + USER_DEFINED - piece.type
    return around(piece.piece)


@breaking("pieces")
def flip_whitespace_option(copy):
    options = [
        (copy.main.normalizer_spec, name)
        for name in ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces")
    ]
    spec, name = copy.pick([*options, (copy.main.trainer_spec, "treat_whitespace_as_suffix")])
    setattr(spec, name, not getattr(spec, name))


@breaking("pieces", once=True)
def flip_byte_fallback(copy):
    copy.main.trainer_spec.byte_fallback ^= True


@breaking("pieces", once=True)
def change_algorithm(copy):
    spec = copy.main.trainer_spec
    spec.model_type = spec.UNIGRAM + spec.BPE - spec.model_type


@breaking("pieces")
def change_normalization_rule(copy):
    rules = tiny.sentencepiece(normalization_rule_name=copy.pick(["nfkc", "nmt_nfkc", "nmt_nfkc_cf", "identity"]))
    copy.main.normalizer_spec.precompiled_charsmap = rules.normalizer_spec.precompiled_charsmap


@breaking("pieces")
def map_one_character(copy):
    require(not copy.main.normalizer_spec.precompiled_charsmap)
    text = obscure_character(copy) + copy.pick(["", "q"])
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "rules.tsv")
        table.write_text(" ".join(f"{ord(each):X}" for each in text) + "\t61\n")
        rules = tiny.sentencepiece(normalization_rule_tsv=str(table))
    copy.main.normalizer_spec.precompiled_charsmap = rules.normalizer_spec.precompiled_charsmap
    return around(text)


@conditional("pieces", once=True)
def change_unknown_surface(copy):
    copy.main.trainer_spec.unk_surface = "?"


@conditional("pieces", once=True)
def change_end_piece(copy):
    copy.main.trainer_spec.eos_piece = "<s>"


@respelling("pieces")
def change_training_notes(copy):
    notes = {
        "model_prefix": "other",
        "num_threads": 3,
        "character_coverage": 0.98,
        "input_sentence_size": 7,
        "split_digits": True,
        "max_sentencepiece_length": 5,
    }
    setattr(copy.main.trainer_spec, *copy.pick(notes.items()))


@respelling("pieces", once=True)
def write_out_piece_types(copy):
    for piece in _of_type(copy, NORMAL):
        piece.type = NORMAL


@respelling("pieces", once=True)
def rename_normalizer(copy):
    """The library runs the compiled map, and never reads its name."""
    copy.main.normalizer_spec.name = "user_defined"
