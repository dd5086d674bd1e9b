"""Whether a copy does what its entry does. A copy need not state all that the entry states.

A case holds the entry as `old` and the copy as `new`. Each check gives a disagreement that `earlier`, the same two on
the target, does not have, so one that was there already cannot hide a new one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial, reduce
from itertools import chain, islice

from tokcompat.core.contract import Bundle, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed, Evidence, KeyChanged, Named
from tokcompat.core.names import is_template_name
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats import gguf as gguf_format
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules import conversion, id_flaws, observed, readers
from tokcompat.rules.companions import model_texts
from tokcompat.rules.roles import stop_ids
from tokcompat.rules.rule import Draft, Rule, by_count, data, table, token
from tokcompat.runtimes.case import Case, View, aligned
from tokcompat.templates.portability import is_alike, mismatches
from tokcompat.witness import search, texts
from tokcompat.witness.sweep import Sweep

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

# Anything but printable ASCII, and a word too long for WordPiece.
_UNCOMMON = re.compile(r"[^\t\n\r -~]|\S{101,}")


def of_tokens(case: Case, earlier: Case | None) -> Draft | None:
    view, known = _view(case), _odd_tokens(_view(earlier)) if earlier else {}
    odd = {text: ids for text, ids in _odd_tokens(view).items() if known.get(text) != ids}
    if not odd:
        return None
    some = list(islice(odd, 50))
    reaching = (texts.reaching(side, [text for text in some if text in side.vocab]) for side in (view.old, view.new))
    ids = {id for pair in odd.values() for id in pair}

    def shows(batch: list[str]) -> list[bool]:
        outputs = case.encode(view, batch)
        return [one != other and not ids.isdisjoint((*one, *other)) for one, other in outputs]

    witness = search.find_text(case, view, chain(*reaching, some), shows)
    witness = witness or search.find_decoding(case, view, ([id] for text in some for id in odd[text] if id is not None))
    rows = ((token(view.old, text), f"entry {_id(ours)}, copy {_id(theirs)}") for text, (ours, theirs) in odd.items())
    effect = f"has another ID or none for {counted(len(odd), 'token')}"
    draft = _draft(case, effect, witness, Named("tokens", sorted(odd.items())))
    return replace(draft, samples=table(rows), count=len(odd))


def of_cutting(
    case: Case, earlier: Case | None, changed: Sequence[Witness], by_files: Case | None = None
) -> Draft | None:
    """`changed` shows what the change does to the entry, which is where a stale copy is most likely to differ.

    `by_files` is the same case with builtin reading the copy. Given that, the program's own quirks do not count.
    """
    hints = [each.input for each in changed if each.kind == "encode"]
    through_transformers = {each.input for each in changed if each.kind == "encode" and each.reader == "transformers"}
    for index, view in enumerate(_views(case)):
        tests = [_comparable(view), _in_any_reading(case, through_transformers)]
        if earlier:
            tests.append(_agreeing(earlier, _views(earlier)[index:][:1] or _views(earlier)))
        if by_files:
            tests.append(_is_no_quirk(by_files, {*hints, *texts.common(case, view)}.difference(texts.PROBES)))
        chosen = partial(_candidates, chain(hints, model_texts(view)), also_in_ascii=by_files is not None)
        if witness := Sweep(case, view).cutting(chosen, reduce(search.both, tests)):
            return _draft(case, "gives a text other IDs", witness)
    return None


def of_framing(case: Case, earlier: Case | None) -> Draft | None:
    def difference(of: Case) -> Witness | None:
        view = _view(of)
        return Sweep(of, view).framing() if view.shows_unstated or view.states("framing") else None

    witness, known = difference(case), earlier and difference(earlier)
    if witness is None or (known and (known.old, known.new) == (witness.old, witness.new)):
        return None
    return _draft(case, "puts other tokens around the text", witness, Changed(witness.old, witness.new))


def of_decoding(case: Case, earlier: Case | None) -> Draft | None:
    view = _view(case)
    agreed = partial(search.decodes_alike, earlier, _view(earlier)) if earlier else None
    witness = Sweep(case, view).decoding(agreed) if view.shows_unstated or view.states("decoder") else None
    return _draft(case, "decodes the same IDs to other text", witness) if witness else None


def of_stopping(case: Case, earlier: Case | None) -> Draft | None:
    """An export keeps one of the entry's several stop tokens, so any will do."""
    in_entry, in_copy = stops = _stop_tokens(case)
    if not (in_entry and in_copy) or set(in_entry) & set(in_copy) or (earlier and _stop_tokens(earlier) == stops):
        return None
    effect = f"stops generation at {', '.join(map(data, in_copy))}, and the entry at {', '.join(map(data, in_entry))}"
    return _draft(case, effect, None, Named("stop tokens", stops))


def stops_worse(case: Case, earlier: Bundle) -> bool:
    """Whether a GGUF has gained a stop token that its entry lacks, or lost one that the entry has."""

    def stops(copy: Bundle) -> set[object]:
        keys = (
            key
            for key in copy.own.metadata
            if re.fullmatch(r"tokenizer\.ggml\.(eo[stm]|fim_(pad|rep|sep))_token_id", key)
        )
        return {copy.own.tokens.get(copy.own.metadata[key]) for key in keys}

    wanted, old, new = set(_stop_tokens(case)[0]), stops(earlier), stops(case.new)
    return bool(new - old - wanted or (old - new) & wanted)


def of_settings(case: Case, found: Sequence[Draft], known: Sequence[Draft]) -> Draft | None:
    """`found` and `known` are what the entry's rules say of the copy, now and on the target."""
    old_rows = [row for draft in known for row in _rows(draft.evidence)]
    fresh = [draft for draft in found if any(row not in old_rows for row in _rows(draft.evidence))]
    if not fresh:
        return None
    rules = ", ".join(dict.fromkeys(draft.rule.id for draft in fresh))
    evidence = [Named(draft.rule.id, draft.evidence) for draft in fresh]
    samples = tuple(dict.fromkeys(sample for draft in fresh for sample in draft.samples))
    draft = _restated(case, f"differs from its entry ({rules})", replace(fresh[0], samples=samples), evidence)
    return replace(draft, spot=fresh[0].spot)


def of_ids(case: Case, earlier: Case | None) -> Draft | None:
    """The copy's own flaws. One that the entry has too is reported there."""
    if case.new.source.path == case.old.source.path:
        return None
    shared = [flaw.evidence for flaw in id_flaws.brought_in(None, case.old)]
    shared += [flaw.evidence for flaw in id_flaws.brought_in(earlier.old, case.old)] if earlier else []
    for flaw in id_flaws.brought_in(earlier.new if earlier else None, case.new):
        if flaw.evidence not in shared:
            draft = _restated(case, f"has the defect {flaw.rule.id}", flaw, Named(flaw.rule.id, flaw.evidence))
            return replace(draft, spot=flaw.spot)
    return None


def of_template_file(case: Case, earlier: Case | None) -> Draft | None:
    """MiniJinja opens no files, so its prompts cannot show that the server around it finds no template."""

    def unread(copy: Bundle) -> Spot | None:
        template = (copy.templates or {}).get("default")
        is_served = (
            copy.runtime
            and not copy.runtime.traits.finds_template_files
            and not (copy.source.only or copy.source.chat_template)
        )
        return template.spot if is_served and template and is_template_name(template.spot.file) else None

    if not (spot := unread(case.new)) or (earlier and unread(earlier.new)):
        return None
    effect = f"has its chat template in {data(spot.file)} alone, which Text Generation Inference does not read"
    action = f"Put the template in {CONFIG} too. If your server does read that file, waive this."
    return replace(_draft(case, effect, None, Named("template file", spot.file)), spot=spot, action=action)


def of_conversion(case: Case, earlier: Case | None) -> Draft | None:
    def flaws(of: Case) -> list[Draft]:
        is_converted = of.new.own.format == "GGUF" != of.old.own.format
        return list(readers.conversion_flaws(of, of.old, of.new.own)) if is_converted else []

    known = [flaw.evidence for flaw in flaws(earlier)] if earlier else []
    for flaw in flaws(case):
        if flaw.evidence not in known:
            return _restated(case, "was converted wrongly", flaw, flaw.evidence)
    return None


def of_prompts(case: Case, earlier: Case | None, changed: Sequence[Witness]) -> Draft | None:
    now, shown = datetime.now(), [each.input for each in changed if each.kind == "chat"]
    known = list(mismatches(earlier, shown, now)) if earlier else []
    found = [each for each in mismatches(case, shown, now) if not any(is_alike(each, other) for other in known)]
    if not found:
        return None
    first, kinds = found[0], list(dict.fromkeys(each.kind for each in found))
    witness = search.chat_witness(case, first.template, first.conversation, first.in_entry, first.in_copy)
    how = "renders another prompt for" if isinstance(first.in_copy, str) else "cannot render"
    effect = f"{how} {by_count(len(kinds), 'this kind', 'these kinds')} of conversation: {', '.join(kinds)}"
    # Prompts can hold today's date, so the templates stand for them.
    evidence = Named("prompts", [kinds, *(observed.side(side).templates for side in (case.old, case.new))])
    template = (case.new.templates or {}).get(first.template)
    draft = _draft(case, effect, witness, evidence)
    return replace(draft, spot=template.spot if template else draft.spot, count=len(kinds))


def described(path: str, program: object) -> str:
    return f"The copy {path}, under {program}," if program else f"The copy {path}"


def _draft(case: Case, effect: str, witness: Witness | None, evidence: Evidence | None = None) -> Draft:
    """Without evidence of its own, a waiver holds for these very files."""
    copy = case.new
    own = Changed(observed.side(case.old), observed.side(copy)) if evidence is None else evidence
    subject = described(copy.source.path, copy.runtime)
    if copy.source is case.old.source:
        subject = f"With the entry's own files, {copy.runtime or 'builtin'}"
    return Draft(
        COPY_DISAGREES,
        f"{subject} {effect}.",
        Named(f"{copy.source.path} {copy.runtime.name if copy.runtime else 'builtin'}", own),
        Spot(copy.own.file),
        witness and replace(witness, labels=("entry", "copy")),
    )


def _restated(case: Case, effect: str, found: Draft, evidence: Evidence) -> Draft:
    """Another rule's draft as a disagreement."""
    draft = _draft(case, effect, found.witness, evidence)
    return replace(draft, message=f"{draft.message} {found.message}", samples=found.samples, count=found.count)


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


def _odd_tokens(view: View) -> dict[str, tuple[int | None, int | None]]:
    """Each token's ID in the entry and in the copy."""
    diff = view.tokens
    # llama.cpp's converter fills the vocabulary up to the embedding's size.
    types = gguf_format.token_types(view.new) if view.new.format == "GGUF" else {}
    fresh = {text: id for text, id in diff.fresh.items() if types.get(text) != gguf_format.UNUSED}
    return {
        **diff.moved,
        **{text: (id, None) for text, id in diff.gone.items()},
        **{text: (None, id) for text, id in fresh.items()},
    }


def _stop_tokens(case: Case) -> list[list[str]]:
    def of(side: Bundle) -> list[str]:
        contract = side.effective
        named = {contract.roles.get("eos"), *map(contract.tokens.get, stop_ids(side) or ())}
        return sorted(filter(None, named))

    return [of(case.old), of(case.new)]


def _id(id: int | None) -> str:
    return "none" if id is None else str(id)


def _candidates(suspects: Iterable[str], swept: Iterable[str], also_in_ascii: bool) -> Iterator[str]:
    for text in chain(suspects, swept):
        yield text
        if also_in_ascii and _UNCOMMON.search(text):
            yield _UNCOMMON.sub("", text)


def _is_no_quirk(by_files: Case, wanted: set[str]) -> search.Test[str]:
    """Programs have their own ways with a form feed or a final sigma, which no export can mend.

    A difference is more than that if the files account for it, or if it shows in common text or in one `wanted`.
    """
    in_files = search.cuts_differently(by_files, _view(by_files))
    return lambda batch: [
        differs or text in wanted or not _UNCOMMON.search(text)
        for text, differs in zip(batch, in_files(batch), strict=True)
    ]


def _comparable(view: View) -> search.Test[str]:
    def test(batch: list[str]) -> list[bool]:
        kept = set(conversion.comparable(view, batch) if view.old.library != view.new.library else batch)
        return [text in kept for text in batch]

    return test


def _in_any_reading(case: Case, certain: set[str]) -> search.Test[str]:
    """Where no runtime is named, it is unknown whether a class rebuilds the file's pipeline. Either will do."""
    unsure = [side for side in (case.old, case.new) if _has_two_readings(side) and not _are_two_folders(case)]
    agrees = _agreeing(case, [View(side.own, side.effective) for side in unsure])
    return lambda batch: [agreed or text in certain for text, agreed in zip(batch, agrees(batch), strict=True)]


def _has_two_readings(side: Bundle) -> bool:
    return not side.has_one_reader and side.own is not side.effective and side.own.format == "tokenizer.json"


def _agreeing(case: Case, views: Sequence[View]) -> search.Test[str]:
    def test(batch: list[str]) -> list[bool]:
        differences = [search.cuts_differently(case, view)(batch) for view in views]
        return [not any(each[index] for each in differences) for index in range(len(batch))]

    return test
