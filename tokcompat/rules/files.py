"""Files that the folder's class looks for by name, or that only its own code can read."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from tokcompat.core.contract import Spot
from tokcompat.core.verdict import Verdict
from tokcompat.formats.inventory import is_conventional
from tokcompat.rules.evidence import Changed, KeyChanged, Named
from tokcompat.rules.rule import UNPROVEN_CHANGE, Cause, Draft, Rule, data, table
from tokcompat.runtimes.builtin import classes
from tokcompat.runtimes.builtin.lookup import decoys, finds_vocabulary, needed_files
from tokcompat.runtimes.case import Case

FILE_RENAMED = Rule(
    "file-renamed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A folder with configs keeps its vocabulary under a name that transformers does not look for.",
    why="Loading the folder fails, or silently gives a tokenizer with no vocabulary.",
    before="tokenizer.json stands beside tokenizer_config.json",
    after="it is called chat.json",
    action="Restore the file's name, or point every reader at the new one and declare it (tokcompat bump).",
)


def check(case: Case) -> Iterator[Draft]:
    if case.resolved and not case.is_judged_alone:
        yield from _renamed_file(case)
        yield from _missing_files(case)
        yield from _decoys(case)
    if case.old.source.only is None and case.new.source.only is None and not _is_swept(case):
        yield from _opaque_files(case)


def _is_swept(case: Case) -> bool:
    """A class in Python alone reads its own files, and a sweep of the real one shows what it makes of them."""
    view = case.resolved
    is_custom = any(classes.has_custom_code(side.side_files) for side in (case.old, case.new))
    return bool(view and view.old.run_by and view.new.run_by and not view.states("pre_tokenizer") and not is_custom)


def _decoys(case: Case) -> Iterator[Draft]:
    if finds_vocabulary(case.new) and (names := sorted(decoys(case.new) - decoys(case.old))):
        message = (
            f"With no tokenizer.json, transformers picks the vocabulary by a pattern that {data(names[0])} also "
            f"matches, so it may not load {data(case.new.own.file)}."
        )
        action = "Delete or rename that file, or save a tokenizer.json beside it."
        yield Draft(FILE_RENAMED, message, names, Spot(names[0]), count=len(names), action=action, apart=True)


def _renamed_file(case: Case) -> Iterator[Draft]:
    old, new = case.old.own.file, case.new.own.file
    if new.endswith(".gguf") or case.changed_settings(["fast_tokenizer_files"]):
        return
    if classes.has_custom_code(case.new.side_files):
        is_lost = old not in case.new.source.files
    elif finds_vocabulary(case.old):
        is_lost = not finds_vocabulary(case.new)
    else:
        is_lost = is_conventional(old) and not is_conventional(new) and not finds_vocabulary(case.new)
    if is_lost:
        moved = "" if old == new else f", not {data(old)}"
        message = f"The vocabulary is in {data(new)}{moved}. transformers does not look for this kind under that name."
        yield Draft(
            FILE_RENAMED, message, Changed(old, new), Spot(new), caused_by=Cause.CLASS if old == new else Cause.NONE
        )


def _missing_files(case: Case) -> Iterator[Draft]:
    had = case.old.companions.keys() - case.new.source.files.keys()
    for name in sorted(had.intersection(needed_files(case.new))):
        message = f"{data(name)} is gone, and {data(case.new.tokenizer_class)} may not load without it."
        yield Draft(UNPROVEN_CHANGE, message, Named(name, None), case.setting_spot("tokenizer_class"), unproven=True)


def _opaque_files(case: Case) -> Iterator[Draft]:
    old, new = (
        {name: hashlib.sha256(content).hexdigest() for name, content in side.opaque.items()}
        for side in (case.old, case.new)
    )
    if names := sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)):
        rows = ((data(name), "removed" if name not in new else "changed" if name in old else "new") for name in names)
        message = "The tokenizer's own code, or a file that only that code can read, changed. tokcompat never runs it."
        spot = Spot(names[0]) if names[0] in new else case.setting_spot("auto_map")
        evidence = [KeyChanged(name, old.get(name), new.get(name)) for name in names]
        yield Draft(UNPROVEN_CHANGE, message, evidence, spot, samples=table(rows), count=len(names), unproven=True)
