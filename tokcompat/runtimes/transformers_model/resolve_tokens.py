"""The roles and added tokens that transformers ends up with, in the order in which it adds them."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from tokcompat.core import limits
from tokcompat.core.contract import GENERIC_CLASS, ROLES, Added, Contract, Spot, Stated
from tokcompat.formats import side_files
from tokcompat.formats.canonical import tables
from tokcompat.formats.canonical.spelling import is_reserved
from tokcompat.formats.side_files import TOKEN_LISTS, TOKEN_MAP, SideFiles, as_special, has_custom_code, text_of

Settings = Mapping[str, Stated]

_IN_PYTHON = ("Wav2Vec2CTCTokenizer", "ByT5Tokenizer")
WITH_SENTINELS = ("T5Tokenizer", "ByT5Tokenizer")


def with_tokens(
    own: Contract, kept: tuple[Added, ...], files: SideFiles, stated: Settings, name: str, v4: bool = False
) -> Contract:
    """`kept` are the tokens that the class starts with, and `stated` its settings with their defaults."""
    roles = _roles(stated, custom_keys=not v4)
    extras = _extra_tokens(files, stated, name, v4, converted=own.format == "SentencePiece")
    special = {token.text for token in (*roles.values(), *(extras if v4 or name in _IN_PYTHON else ()))}
    listed = side_files.listed_tokens(files, own.added, special | {token.text for token in extras})
    # transformers 4 adds a role's token again, with its flags, if it is written as an object and is not listed.
    objects = (each.value for key, each in stated.items() if v4 and key.endswith("_token"))
    again = {text_of(value) for value in objects if isinstance(value, Mapping)} - {token.text for token in listed}
    # A role makes a token special only as the token is added, which an unchanged entry of the file is not.
    present = {token.unplaced() for token in kept}
    listed = [token for token in listed if token.unplaced() not in present]
    declared = {token.text: id for token in listed if (id := token.declared_id) and 0 < id <= limits.HIGHEST_ID}
    honoured = {text: id for text, id in declared.items() if _keeps_id(own, files, name, id) and text not in own.ids}
    if honoured:
        own, kept = _laid_over_slots(own, kept, honoured, listed)
    known = {token.text for token in (*kept, *listed)} - again
    fresh = {token.text: token for token in (*roles.values(), *extras) if token.text not in known}
    tokens = [replace(token, special=True) if token.text in special else token for token in (*listed, *fresh.values())]
    if name == "Wav2Vec2CTCTokenizer":
        # Under split_special_tokens it matches none of them, as tokenizers does with special ones.
        splits_all = "split_special_tokens" in stated and stated["split_special_tokens"].value
        tokens = _long_tokens_matched_whole(
            own, tokens, own.vocab if splits_all else special, text_of(stated["word_delimiter_token"].value)
        )
    if name in (*_IN_PYTHON, "CanineTokenizer"):
        # These classes keep a declared ID, and tokenizers can be given one only through its vocabulary.
        own = replace(own, vocab={**declared, **own.vocab}, token_spot=_or_added(own, listed))
    # IDs that a rank file's settings state are taken as they are.
    fixed = honoured | {token.text: token.id for token in kept if own.library.has_one_pattern}
    size = max(len(own.scores or own.vocab), max(fixed.values(), default=0) + 1)
    return replace(
        own,
        added=tables.numbered([*kept, *tokens], {**own.vocab, **fixed} if fixed else own.vocab, size),
        roles=dict.fromkeys(ROLES) | {role: token.text for role, token in roles.items()},
        extra_special=frozenset(token.text for token in extras),
        unknown=own.unknown - {"added"} if tokens else own.unknown,
    )


def _keeps_id(own: Contract, files: SideFiles, name: str, id: int) -> bool:
    """Whether an added token gets the ID that the config declares. tokenizers would give it the next free one."""
    if has_custom_code(files):
        return not own.format.startswith("tokenizer.json")
    # The generic class renames a BPE model's pieces, and fills the gaps after a rank file's tokens.
    renames = own.format == "SentencePiece" and own.algorithm == "ScoredBPE" and id < len(own.vocab)
    return name == GENERIC_CLASS and (renames or (own.format == "rank file" and id >= len(own.vocab)))


def _laid_over_slots(
    own: Contract, kept: tuple[Added, ...], ids: Mapping[str, int], listed: list[Added]
) -> tuple[Contract, tuple[Added, ...]]:
    """An added token replaces a piece such as [UNUSED_0] that has its ID. With an ordinary piece it shares the ID."""
    holders = {own.tokens[id]: text for text, id in ids.items() if id in own.tokens}
    names = {old: new for old, new in holders.items() if is_reserved(old) or old in own.added_by_text}
    vocab = {names.get(text, text): id for text, id in own.vocab.items()}
    kept = tuple(token for token in kept if token.text not in names)
    return replace(own, vocab=vocab, token_spot=_or_added(own, listed)), kept


def _or_added(own: Contract, tokens: list[Added]) -> Callable[[str], Spot]:
    spots = {token.text: token.spot for token in tokens}
    return lambda text: own.token_spot(text) if text in own.vocab else spots[text]


def _roles(stated: Settings, custom_keys: bool) -> dict[str, Added]:
    keys = [f"{role}_token" for role in ROLES] + [key for key in stated if custom_keys and key.endswith("_token")]
    named = {key: stated[key] for key in keys if key in stated}
    named |= _named_in(stated, "extra_special_tokens")
    # Saving writes this copy of the custom roles, and loading reads it only if the config names none of its own.
    custom = (each for key, each in named.items() if key.removesuffix("_token") not in ROLES)
    if custom_keys and not any(isinstance(each.value, str) for each in custom):
        named |= _named_in(stated, "model_specific_special_tokens")
    return {
        key.removesuffix("_token"): as_special(*each) for key, each in named.items() if text_of(each.value) is not None
    }


def _named_in(stated: Settings, setting: str) -> dict[str, Stated]:
    if setting not in stated or not isinstance(stated[setting].value, Mapping):
        return {}
    table, spot = stated[setting]
    return {key: Stated(value, Spot(spot.file, (*spot.keys, key))) for key, value in table.items()}


def _extra_tokens(files: SideFiles, stated: Settings, name: str, v4: bool, converted: bool) -> list[Added]:
    lists = [
        stated[key]
        for key in TOKEN_LISTS
        if key in stated and isinstance(stated[key].value, list) and stated[key].value
    ][:1]
    in_map = files.get(TOKEN_MAP, {}).get("additional_special_tokens")
    if v4 and isinstance(in_map, list) and "added_tokens_decoder" not in stated:
        lists.append(Stated(in_map, Spot(TOKEN_MAP, ("additional_special_tokens",))))
    tokens = [
        as_special(value, Spot(spot.file, (*spot.keys, index)))
        for values, spot in lists
        for index, value in enumerate(values)
    ]
    # Converting a SentencePiece model discards any sentinels that the map lists.
    counted = [token for token in tokens if not (converted and token.spot.file == TOKEN_MAP)]
    if name in WITH_SENTINELS and not any("<extra_id_" in token.text for token in counted):
        count, spot = stated["extra_ids"]
        tokens += [as_special(f"<extra_id_{index}>", spot) for index in range(count or 0)]
    return tokens


def _long_tokens_matched_whole(
    own: Contract, tokens: list[Added], special: Container[str], delimiter: str | None
) -> list[Added]:
    """wav2vec2 adds every token longer than a character, with the same flags whatever the files say."""
    long = [
        Added(text, -1, own.token_spot(text), special=text in special, lstrip=True, rstrip=True)
        for text in own.vocab
        if len(text) > 1
    ]
    # Of the characters, the word delimiter is special in one release and not in the other, to no effect on text.
    letters = {text for text in own.vocab if len(text) == 1 and text in special and text != delimiter}
    return [*(token for token in tokens if token.text not in own.vocab or token.text in letters), *long]
