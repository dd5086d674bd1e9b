"""One tokenizer by itself: its contract, its health, and what it costs on text."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from tokcompat.analysis import opening
from tokcompat.analysis.flaws import FLAW_RULES, flaws_of
from tokcompat.analysis.opening import open_alone
from tokcompat.analysis.running import blaming, explaining_failures, require_compiling, try_out
from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.measures import Usage
from tokcompat.core.options import Options
from tokcompat.core.phrasing import quoted
from tokcompat.core.source import Source
from tokcompat.formats import lone_template
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.framing import framing
from tokcompat.impact import health, metering
from tokcompat.impact.health import Flag
from tokcompat.rules import emep, prompt_flaws
from tokcompat.rules.id_flaws import ID_CONFLICT, IDS_EXCEED_EMBEDDING, VOCAB_SIZE_MISMATCH
from tokcompat.rules.rule import SAMPLES, Rule, data, grouped
from tokcompat.rules.setting_flaws import SETTINGS_DISAGREE
from tokcompat.runtimes.case import Case, View
from tokcompat.runtimes.pool import Pool
from tokcompat.witness import search, texts
from tokcompat.witness.sweep import comparable

_LISTED = [rule for rule in FLAW_RULES if rule is not VOCAB_SIZE_MISMATCH]
# A file may have thousands of these.
_ABRIDGED = (ID_CONFLICT, SETTINGS_DISAGREE)


@dataclass(frozen=True)
class Role:
    token: str
    id: int | None


@dataclass(frozen=True)
class Inspection:
    path: str
    file: str
    format: str
    # The defaults are for a chat template that stands alone.
    family: str = ""
    algorithm: str = ""
    tokenizer_class: str | None = None
    vocabulary_size: int = 0
    added_tokens: int = 0
    highest_id: int = 0
    roles: Mapping[str, Role] = field(default_factory=dict)
    unicode_form: str = ""
    # By stage, the kinds of its steps.
    pipeline: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    max_length: int | None = None
    chat_templates: tuple[str, ...] = ()
    embedding_rows: int | None = None
    # What the format has no way to say. A stand-in fills each for the measures.
    not_stated: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    # By set of built-in samples, or by corpus file.
    usage: Mapping[str, Usage] = field(default_factory=dict)
    # The program that read the files.
    runtime: str = "builtin"


def inspect(source: Source, options: Options) -> Inspection:
    """Under `options.new_runtime`."""
    if lone_template.is_lone_template(source):
        return _of_template(source, options)
    with Pool(options) as pool, blaming(None, source):
        bundle = open_alone(source, options.new_runtime, pool)
        effective = bundle.effective
        own = effective if bundle.has_one_reader else bundle.own
        with explaining_failures(pool, {None: bundle}):
            if not own.shows_unstated:
                try_out(bundle, pool)
            usage = _usage(bundle, own, options, pool)
            flags = (
                *_other_pipeline(bundle, pool),
                *_flaws(bundle, pool, _LISTED),
                *health.flags(own, pool.engine(own), usage),
            )
    rows = bundle.embedding.rows.get("weights") or bundle.embedding.rows.get("config")
    return Inspection(
        path=source.path,
        file=own.file,
        format=own.format,
        family=emep.family(own),
        algorithm=own.algorithm,
        tokenizer_class=bundle.tokenizer_class,
        vocabulary_size=len(effective.ids),
        added_tokens=len(effective.added),
        highest_id=max(effective.ids.values(), default=0),
        roles={role: Role(text, effective.ids.get(text)) for role, text in effective.roles.items() if text is not None},
        unicode_form=pipeline.unicode_form(own),
        pipeline=_stages(own),
        max_length=metering.max_length(bundle),
        chat_templates=tuple(bundle.templates or ()),
        embedding_rows=rows.value if rows else None,
        not_stated=tuple(sorted(own.unknown)),
        flags=flags,
        usage=usage,
        runtime=bundle.runtime_name,
    )


def _of_template(source: Source, options: Options) -> Inspection:
    with Pool(options) as pool, blaming(None, source):
        bundle = opening.open_template(source, None, options.new_runtime, pool)
        require_compiling(bundle, pool)
        flags = tuple(_flaws(bundle, pool, prompt_flaws.RULES))
    return Inspection(
        source.path,
        bundle.own.file,
        lone_template.FORMAT,
        roles={role: Role(text, None) for role, text in lone_template.STAND_INS.items()},
        chat_templates=("default",),
        not_stated=("vocabulary", "roles"),
        flags=flags,
        runtime=str(bundle.rendered_by or "builtin"),
    )


def _other_pipeline(bundle: Bundle, pool: Pool) -> Iterator[Flag]:
    """A class that builds its own pipeline gives other IDs than the programs that run tokenizer.json as it is."""
    view = View(bundle.own, bundle.effective)
    if view.old is view.new or view.old.format != "tokenizer.json" or view.new.reader_name != "transformers":
        return
    case = Case(bundle, bundle, Options(), pool)
    steps = [pipeline.cutting(side) for side in (view.old, view.new)]
    if steps[0] == steps[1] and view.old.algorithm == view.new.algorithm and view.states("pre_tokenizer"):
        return
    if witness := search.find_cut(case, view, filter(comparable(view), chain(texts.PROBES, texts.for_steps(*steps)))):
        yield Flag(
            "class-ignores-file",
            f"In {view.new.reader_label}, {bundle.tokenizer_class} builds another pipeline than {view.old.file} holds: "
            f"{data(witness.input)} is {data(witness.new)}, not {data(witness.old)}.",
        )


def _flaws(side: Bundle, pool: Pool, rules: Collection[Rule]) -> Iterator[Flag]:
    """The side's flaws under their rules' ids, with those that one sentence can say together."""
    flaws = list(flaws_of(side, pool, rules))
    if past := {flaw.identity for flaw in flaws if flaw.rule is IDS_EXCEED_EMBEDDING}:
        rows = min(each.value for each in side.embedding.rows.values())
        message = f"IDs go up to {max(past):,}, but the embedding has {rows:,} rows."
        yield Flag(IDS_EXCEED_EMBEDDING.id, message, len(past))
    for group in grouped(flaw for flaw in flaws if flaw.rule is not IDS_EXCEED_EMBEDDING):
        rule = group[0].rule
        if in_prompts := [flaw for flaw in group if isinstance(flaw, prompt_flaws.PromptFlaw)]:
            yield Flag(rule.id, prompt_flaws.summary(in_prompts))
        else:
            yield from (Flag(rule.id, flaw.words) for flaw in (group[:SAMPLES] if rule in _ABRIDGED else group))


def _usage(bundle: Bundle, contract: Contract, options: Options, pool: Pool) -> dict[str, Usage]:
    usage: dict[str, Usage] = {}
    meter = metering.meter(bundle, contract, pool)
    for name, _, (reading,) in metering.read_all([meter], options.corpus, pool, options.corpus_field):
        usage[name] = metering.total(usage.get(name, Usage()), meter, reading)
    return usage


def _stages(contract: Contract) -> dict[str, tuple[str, ...]]:
    steps = {
        "normalizer": pipeline.normalizer(contract),
        "pre_tokenizer": pipeline.pre_tokenizer(contract),
        "decoder": pipeline.decoder(contract),
    }
    stages = {stage: tuple(step["type"] for step in each) for stage, each in steps.items()}
    slots = (slot for slot, _ in framing(contract)["single"])
    stages["framing"] = tuple(
        "the text" if slot == "A" else quoted(contract.tokens.get(slot, str(slot))) for slot in slots
    )
    return {stage: names for stage, names in stages.items() if stage not in contract.unknown}
