"""The parts of a tekken.json that mistral-common obeys beyond its ranks, and those that it ignores."""

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, only, rules
from tests.formats.writers import tekken
from tokcompat.core.errors import BrokenFile

TEKKEN = edited(
    tekken(tiny.byte_bpe()),
    ("config", "version", "v11"),
    ("vocab", lambda entries: [entry | {"token_str": None} for entry in entries]),
)


def compared_with(*changes):
    return compared({"tekken.json": TEKKEN}, {"tekken.json": edited(TEKKEN, *changes)})


def test_special_tokens_decode_by_their_place_in_the_list():
    finding = only(compared_with(("special_tokens", lambda tokens: [tokens[1], tokens[0], *tokens[2:]])))
    assert (finding.rule, finding.samples[0]) == ("decoder-changed", 'ID 0  "<unk>" → "<s>"')


def test_a_rank_past_64_bits_is_a_move_like_any_other():
    assert "token-moved" in rules(compared_with(("special_tokens", 1, "rank", 2**63)))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("special_tokens", 3, "is_control", False), []),
        (("vocab", 70, "token_str", "other"), []),
        (("version", 2), []),
        (("image", {"image_patch_size": 14, "max_image_size": 1024}), ["framing-changed"]),
        (("other", 1), ["unproven-change"]),
    ],
)
def test_each_key(change, expected):
    assert rules(compared_with(change)) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("special_tokens", GONE), "must list its special_tokens"),
        (("config", "version", GONE), "config.version"),
        (("vocab", 70, "token_str", GONE), "token_str"),
    ],
)
def test_a_file_that_mistral_common_newly_refuses_is_an_error(change, cause):
    with pytest.raises(BrokenFile, match=cause):
        compared_with(change)
