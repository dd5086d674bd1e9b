"""The pipelines that transformers 5 builds from class code, in place of the one in the file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tokcompat.core.contract import Contract
from tokcompat.core.json_types import JsonObject
from tokcompat.formats.canonical import framing, stand_ins
from tokcompat.formats.canonical.framing import added_bos_and_eos
from tokcompat.formats.canonical.pipeline import Step, flatten
from tokcompat.formats.canonical.stand_ins import ModelOptions, Stages
from tokcompat.runtimes.transformers_model import facts

Values = JsonObject
Ids = Mapping[str, int]
Pipeline = tuple[ModelOptions, Stages]
Builder = Callable[[Values, Contract], Pipeline]
_BPE = ("BPE", "ScoredBPE")
_QWEN35 = stand_ins.QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")


class Recipe(NamedTuple):
    # The algorithms whose vocabulary the class can take.
    algorithms: tuple[str, ...]
    # The model's options and the stages, from the class's settings and the file.
    build: Builder
    # The post-processor, from the settings and the roles' IDs. None keeps the file's.
    frame: Callable[[Values, Ids], Step] | None = None


def _bert(values: Values, _: Contract) -> Pipeline:
    stages = stand_ins.bert(
        bool(values["do_lower_case"]), values.get("strip_accents"), bool(values["tokenize_chinese_chars"])
    )
    return stand_ins.wordpiece_options(values["unk_token"]), stages


def _byte_level(normalizer: str | None = None, pattern: str | None = None) -> Builder:
    def build(values: Values, _: Contract) -> Pipeline:
        stages = stand_ins.byte_level(bool(values.get("add_prefix_space")), pattern)
        return {}, {**stages, "normalizer": {"type": normalizer} if normalizer else None}

    return build


def _unigram(unknown_id: int, obeys_prefix: bool) -> Builder:
    def build(values: Values, own: Contract) -> Pipeline:
        maps = (step.get("precompiled_charsmap") for step in flatten(own.stages.get("normalizer")))
        prefix = bool(values.get("add_prefix_space")) or not obeys_prefix
        unknown = next((token for token, id in own.vocab.items() if id == unknown_id), None)
        return {"unk_token": unknown}, stand_ins.marked_words(next(filter(None, maps), None), prefix)

    return build


def _llama(values: Values, _: Contract) -> Pipeline:
    prefix = values.get("add_prefix_space") is not False
    scheme = "never" if not prefix else "always" if values["legacy"] else "first"
    stages = {
        **stand_ins.spaces_as_marks(prefix),
        "normalizer": None,
        "pre_tokenizer": stand_ins.metaspace(scheme, split=False),
    }
    return {"fuse_unk": True, "byte_fallback": True}, stages


def _gemma(values: Values, _: Contract) -> Pipeline:
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
    options = {"fuse_unk": True, "byte_fallback": True, "unk_token": str(values["unk_token"])}
    return options, {**stand_ins.spaces_as_marks(prefix=False), "pre_tokenizer": split}


def _characters(values: Values, _: Contract) -> Pipeline:
    stages = stand_ins.characters(str(values["word_delimiter_token"]), values["pad_token"])
    return {"unk_token": str(values["unk_token"])}, stages


def _as_loaded(_: Values, own: Contract) -> Pipeline:
    return dict(own.options), dict(own.stages)


def _bert_frame(_: Values, ids: Ids) -> Step:
    return framing.template(*framing.like_bert(ids.get("cls", 2), ids.get("sep", 3)))


def _roberta_frame(values: Values, ids: Ids) -> Step:
    return {
        "type": "RobertaProcessing",
        "sep": [str(values["sep_token"]), ids.get("sep", 2)],
        "cls": [str(values["cls_token"]), ids.get("cls", 0)],
        "trim_offsets": bool(values["trim_offsets"]),
        "add_prefix_space": bool(values["add_prefix_space"]),
    }


def _xlm_roberta_frame(_: Values, ids: Ids) -> Step:
    return framing.template(*framing.like_roberta(ids.get("bos", 0), ids.get("eos", 2)))


def _t5_frame(_: Values, ids: Ids) -> Step:
    single, pair = framing.around([], [ids.get("eos", 1)])
    return framing.template(single, [(item, 0) for item, _ in pair])


def _whisper_frame(values: Values, ids: Ids) -> Step:
    unknown = ids.get("unk", 0)
    before = [ids.get("<|startoftranscript|>", unknown)]
    language = facts()["whisper_languages"].get(str(values.get("language")).lower())
    before += [] if language is None else [before[0] + 1 + language]
    before += [ids.get(f"<|{values['task']}|>", unknown)] if values.get("task") else []
    before += [] if values["predict_timestamps"] else [ids.get("<|notimestamps|>", unknown)]
    start, end = framing.around(before, [])[0], ids.get("eos", unknown)
    return framing.template([*start, (end, 0)], [*start, ("B", 1), (end, 1)])


_BERT = Recipe(("WordPiece",), _bert, _bert_frame)
_GPT2 = Recipe(_BPE, _byte_level())

RECIPES = {
    "BertTokenizer": _BERT,
    "DistilBertTokenizer": _BERT,
    "GPT2Tokenizer": _GPT2,
    "CodeGenTokenizer": _GPT2,
    "RobertaTokenizer": Recipe(_BPE, _byte_level(), _roberta_frame),
    "WhisperTokenizer": Recipe(_BPE, _byte_level(), _whisper_frame),
    "GPTNeoXTokenizer": Recipe(_BPE, _byte_level("NFC"), added_bos_and_eos),
    "Qwen2Tokenizer": Recipe(_BPE, _byte_level("NFC", stand_ins.QWEN2)),
    "Qwen3_5Tokenizer": Recipe(_BPE, _byte_level("NFC", _QWEN35)),
    "LlamaTokenizer": Recipe(_BPE, _llama),
    "GemmaTokenizer": Recipe(_BPE, _gemma),
    "T5Tokenizer": Recipe(("Unigram",), _unigram(2, obeys_prefix=False), _t5_frame),
    "XLMRobertaTokenizer": Recipe(("Unigram",), _unigram(3, obeys_prefix=True), _xlm_roberta_frame),
    "Wav2Vec2CTCTokenizer": Recipe(("WordLevel",), _characters, lambda *_: added_bos_and_eos({}, {})),
    "ByT5Tokenizer": Recipe(("BPE",), _as_loaded, _t5_frame),
    "CanineTokenizer": Recipe(("WordLevel",), _as_loaded, _bert_frame),
}


def recipe_for(tokenizer_class: str | None, own: Contract) -> Recipe | None:
    """None where the file's own pipeline is the best that is known."""
    recipe = RECIPES.get(tokenizer_class or "")
    convertible = not own.library.has_one_pattern and own.format not in ("GGUF", "tokenizer.json 2.0", "custom code")
    return recipe if recipe and convertible and own.algorithm in recipe.algorithms else None
