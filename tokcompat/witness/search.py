"""The one search for inputs on which two sides disagree, and the questions that it asks of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Literal

from tokcompat.core.batching import batches
from tokcompat.core.contract import Contract
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical.spelling import display
from tokcompat.runtimes.case import Case, View
from tokcompat.runtimes.child import ChildFailed

# What the two sides give for one input.
Outputs = tuple[Json, Json]
# Says of each of many inputs whether it passes.
Test = Callable[[list[Json]], Iterable[bool]]

# Marks a witness that the current release of its reader would not replay.
CAVEAT = "caveat"
_SHRINK_ROUNDS = 60
LARGEST_BATCH = 4096


def unequal(input: Json, old: Json, new: Json) -> bool:
    return bool(old != new)


@dataclass(frozen=True)
class Question:
    """A call that two sides should answer alike, such as encoding a text."""

    ask: Callable[[list[Json]], Sequence[Outputs]]
    # Both of these take an input and its two outputs.
    witness: Callable[[Json, Json, Json], Witness]
    differ: Callable[[Json, Json, Json], bool] = unequal
    # Whether a disagreement is the one that an earlier pair has on the same input. By default any one is.
    is_known: Callable[[Outputs, Outputs], bool] = lambda now, earlier: True
    # Whether a part of an input is an input too, so that a witness can be made shorter.
    shrinks: bool = True
    # Small, because an early input usually shows the disagreement.
    first_batch: int = 32

    def differs_on(self, inputs: list[Json]) -> list[bool]:
        return [self.differ(input, *outputs) for input, outputs in zip(inputs, self.ask(inputs), strict=True)]


def disagreements(
    question: Question, inputs: Iterable[Json], *tests: Test, earlier: Question | None = None
) -> Iterator[Witness]:
    """A witness for each input that the two sides answer differently and that passes all `tests`.

    `earlier` is the same question put to the pair as it was. What that pair disagreed on is left out input by input,
    so an old disagreement cannot hide a new one. The sides are asked only as far as the caller reads.
    """

    def among(candidates: Iterable[Json]) -> Iterator[tuple[Json, Outputs]]:
        for batch in batches(candidates, question.first_batch, LARGEST_BATCH):
            answered = zip(batch, question.ask(batch), strict=True)
            found = [(input, outputs) for input, outputs in answered if question.differ(input, *outputs)]
            for test in tests:
                found = found and list(compress(found, test([input for input, _ in found])))
            if earlier and found:
                before = earlier.ask([input for input, _ in found])
                found = [
                    (input, outputs)
                    for (input, outputs), then in zip(found, before, strict=True)
                    if not (earlier.differ(input, *then) and question.is_known(outputs, then))
                ]
            yield from found

    for input, outputs in among(inputs):
        for _ in range(_SHRINK_ROUNDS if question.shrinks else 0):
            if (shorter := next(among(_shorter(input)), None)) is None:
                break
            input, outputs = shorter
        yield question.witness(input, *outputs)


def find(question: Question, inputs: Iterable[Json], *tests: Test, earlier: Question | None = None) -> Witness | None:
    """The first of the `disagreements`."""
    return next(disagreements(question, inputs, *tests, earlier=earlier), None)


def cutting(case: Case, view: View) -> Question:
    """Asks for the IDs of texts. Tokens that only moved, came or went are no disagreement."""
    shown = partial(witness, view, "encode", add_special_tokens=False)
    return Question(partial(case.encode, view), shown, lambda _, old, new: view.tokens.cut_differently(old, new))


def decoding(case: Case, view: View, skip_special: bool = False) -> Question:
    """Asks for the text of sequences of IDs."""
    shown = partial(witness, view, "decode", skip_special_tokens=skip_special)
    return Question(partial(case.decode, view, skip_special=skip_special), shown)


def runs(case: Case, view: View) -> bool:
    """Whether both sides can be asked. The files are known to run by now, but the library may refuse an edited one."""
    if not view.can_run:
        return False
    try:
        for engine in case.engines_of(view):
            engine.wait_until_loaded()
    except ChildFailed:
        return False
    return True


def find_cut(case: Case, view: View, texts: Iterable[str], isolated: Contract | None = None) -> Witness | None:
    """A text that the two sides cut differently. `isolated` is the old side with only the suspected change made,
    which keeps another change in the same diff from being taken for proof of this one."""
    if not runs(case, view):
        return None
    question = cutting(case, view)
    if isolated is None or not runs(case, alone := View(view.old, isolated)):
        return find(question, texts)
    by_that_change = replace(cutting(case, alone), witness=lambda text, *_: encoding(case, view, text))
    return find(by_that_change, texts, replace(question, differ=unequal).differs_on)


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
        versions=(view.old.reader_release, view.new.reader_release),
        modelled=(view.old.is_modelled, view.new.is_modelled),
    )


def _pieces(contract: Contract, output: Json) -> tuple[str, ...]:
    ids: Sequence[int] = output.get("ids", ()) if isinstance(output, dict) else output
    return tuple(display(contract, contract.tokens[id]) if id in contract.tokens else f"<ID {id}>" for id in ids)


def _shorter(text: Json) -> Iterator[Json]:
    """The text or the list of IDs with a part left out, the largest parts first."""
    size = len(text) // 2
    while size >= max(1, len(text) // 64):
        starts = range(0, len(text), size)
        yield from (text[start : start + size] for start in starts[: 2 if size == len(text) // 2 else 0])
        yield from (text[:start] + text[start + size :] for start in starts)
        size //= 2
