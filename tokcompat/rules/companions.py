"""The folder's other vocabulary files: how each changed, and whether it newly disagrees with the main one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Named
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.pipeline import Step, normalizer, pre_tokenizer
from tokcompat.formats.inventory import BARE_LISTS, is_conventional
from tokcompat.rules import conversion, model, readers
from tokcompat.rules.rule import Cause, Draft, Result, Rule, data, drafts_of, reporting
from tokcompat.runtimes.case import Case, View, aligned, is_unchanged
from tokcompat.witness import search, texts

FILES_DISAGREE = Rule(
    "files-disagree",
    Verdict.INCOMPATIBLE,
    summary="New flaw: two files in the folder give different IDs for the same text.",
    why="Each library reads a file of its own choice, so training and serving can use different tokenizers.",
    before='tokenizer.json and vocab.txt both give "cat" ID 4937',
    after="tokenizer.json gives it 3899, and vocab.txt still 4937",
    action="Regenerate the stale file from the other, or delete it.",
    defect=True,
    folds_into=Cause.VOCABULARY | Cause.CUTTING,
)


class _Disagreement(NamedTuple):
    file: str
    # Each token's ID in the main file and in this one.
    tokens: list[tuple[str, tuple[int | None, int | None]]]
    causes: list[Named]
    steps: list[list[Step]]


def follow_up(case: Case, found: Sequence[Draft], compare_files: Callable[[Case], list[Result]]) -> Iterator[Draft]:
    """`found` is what changed in the main file."""
    for name, companion in case.new.companions.items():
        before = case.old.own if name == case.old.own.file else case.old.companions.get(name)
        changed: list[Draft] = []
        if before and not is_unchanged(before, companion):
            old, new = (
                Bundle(side.source, each, templates=each.templates)
                for side, each in ((case.old, before), (case.new, companion))
            )
            changed = drafts_of(compare_files(replace(case, old=old, new=new)))
            yield from (replace(draft, caused_by=draft.caused_by | Cause.SAME_RULE) for draft in changed)
        # A pair of files that was there before can only have come to disagree through a change that has a finding.
        causes = reporting((*found, *changed), FILES_DISAGREE.folds_into | Cause.FLAGS)
        paired_before = before is not None and case.old.own.file == case.new.own.file
        if (causes or not paired_before) and _stands_in_for(companion, case.new.own):
            case.progress(f"Comparing {name} with {case.new.own.file}")
            was = aligned(case.old.own, before) if before and paired_before else None
            yield from _disagreement(case, aligned(case.new.own, companion), was, causes)
        if not paired_before and companion.format == "GGUF" != case.new.own.format:
            for draft in readers.conversion_flaws(case, case.new, companion):
                yield replace(draft, rule=FILES_DISAGREE) if draft.rule is conversion.CONVERSION_DIFFERS else draft


def _stands_in_for(companion: Contract, main: Contract) -> bool:
    """No library picks a spare copy in the main file's format, and a list such as entity_vocab.json has its own job."""
    has_own_job = companion.format in BARE_LISTS and not companion.merges and not is_conventional(companion.file)
    return companion.format != main.format and not has_own_job


def _disagreement(case: Case, now: View, was: View | None, causes: list[Draft]) -> Iterator[Draft]:
    if not search.runs(case, now):
        return
    shown = [draft.witness.input for draft in causes if draft.witness and draft.witness.kind == "encode"]
    candidates = chain(_token_texts(now, was), shown, model_texts(now) if was is None else (), texts.PROBES)
    test = _disagree(case, now)
    if was and search.runs(case, was):
        disagreed = _disagree(case, was)
        test = search.both(test, lambda batch: [not result for result in disagreed(batch)])
    witness = _split_marker(case, now, was)
    if conversion.can_sweep(now):
        # Shrinking could leave the texts that the two libraries are comparable on.
        text = search.first(conversion.comparable(now, candidates), test)
        witness = witness or (search.encoding(case, now, text) if text is not None else None)
    elif witness is None and (odd := _odd_tokens(now).keys() - (_odd_tokens(was).keys() if was else set())):
        witness = search.find_decoding(
            case, now, ([id] for text in sorted(odd) for id in _odd_tokens(now)[text] if id is not None)
        )
    if witness:
        main, other = now.old.file, now.new.file
        yield Draft(
            FILES_DISAGREE,
            f"{data(other)} and {data(main)} now give different IDs for the same text, so readers will differ.",
            _Disagreement(
                other,
                sorted(_odd_tokens(now).items()),
                [Named(draft.rule.id, draft.evidence) for draft in causes],
                [normalizer(side) + pre_tokenizer(side) for side in (now.old, now.new)],
            ),
            Spot(other),
            replace(witness, labels=(main, other)),
            aside=f"{data(other)} and {data(main)} now disagree.",
        )


def _offset(view: View) -> int:
    """Classes such as XLM-R's lay their own tokens before a SentencePiece model's, which shifts every piece alike."""
    if not view.new.library.has_typed_pieces or len(view.tokens.moved) < len(view.new.vocab) / 2:
        return 0
    return Counter(main - other for main, other in view.tokens.moved.values()).most_common(1)[0][0]


def _odd_tokens(view: View) -> dict[str, tuple[int | None, int | None]]:
    """The ordinary tokens that the two files number differently."""
    diff, offset = view.tokens, _offset(view)
    odd: dict[str, tuple[int | None, int | None]] = {
        text: ids for text, ids in diff.moved.items() if ids[0] != ids[1] + offset
    }
    odd |= {text: (id, None) for text, id in diff.gone.items()} | {text: (None, id) for text, id in diff.fresh.items()}
    return {
        text: ids
        for text, ids in odd.items()
        if text not in view.old.added_by_text and text not in view.new.added_by_text
    }


def _disagree(case: Case, view: View) -> search.Test[str]:
    offset = _offset(view)
    shifted = {token.id: view.old.ids.get(token.text) for token in view.new.added}

    def differ(main: object, other: object) -> bool:
        return main != ([shifted.get(id, id + offset) for id in other] if offset and isinstance(other, list) else other)

    return lambda batch: [differ(*pair) for pair in case.encode(view, batch)]


def _token_texts(now: View, was: View | None) -> Iterator[str]:
    known = _odd_tokens(was) if was else {}
    odd = list(islice((text for text, ids in _odd_tokens(now).items() if known.get(text) != ids), 50))
    for side in (now.old, now.new):
        yield from texts.reaching(side, [text for text in odd if text in side.vocab])


def model_texts(view: View) -> Iterator[str]:
    if diff := model.merge_diff(view):
        yield from model.merge_suspects(view, diff)
    if changed := model.changed_scores(view):
        yield from model.score_suspects(view, changed)


def _split_marker(case: Case, now: View, was: View | None) -> Witness | None:
    """A marker that the main file matches whole, and that a SentencePiece model holds but newly cuts apart."""

    def unmatched(view: View) -> set[str]:
        pieces = view.new.added_by_text
        matched_before = {token.text for token in was.new.added if token.matched} if was and view is now else set()
        # A control piece is never matched in text, by design, so it counts only if it used to be.
        return {
            text
            for text in view.old.added_by_text
            if text in view.new.vocab and (text not in pieces or (text in matched_before and not pieces[text].matched))
        }

    markers = sorted(unmatched(now) - (unmatched(was) if was else set())) if now.new.library.has_typed_pieces else []
    encoded = case.pool.engine(now.new).encode(markers) if markers else []
    split = next((text for text, ids in zip(markers, encoded, strict=True) if now.new.vocab[text] not in ids), None)
    return search.encoding(case, now, split) if split else None
