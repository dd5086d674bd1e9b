"""A folder as transformers resolves it: class defaults, side files, and the settings that override the pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tokcompat.core.contract import GENERIC_CLASS, TOKENIZERS, Contract, Reader, Spot, Stated
from tokcompat.core.json_types import JsonObject
from tokcompat.formats.canonical import framing, stand_ins
from tokcompat.formats.canonical.framing import added_bos_and_eos
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.side_files import CONFIG, SideFiles, has_custom_code, text_of
from tokcompat.runtimes.transformers_model import classes
from tokcompat.runtimes.transformers_model.recipes import RECIPES, recipe_for
from tokcompat.runtimes.transformers_model.resolve_tokens import Settings, with_tokens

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
    view = with_tokens(own, kept, files, stated, name)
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
        view = replace(with_tokens(own, own.added, files, stated, name, v4=True), stages=_patched(own, name, values))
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
