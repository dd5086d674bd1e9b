"""A folder as transformers resolves it: class defaults, side files, and the settings that override the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tokcompat import limits
from tokcompat.contract import ROLES, Added, Contract, Spot, Stated
from tokcompat.formats import added, classes, components, framing, side_files
from tokcompat.formats.pipeline import flatten
from tokcompat.formats.recipes import RECIPES, added_bos_and_eos, recipe_for
from tokcompat.formats.side_files import CONFIG, TOKEN_LISTS, TOKEN_MAP, SideFiles, as_special, text_of

Settings = Mapping[str, Stated]

# Classes of transformers 4 that rebuild the post-processor, and whether they add BOS unless told otherwise.
_V4_ADDS_BOS = {
    "LlamaTokenizer": True,
    "CodeLlamaTokenizer": True,
    "GemmaTokenizer": True,
    "CohereTokenizer": True,
    "GPTNeoXTokenizer": False,
}
_IN_PYTHON = ("Wav2Vec2CTCTokenizer", "ByT5Tokenizer")
_WITH_SENTINELS = ("T5Tokenizer", "ByT5Tokenizer")


def in_v5(own: Contract, files: SideFiles, settings: Settings, name: str) -> Contract:
    from_json = own.format.startswith("tokenizer.json")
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
    recipe = recipe_for(name, own)
    stated = _with_defaults(settings, name, own)
    values = {
        key: text_of(each.value) if key.endswith("_token") and isinstance(each.value, Mapping) else each.value
        for key, each in stated.items()
    }
    if from_json:
        values = {key: value for key, value in values.items() if key not in ("add_bos_token", "add_eos_token")}
    if recipe and own.library == "sentencepiece":
        own = _converted(own, name, values)
    # Any class but the generic one starts from the bare vocabulary, so a token listed only in the file can vanish.
    rebuilt = name != classes.GENERIC and own.format == "tokenizer.json" and not classes.has_custom_code(files)
    kept = () if rebuilt else own.added
    view = _with_tokens(own, kept, files, stated, name)
    if recipe:
        options, stages = recipe.build(values, own)
        view = replace(view, options=options, stages={**own.stages, **stages}, unknown=frozenset())
    role_ids = dict(view.role_ids)
    if recipe and recipe.frame:
        frame = recipe.frame(values, {token.text: token.id for token in view.added} | role_ids)
    else:
        frame = own.stages.get("post_processor") or added_bos_and_eos(values, role_ids)
    return view.edited(
        stages={**view.stages, "post_processor": frame} if own.format != "tokenizer.json 2.0" else view.stages,
        unknown=view.unknown - {"framing", "length"},
        transformers=5,
        # Release 5 applies another word delimiter to decoding only.
        approximate=not (recipe or (name == classes.GENERIC and from_json))
        or values.get("word_delimiter_token", "|") != "|",
        upper_case=name == "Wav2Vec2CTCTokenizer" and bool(values.get("do_lower_case")),
        clean_up=bool(values.get("clean_up_tokenization_spaces")) and not own.algorithm.endswith("BPE"),
        split_special=bool(values.get("split_special_tokens")),
    )


def in_v4(own: Contract, v5: Contract, files: SideFiles, settings: Settings) -> Contract:
    """transformers 4 runs the file's own pipeline, and patches a few settings into it."""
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
        transformers=4,
        clean_up=bool(values.get("clean_up_tokenization_spaces")),
        split_special=v5.split_special,
    )


def _with_defaults(settings: Settings, name: str, own: Contract) -> dict[str, Stated]:
    """An explicit null cancels a default."""
    defaults = dict(classes.defaults(name))
    if name == classes.GENERIC and own.format != "tokenizer.json":
        defaults |= {f"{role}_token": text for role, text in own.roles.items()}
    if padding := own.stage("padding"):
        defaults.setdefault("pad_token", padding.get("pad_token"))
    return {key: Stated(value, Spot(CONFIG)) for key, value in defaults.items()} | dict(settings)


def _with_tokens(
    own: Contract, kept: tuple[Added, ...], files: SideFiles, stated: Settings, name: str, v4: bool = False
) -> Contract:
    roles = _roles(stated, custom_keys=not v4)
    extras = _extra_tokens(files, stated, name, v4)
    special = {token.text for token in (*roles.values(), *(extras if v4 else ()))}
    listed = side_files.listed_tokens(files, own.added, special | {token.text for token in extras})
    # A role makes a token special only as the token is added, which an unchanged entry of the file is not.
    present = {token.unplaced() for token in kept}
    listed = [token for token in listed if token.unplaced() not in present]
    known = {token.text for token in (*kept, *listed)}
    fresh = {token.text: token for token in (*roles.values(), *extras) if token.text not in known}
    tokens = [replace(token, special=True) if token.text in special else token for token in (*listed, *fresh.values())]
    if name == "Wav2Vec2CTCTokenizer":
        tokens = _long_tokens_matched_whole(own, tokens)
    if name in _IN_PYTHON:
        # These classes keep a declared ID, and tokenizers can be given one only through its vocabulary.
        declared = {token.text: id for token in listed if (id := token.declared_id) and 0 < id <= limits.HIGHEST_ID}
        own = replace(own, vocab={**declared, **own.vocab}, token_spot=_or_added(own, listed))
    # IDs that a rank file's settings state are taken as they are.
    fixed = {token.text: token.id for token in kept} if own.library == "tiktoken" else {}
    size = max(len(own.scores or own.vocab), max(fixed.values(), default=0) + 1)
    return replace(
        own,
        added=added.numbered([*kept, *tokens], {**own.vocab, **fixed} if fixed else own.vocab, size),
        roles=dict.fromkeys(ROLES) | {role: token.text for role, token in roles.items()},
        unknown=own.unknown - {"added"} if tokens else own.unknown,
    )


def _or_added(own: Contract, tokens: list[Added]) -> Callable[[str], Spot]:
    spots = {token.text: token.spot for token in tokens}
    return lambda text: own.token_spot(text) if text in own.vocab else spots[text]


def _roles(stated: Settings, custom_keys: bool) -> dict[str, Added]:
    keys = [f"{role}_token" for role in ROLES] + [key for key in stated if custom_keys and key.endswith("_token")]
    named = {key: stated[key] for key in keys if key in stated}
    if "extra_special_tokens" in stated and isinstance(stated["extra_special_tokens"].value, Mapping):
        table, spot = stated["extra_special_tokens"]
        named |= {key: Stated(value, Spot(spot.file, (*spot.keys, key))) for key, value in table.items()}
    return {
        key.removesuffix("_token"): as_special(*each) for key, each in named.items() if text_of(each.value) is not None
    }


def _extra_tokens(files: SideFiles, stated: Settings, name: str, v4: bool) -> list[Added]:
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
    if name in _WITH_SENTINELS and not any("<extra_id_" in token.text for token in tokens):
        count, spot = stated["extra_ids"]
        tokens += [as_special(f"<extra_id_{index}>", spot) for index in range(count or 0)]
    return tokens


def _long_tokens_matched_whole(own: Contract, tokens: list[Added]) -> list[Added]:
    """wav2vec2 adds every token longer than a character, with the same flags whatever the files say."""
    long = [
        Added(text, -1, own.token_spot(text), special=True, lstrip=True, rstrip=True)
        for text in own.vocab
        if len(text) > 1
    ]
    return [*(token for token in tokens if token.text not in own.vocab), *long]


def _converted(own: Contract, name: str, values: Mapping[str, Any]) -> Contract:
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
        library="tokenizers",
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


def _patched(own: Contract, name: str, values: Mapping[str, Any]) -> dict[str, Any]:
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
            components.metaspace(scheme, step.get("split") is not False) if step["type"] == "Metaspace" else step
            for step in flatten(pre_tokenizer)
        ]
        stages["pre_tokenizer"] = components.sequence("pretokenizers", *steps) if steps else None
        if not prefix and normalizer:
            stages["normalizer"] = components.sequence(
                "normalizers", *(step for step in flatten(normalizer) if step["type"] != "Prepend")
            )
    return stages
