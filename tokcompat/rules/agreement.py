"""Whether two things that should be one tokenizer agree: two files in a folder, or an entry and one of its copies.

Only a new disagreement is reported. `earlier` is the same two as they were, and what they disagreed on is left out
input by input, so an old disagreement cannot hide a new one. The main file or the entry is always the `old` side.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed, Evidence, KeyChanged, Named, whole
from tokcompat.core.json_types import Json
from tokcompat.core.names import is_template_name
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.gguf import UNUSED, stated_stop_tokens, token_types
from tokcompat.formats.inventory import BARE_LISTS, is_conventional
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules import conversion, export_flaws, id_flaws, model, readers
from tokcompat.rules.prompt_flaws import naming_constructs
from tokcompat.rules.roles import stop_tokens
from tokcompat.rules.rule import Cause, Draft, Result, Rule, by_count, data, drafts_of, reporting, table, token
from tokcompat.runtimes.case import Case, View, aligned, is_unchanged
from tokcompat.templates import portability
from tokcompat.templates.rendering import ChatTemplate
from tokcompat.witness import search, sweep, texts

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
COPY_DISAGREES = Rule(
    "copy-disagrees",
    Verdict.INCOMPATIBLE,
    summary="New flaw: a copy that the manifest lists has other IDs, text, prompts or settings than its entry.",
    why="The model is served with another tokenizer or prompt than the one that it was trained with.",
    before="the entry and its GGUF copy have the same tokens",
    after='the entry gained "<|tool|>", which the copy cuts into pieces',
    action="Export the copy again, or edit the tokenizer or its template until both programs agree.",
    defect=True,
)
SERVER_DISAGREES = Rule(
    "server-disagrees",
    Verdict.INCOMPATIBLE,
    summary="A running server gives its model other IDs or another prompt than the other side does.",
    why="The model is served with another tokenizer or prompt than the one that it was trained with.",
    before='the files and the server both start a prompt with "<s>"',
    after='the server starts it with "<s><s>"',
    action="Check the model, revision, tokenizer and chat template that the server was started with.",
    defect=True,
)

# Anything but printable ASCII, and a word too long for WordPiece.
_UNCOMMON = re.compile(r"[^\t\n\r -~]|\S{101,}")
_TRIED_TOKENS = 50
# Each token's ID in the main file or the entry, and in the other.
_OddTokens = dict[str, tuple[int | None, int | None]]


class _FilesApart(NamedTuple):
    file: str
    tokens: list[tuple[str, tuple[int | None, int | None]]]
    causes: list[Named]
    steps: list[list[pipeline.Step]]


def of_companions(case: Case, found: Sequence[Draft], compare_files: Callable[[Case], list[Result]]) -> Iterator[Draft]:
    """How each of the folder's other vocabulary files changed, and whether it newly disagrees with the main file.

    `found` is what changed in the main file.
    """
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
            earlier = aligned(case.old.own, before) if before and paired_before else None
            yield from _files_apart(case, aligned(case.new.own, companion), earlier, causes)
        if not paired_before and companion.format == "GGUF" != case.new.own.format:
            for draft in readers.conversion_flaws(case, case.new, companion):
                yield replace(draft, rule=FILES_DISAGREE) if draft.rule is conversion.CONVERSION_DIFFERS else draft


def _stands_in_for(companion: Contract, main: Contract) -> bool:
    """Whether some library reads the companion in place of the main file. None picks a spare copy in the same format,
    and a list such as entity_vocab.json has its own job."""
    has_own_job = companion.format in BARE_LISTS and not companion.merges and not is_conventional(companion.file)
    return companion.format != main.format and not has_own_job


def _files_apart(case: Case, view: View, earlier: View | None, causes: list[Draft]) -> Iterator[Draft]:
    if not search.runs(case, view):
        return
    odd, known = _odd_in_companion(view), _odd_in_companion(earlier) if earlier else {}
    witness = _split_marker(case, view, earlier)
    if not witness and sweep.can_sweep(view):
        shown = _inputs((draft.witness for draft in causes), "encode")
        tried = chain(_reaching(view, _newly(odd, known)), shown, () if earlier else _model_texts(view), texts.PROBES)
        before = _cutting_with_offset(case, earlier) if earlier and search.runs(case, earlier) else None
        witness = search.find(_cutting_with_offset(case, view), filter(sweep.comparable(view), tried), earlier=before)
    elif not witness:
        witness = search.find(search.decoding(case, view), _lone_ids(odd, sorted(_newly(odd, known))))
    if witness:
        main, other = view.old.file, view.new.file
        is_left_behind = earlier and earlier.new.data == view.new.data and earlier.old.data != view.old.data
        named = [Named(draft.rule.id, draft.evidence) for draft in causes]
        yield Draft(
            FILES_DISAGREE,
            f"{data(other)} and {data(main)} give different IDs for the same text, so readers will differ.",
            _FilesApart(other, sorted(odd.items()), named, [pipeline.cutting(view.old), pipeline.cutting(view.new)]),
            Spot(other),
            replace(witness, labels=(main, other)),
            aside=f"{data(other)} and {data(main)} now disagree.",
            action=f"Regenerate {data(other)} from {data(main)}, or delete it." if is_left_behind else None,
        )


def _offset(view: View) -> int:
    """How far the main file's IDs lie above a SentencePiece model's, where a class such as XLM-R's shifts them all."""
    if not view.new.library.has_typed_pieces or len(view.tokens.moved) < len(view.new.vocab) / 2:
        return 0
    return Counter(main - other for main, other in view.tokens.moved.values()).most_common(1)[0][0]


def _cutting_with_offset(case: Case, view: View) -> search.Question:
    offset = _offset(view)
    shifted = {added.id: view.old.ids.get(added.text) for added in view.new.added}

    def differ(text: str, main: object, other: object) -> bool:
        return main != ([shifted.get(id, id + offset) for id in other] if offset and isinstance(other, list) else other)

    # Shrinking could leave the texts that the two libraries are comparable on.
    return replace(search.cutting(case, view), differ=differ, shrinks=False)


def _split_marker(case: Case, view: View, earlier: View | None) -> Witness | None:
    """A marker that the main file matches whole, and that a SentencePiece model holds but newly cuts apart."""
    if not view.new.library.has_typed_pieces:
        return None

    def unmatched(pair: View) -> set[str]:
        return {text for text in pair.old.added_by_text if text in pair.new.vocab} - pair.new.added_by_text.keys()

    markers = unmatched(view)
    if earlier:
        # A control piece is never matched in text, by design, so it counts only if it used to be.
        controls = {
            text for text, each in view.new.added_by_text.items() if not each.matched and text in view.new.vocab
        }
        markers |= controls & view.old.added_by_text.keys() & {each.text for each in earlier.new.added if each.matched}
        markers -= unmatched(earlier)
    is_split = replace(search.cutting(case, view), differ=lambda text, _, ids: view.new.vocab[text] not in ids)
    return search.find(replace(is_split, shrinks=False), sorted(markers))


def _odd_tokens(view: View) -> _OddTokens:
    diff = view.tokens
    gone, fresh = diff.gone.items(), diff.fresh.items()
    return {**diff.moved, **{text: (id, None) for text, id in gone}, **{text: (None, id) for text, id in fresh}}


def _odd_in_companion(view: View) -> _OddTokens:
    """The ordinary tokens that the two files number differently."""
    offset, added = _offset(view), {*view.old.added_by_text, *view.new.added_by_text}
    return {
        text: (main, other)
        for text, (main, other) in _odd_tokens(view).items()
        if text not in added and (other is None or main != other + offset)
    }


def _odd_in_copy(view: View) -> _OddTokens:
    """llama.cpp's converter fills the vocabulary up to the embedding's size, and those tokens do not count."""
    types = token_types(view.new) if view.new.format == "GGUF" else {}
    return {text: ids for text, ids in _odd_tokens(view).items() if ids[0] is not None or types.get(text) != UNUSED}


def _newly(odd: _OddTokens, known: _OddTokens) -> _OddTokens:
    return {text: ids for text, ids in odd.items() if known.get(text) != ids}


def _reaching(view: View, odd: _OddTokens) -> Iterator[str]:
    for side in (view.old, view.new):
        yield from texts.reaching(side, [text for text in islice(odd, _TRIED_TOKENS) if text in side.vocab])


def _lone_ids(odd: _OddTokens, tokens: Iterable[str]) -> Iterator[list[int]]:
    return ([id] for text in tokens for id in odd[text] if id is not None)


def _model_texts(view: View) -> Iterator[str]:
    if diff := model.merge_diff(view):
        yield from model.merge_suspects(view, diff)
    if changed := model.changed_scores(view):
        yield from model.score_suspects(view, changed)


def _inputs(witnesses: Iterable[Witness | None], kind: str) -> list[Json]:
    return [each.input for each in witnesses if each and each.kind == kind]


# Each check of a copy returns a draft that says only what the copy does. `about_copy` completes it.


def of_tokens(case: Case, earlier: Case | None) -> Draft | None:
    view = _view(case)
    odd = _newly(_odd_in_copy(view), _odd_in_copy(_view(earlier)) if earlier else {})
    if not odd:
        return None
    some, ids = list(islice(odd, _TRIED_TOKENS)), {id for pair in odd.values() for id in pair}
    using = replace(
        search.cutting(case, view), differ=lambda _, old, new: old != new and not ids.isdisjoint((*old, *new))
    )
    witness = search.find(using, chain(_reaching(view, odd), some))
    witness = witness or search.find(search.decoding(case, view), _lone_ids(odd, some))
    rows = ((token(view.old, text), f"entry {_id(ours)}, copy {_id(theirs)}") for text, (ours, theirs) in odd.items())
    effect = f"has another ID or none for {counted(len(odd), 'token')}."
    draft = _draft(case, effect, witness, Named("tokens", sorted(odd.items())))
    return replace(draft, samples=table(rows), count=len(odd))


def of_cutting(
    case: Case, earlier: Case | None, changed: Sequence[Witness], by_files: Case | None = None
) -> Draft | None:
    """`changed` shows what the change does to the entry, which is where a stale copy is most likely to differ.

    `by_files` is the same case with builtin reading the copy. Given that, the program's own quirks do not count.
    """
    hints = _inputs(changed, "encode")
    for index, view in enumerate(_views(case)):
        tried: Iterable[str] = chain(hints, _model_texts(view), sweep.for_programs(case, view))
        tests: list[search.Test] = (
            [partial(map, sweep.comparable(view))] if view.old.library != view.new.library else []
        )
        tests += _in_any_reading(case, changed)
        if by_files:
            tried = _also_in_ascii(tried)
            tests.append(_is_no_quirk(by_files, {*hints, *texts.common(case, view)}.difference(texts.PROBES)))
        before = search.cutting(earlier, _views(earlier)[: index + 1][-1]) if earlier else None
        if witness := search.find(search.cutting(case, view), tried, *tests, earlier=before):
            return _draft(case, "gives a text other IDs.", witness)
    return None


def of_decoding(case: Case, earlier: Case | None) -> Draft | None:
    view = _view(case)
    if not (view.shows_unstated or view.states("decoder")):
        return None
    witness = sweep.decoding(case, view, (earlier, _view(earlier)) if earlier else None)
    return _draft(case, "decodes the same IDs to other text.", witness) if witness else None


def of_prompts(case: Case, earlier: Case | None, changed: Sequence[Witness]) -> Draft | None:
    now, shown = datetime.now(), _inputs(changed, "chat")
    tried = portability.for_copies(case, shown, now)
    if earlier and portability.for_copies(earlier, shown, now) != tried:
        # That pair was never given these conversations, so it excuses none of them.
        earlier = None

    def question(pair: Case, name: str) -> search.Question:
        return replace(conversion.rendering(pair, name, now), differ=portability.is_mismatch)

    found: list[tuple[str, str, Witness]] = []
    for name in case.old.templates or {}:
        before = question(earlier, name) if earlier and name in (earlier.old.templates or {}) else None
        witnesses = list(search.disagreements(question(case, name), (sent for _, sent in tried), earlier=before))
        found += [(name, kind, each) for kind, sent in tried for each in witnesses if each.input is sent]
    if not found:
        return None
    (name, _, witness), kinds = found[0], list(dict.fromkeys(kind for _, kind, _ in found))
    how = "renders another prompt for" if isinstance(witness.new, str) else "cannot render"
    effect = f"{how} {by_count(len(kinds), 'this kind', 'these kinds')} of conversation: {', '.join(kinds)}."
    # Prompts can hold today's date, so the templates stand for them.
    draft = _draft(
        case, effect, witness, Named("prompts", [kinds, whole(case.old).templates, whole(case.new).templates])
    )
    if template := (case.new.templates or {}).get(name):
        draft = naming_constructs(replace(draft, spot=template.spot), ChatTemplate(case.pool, case.new, template))
    return replace(draft, count=len(kinds))


def _less_known(check: Callable[[Case], Iterable[Draft]]) -> Callable[[Case, Case | None], Draft | None]:
    """For a check that takes no inputs: its first draft whose evidence the earlier pair does not give too."""

    def first_new(case: Case, earlier: Case | None) -> Draft | None:
        known = [draft.evidence for draft in check(earlier)] if earlier else []
        return next((draft for draft in check(case) if draft.evidence not in known), None)

    return first_new


@_less_known
def of_framing(case: Case) -> Iterator[Draft]:
    view = _view(case)
    if (view.shows_unstated or view.states("framing")) and (witness := sweep.framing(case, view)):
        yield _draft(case, "puts other tokens around the text.", witness, Changed(witness.old, witness.new))


@_less_known
def of_stopping(case: Case) -> Iterator[Draft]:
    """An export keeps one of the entry's several stop tokens, so any will do."""
    in_entry, in_copy = stops = [stop_tokens(case.old), stop_tokens(case.new)]
    if in_entry and in_copy and set(in_entry).isdisjoint(in_copy):
        ours, theirs = (", ".join(map(data, each)) for each in stops)
        yield _draft(case, f"stops generation at {theirs}, and the entry at {ours}.", None, Named("stop tokens", stops))


@_less_known
def of_conversion(case: Case) -> Iterator[Draft]:
    if case.new.own.format == "GGUF" != case.old.own.format:
        for flaw in readers.conversion_flaws(case, case.old, case.new.own):
            yield replace(_restated("was converted wrongly.", flaw, flaw.evidence), spot=Spot(case.new.own.file))


def of_own_flaws(case: Case, earlier: Case | None) -> Draft | None:
    """The copy's own flaws. One that the entry has too is reported there."""

    def brought_in(old: Bundle | None, new: Bundle) -> list[Draft]:
        return [*id_flaws.brought_in(old, new), *export_flaws.brought_in(old, new)]

    if case.new.source.path == case.old.source.path:
        return None
    shared = [flaw.evidence for flaw in brought_in(None, case.old)]
    shared += [flaw.evidence for flaw in brought_in(earlier.old, case.old)] if earlier else []
    for flaw in brought_in(earlier.new if earlier else None, case.new):
        if flaw.evidence not in shared:
            restated = _restated(f"has the defect {flaw.rule.id}.", flaw, Named(flaw.rule.id, flaw.evidence))
            return replace(restated, action=flaw.action or flaw.rule.action)
    return None


def of_template_file(case: Case, earlier: Case | None) -> Draft | None:
    """MiniJinja opens no files, so its prompts cannot show that the server around it finds no template."""

    def unread(copy: Bundle) -> Spot | None:
        template = (copy.templates or {}).get("default")
        if (
            not copy.runtime
            or copy.runtime.traits.finds_template_files
            or copy.source.only
            or copy.source.chat_template
        ):
            return None
        return template.spot if template and is_template_name(template.spot.file) else None

    if not (spot := unread(case.new)) or (earlier and unread(earlier.new)):
        return None
    effect = f"has its chat template in {data(spot.file)} alone, which Text Generation Inference does not read."
    action = f"Put the template in {CONFIG} too. If your server does read that file, waive this."
    return Draft(COPY_DISAGREES, effect, Named("template file", spot.file), spot, action=action)


def of_settings(found: Sequence[Draft], known: Sequence[Draft] = ()) -> Draft | None:
    """`found` and `known` are what the entry's rules say of the copy, now and on the target."""
    old_rows = [row for draft in known for row in _rows(draft.evidence)]
    fresh = [draft for draft in found if any(row not in old_rows for row in _rows(draft.evidence))]
    if not fresh:
        return None
    rules = ", ".join(dict.fromkeys(draft.rule.id for draft in fresh))
    evidence = [Named(draft.rule.id, draft.evidence) for draft in fresh]
    samples = tuple(dict.fromkeys(sample for draft in fresh for sample in draft.samples))
    return _restated(f"differs from its entry ({rules}).", replace(fresh[0], samples=samples), evidence)


def stops_worse(case: Case, earlier: Bundle) -> bool:
    """Whether an export has gained a stop that its entry lacks, or lost one that the entry has."""
    wanted, old, new = set(stop_tokens(case.old)), stated_stop_tokens(earlier.own), stated_stop_tokens(case.new.own)
    # A Modelfile often stops at the other markers too, which no answer holds.
    new |= {each.value for each in case.new.stop_strings} - case.old.effective.added_by_text.keys()
    old |= {each.value for each in earlier.stop_strings} & new
    return bool(new - old - wanted or (old - new) & wanted)


def about_copy(case: Case, draft: Draft) -> Draft:
    """The draft of one of the checks above, with the copy named in its message, its evidence and its witness."""
    copy = case.new
    subject = described(copy.source.path, copy.runtime)
    if copy.source is case.old.source:
        subject = f"With the entry's own files, {copy.runtime or 'builtin'}"
    return replace(
        draft,
        message=f"{subject} {draft.message}",
        evidence=Named(f"{copy.source.path} {copy.runtime.name if copy.runtime else 'builtin'}", draft.evidence),
        witness=draft.witness and replace(draft.witness, labels=("entry", "copy")),
    )


def described(path: str, program: object) -> str:
    return f"The copy {path}, under {program}," if program else f"The copy {path}"


def _draft(case: Case, effect: str, witness: Witness | None, evidence: Evidence = None) -> Draft:
    """Without evidence of its own, a waiver holds for these very files."""
    evidence = evidence or Changed(whole(case.old), whole(case.new))
    return Draft(COPY_DISAGREES, effect, evidence, Spot(case.new.own.file), witness)


def _restated(effect: str, found: Draft, evidence: Evidence) -> Draft:
    """Another rule's draft as a disagreement."""
    message = f"{effect} {found.message}"
    return Draft(COPY_DISAGREES, message, evidence, found.spot, found.witness, found.samples, found.count)


def _rows(evidence: Evidence) -> list[Evidence]:
    """Each changed key apart, so that repairing one does not make the others new."""
    if isinstance(evidence, list | tuple) and not isinstance(evidence, Changed | KeyChanged):
        return [row for part in evidence for row in _rows(part)]
    return [evidence]


def _view(case: Case) -> View:
    return aligned(case.old.effective, case.new.effective)


def _views(case: Case) -> list[View]:
    """Of two folders that no named program reads, both the files and what transformers makes of them must agree."""
    return [case.own, _view(case)] if _are_two_folders(case) else [_view(case)]


def _are_two_folders(case: Case) -> bool:
    return not case.has_one_reader and case.own.same_format and bool(case.old.side_files and case.new.side_files)


def _id(id: int | None) -> str:
    return "none" if id is None else str(id)


def _also_in_ascii(tried: Iterable[str]) -> Iterator[str]:
    for text in tried:
        yield text
        if _UNCOMMON.search(text):
            yield _UNCOMMON.sub("", text)


def _is_no_quirk(by_files: Case, wanted: set[str]) -> search.Test:
    """Programs have their own ways with a form feed or a final sigma, which no export can mend.

    A difference is more than that if the files account for it, or if it shows in common text or in one `wanted`.
    """
    in_files = search.cutting(by_files, _view(by_files)).differs_on
    return lambda batch: [
        differs or text in wanted or not _UNCOMMON.search(text)
        for text, differs in zip(batch, in_files(batch), strict=True)
    ]


def _in_any_reading(case: Case, changed: Sequence[Witness]) -> Iterator[search.Test]:
    """Where no runtime is named, it is unknown whether a class rebuilds the file's pipeline. So a text counts only if
    the file and its class cut it alike, or if the change itself shows on it in transformers."""
    certain = _inputs((each for each in changed if each.reader == "transformers"), "encode")

    def test(readings: search.Question, batch: list[str]) -> list[bool]:
        return [text in certain or not differs for text, differs in zip(batch, readings.differs_on(batch), strict=True)]

    for side in () if _are_two_folders(case) else (case.old, case.new):
        if not side.has_one_reader and side.own is not side.effective and side.own.format == "tokenizer.json":
            yield partial(test, search.cutting(case, View(side.own, side.effective)))
