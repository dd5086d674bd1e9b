"""The runtime that needs nothing but tokcompat's own dependencies: each file's own library, in a child.

Loading a model is most of a comparison, and most changes leave the model alone. So a contract that cuts text as a
loaded one does runs in that one's child, as a variant with its own pipeline and its own IDs.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

import msgspec

from tokcompat.core.contract import Bundle, Contract, Template
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.canonical.spelling import from_alphabet
from tokcompat.formats.canonical.tables import FLAGS, loaded_apart, merge_pairs
from tokcompat.formats.sentencepiece_model import SPACE_OPTIONS
from tokcompat.runtimes.child import RUNNERS, Child, Children
from tokcompat.runtimes.interface import Engine, Text
from tokcompat.runtimes.load import Shared, load, with_override

_RUNNER_CLASSES = {
    "tokenizers": "TokenizersRunner",
    "sentencepiece": "SentencePieceRunner",
    "tiktoken": "TiktokenRunner",
    "jinja": "JinjaRunner",
}
_READS_FORMAT_2 = RuntimeSpec("tokenizers", "1.0.0")


_AFFIXES = ("continuing_subword_prefix", "end_of_word_suffix")


@dataclass(frozen=True)
class InChild(Engine):
    child: Child
    variant: int = 0

    def ask(self, method: str, inputs: Sequence[object], *arguments: object) -> list[Json]:
        if method == "encode_targets":
            # Only a class of transformers frames labels in another way than inputs.
            method, arguments = "encode", (True,)
        return list(self.child.call(method, list(inputs), *arguments, variant=self.variant))

    def wait_until_loaded(self) -> None:
        self.child.wait_until_loaded(self.variant)

    def algorithm(self) -> str:
        return str(self.child.call("algorithm", variant=self.variant))


class Renumbered(Engine):
    """A tokenizer that differs from a running one in its IDs alone, which play no part in cutting text."""

    def __init__(self, running: InChild, running_id_of: Mapping[int, int]) -> None:
        self.running, self._theirs = running, running_id_of

    @cached_property
    def _ours(self) -> Mapping[int, int]:
        return dict(zip(self._theirs.values(), self._theirs, strict=True))

    def ask(self, method: str, inputs: Sequence[Json], *arguments: object) -> list[Json]:
        if method == "decode":
            return self.running.ask(method, [[self._theirs.get(id, id) for id in ids] for ids in inputs], *arguments)
        return list(map(self._as_ours, self.running.ask(method, inputs, *arguments)))

    def wait_until_loaded(self) -> None:
        self.running.wait_until_loaded()

    def algorithm(self) -> str:
        return self.running.algorithm()

    def _as_ours(self, output: Json) -> Json:
        if isinstance(output, list):
            return list(map(self._ours.get, output, output))
        return {**output, "ids": self._as_ours(output["ids"])} if "ids" in output else output


def in_child(engine: Engine | None) -> InChild | None:
    """The engine in one of builtin's children that does this one's work."""
    running = engine.running if isinstance(engine, Renumbered) else engine
    return running if isinstance(running, InChild) else None


class Builtin:
    def __init__(self, children: Children) -> None:
        self._children = children
        # By a file's bytes where the library takes those as they are, so that two sides with one file share an engine.
        self._engines: dict[bytes | Contract, Engine] = {}
        self._shared = Shared()
        # The library must load a candidate's files itself, since nothing else shows that it can.
        self._candidates: set[Contract] = set()
        self._models: dict[Child, Contract] = {}

    def load(self, source: Source, runs_soon: bool) -> Bundle:
        bundle = with_override(load(source, self._head_start if runs_soon else None, self._shared), source)
        if runs_soon:
            self._candidates |= {bundle.own, *bundle.companions.values()}
            self.engine(bundle.own)
        return bundle

    def engine(self, contract: Contract) -> Engine:
        key = contract.data if contract.verbatim and not _runs_elsewhere(contract) else contract
        if key not in self._engines:
            borrowed = None if contract in self._candidates else self._borrowed(contract)
            self._engines[key] = borrowed or self.in_own_child(contract)
        engine = self._engines[key]
        if isinstance(engine, InChild) and not engine.variant and engine.child not in self._models:
            self._models[engine.child] = contract
        return engine

    def in_own_child(self, contract: Contract) -> InChild:
        size = max(len(contract.data), 32 * len(contract.vocab))
        environment = self._children.provide(_READS_FORMAT_2) if _runs_elsewhere(contract) else None
        return InChild(self._children.start(_runner(contract.library.name), _setup(contract), size, environment))

    def render(
        self, side: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
    ) -> list[Text]:
        return list(self.jinja.call("render", template.text, list(conversations), side.template_variables, now))

    @cached_property
    def jinja(self) -> Child:
        """The child that compiles chat templates."""
        return self._kept("jinja", {}, 0)

    def _borrowed(self, contract: Contract) -> Engine | None:
        """An engine in a child that has loaded the same model, if there is one."""
        for child, loaded in list(self._models.items()):
            moves = _ids_in_loaded(contract, loaded)
            if moves is not None and tokenizers_release().startswith("0."):
                pipeline = _setup_without_model(contract)
                is_same = contract.stages == loaded.stages and pipeline == _setup_without_model(loaded)
                engine = InChild(child, 0 if is_same else child.add_variant(pipeline))
                return Renumbered(engine, moves) if moves else engine
        return None

    def _head_start(self, kind: str, data: bytes) -> None:
        """Let the library load a file while we parse it."""
        if data not in self._engines and kind == "tokenizer.json":
            self._engines[data] = InChild(self._kept("tokenizers", {"json": data}, len(data)))
        elif data not in self._engines and kind == "sentencepiece":
            self._engines[data] = InChild(self._kept("sentencepiece", {"proto": data}, len(data)))

    def _kept(self, library: str, setup: JsonObject, size: int) -> Child:
        """A candidate is compared with the target and then with the baseline, and need not load twice."""
        runner = _runner(library)
        child = self._children.kept(runner, lambda owner: owner.start(runner, setup, size), is_program=not setup)
        return child if child.setup == setup else self._children.start(runner, setup, size)


def _runner(library: str) -> str:
    return f"{RUNNERS}.run_{library}:{_RUNNER_CLASSES[library]}"


def _runs_elsewhere(contract: Contract) -> bool:
    return contract.stages.get("version") == "2.0" and tokenizers_release().startswith("0.")


@cache
def tokenizers_release() -> str:
    """The release of tokenizers that builtin runs."""
    from importlib.metadata import version

    return version("tokenizers")


def _ids_in_loaded(contract: Contract, loaded: Contract) -> Mapping[int, int] | None:
    """The loaded contract's ID for each ID that differs. None if the two models cut text differently."""
    if not (_is_shareable(contract) and _is_shareable(loaded)):
        return None
    if (contract.algorithm, _options(contract)) != (loaded.algorithm, _options(loaded)):
        return None
    if not contract.is_renumbering_of(loaded):
        return None
    if contract.scores and contract.verbatim and loaded.verbatim and loaded_apart(contract, loaded):
        return None
    moves = contract.numbering.changes_to(loaded.numbering).new_id_of
    if moves and (_names_any(contract, moves) or not (_is_gapless(contract) and _is_gapless(loaded))):
        return None
    return moves if contract.has_merges_of(loaded) else None


def _is_shareable(contract: Contract) -> bool:
    # In ranked and scored BPE, the IDs and the added tokens decide the merges.
    stands_alone = contract.algorithm not in ("RankedBPE", "ScoredBPE")
    repeats_a_piece = contract.scores is not None and len(contract.scores) != len(contract.vocab)
    is_format_1 = contract.library.has_stages and contract.stages.get("version") != "2.0"
    return is_format_1 and stands_alone and not repeats_a_piece


def _options(contract: Contract) -> JsonObject:
    """The model's options less dropout, which never runs, and less what BPE and Unigram assume anyway."""
    if contract.algorithm not in ("BPE", "Unigram"):
        return contract.options
    return {
        key: value
        for key, value in contract.options.items()
        if not (key == "dropout" or value is None or value is False or (key in _AFFIXES and value == ""))
    }


def _is_gapless(contract: Contract) -> bool:
    """With a gap or a shared ID, the library's numbering of added tokens and its decoding depend on who has which."""
    ids = contract.vocab.values()
    return len(set(ids)) == len(ids) == max(ids) + 1


def _names_any(contract: Contract, moves: Mapping[int, int]) -> bool:
    """Whether framing or padding may hold an ID that moves. They name IDs, not tokens."""
    frame = framing(contract)
    named = (item for item, _ in (*frame["single"], *frame["pair"]))
    return bool(frame["other"] or contract.stage("padding")) or any(item in moves for item in named)


def _setup(contract: Contract) -> dict[str, Json]:
    """The contract as its library takes it. An edited one is written out again, and any other is the file itself."""
    if contract.library.has_typed_pieces:
        return {"proto": contract.data if contract.verbatim else _proto(contract)}
    if contract.library.has_one_pattern:
        return {
            "pattern": contract.stages["pre_tokenizer"]["pattern"]["Regex"],
            "ranks": {from_alphabet(token): rank for token, rank in contract.vocab.items()},
            "matched": {token.text: token.id for token in contract.added if token.matched},
            "added": {token.id: token.text for token in contract.added},
        }
    data = (
        contract.data if contract.verbatim else msgspec.json.encode({**_pipeline(contract), "model": _model(contract)})
    )
    return {"json": data, **_around_the_library(contract)}


def _setup_without_model(contract: Contract) -> dict[str, Json]:
    """The pipeline that tokenizers puts around a model that it has loaded."""
    pipeline = contract.around_model if contract.verbatim else _pipeline(contract)
    return {"pipeline": pipeline, **_around_the_library(contract)}


def _around_the_library(contract: Contract) -> dict[str, Json]:
    return {"upper_case": contract.upper_case, "clean_up": contract.clean_up, "split_special": contract.split_special}


def _pipeline(contract: Contract) -> dict[str, Json]:
    stages = {stage: value for stage, value in contract.stages.items() if value is not None}
    flags = [flag for flag in FLAGS if flag != "control" or stages.get("version") == "2.0"]
    added = [
        {"id": token.id, "content": token.text} | {flag: getattr(token, flag) for flag in flags}
        for token in contract.added
    ]
    return {"version": "1.0", **stages, "added_tokens": added}


def _model(contract: Contract) -> dict[str, Json]:
    options = {key: value for key, value in contract.options.items() if key != "dropout"}
    if contract.algorithm == "Unigram":
        texts = {id: token for token, id in contract.vocab.items()}
        # A piece that is listed twice leaves its first ID without a text.
        rows = [(texts.get(id, f"\0{id}"), score) for id, score in enumerate(contract.scores or ())]
        unk_id = contract.vocab.get(options.pop("unk_token", None) or "")
        return {"type": "Unigram", **options, "unk_id": unk_id, "vocab": rows}
    if not contract.algorithm.endswith("BPE"):
        return {"type": contract.algorithm, **options, "vocab": contract.vocab}
    in_json = contract.merges is not None and contract.format.startswith("tokenizer.json")
    merges = msgspec.Raw(contract.merges.raw) if in_json and contract.merges else merge_pairs(contract)
    return {"type": "BPE", **options, "vocab": contract.vocab, "merges": merges}


def _proto(contract: Contract) -> bytes:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(contract.data)
    steps = {step["type"]: step for step in flatten(contract.stages["normalizer"])}
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(
        steps.get("Precompiled", {}).get("precompiled_charsmap", "")
    )
    model.trainer_spec.treat_whitespace_as_suffix = steps["Spaces"]["treat_whitespace_as_suffix"]
    for option in SPACE_OPTIONS:
        setattr(model.normalizer_spec, option, steps["Spaces"][option])
    return bytes(model.SerializeToString())
