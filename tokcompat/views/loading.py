"""Loading a tokenizer, and making sure that its own library loads and runs it too."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.errors import BrokenFile, TokcompatError, Unavailable
from tokcompat.core.quoting import quoted, shorten
from tokcompat.core.source import Source
from tokcompat.formats.diagnosis import diagnose
from tokcompat.formats.documents import RESAVE
from tokcompat.runtimes.child import ChildFailed
from tokcompat.runtimes.engines import runs_in
from tokcompat.runtimes.interface import Encoded, PairEncoding, Text
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.worker import PANICS, SLOW_PATTERN
from tokcompat.templates.rendering import BrokenTemplate
from tokcompat.witness.probes import PROBES


@contextmanager
def blaming(side: str | None, source: Source) -> Iterator[None]:
    try:
        yield
    except TokcompatError as error:
        error.side = error.side or side
        error.revision = error.revision or source.revision
        raise


@contextmanager
def explaining_failures(pool: Pool, sides: dict[str | None, Bundle]) -> Iterator[None]:
    """Turn a library that gives up in the middle of the work into an error about the right file."""
    try:
        yield
    except BrokenTemplate as error:
        side = next(side for side, bundle in reversed(sides.items()) if bundle.source is error.bundle.source)
        with blaming(side, sides[side].source):
            raise
    except ChildFailed as failure:
        owners = [
            (side, bundle, contract)
            for side, bundle in sides.items()
            for contract in bundle.contracts
            if runs_in(pool.started(contract), failure.child, failure.variant)
        ]
        side, bundle, contract = owners[-1] if owners else (*list(sides.items())[-1], list(sides.values())[-1].own)
        with blaming(side, bundle.source):
            raise _explained(bundle, contract, failure) from None


def try_out(bundle: Bundle, pool: Pool, contract: Contract | None = None) -> list[tuple[str, str]]:
    """Raise unless the library runs the tokenizer. Returns the probes that it refuses, with its reasons."""
    contract = contract or bundle.own
    engine = pool.engine(contract)
    if (
        contract.library.has_stages
        and contract.format.startswith("tokenizer.json")
        and engine.algorithm() != contract.algorithm
    ):
        # A model with no type is tried as each kind in turn, and nearly anything passes for WordLevel.
        raise diagnose(contract, bundle.path_of(contract)) or BrokenFile(
            f"The model lacks a field of {contract.algorithm}, so tokenizers would run it as another kind.",
            RESAVE,
            bundle.path_of(contract),
        )
    encoded = engine.encode(PROBES, framed=True)
    refused = _refusals(PROBES, encoded)
    accepted = [(text, ids) for text, ids in zip(PROBES, encoded, strict=True) if isinstance(ids, list)]
    if len(refused) < len(PROBES) - 2:
        texts = [text for text, _ in accepted]
        broken = _refusals(texts, engine.decode([ids for _, ids in accepted]))
        if contract.library.has_stages:
            broken += _refusals(texts, engine.encode_pairs([(text, text) for text in texts[:3]]))
            if contract.stages.get("truncation") or contract.stages.get("padding"):
                broken += [each for each in _refusals(texts, engine.encode_as_stored(texts)) if each[1] in PANICS]
        return refused + broken
    raise cannot_run(bundle, contract, *refused[0])


def cannot_run(bundle: Bundle, contract: Contract, text: str, reason: str) -> BrokenFile:
    path = bundle.path_of(contract)
    fix = "Rewrite the pattern so that no repetition holds another." if reason == SLOW_PATTERN else RESAVE
    return diagnose(contract, path) or BrokenFile(
        f"{contract.library.name} fails on the text {quoted(shorten(text, 40))}: {reason.rstrip('.')}.", fix, path
    )


def _refusals(texts: Sequence[str], outputs: Sequence[Encoded | Text | PairEncoding]) -> list[tuple[str, str]]:
    return [
        (text, output["error"])
        for text, output in zip(texts, outputs, strict=False)
        if isinstance(output, dict) and "error" in output
    ]


def _explained(bundle: Bundle, contract: Contract, failure: ChildFailed) -> TokcompatError:
    path = bundle.path_of(contract)
    if found := diagnose(contract, path):
        return found
    reason = failure.reason.rstrip(".")
    if (
        contract.library.has_stages
        and not _tokenizers_version().startswith("0.")
        and re.search("slim JSON|v1 cannot|needs a BPE|not supported|<0x", reason)
    ):
        # Release 1 has dropped pipelines that earlier ones run, so the file itself may be sound.
        cause = f"tokenizers {_tokenizers_version()} cannot load the file: {reason.partition('. ')[0]}."
        return Unavailable(
            cause, 'If earlier releases load it, install "tokenizers<1". In the Action, drop `tokenizers: 1`.', path
        )
    if not failure.loading:
        return BrokenFile(
            f"{contract.library.name} cannot run the tokenizer: {reason}.",
            "Look for a pattern that backtracks, or a step that makes the text grow.",
            path,
        )
    place = re.search(r" at line (\d+) column (\d+)$", reason)
    line = int(place[1]) if place and contract.verbatim and not failure.variant else None
    return BrokenFile(
        f"{contract.library.name} cannot load the file: {reason[: place.start()] if place else reason}.",
        RESAVE,
        path,
        line,
    )


def _tokenizers_version() -> str:
    from importlib.metadata import version

    return version("tokenizers")
