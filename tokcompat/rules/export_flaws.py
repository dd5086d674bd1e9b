"""Flaws that only one reader of the files meets: transformers' classes, llama.cpp and ONNX Runtime GenAI."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from tokcompat.core.contract import GENERIC_IN_ANY_RELEASE, Bundle, Spot
from tokcompat.core.json_types import Json
from tokcompat.core.names import GENAI_CONFIG
from tokcompat.core.options import Options
from tokcompat.core.verdict import Verdict
from tokcompat.formats import gguf
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.documents import read_object
from tokcompat.formats.fixes import Fix, SetKey
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules.rule import Cause, Draft, Flaw, Rule, data, draft_of, grouped, new_flaws
from tokcompat.runtimes.case import Case, View, setting_spot
from tokcompat.runtimes.pool import Pool
from tokcompat.witness import search, texts
from tokcompat.witness.sweep import comparable

CLASS_IGNORES_FILE = Rule(
    "class-ignores-file",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A flaw that only `lint` reports: the folder's class does not run the steps in tokenizer.json.",
    why="transformers 5 then gives other IDs than transformers 4, tokenizers and most servers do.",
    before='"tokenizer_class": "PreTrainedTokenizerFast" runs the file as it is',
    after='"GPT2Tokenizer" leaves out the file\'s step that splits digits',
    action=f"If the model was trained with the file's pipeline, set tokenizer_class to {GENERIC_IN_ANY_RELEASE}.",
)
GGUF_WITHOUT_PRE = Rule(
    "gguf-without-pre",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a BPE GGUF does not name its pre-tokenizer.",
    why="llama.cpp falls back on a default split, and cuts digits and punctuation otherwise than in training.",
    before='tokenizer.ggml.pre is "llama-bpe"',
    after="there is no tokenizer.ggml.pre",
    action="Convert the model again with a current converter, which writes tokenizer.ggml.pre.",
    defect=True,
    folds_into=Cause.PRE_TOKENIZER | Cause.CONVERSION,
    only_restates=True,
)
GENAI_ID_MISTYPED = Rule(
    "genai-id-mistyped",
    Verdict.INCOMPATIBLE,
    summary="New flaw: a token ID in genai_config.json is not a number.",
    why="ONNX Runtime GenAI refuses the file. Only eos_token_id may be a list.",
    before='"pad_token_id": 2',
    after='"pad_token_id": [2, 7]',
    action="Write one ID.",
    defect=True,
)
RULES = (GGUF_WITHOUT_PRE, GENAI_ID_MISTYPED, CLASS_IGNORES_FILE)


def check(case: Case) -> Iterator[Draft]:
    """A class that comes to ignore its file changes the IDs, which the rules on classes and stages report."""
    return brought_in(case.old, case.new)


def brought_in(old: Bundle | None, new: Bundle) -> Iterator[Draft]:
    return drafts(new, new_flaws(_in_exports(old) if old else (), _in_exports(new)))


def flaws(side: Bundle, pool: Pool) -> Iterator[Flaw]:
    yield from _in_exports(side)
    yield from _ignored_file(side, pool)


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    return map(draft_of, grouped(found))


def to_the_generic_class(side: Bundle) -> tuple[Fix, Fix, Fix]:
    """Edits that spell out the class's defaults: its roles, those with the generic class, and its inputs as well."""
    held = {f"{role}_token": text for role, text in side.effective.roles.items() if text}
    roles = setting(**{key: text for key, text in held.items() if key not in side.settings})
    generic = (*setting(tokenizer_class=GENERIC_IN_ANY_RELEASE), *roles)
    inputs = side.setting("model_input_names", side.loader.defaults.get("model_input_names"))
    return roles, generic, (*generic, *setting(model_input_names=inputs))


def setting(**values: Json) -> Fix:
    return tuple(SetKey(Spot(CONFIG, (key,)), value) for key, value in values.items())


def _in_exports(side: Bundle) -> Iterator[Flaw]:
    for contract in (side.own, *side.companions.values()):
        if contract.metadata.get("tokenizer.ggml.model") == "gpt2" and not contract.metadata.get(gguf.KEY):
            words = f"The GGUF has no {gguf.KEY}, so llama.cpp cuts text with a default pattern and not the model's."
            yield Flaw(GGUF_WITHOUT_PRE, "", words, Spot(contract.file))
    file = side.source.files.get(GENAI_CONFIG)
    model = read_object(file).get("model") if file and side.source.only is None else None
    for key, value in model.items() if isinstance(model, dict) else ():
        ids = value if key == "eos_token_id" and isinstance(value, list) else [value]
        if key.endswith("_token_id") and any(type(id) is not int for id in ids):
            words = f"{key} is {data(value)} in {GENAI_CONFIG}, which ONNX Runtime GenAI refuses."
            spot, roles = Spot(GENAI_CONFIG, ("model", key)), side.effective.role_ids
            id = roles.get(key.removesuffix("_token_id"), roles.get("eos") if key == "pad_token_id" else None)
            fixes = () if id is None or key == "eos_token_id" else ((SetKey(spot, id),),)
            yield Flaw(GENAI_ID_MISTYPED, key, words, spot, fixes=fixes)


def _ignored_file(side: Bundle, pool: Pool) -> Iterator[Flaw]:
    view = View(side.own, side.effective)
    if view.old is view.new or view.old.format != "tokenizer.json" or view.new.reader_name != "transformers":
        return
    steps = [pipeline.cutting(each) for each in (view.old, view.new)]
    if steps[0] == steps[1] and view.old.algorithm == view.new.algorithm and view.states("pre_tokenizer"):
        return
    tried = filter(comparable(view), chain(texts.PROBES, texts.for_steps(*steps)))
    if witness := search.find_cut(Case(side, side, Options(), pool), view, tried):
        words = (
            f"In {view.new.reader_label}, {side.tokenizer_class} does not run the steps in {view.old.file}: "
            f"{data(witness.input)} is {data(witness.new)}, not {data(witness.old)}."
        )
        spot = setting_spot(side, "tokenizer_class")
        yield Flaw(CLASS_IGNORES_FILE, "", words, spot, fixes=to_the_generic_class(side)[1:])
