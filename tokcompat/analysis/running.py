"""Makes sure that an open side runs. If it does not, that is an error about a file, which no version can declare."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tokcompat.analysis.opening import blaming
from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.errors import BrokenFile, TokcompatError, Unavailable
from tokcompat.core.phrasing import quoted, shorten
from tokcompat.formats.diagnosis import diagnose
from tokcompat.formats.documents import RESAVE
from tokcompat.formats.inventory import is_foreign
from tokcompat.runtimes.builtin import tokenizers_release
from tokcompat.runtimes.case import Case, is_unchanged
from tokcompat.runtimes.child import ChildFailed
from tokcompat.runtimes.interface import Encoded, PairEncoding, Text
from tokcompat.runtimes.pool import BrokenTemplate, Pool
from tokcompat.runtimes.worker import PANICS, SLOW_PATTERN
from tokcompat.templates.rendering import read_template, warm_up
from tokcompat.witness.texts import PROBES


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
            if pool.ran_in(contract, failure.child, failure.variant)
        ]
        side, bundle, contract = owners[-1] if owners else (*list(sides.items())[-1], list(sides.values())[-1].own)
        with blaming(side, bundle.source):
            raise _explained(bundle, contract, failure) from None


def try_out(bundle: Bundle, pool: Pool, contract: Contract | None = None) -> list[tuple[str, str]]:
    """Raise unless the library runs the tokenizer. Returns the probes that it refuses, with its reasons."""
    contract = contract or bundle.own
    if contract.shows_unstated:
        # A real runtime has loaded it, and a text that it refuses is a witness like any other.
        return []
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
    raise _cannot_run(bundle, contract, *refused[0])


def _cannot_run(bundle: Bundle, contract: Contract, text: str, reason: str) -> BrokenFile:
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
        and not tokenizers_release().startswith("0.")
        and re.search("slim JSON|v1 cannot|needs a BPE|not supported|<0x", reason)
    ):
        # Release 1 has dropped pipelines that earlier ones run, so the file itself may be sound.
        cause = f"tokenizers {tokenizers_release()} cannot load the file: {reason.partition('. ')[0]}."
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


def require_running_alone(bundle: Bundle, pool: Pool) -> None:
    for error in filter(None, bundle.unread.values()):
        raise error
    for contract in () if bundle.has_one_reader else (bundle.own, *bundle.companions.values()):
        if panics := [
            each
            for each in try_out(bundle, pool, contract)
            if each[1] in PANICS and not contract.library.has_one_pattern
        ]:
            raise _cannot_run(bundle, contract, *panics[0])
    require_compiling(bundle, pool)


def require_compiling(bundle: Bundle, pool: Pool) -> None:
    for template in (bundle.templates or {}).values():
        read_template(pool, bundle, template, {}, strict=True)


@contextmanager
def requiring_running(case: Case) -> Iterator[None]:
    """Raises if the new side newly fails to run. That error replaces any that the rules in the block raise."""
    if all(_is_as_before(case, contract) for contract in (case.new.own, *case.new.companions.values())):
        # No vocabulary file can newly fail, so the rules need not wait until the library has loaded one.
        try:
            yield
        except Exception:
            _require_running(case)
            raise
        _require_running(case)
    else:
        _prepare_while_loading(case)
        _require_running(case)
        yield


def _is_as_before(case: Case, contract: Contract) -> bool:
    before = case.old.own if contract is case.new.own else case.old.companions.get(contract.file)
    return before is not None and is_unchanged(before, contract)


def _prepare_while_loading(case: Case) -> None:
    """Works out what the rules will need of a changed vocabulary, while the library loads it."""
    _ = case.own.old.tokens, case.own.new.tokens
    if case.new.templates and (case.own.tokens or case.own.old.stages != case.own.new.stages):
        warm_up(case.pool)


def _require_running(case: Case) -> None:
    """Raises for a file or a probe that fails on the new side and did not on the old."""
    old, new, pool = case.old, case.new, case.pool
    if case.has_one_reader:
        return
    with blaming("new", new.source):
        case.reject_new_refusals()
        _require_same_files_readable(old, new)
        for contract in (new.own, *new.companions.values()):
            before = old.own if contract is new.own else old.companions.get(contract.file)
            if contract is not new.own and _is_as_before(case, contract):
                continue
            refused = try_out(new, pool, contract)
            with blaming("old", old.source):
                refused_before = try_out(old, pool, before) if refused and before else []
            if refused and not refused_before:
                raise _cannot_run(new, contract, *refused[0])
    pool.engine(old.own).wait_until_loaded()


def _require_same_files_readable(old: Bundle, new: Bundle) -> None:
    files = new.source.files
    for name, error in new.unread.items():
        before = old.source.files.get(name)
        if error and (before is None or before.lfs_oid != files[name].lfs_oid):
            raise error
    loaded = {new.own.file, *new.companions, *new.opaque, *new.unread}
    for name in {old.own.file, *old.companions} & files.keys() - loaded:
        is_lost = name in old.companions and files[name].header_in_reach
        if is_lost or is_foreign(new.source, name):
            cause = "The file is no longer in a known tokenizer format."
            raise BrokenFile(cause, "Restore it, or delete it.", files[name].path)
