"""tokenizer.json, formats 1.0 and 2.0."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from operator import eq, itemgetter
from typing import NamedTuple, TypeVar, cast

import msgspec

from tokcompat.core.contract import TOKENIZERS, Added, Algorithm, Contract, Merges, Numbering, Pair, Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats.canonical import tables
from tokcompat.formats.documents import RESAVE, check_nesting, check_size, invalid_json, repeated, too_deep
from tokcompat.formats.locate import broken_at

# The version goes with the stages, because it says how they are spelled.
STAGES = (
    "version",
    "normalizer",
    "piece_normalizer",
    "pre_tokenizer",
    "post_processor",
    "decoder",
    "truncation",
    "padding",
)
_MERGES_AT_ONCE = 4096
Shape = TypeVar("Shape")
_Members = dict[str, msgspec.Raw]
# One pass over the file finds the members of its sections, and leaves the vocabulary and the merges unparsed.
_Sections = dict[str, _Members | list[Json] | str | int | float | bool | None]


class _SpelledScore(msgspec.Struct, array_like=True, gc=False):
    piece: msgspec.Raw
    score: Json


class Vocabulary(NamedTuple):
    """A model's "vocab", as written and as parsed."""

    raw: msgspec.Raw
    ids: dict[str, int]
    scores: list[float] | None
    # Unigram's, by ID.
    pieces: list[str]
    numberings: dict[int, Numbering]
    digits: Callable[[], Sequence[str]]


def load(name: str, data: bytes, path: str, parsed: list[Vocabulary] | None = None) -> Contract:
    """`parsed` holds the vocabularies of earlier files, and gains this one's. Equal ones are kept once."""
    try:
        return _load(name, data, path, [] if parsed is None else parsed)
    except RecursionError:
        raise too_deep(path) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise invalid_json(data, path, str(error)) from None


def _load(name: str, data: bytes, path: str, parsed: list[Vocabulary]) -> Contract:
    sections = msgspec.json.decode(data, type=_Sections)
    if "model" not in sections:
        raise BrokenFile('There is no "model", so this is not a whole tokenizer.json.', RESAVE, path)
    model = sections.pop("model")
    if not isinstance(model, dict):
        raise broken_at("model has the wrong shape: it is no object.", RESAVE, path, data, ("model",))
    if "vocab" not in model:
        raise broken_at('The model has no "vocab".', RESAVE, path, data, ("model",))
    raw_vocab, raw_merges = model.pop("vocab"), model.pop("merges", None)
    around_model = {key: _decoded(section) for key, section in sections.items()}
    top, options = dict(around_model), _decoded(model)
    check_nesting([top, options], path)

    listed = bytes(memoryview(raw_vocab)[:1]) == b"["
    algorithm = _algorithm(options.pop("type", None), options, listed, raw_merges is not None, data, path)
    has_scores = algorithm == "Unigram"
    _, vocab, scores, pieces, numberings, digits = _shared_vocabulary(raw_vocab, has_scores, data, path, parsed)
    if has_scores:
        # The unknown token goes by its text, so that it stays the same when it moves.
        unk_id = options.pop("unk_id", None)
        options["unk_token"] = pieces[unk_id] if isinstance(unk_id, int) and 0 <= unk_id < len(pieces) else None
    for key in ("unk_token", "continuing_subword_prefix", "end_of_word_suffix"):
        if not isinstance(options.get(key), str | None):
            raise broken_at(f"The model's {key} must be a string or null.", RESAVE, path, data, ("model", key))

    merges = None
    if algorithm == "BPE" and raw_merges is not None:
        merges = Merges(
            memoryview(raw_merges),
            partial(_pairs, raw_merges, data, path),
            lambda i: Spot(name, ("model", "merges", i)),
        )
    entries = top.pop("added_tokens", None) or []
    tokens = tables.numbered(_added(entries, name, data, path), vocab, len(scores or vocab))
    stated_roles = top.pop("role_to_token", None)
    roles = (
        {key.removesuffix("_token"): str(text) for key, text in stated_roles.items()}
        if isinstance(stated_roles, dict)
        else {}
    )
    return Contract(
        format="tokenizer.json 2.0" if top.get("version") == "2.0" else "tokenizer.json",
        library=TOKENIZERS,
        file=name,
        algorithm=algorithm,
        vocab=vocab,
        token_spot=lambda token: Spot(name, ("model", "vocab", vocab[token] if listed else token)),
        added=tokens,
        merges=merges,
        scores=scores,
        score_digits=digits,
        options=options,
        stages={stage: top.get(stage) for stage in STAGES},
        roles={"unk": options["unk_token"], **roles} if options.get("unk_token") else roles,
        extras={key: value for key, value in top.items() if key not in STAGES} | _unknown_fields(entries),
        leftovers=lambda: {
            "merges": msgspec.json.decode(raw_merges) if raw_merges and not merges else None,
            "repeated tokens": [(*entry, scores[entry[0]]) for entry in repeated(pieces)]
            if scores and len(vocab) < len(pieces)
            else [],
        },
        around_model=around_model,
        data=data,
        # Dropout makes encodings random, so the library is given the file without it.
        verbatim=not options.get("dropout"),
        numberings=numberings,
    )


def _decoded(section: object) -> Json:
    return {key: msgspec.json.decode(raw) for key, raw in section.items()} if isinstance(section, dict) else section


def _shared_vocabulary(
    raw: msgspec.Raw, has_scores: bool, data: bytes, path: str, parsed: list[Vocabulary]
) -> Vocabulary:
    alike = [each for each in parsed if (each.scores is not None) == has_scores]
    for each in alike:
        if each.raw == raw:
            return each
    fresh = _vocabulary(raw, has_scores, data, path)
    for each in alike:
        in_same_order = len(each.ids) == len(fresh.ids) and all(map(eq, each.ids.items(), fresh.ids.items()))
        if in_same_order and (each.scores, each.pieces) == (fresh.scores, fresh.pieces):
            return each._replace(digits=fresh.digits)
    parsed.append(fresh)
    return fresh


def _vocabulary(raw: msgspec.Raw, has_scores: bool, data: bytes, path: str) -> Vocabulary:
    if has_scores:
        rows = _typed(raw, list[tuple[str, float]], ("model", "vocab"), data, path)
        pieces, scores = list(map(itemgetter(0), rows)), list(map(itemgetter(1), rows))
        ids = dict(zip(pieces, range(len(pieces)), strict=True))
    else:
        pieces, scores = [], None
        ids = _typed(raw, dict[str, int], ("model", "vocab"), data, path)
    check_size(len(ids), min(ids.values(), default=0), max(ids.values(), default=0), path)
    return Vocabulary(raw, ids, scores, pieces, {}, cache(partial(_digits, raw)) if has_scores else tuple)


def _digits(raw: msgspec.Raw) -> list[str]:
    return [str(row.score) for row in msgspec.json.Decoder(list[_SpelledScore], float_hook=str).decode(raw)]


def _typed(raw: msgspec.Raw, shape: type[Shape], keys: tuple[str, ...], data: bytes, path: str) -> Shape:
    try:
        return msgspec.json.decode(raw, type=shape)
    except msgspec.ValidationError as error:
        complaint = str(error).partition(" - at ")[0].replace("`", "")
        raise broken_at(f"{'.'.join(keys)} has the wrong shape: {complaint}.", RESAVE, path, data, keys) from None


def _algorithm(stated: object, options: JsonObject, listed: bool, merges: bool, data: bytes, path: str) -> Algorithm:
    if stated in ("BPE", "Unigram", "WordPiece", "WordLevel"):
        return stated
    if stated is not None:
        cause = f"The model type {stated!r} is not BPE, Unigram, WordPiece or WordLevel."
        raise broken_at(cause, RESAVE, path, data, ("model", "type"))
    if listed or merges:
        return "Unigram" if listed else "BPE"
    return "WordPiece" if {"continuing_subword_prefix", "max_input_chars_per_word"} & options.keys() else "WordLevel"


def _pairs(raw: msgspec.Raw, data: bytes, path: str) -> Iterator[Pair]:
    items = _typed(raw, list[msgspec.Raw], ("model", "merges"), data, path)
    starts = range(0, len(items), _MERGES_AT_ONCE)
    return chain.from_iterable(_some_pairs(items[at : at + _MERGES_AT_ONCE], at, data, path) for at in starts)


def _some_pairs(items: list[msgspec.Raw], start: int, data: bytes, path: str) -> list[Pair]:
    raw = msgspec.Raw(msgspec.json.encode(items))
    merges = _typed(raw, list[str | tuple[str, str]], ("model", "merges"), data, path)
    if str not in set(map(type, merges)):
        return cast(list[Pair], merges)
    pairs = []
    for index, merge in enumerate(merges, start):
        if isinstance(merge, str) and merge.startswith("#version"):
            continue
        parts = merge.split(" ") if isinstance(merge, str) else merge
        if len(parts) != 2:
            raise broken_at("A merge must have two parts.", RESAVE, path, data, ("model", "merges", index))
        pairs.append((parts[0], parts[1]))
    return pairs


def _added(entries: Json, name: str, data: bytes, path: str) -> list[Added]:
    tokens = []
    for index, entry in enumerate(entries if isinstance(entries, list) else [None]):
        keys = ("added_tokens", index)
        if not (isinstance(entry, dict) and isinstance(entry.get("content"), str) and isinstance(entry.get("id"), int)):
            raise broken_at('Each added token needs a "content" and an "id".', RESAVE, path, data, keys)
        tokens.append(tables.from_entry(entry, Spot(name, (*keys, "content")), entry["id"]))
    return tokens


def _unknown_fields(entries: list[dict[str, Json]]) -> dict[str, Json]:
    known = {"id", "content", *tables.FLAGS}
    return {f"{key} of {entry['content']}": entry[key] for entry in entries for key in entry.keys() - known}
