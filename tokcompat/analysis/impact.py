"""What a change costs on the built-in samples and the user's corpus."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, groupby

from tokcompat.analysis import metering
from tokcompat.analysis.case import Case, View
from tokcompat.analysis.draft import Draft, table
from tokcompat.catalog import RULES
from tokcompat.contract import Bundle, Spot
from tokcompat.measures import EmbeddingCost, Impact, ImpactRow, Usage
from tokcompat.quoting import visible
from tokcompat.verdict import Verdict

# As config.json and safetensors name them. Anything else is counted as float32.
_BYTES_A_VALUE = {"bfloat16": 2, "float16": 2, "float64": 8, "BF16": 2, "F16": 2, "F64": 8, "F8_E4M3": 1, "I8": 1}


def measure(case: Case, found: list[Draft]) -> tuple[Impact | None, Draft | None]:
    """The impact, and a `token-growth` draft if it is past the policy's limit. `found` is what the rules found."""
    strict = case.options.profile == "strict"
    only_notices = all(RULES[draft.rule].verdict is Verdict.COMPATIBLE for draft in found)
    if strict and only_notices and not case.options.corpus:
        return None, None
    rows = tuple(_rows(case, _view_that_shows(case, found)))
    return Impact(rows, _embedding_cost(case.old, case.new)), _growth(case, rows) if strict else None


def _view_that_shows(case: Case, found: list[Draft]) -> View:
    """The file's own library, unless it takes transformers to see a change, as with one to the config."""
    witnesses = (draft.witness for draft in found if draft.witness)
    texts = [each.input for each in witnesses if each.kind == "encode" and each.reader == "transformers"]
    for view in case.views[1:] if texts else ():
        old, new = case.engines_of(view)
        if old.encode(texts) != new.encode(texts):
            return view
    return case.own


def _rows(case: Case, view: View) -> Iterator[ImpactRow]:
    meters = metering.meter(case.old, view.old, case.engines), metering.meter(case.new, view.new, case.engines)
    portions = metering.read_all(meters, case.options.corpus, case.engines)
    for (name, built_in), of_one_set in groupby(portions, key=lambda portion: portion[:2]):
        before, after, changed, too_long = Usage(), Usage(), 0, 0
        for _, _, (old, new) in of_one_set:
            before, after = metering.total(old, before), metering.total(new, after)
            changed += sum(one.ids != other.ids for one, other in zip(old, new, strict=True))
            too_long += sum(other.too_long and not one.too_long for one, other in zip(old, new, strict=True))
            case.progress(f"Measuring {name}: {after.texts:,} texts")
        yield ImpactRow(name, built_in, before, after, changed, too_long)


def _growth(case: Case, rows: tuple[ImpactRow, ...]) -> Draft | None:
    limit, corpus = case.options.max_token_growth, [row for row in rows if not row.built_in]
    old, new = sum(row.old.tokens for row in corpus), sum(row.new.tokens for row in corpus)
    if limit is None or new <= old * (1 + limit):
        return None
    # Rounded up, so that it never looks equal to the limit.
    grown = f"{-(-Fraction(new - old, old) * 10_000 // 1) / 100:g}% more tokens" if old else "tokens where it took none"
    message = f"The corpus takes {grown} ({old:,} → {new:,}), and the policy allows {float(limit * 100):g}%."
    worst_first = sorted(corpus, key=lambda row: -row.growth) if len(corpus) > 1 else []
    samples = table((visible(row.name), f"{row.growth:+.1%}") for row in worst_first)
    return Draft("token-growth", message, [old, new], Spot(case.new.own.file), samples=samples)


def _embedding_cost(old: Bundle, new: Bundle) -> EmbeddingCost | None:
    model = new.embedding if new.embedding.width else old.embedding
    # With another width it is another model, and no rows carry over.
    if not model.width or old.embedding.width not in (None, model.width):
        return None
    needed, used = _rows_used(new), _rows_used(old)
    if needed <= used:
        return None
    # Matrices are often padded, and a new token can take a spare row.
    stated = old.embedding.rows.get("weights") or old.embedding.rows.get("config")
    rows = max(0, needed - max(used, stated.value if stated else 0))
    parameters, dtype = rows * model.width * (1 if model.tied else 2), model.dtype or "float32"
    return EmbeddingCost(rows, model.width, model.tied, parameters, parameters * _BYTES_A_VALUE.get(dtype, 4), dtype)


def _rows_used(bundle: Bundle) -> int:
    added = (token.id for contract in (bundle.own, bundle.effective) for token in contract.added)
    return max(chain(bundle.effective.vocab.values(), added), default=-1) + 1
