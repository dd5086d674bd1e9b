"""Choices that edits of several formats share."""

import re

from tests.mutation.sides import require
from tests.mutation.spelling import aimed_at

_OBSCURE = "ǅẞſ\u212a\u212bŉ\u00ad\u2060\u180e\u3164ꙮ᧚ﷺ㍿𝔘𐐀\U000e0041\U0001fae0\u1680\u0345"
_PATTERN_SLIPS = (
    ("{1,3}", "{1,4}"),
    ("{1,3}", "+"),
    ("(?i:", "(?:"),
    ("|'ll", ""),
    ("|'d", "|'d|'em"),
    ("'ve|", ""),
    (r"|\s+(?!\S)", ""),
    (r"|\s*[\r\n]+", ""),
    (r"[\r\n]*", ""),
    (r"[\r\n/]*", r"[\r\n]*"),
    (r"\p{L}+", r"[\p{L}\p{M}]+"),
    (r"\p{L}+", r"\p{L}{1,12}"),
    (r"\p{Lt}", ""),
    (r"\p{Lm}", ""),
    (r"|\p{N}|", r"|\p{N}+|"),
    (r" ?\p{N}+", r"\p{N}+"),
    (r" ?[^\s", r"[^\s"),
)
_PATTERN_TEXTS = (
    "we'll I'd they've get'em IT'S WE'LL O'Dell O'Reilly d'Artagnan 'tis 'very 'llama 'Sthe 'them",
    "1234567 10000 2024 1 10 100",
    "a  b   c \n\n d.\n\ne;\n/f !\r\n  the",
    "नमस्ते कि ก็ e\u0301s ǅa aǅ aʰb ラーメン 人々",
    "internationalization characteristically aaaaaaaaaaathe",
)


def obscure_character(copy):
    """Half are known troublemakers. The rest come from blocks that no list of probes covers in full."""
    start, end = copy.pick([(0x1400, 0x1670), (0x4E00, 0x9FA0), (0xA000, 0xA480), (0x20000, 0x2A600)])
    return copy.pick([copy.pick(_OBSCURE), chr(copy.random.randrange(start, end))])


def slip_in_pattern(copy, pattern):
    """The pattern with one alternative changed, and texts for it."""
    old, new = copy.pick(slip for slip in _PATTERN_SLIPS if slip[0] in pattern)
    return pattern.replace(old, new, 1), [*_PATTERN_TEXTS, *" ".join(_PATTERN_TEXTS).split(" ")]


def change_merges(copy, merges, how, vocabulary):
    """Drop, move or repeat one merge in a list of either spelling."""
    require(merges)
    index = copy.random.randrange(len(merges) - 1)
    touched = [merges[index], merges[index + 1]]
    if how == "drop":
        del merges[index]
    elif how == "repeat":
        merges.append(merges[index])
    else:
        place = index + 1 if how == "nudge" else copy.pick([0, len(merges), copy.random.randrange(len(merges))])
        merges.insert(place, merges.pop(index))
    pairs = [each.split(" ") if isinstance(each, str) else each for each in [*touched, *merges]]
    left, right = pairs[0]
    # A merge's rank matters only where a neighbour competes for one of its parts.
    rivals = [one + left + right for one, other in pairs if other == left][:40]
    rivals += [left + right + other for one, other in pairs if one == right][:40]
    return aimed_at([left + right, "".join(pairs[1])], vocabulary) + [
        text for each in rivals for text in aimed_at([each])
    ]


def is_plain(token):
    """Not a marker or a byte-fallback piece."""
    return not re.fullmatch(r"<.+>|\[.+]", token)


def shuffled_keys(copy, value):
    if isinstance(value, list):
        return [shuffled_keys(copy, each) for each in value]
    if isinstance(value, dict):
        return {key: shuffled_keys(copy, value[key]) for key in copy.random.sample(list(value), len(value))}
    return value
