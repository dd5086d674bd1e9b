"""vocab.txt, vocab.json with merges.txt, and character vocabularies."""

from tests.mutation.edits.choices import change_merges, is_plain, shuffled_keys
from tests.mutation.edits.registry import breaking, conditional, respelling
from tests.mutation.spelling import aimed_at


def _lines(copy, name):
    return copy[name].replace("\r\n", "\n").removesuffix("\n").split("\n")


def _write(copy, name, lines):
    copy[name] = "".join(f"{line}\n" for line in lines)


def _plain_places(lines):
    return [place for place, line in enumerate(lines) if is_plain(line)]


@breaking("lines")
def swap_lines(copy):
    lines = _lines(copy, "vocab.txt")
    one, other = copy.pick_two(_plain_places(lines))
    lines[one], lines[other] = lines[other], lines[one]
    _write(copy, "vocab.txt", lines)
    return aimed_at([lines[one], lines[other]])


@breaking("lines")
def insert_line(copy):
    lines = _lines(copy, "vocab.txt")
    lines.insert(copy.pick(_plain_places(lines)), copy.pick(["", "qzq", "=======", "a\u2028b"]))
    _write(copy, "vocab.txt", lines)


@breaking("lines")
def delete_line(copy):
    lines = _lines(copy, "vocab.txt")
    token = lines.pop(copy.pick(_plain_places(lines)))
    _write(copy, "vocab.txt", lines)
    return aimed_at([token])


@breaking("lines")
def repeat_line_at_the_end(copy):
    lines = _lines(copy, "vocab.txt")
    token = lines[copy.pick(_plain_places(lines))]
    _write(copy, "vocab.txt", [*lines, token])
    return aimed_at([token])


@conditional("lines")
def append_line(copy):
    token = copy.pick(["zzyzx", "##zzyzx", "thethe"])
    _write(copy, "vocab.txt", [*_lines(copy, "vocab.txt"), token])
    return aimed_at([token])


@respelling("lines")
def change_line_endings(copy):
    ending = copy.pick(["\r\n", " \n", "\n"])
    copy["vocab.txt"] = ending.join(_lines(copy, "vocab.txt")) + copy.pick(["", ending])


@breaking("merges", "characters")
def swap_vocabulary_ids(copy):
    vocab = copy["vocab.json"]
    one, other = copy.pick_two([token for token in vocab if is_plain(token)])
    vocab[one], vocab[other] = vocab[other], vocab[one]
    return aimed_at([one, other])


@conditional("merges", "characters")
def append_to_vocabulary(copy):
    vocab, token = copy["vocab.json"], copy.pick("ЖЯΩ")
    vocab.setdefault(token, max(vocab.values()) + 1)
    return aimed_at([token])


@breaking("characters")
def replace_character(copy):
    vocab = copy["vocab.json"]
    token = copy.pick(token for token in vocab if token.isupper())
    vocab[token.lower()] = vocab.pop(token)
    return aimed_at([token, token.lower()])


@breaking("characters", once=True)
def change_word_delimiter(copy):
    copy.config["word_delimiter_token"] = "'"


@respelling("merges", "characters")
def reformat_vocabulary(copy):
    copy["vocab.json"] = shuffled_keys(copy, copy["vocab.json"])
    copy.layout = {"indent": 1}


def _merge_edit(copy, how):
    lines = [line for line in _lines(copy, "merges.txt") if not line.startswith("#version")]
    texts = change_merges(copy, lines, how, copy["vocab.json"])
    _write(copy, "merges.txt", ["#version: 0.2", *lines])
    return texts


@breaking("merges")
def drop_merge_line(copy):
    return _merge_edit(copy, "drop")


@breaking("merges")
def move_merge_line(copy):
    return _merge_edit(copy, copy.pick(["move", "nudge", "repeat"]))


@respelling("merges", once=True)
def change_merge_line_endings(copy):
    copy["merges.txt"] = "\r\n".join(["#version: 0.2 - saved again", *_lines(copy, "merges.txt")[1:], ""])
