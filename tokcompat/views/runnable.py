"""A candidate that does not load or run is an error, and no finding that a version could declare."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.errors import BrokenFile
from tokcompat.formats.inventory import is_foreign
from tokcompat.runtimes.builtin.refusals import reject_new_refusals
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.worker import PANICS
from tokcompat.templates.rendering import read_template, warm_up
from tokcompat.views.case import Case, is_unchanged
from tokcompat.views.loading import blaming, cannot_run, try_out


def require_running_alone(bundle: Bundle, pool: Pool) -> None:
    for error in filter(None, bundle.unread.values()):
        raise error
    for contract in () if bundle.is_judged_alone else (bundle.own, *bundle.companions.values()):
        if panics := [
            each
            for each in try_out(bundle, pool, contract)
            if each[1] in PANICS and not contract.library.has_one_pattern
        ]:
            raise cannot_run(bundle, contract, *panics[0])
    require_compiling(bundle, pool)


def require_compiling(bundle: Bundle, pool: Pool) -> None:
    for template in (bundle.templates or {}).values():
        read_template(pool, bundle, template, {}, strict=True)


@contextmanager
def requiring_running(case: Case) -> Iterator[None]:
    """Around the rules. Any failure to run is the error, whatever they made of the files."""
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
    """What the rules will need of a vocabulary that changed."""
    _ = case.own.old.tokens, case.own.new.tokens
    if case.new.templates and (case.own.tokens or case.own.old.stages != case.own.new.stages):
        warm_up(case.pool)


def _require_running(case: Case) -> None:
    """Only what newly fails counts."""
    old, new, pool = case.old, case.new, case.pool
    if case.is_judged_alone:
        # It has loaded both sides, and a text that it newly refuses is a witness like any other.
        return
    with blaming("new", new.source):
        reject_new_refusals(old, new)
        _require_same_files_readable(old, new)
        for contract in (new.own, *new.companions.values()):
            before = old.own if contract is new.own else old.companions.get(contract.file)
            if contract.run_by or (contract is not new.own and _is_as_before(case, contract)):
                continue
            refused = try_out(new, pool, contract)
            with blaming("old", old.source):
                refused_before = try_out(old, pool, before) if refused and before and not before.run_by else []
            if refused and not refused_before:
                raise cannot_run(new, contract, *refused[0])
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
