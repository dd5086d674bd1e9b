"""The EMEP flow: seven dimensions, and a verdict from the first row of its table that applies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from tokcompat.core.contract import Added, Bundle, Contract, Spot
from tokcompat.core.findings import Dimension, Emep
from tokcompat.core.fingerprints import Changed, KeyChanged
from tokcompat.core.phrasing import counted, percent
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.spelling import distinct_entries, speller
from tokcompat.rules.roles import stated_roles
from tokcompat.rules.rule import Cause, Draft, Rule, token
from tokcompat.runtimes.case import Case, View, states_added_tokens

EMEP_NORMALIZATION = Rule(
    "emep-normalization",
    Verdict.INCOMPATIBLE,
    summary="EMEP flow: the families and the Unicode normalization both differ.",
    why="The two tokenizers diverge at the byte level.",
    before="WordPiece with NFD",
    after="SentencePiece with NFKC",
    action="Do not share weights between the two; retrain, and declare it (tokcompat bump).",
    folds_into=Cause.NORMALIZER | Cause.CONVERSION | Cause.RETRAINING,
    only_restates=True,
)
EMEP_CROSS_FAMILY_OVERLAP = Rule(
    "emep-cross-family-overlap",
    Verdict.INCOMPATIBLE,
    summary="EMEP flow: the families differ, and the vocabularies overlap by less than the threshold (95%).",
    why="Too many tokens have no counterpart.",
    before="BPE",
    after="SentencePiece, with 60% of the tokens in common",
    action="Do not share weights between the two; retrain, and declare it (tokcompat bump).",
    folds_into=Cause.VOCABULARY | Cause.PRE_TOKENIZER,
    only_restates=True,
)
EMEP_OVERLAP = Rule(
    "emep-overlap",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="EMEP flow: within one family, the vocabularies overlap by less than the threshold (98%).",
    why="Tokens that only one side has cannot be carried over.",
    before="BPE with 50,000 tokens",
    after="BPE with those and 5,000 more, an overlap of 91%",
    action="Remap the vocabulary, or use a fallback tokenizer.",
    folds_into=Cause.VOCABULARY | Cause.PRE_TOKENIZER,
    only_restates=True,
)
EMEP_SPECIAL_TOKENS = Rule(
    "emep-special-tokens",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="EMEP flow: BOS, EOS, PAD or UNK differs in string or ID.",
    why="Sequences start, end or are padded with a token that the weights know as another.",
    before='EOS is "</s>" with ID 2',
    after='EOS is "<|end|>" with ID 32000',
    action="Remap those IDs, or retrain their embeddings.",
    folds_into=Cause.VOCABULARY | Cause.ROLE | Cause.MODEL | Cause.CLASS,
    only_restates=True,
)
EMEP_ADDED_TOKENS = Rule(
    "emep-added-tokens",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="EMEP flow: the added tokens differ in text or ID.",
    why="An added token that only one side has has no trained row on the other.",
    before='the added tokens are "<s>" and "</s>"',
    after='they are "<s>", "</s>" and "<|tool|>"',
    action="Keep the added tokens that both have, or retrain.",
    folds_into=Cause.VOCABULARY | Cause.FLAGS | Cause.WORD_MATCHING | Cause.ROLE | Cause.CLASS | Cause.MODEL,
    only_restates=True,
)

_SPECIAL_ROLES = ("bos", "eos", "pad", "unk")
_WHITESPACE_STEPS = ([{"type": "Whitespace"}], [{"type": "WhitespaceSplit"}])


class _Row(NamedTuple):
    """A question of the flow, whether the two sides pass it, and the draft if they do not."""

    question: str
    passes: bool
    draft: Draft


def check(case: Case) -> Iterator[Emep | Draft]:
    """The flow's result, and its outcome as a draft unless that is COMPATIBLE."""
    view, options = case.own, case.options
    gone, fresh, shared = _vocabulary_difference(view)
    overlap = Fraction(shared, shared + len(gone) + len(fresh) or 1) if view.states("vocabulary") else Fraction(1)
    families = family(view.old), family(view.new)
    same_family = families[0] == families[1]
    threshold = options.same_family_overlap if same_family else options.cross_family_overlap
    forms = _dimension("Unicode normalization", view, "normalizer", pipeline.unicode_form)
    (special, special_row), (added, added_row) = _special_tokens(case), _added_tokens(case)

    short = f"the vocabularies overlap by {percent(float(overlap))}, less than {percent(float(threshold))}"
    differing = Changed(sorted(map(bytes.hex, gone)), sorted(map(bytes.hex, fresh)))
    too_little = Draft(EMEP_OVERLAP, f"Within one family, {short}.", differing, Spot(view.new.file, ("model", "vocab")))
    rows = [_Row("overlap-same-family", overlap >= threshold, too_little)]
    if not same_family:
        between = f"The family changed from {families[0]} to {families[1]}, and"
        why = f"{between} Unicode normalization from {forms.old} to {forms.new}, so the two diverge at the byte level."
        diverge = Draft(EMEP_NORMALIZATION, why, (families, forms.old, forms.new), Spot(view.new.file, ("normalizer",)))
        why = f"{between} {short}: too many tokens have no counterpart."
        too_little = replace(too_little, rule=EMEP_CROSS_FAMILY_OVERLAP, message=why)
        rows = [
            _Row("same-normalization", forms.matches is not False, diverge),
            _Row("overlap-cross-family", overlap >= threshold, too_little),
        ]
    rows += [special_row, added_row]

    asked = next((rows[: index + 1] for index, row in enumerate(rows) if not row.passes), rows)
    outcome = None if asked[-1].passes else asked[-1].draft
    agree = f"The vocabularies overlap by {percent(float(overlap))}, and no special or added token differs."
    before, after = (counted(shared + len(extra), "token") for extra in (gone, fresh))
    yield Emep(
        verdict=outcome.rule.verdict if outcome else Verdict.COMPATIBLE,
        reason=outcome.message if outcome else agree,
        action=outcome.rule.action if outcome else None,
        overlap=float(overlap),
        dimensions=(
            Dimension("Vocabulary overlap", before, after, overlap >= threshold if view.states("vocabulary") else None),
            special,
            Dimension("Family", *families, same_family),
            added,
            forms,
            _dimension("Pre-tokenizer", view, "pre_tokenizer", _pre_tokenizer_kind),
            _dimension("Decoder", view, "decoder", _decoder_kind),
        ),
        path=(("same-family", same_family), *((row.question, row.passes) for row in asked)),
        same_family_threshold=float(options.same_family_overlap),
        cross_family_threshold=float(options.cross_family_overlap),
    )
    if outcome:
        yield outcome


def family(contract: Contract) -> str:
    """The EMEP family, by how the tokenizer behaves and not by the format of its file."""
    if contract.family or not contract.algorithm.endswith("BPE"):
        return contract.family or {"Unigram": "SentencePiece"}.get(contract.algorithm, contract.algorithm)
    marks_spaces = (
        "▁" in repr([pipeline.normalizer(contract), pipeline.pre_tokenizer(contract)]) or "▁" in contract.vocab
    )
    return "SentencePiece" if marks_spaces and not pipeline.is_byte_level(contract) else "BPE"


def _vocabulary_difference(view: View) -> tuple[set[bytes], set[bytes], int]:
    """What only the old model has, what only the new one has, and how many entries they share, as bytes."""
    old, new = view.old, view.new
    alike = pipeline.is_byte_level(old) == pipeline.is_byte_level(new) and old.format == new.format
    if (
        alike
        and not view.tokens.gone
        and not view.tokens.fresh
        and len(old.vocab) == len(new.vocab)
        and all((text in old.vocab) == (text in new.vocab) for text in (*old.added_by_text, *new.added_by_text))
    ):
        return set(), set(), len(old.vocab)
    if alike and old.format != "tekken.json":
        had = distinct_entries(old)
        has = had if old.vocab is new.vocab else distinct_entries(new)
        gone, fresh = (set(), set()) if had is has else (had - has, has - had)
        return set(map(speller(old), gone)), set(map(speller(new), fresh)), len(had) - len(gone)
    # Tekken's control tokens hold the first IDs, as they do in the vocabulary of a conversion.
    before, after = (
        set(map(speller(side), side.ids if side.format == "tekken.json" else side.vocab)) for side in (old, new)
    )
    return before - after, after - before, len(before & after)


def _dimension(name: str, view: View, part: str, describe: Callable[[Contract], str]) -> Dimension:
    old, new = ("not stated" if part in side.unknown else describe(side) for side in (view.old, view.new))
    return Dimension(name, old, new, None if part in view.old.unknown | view.new.unknown else old == new)


def _pre_tokenizer_kind(contract: Contract) -> str:
    steps = pipeline.pre_tokenizer(contract)
    if pipeline.is_byte_level(contract):
        return "ByteLevel"
    if steps in _WHITESPACE_STEPS:
        return "Whitespace"
    return "custom" if steps or contract.library.has_typed_pieces else "none"


def _decoder_kind(contract: Contract) -> str:
    kinds = [step["type"] for step in pipeline.flatten(contract.stages.get("decoder"))]
    return " + ".join(kind if kind.isidentifier() else "custom" for kind in kinds[:6]) or "none"


def _special_tokens(case: Case) -> tuple[Dimension, _Row]:
    view = case.resolved or View(case.old.effective, case.new.effective)
    sides = []
    for bundle, side, other in ((case.old, view.old, view.new), (case.new, view.new, view.old)):
        roles = dict(stated_roles(side, other))
        # Where no side file names UNK, it is still the model's own.
        if not roles.get("unk") and (unknown := stated_roles(bundle.own, bundle.own).get("unk")):
            roles["unk"] = unknown
        sides.append({role: (roles[role], side.ids.get(roles[role] or "")) for role in _SPECIAL_ROLES if role in roles})
    stated = [role for role in _SPECIAL_ROLES if role in sides[0] and role in sides[1]]
    differing = [role for role in stated if sides[0][role] != sides[1][role]]
    old, new = (
        ", ".join(f"{role.upper()} {token(contract, text)} {id}" for role, (text, id) in side.items() if text)
        or ("none" if side else "not stated")
        for side, contract in zip(sides, (view.old, view.new), strict=True)
    )
    reason = f"{' and '.join(role.upper() for role in differing)} differ{'s' * (len(differing) == 1)} in string or ID."
    spot = case.setting_spot(f"{differing[0]}_token") if differing else Spot(view.new.file)
    evidence = [KeyChanged(role, sides[0][role], sides[1][role]) for role in differing]
    row = _Row("same-special-tokens", not differing, Draft(EMEP_SPECIAL_TOKENS, reason, evidence, spot))
    return Dimension("Special tokens", old, new, not differing if stated else None), row


def _added_tokens(case: Case) -> tuple[Dimension, _Row]:
    view = case.resolved or case.own

    def listed(bundle: Bundle, side: Contract) -> Mapping[str, Added]:
        own = bundle.own.added_by_text if bundle.own.library == side.library else {}
        return {**own, **side.added_by_text}

    old, new = listed(case.old, view.old), listed(case.new, view.new)
    stated = states_added_tokens(view.old, view.new), states_added_tokens(view.new, view.old)
    differing = sorted(
        {(text, each.id) for text, each in old.items()} ^ {(text, each.id) for text, each in new.items()}
    )
    names = list(dict.fromkeys(text for text, _ in differing))
    reason = f"{counted(len(names), 'added token')} differ{'s' * (len(names) == 1)} in text or ID."
    spot = next((new[text].spot for text in names if text in new), Spot(view.new.file))
    before, after = (
        counted(len(side), "token") if says else "not stated" for side, says in zip((old, new), stated, strict=True)
    )
    row = _Row("same-added-tokens", not (differing and all(stated)), Draft(EMEP_ADDED_TOKENS, reason, differing, spot))
    return Dimension("Added tokens", before, after, not differing if all(stated) else None), row
