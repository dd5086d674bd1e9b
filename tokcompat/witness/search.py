"""Trying candidates on the real libraries, and shrinking the first that shows a difference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, TypeVar

from tokcompat.core.contract import Contract, Program
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats.canonical.spelling import display
from tokcompat.runtimes.case import Case, View
from tokcompat.runtimes.child import ChildFailed

Item = TypeVar("Item")
Text = TypeVar("Text", str, list[int])
# Says of each of many candidates whether it shows what is looked for.
Test = Callable[[list[Item]], list[bool]]

# Marks a witness that the current release of its reader would not replay.
CAVEAT = "caveat"
_SHRINK_ROUNDS = 60


def batches(candidates: Iterable[Item], largest: int = 4096) -> Iterator[list[Item]]:
    """Small at first, because an early candidate usually does."""
    remaining, size = iter(candidates), min(32, largest)
    while batch := list(islice(remaining, size)):
        yield batch
        size = min(size * 4, largest)


def first(candidates: Iterable[Item], test: Test[Item], largest: int = 4096) -> Item | None:
    for batch in batches(candidates, largest):
        for candidate, shows in zip(batch, test(batch), strict=True):
            if shows:
                return candidate
    return None


def shrink(text: Text, test: Test[Text]) -> Text:
    for _ in range(_SHRINK_ROUNDS):
        shorter = first(_shorter(text), test)
        if shorter is None:
            break
        text = shorter
    return text


def runs(case: Case, view: View) -> bool:
    """The files themselves are known to run by now, but an edited contract may be one that this library refuses."""
    if not view.can_run:
        return False
    try:
        for engine in case.engines_of(view):
            engine.wait_until_loaded()
    except ChildFailed:
        return False
    return True


def cuts_differently(case: Case, view: View) -> Test[str]:
    return lambda texts: [view.tokens.cut_differently(*pair) for pair in case.encode(view, texts)]


def encodes_differently(case: Case, view: View) -> Test[str]:
    return lambda texts: [old != new for old, new in case.encode(view, texts)]


def both(one: Test[Item], other: Test[Item]) -> Test[Item]:
    def test(candidates: list[Item]) -> list[bool]:
        results = one(candidates)
        passed = [candidate for candidate, result in zip(candidates, results, strict=True) if result]
        further = iter(other(passed) if passed else ())
        return [result and next(further) for result in results]

    return test


def find_cut(case: Case, view: View, texts: Iterable[str], isolated: Contract | None = None) -> Witness | None:
    """A text that the two sides cut differently. `isolated` is the old side with only the suspected change made,
    which keeps another change in the same diff from being taken for proof of this one."""
    if not runs(case, view):
        return None
    test = cuts_differently(case, view)
    if isolated is not None and runs(case, alone := View(view.old, isolated)):
        test = both(cuts_differently(case, alone), encodes_differently(case, view))
    return find_text(case, view, texts, test)


def find_text(case: Case, view: View, texts: Iterable[str], test: Test[str]) -> Witness | None:
    text = first(texts, test)
    return None if text is None else encoding(case, view, shrink(text, test))


def decodes_alike(case: Case, view: View, skip_special: bool) -> Test[list[int]]:
    return lambda sequences: [old == new for old, new in case.decode(view, sequences, skip_special)]


def find_decoding(
    case: Case,
    view: View,
    sequences: Iterable[list[int]],
    skip_special: bool = False,
    counts: Test[list[int]] | None = None,
) -> Witness | None:
    """`counts` says of those that differ whether that is news."""

    def differs(candidates: list[list[int]]) -> list[bool]:
        return [not alike for alike in decodes_alike(case, view, skip_special)(candidates)]

    test = both(differs, counts) if counts else differs
    ids = first(sequences, test) if runs(case, view) else None
    if ids is None:
        return None
    ids = shrink(ids, test)
    return witness(view, "decode", ids, *case.decode(view, [ids], skip_special)[0], skip_special_tokens=skip_special)


def encoding(case: Case, view: View, text: str, framed: bool = False) -> Witness:
    return witness(view, "encode", text, *case.encode(view, [text], framed)[0], add_special_tokens=framed)


def witness(
    view: View, kind: Literal["encode", "decode", "pair"], input: Json, old: Json, new: Json, **options: bool | str
) -> Witness:
    old_reader, reader = view.old.reader_name, view.new.reader_name
    if caveats := [side.reader.caveat for side in (view.new, view.old) if side.reader and side.reader.caveat]:
        options[CAVEAT] = caveats[0]
    return Witness(
        kind,
        reader,
        input,
        old,
        new,
        _pieces(view.old, old) if kind != "decode" else (),
        _pieces(view.new, new) if kind != "decode" else (),
        options=tuple(options.items()),
        old_reader=old_reader if old_reader != reader else None,
        versions=(_version(view.old.run_by), _version(view.new.run_by)),
        modelled=(_is_modelled(view.old), _is_modelled(view.new)),
    )


def chat_witness(case: Case, name: str, conversation: JsonObject, old: Json, new: Json) -> Witness:
    """builtin renders as transformers does."""
    before, after = case.old.rendered_by, case.new.rendered_by
    old_reader, reader = (program.name if program else "transformers" for program in (before, after))
    return Witness(
        "chat",
        reader,
        conversation,
        old,
        new,
        options=() if name in ("default", "tool_use") else (("chat_template", name),),
        old_reader=old_reader if old_reader != reader else None,
        versions=(_version(before), _version(after)),
        modelled=(not before, not after),
    )


def _version(program: Program | None) -> str | None:
    return program.version if program else None


def _is_modelled(contract: Contract) -> bool:
    return bool(contract.reader and not contract.run_by)


def _pieces(contract: Contract, output: Json) -> tuple[str, ...]:
    ids: Sequence[int] = output.get("ids", ()) if isinstance(output, dict) else output
    return tuple(display(contract, contract.tokens[id]) if id in contract.tokens else f"<ID {id}>" for id in ids)


def _shorter(text: Text) -> Iterator[Text]:
    """The text with a part left out, the largest parts first."""
    size = len(text) // 2
    while size >= max(1, len(text) // 64):
        starts = range(0, len(text), size)
        yield from (text[start : start + size] for start in starts[: 2 if size == len(text) // 2 else 0])
        yield from (text[:start] + text[start + size :] for start in starts)
        size //= 2
