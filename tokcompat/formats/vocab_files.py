"""vocab.txt, and vocab.json with or without merges.txt. These hold a vocabulary, and leave the rest to a class."""

from __future__ import annotations

from collections.abc import Mapping

from tokcompat.core.contract import TOKENIZERS, Algorithm, Contract, Merges, Pair, Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.documents import RESAVE, check_size, decode, line_at, parse_object, reject_accidents
from tokcompat.formats.locate import broken_at

UNSTATED = frozenset({"added", "normalizer", "pre_tokenizer", "decoder", "options", "framing", "length"})
# Unicode's White_Space, which the library trims. Python's own idea of whitespace takes in U+001C to U+001F too.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def load_wordpiece(name: str, data: bytes, path: str) -> Contract:
    # Blank lines take an ID, and of two equal lines the last counts.
    lines = _lines(data, path)
    vocab = {line.rstrip(WHITESPACE): id for id, line in enumerate(lines)}
    check_size(len(vocab), 0, max(vocab.values()), path)
    unknown = _unknown_token(vocab)
    cased = any(token != token.lower() for token in vocab if not token.startswith(("[", "<")))
    return Contract(
        format="vocab.txt",
        library=TOKENIZERS,
        file=name,
        algorithm="WordPiece",
        vocab=vocab,
        token_spot=lambda token: Spot(name, line=vocab[token] + 1),
        options=stand_ins.wordpiece_options(unknown),
        stages=stand_ins.bert(lower_case=not cased),
        unknown=UNSTATED,
        leftovers=lambda: {"trailing whitespace": [line for line in lines if line.removesuffix("\r") not in vocab]},
        data=data,
    )


def load_json(name: str, data: bytes, path: str, merges: Merges | None, language: str | None = None) -> Contract:
    """`language` picks one vocabulary from a file that has one for each."""
    document = parse_object(data, path)
    keys = (language,) if language is not None and isinstance(document.get(language), dict) else ()
    vocab = document[keys[0]] if keys else document
    for token, id in vocab.items():
        if type(id) is not int:
            raise broken_at(f"The ID of {token!r} is not a whole number.", RESAVE, path, data, (*keys, token))
    if not vocab:
        raise BrokenFile("The vocabulary is empty.", RESAVE, path)
    check_size(len(vocab), min(vocab.values()), max(vocab.values()), path)
    algorithm, options, stages, family = _implied(vocab, merges is not None)
    return Contract(
        format="vocab.json",
        library=TOKENIZERS,
        file=name,
        algorithm=algorithm,
        vocab=vocab,
        token_spot=lambda token: Spot(name, (*keys, token)),
        merges=merges,
        options=options,
        stages=stages,
        unknown=UNSTATED | ({"merges"} if algorithm == "BPE" and merges is None else set()),
        leftovers=lambda: (
            {key: value for key, value in document.items() if keys and key != language} | _skipped(merges)
        ),
        family=family,
        data=data,
    )


def load_merges(name: str, data: bytes, path: str) -> Merges:
    pairs: list[Pair] = []
    numbers = []
    for number, line in enumerate(_lines(data, path) if data else [], 1):
        # Real merges start with "#" too.
        if line.startswith("#version"):
            continue
        parts = line.removesuffix("\r").split(" ")
        if len(parts) != 2:
            raise BrokenFile(
                "A merge must be two parts with one space between.", "Correct or remove the line.", path, number
            )
        pairs.append((parts[0], parts[1]))
        numbers.append(number)
    return Merges(data, lambda: pairs, lambda index: Spot(name, line=numbers[index]))


def _skipped(merges: Merges | None) -> dict[str, list[Pair]]:
    """transformers 4 skips the first line and what follows the last newline, and takes any other line for a merge."""
    if merges is None:
        return {}
    first = [] if bytes(merges.raw).startswith(b"#version") else merges.pairs[:1]
    last = [] if bytes(merges.raw).endswith(b"\n") else merges.pairs[-1:]
    headers = [("#version", "")] * bytes(merges.raw).count(b"\n#version")
    return {"lines that transformers 4 misreads": first + last + headers}


def _lines(data: bytes, path: str) -> list[str]:
    reject_accidents(data, path)
    if data.count(b"\0") > 8:
        raise BrokenFile(
            "The file holds binary data, not lines of text.", RESAVE, path, line_at(data, data.find(b"\0"))
        )
    if data.count(b"\r") > 2 * data.count(b"\n") + 1:
        cause = "The lines end in CR alone, so tokenizers reads them as one line."
        raise BrokenFile(cause, "Save the file with LF line ends.", path, 1)
    # Not splitlines(): U+2028 and U+0085 are tokens, not line ends.
    return decode(data, path).removesuffix("\n").split("\n")


def _unknown_token(vocab: Mapping[str, int]) -> str:
    return next((token for token in ("[UNK]", "<unk>") if token in vocab), next(iter(vocab)))


def _implied(
    vocab: Mapping[str, int], merged: bool
) -> tuple[Algorithm, stand_ins.ModelOptions, stand_ins.Stages, str | None]:
    """The pipeline that a vocabulary's own spelling suggests."""
    if ("Ġ" in vocab and "Ċ" in vocab) or (merged and any(token.startswith("Ġ") for token in vocab)):
        suffix = {"end_of_word_suffix": "</w>"} if "a</w>" in vocab else {}
        return "BPE", suffix, stand_ins.byte_level(), None
    words = {"pre_tokenizer": {"type": "WhitespaceSplit"}}
    if merged and "▁" in vocab:
        return "BPE", {}, stand_ins.spaces_as_marks(prefix=True), None
    if merged:
        return (
            "BPE",
            {"end_of_word_suffix": "</w>"} if any(token.endswith("</w>") for token in vocab) else {},
            words,
            None,
        )
    options = {"unk_token": _unknown_token(vocab)}
    if all(len(token) == 1 or token.startswith(("<", "[")) for token in vocab):
        return "WordLevel", options, stand_ins.characters("|" if "|" in vocab else None), "Character"
    return "WordLevel", options, words, None
