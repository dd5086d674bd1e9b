"""A folder as transformers resolves it: class defaults, side files, and the settings that override the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from tokcompat.core import limits
from tokcompat.core.contract import GENERIC_CLASS, ROLES, TOKENIZERS, Added, Algorithm, Contract, Reader, Spot, Stated
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats import side_files
from tokcompat.formats.canonical import framing, stand_ins, tables
from tokcompat.formats.canonical.framing import added_bos_and_eos
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.canonical.spelling import ALPHABET, is_reserved
from tokcompat.formats.side_files import (
    CONFIG,
    MODEL_CONFIG,
    TOKEN_LISTS,
    TOKEN_MAP,
    SideFiles,
    as_special,
    has_custom_code,
    text_of,
)
from tokcompat.formats.vocab_files import UNSTATED
from tokcompat.runtimes.transformers_model import classes
from tokcompat.runtimes.transformers_model.recipes import RECIPES, recipe_for

_V5 = Reader("transformers")
# For a class whose pipeline is not known, so that the file's own stands in for it.
_V5_APPROXIMATELY = Reader("transformers", caveat="In the file's own pipeline")
_V4 = Reader("transformers 4", is_past=True)
# Classes of transformers 4 that rebuild the post-processor, and whether they add BOS unless told otherwise.
_V4_ADDS_BOS = {
    "LlamaTokenizer": True,
    "CodeLlamaTokenizer": True,
    "GemmaTokenizer": True,
    "CohereTokenizer": True,
    "GPTNeoXTokenizer": False,
}


Settings = Mapping[str, Stated]

_IN_PYTHON = ("Wav2Vec2CTCTokenizer", "ByT5Tokenizer")
WITH_SENTINELS = ("T5Tokenizer", "ByT5Tokenizer")


def in_v5(own: Contract, files: SideFiles, settings: Settings, name: str) -> Contract:
    from_json = own.format.startswith("tokenizer.json")
    own = _as_the_class_takes_it(own, name)
    recipe = recipe_for(name, own)
    stated = _with_defaults(settings, name, own)
    values = {
        key: text_of(each.value) if key.endswith("_token") and isinstance(each.value, Mapping) else each.value
        for key, each in stated.items()
    }
    if from_json:
        values = {key: value for key, value in values.items() if key not in ("add_bos_token", "add_eos_token")}
    if recipe and own.library.has_typed_pieces:
        own = _converted(own, name, values)
    # Any class but the generic one starts from the bare vocabulary, so a token listed only in the file can vanish.
    rebuilt = name != GENERIC_CLASS and own.format == "tokenizer.json" and not has_custom_code(files)
    kept = () if rebuilt else own.added
    view = _with_tokens(own, kept, files, stated, name)
    if recipe:
        options, stages = recipe.build(values, own)
        view = replace(view, options=options, stages={**own.stages, **stages}, unknown=frozenset())
    if recipe and recipe.frame:
        frame = recipe.frame(values, {token.text: token.id for token in view.added} | dict(view.role_ids))
    else:
        frame = own.stages.get("post_processor") or added_bos_and_eos(values, view.role_ids)
    # Release 5 applies another word delimiter to decoding only.
    is_exact = (recipe or (name == GENERIC_CLASS and from_json)) and values.get("word_delimiter_token", "|") == "|"
    return view.edited(
        stages={**view.stages, "post_processor": frame} if own.format != "tokenizer.json 2.0" else view.stages,
        unknown=view.unknown - {"framing", "length"},
        # Such a class parses the scores in Python, to the nearest float.
        score_digits=tuple if rebuilt else own.score_digits,
        reader=_V5 if is_exact else _V5_APPROXIMATELY,
        upper_case=name == "Wav2Vec2CTCTokenizer" and bool(values.get("do_lower_case")),
        clean_up=bool(values.get("clean_up_tokenization_spaces")) and not own.algorithm.endswith("BPE"),
        split_special=bool(values.get("split_special_tokens")),
    )


def in_v4(own: Contract, v5: Contract, files: SideFiles, settings: Settings) -> Contract:
    """The settings that transformers 4 obeys, written into the file's stages, since fingerprints hold that form."""
    name = classes.in_v4(files)
    stated = _with_defaults(settings, name, own)
    values = {key: each.value for key, each in stated.items()}
    view = v5
    if own.format == "tokenizer.json":
        view = replace(_with_tokens(own, own.added, files, stated, name, v4=True), stages=_patched(own, name, values))
    stages = view.stages
    if name in _V4_ADDS_BOS:
        stages = {
            **stages,
            "post_processor": added_bos_and_eos({"add_bos_token": _V4_ADDS_BOS[name], **values}, view.role_ids),
        }
    return view.edited(
        stages=stages,
        reader=_V4,
        clean_up=bool(values.get("clean_up_tokenization_spaces")),
        split_special=v5.split_special,
    )


def _as_the_class_takes_it(own: Contract, name: str) -> Contract:
    if own.format == "tokenizer.json 2.0" and name in RECIPES:
        # Recipes are written in format 1.0, and keep little of the file's pipeline but its post-processor.
        frame = framing.framing(own)
        kept_stages = {
            "version": "1.0",
            "piece_normalizer": None,
            "post_processor": framing.template(frame["single"], frame["pair"]),
        }
        own = replace(own, format="tokenizer.json", stages={**own.stages, **kept_stages})
    wanted = RECIPES[name].algorithms[0] if name in RECIPES else None
    if own.format == "tokenizer.json" and wanted in ("BPE", "WordPiece") and wanted != own.algorithm:
        # The class runs its own algorithm on whatever vocabulary it finds.
        own = replace(own, algorithm="BPE" if wanted == "BPE" else "WordPiece", merges=None, scores=None)
    return own


def _with_defaults(settings: Settings, name: str, own: Contract) -> dict[str, Stated]:
    """An explicit null cancels a default."""
    defaults = dict(classes.defaults(name))
    if name == GENERIC_CLASS and own.format != "tokenizer.json":
        defaults |= {f"{role}_token": text for role, text in own.roles.items()}
    if padding := own.stage("padding"):
        defaults.setdefault("pad_token", padding.get("pad_token"))
    return {key: Stated(value, Spot(CONFIG)) for key, value in defaults.items()} | dict(settings)


def _converted(own: Contract, name: str, values: JsonObject) -> Contract:
    """A SentencePiece model as transformers converts it, with the IDs that each class lays around its pieces."""
    pieces = list(zip(own.vocab, own.scores or (), strict=True))
    if name == "XLMRobertaTokenizer":
        first = [(str(values[f"{role}_token"]), 0.0) for role in ("bos", "pad", "eos", "unk")]
        pieces = [*first, *pieces[3:], (str(values["mask_token"]), 0.0)]
    elif name == "T5Tokenizer":
        pieces += [(f"<extra_id_{index}>", 0.0) for index in reversed(range(values["extra_ids"] or 0))]
    vocab = {text: id for id, (text, _) in enumerate(pieces)}
    bpe = own.algorithm == "ScoredBPE"
    return own.edited(
        library=TOKENIZERS,
        algorithm="RankedBPE" if bpe else "Unigram",
        vocab=vocab,
        scores=[score for _, score in pieces],
        piece_types={},
        added=tuple(
            replace(token, id=vocab[token.text], matched=True)
            for token in own.added
            if token.text in vocab and (bpe or token.special)
        ),
    )


def _patched(own: Contract, name: str, values: JsonObject) -> stand_ins.Stages:
    stages = dict(own.stages)
    normalizer, pre_tokenizer = own.stage("normalizer"), own.stage("pre_tokenizer")
    prefix = values.get("add_prefix_space")
    if name in ("BertTokenizer", "DistilBertTokenizer") and normalizer.get("type") == "BertNormalizer":
        stages["normalizer"] = {
            **normalizer,
            "lowercase": bool(values["do_lower_case"]),
            "strip_accents": values.get("strip_accents"),
            "handle_chinese_chars": bool(values["tokenize_chinese_chars"]),
        }
    if pre_tokenizer.get("type") == "ByteLevel":
        stages["pre_tokenizer"] = {**pre_tokenizer, "add_prefix_space": bool(prefix)}
    elif name in ("T5Tokenizer", "LlamaTokenizer") and prefix is not None:
        # These classes then rebuild the pipeline from the .model file, and only then obey `legacy`.
        scheme = "never" if not prefix else "first" if values.get("legacy") is False else "always"
        steps = [
            stand_ins.metaspace(scheme, step.get("split") is not False) if step["type"] == "Metaspace" else step
            for step in flatten(pre_tokenizer)
        ]
        stages["pre_tokenizer"] = stand_ins.sequence("pretokenizers", *steps) if steps else None
        if not prefix and normalizer:
            stages["normalizer"] = stand_ins.sequence(
                "normalizers", *(step for step in flatten(normalizer) if step["type"] != "Prepend")
            )
    return stages


def _with_tokens(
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


def without_files(files: SideFiles, settings: Mapping[str, Stated]) -> Contract | None:
    """The tokenizer of a class that has no vocabulary file: its IDs are bytes or code points, or its code decides."""
    name = classes.in_v5(files, byte_level=False)
    file = CONFIG if CONFIG in files else MODEL_CONFIG

    def contract(format: str, algorithm: Algorithm, vocab: dict[str, int], **rest: Json) -> Contract:
        return Contract(format, TOKENIZERS, file, algorithm, vocab, lambda _: Spot(file), **rest)

    if has_custom_code(files):
        return contract(
            "custom code",
            "WordLevel",
            {"": 0},
            options={"unk_token": ""},
            unknown=UNSTATED | {"vocabulary"},
            family="Custom",
        )
    if name == "ByT5Tokenizer":
        keys = ("pad_token", "eos_token", "unk_token")
        first = [(key in settings and text_of(settings[key].value)) or classes.defaults(name)[key] for key in keys]
        # The config's list of added tokens, where there is one, has the last word on these three IDs.
        listed = files.get(CONFIG, {}).get("added_tokens_decoder", {})
        first = [text_of(listed.get(str(id))) or text for id, text in enumerate(first)]
        stages = {**stand_ins.byte_level(), "pre_tokenizer": stand_ins.byte_level_step(use_regex=False)}
        vocab = {token: id for id, token in enumerate([*first, *ALPHABET])}
        return contract("bytes", "BPE", vocab, stages=stages, unknown=UNSTATED, family="Byte")
    if name == "CanineTokenizer":
        vocab = {chr(code): code for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF}
        return contract(
            "code points",
            "WordLevel",
            vocab,
            options={"unk_token": "\0"},
            stages=stand_ins.characters(),
            unknown=UNSTATED,
            family="Character",
        )
    return None
