"""One tokenizer by itself: its contract, its health, and what it costs on text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tokcompat.analysis import opening
from tokcompat.analysis.flaws import as_drafts, flaws_of
from tokcompat.analysis.opening import blaming, open_alone
from tokcompat.analysis.running import explaining_failures, require_compiling, try_out
from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.measures import Usage
from tokcompat.core.options import Options
from tokcompat.core.phrasing import quoted
from tokcompat.core.source import Source
from tokcompat.formats import lone_template
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.canonical.pipeline import is_byte_level
from tokcompat.formats.canonical.spelling import ALPHABET, FALLBACK_BYTE, TEXT_BYTES, display
from tokcompat.formats.canonical.tables import joined, merge_pairs
from tokcompat.impact import metering
from tokcompat.impact.samples import WITHOUT_SPACED_WORDS
from tokcompat.rules import emep
from tokcompat.rules.rule import SAMPLES
from tokcompat.runtimes.interface import Engine
from tokcompat.runtimes.pool import Pool

_FERTILITY = 2
_LONG_CHARACTERS = 32


@dataclass(frozen=True)
class Role:
    token: str
    id: int | None


@dataclass(frozen=True)
class Flag:
    """A flaw, or a sign of a poor tokenizer. Flags inform, and block nothing."""

    code: str
    message: str
    count: int = 1
    # Raw text: tokens, or the names of sets of texts.
    examples: tuple[str, ...] = ()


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
    """Describes the source as `options.new_runtime` reads it."""
    if lone_template.is_lone_template(source):
        return _of_template(source, options)
    with Pool(options) as pool, blaming(None, source):
        bundle = open_alone(source, options.new_runtime, pool)
        effective = bundle.effective
        own = effective if bundle.has_one_reader else bundle.own
        with explaining_failures(pool, {None: bundle}):
            try_out(bundle, pool, own)
            usage = _usage(bundle, own, options, pool)
            flags = (*_flaws(bundle, pool), *_statistics(own, pool.engine(own), usage))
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
        flags = tuple(_flaws(bundle, pool))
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


def _flaws(side: Bundle, pool: Pool) -> Iterator[Flag]:
    for draft in as_drafts(side, flaws_of(side, pool)):
        line = draft.witness.cause if draft.witness else None
        yield Flag(draft.rule.id, " ".join(filter(None, (draft.message, *draft.samples, line))), draft.count)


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


def _statistics(contract: Contract, engine: Engine, usage: Mapping[str, Usage]) -> Iterator[Flag]:
    """Flags for the signs of a poor vocabulary, which no rule judges."""
    spaced = {name: each for name, each in usage.items() if name not in WITHOUT_SPACED_WORDS}
    if costly := [name for name, each in spaced.items() if each.tokens > _FERTILITY * each.words]:
        yield Flag(
            "high-fertility", f"Words take more than {_FERTILITY} tokens on average.", len(costly), tuple(costly)
        )
    yield from _byte_coverage(contract)
    ordinary = [token for token in contract.vocab if token not in contract.added_by_text]
    if unreachable := _unreachable(contract, engine, ordinary):
        message = "No text is cut into these tokens, so their rows are never trained."
        yield _about_tokens("unreachable-tokens", message, [display(contract, token) for token in unreachable])
    shown = (display(contract, token) for token in ordinary if len(token) > _LONG_CHARACTERS)
    if long := sorted((text for text in shown if len(text) > _LONG_CHARACTERS), key=len, reverse=True):
        message = f"Tokens of more than {_LONG_CHARACTERS} characters often come from repeated junk in training text."
        yield _about_tokens("long-tokens", message, long)


def _about_tokens(code: str, message: str, tokens: list[str]) -> Flag:
    return Flag(code, message, len(tokens), tuple(tokens[:SAMPLES]))


def _byte_coverage(contract: Contract) -> Iterator[Flag]:
    byte_level = is_byte_level(contract)
    if not byte_level and not contract.options.get("byte_fallback"):
        yield Flag("missing-bytes", "There is no byte fallback, so a character outside the vocabulary is lost.")
        return
    names = {byte: f"<0x{byte:02X}>" for byte in TEXT_BYTES}
    missing = [name for byte, name in names.items() if (ALPHABET[byte] if byte_level else name) not in contract.vocab]
    if missing:
        yield _about_tokens("missing-bytes", "These bytes have no token, so text that holds one is lost.", missing)


def _unreachable(contract: Contract, engine: Engine, ordinary: list[str]) -> list[str]:
    """The tokens that certainly no text is cut into. There may be more."""
    unknown = contract.options.get("unk_token")
    tokens = [token for token in ordinary if token != unknown and not FALLBACK_BYTE.fullmatch(token)]
    if contract.algorithm.endswith("BPE"):
        # These look a whole word up before they merge.
        if contract.options.get("ignore_merges") or contract.library.has_one_pattern:
            return []
        built = {joined(contract, pair) for pair in merge_pairs(contract)}
        prefix, suffix = (
            contract.options.get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix")
        )
        return [
            each for each in tokens if each not in built and len(each.removeprefix(prefix).removesuffix(suffix)) > 1
        ]
    # A token that starts a word, and that this very word does not yield, is beaten or split everywhere.
    if contract.algorithm == "Unigram":
        words = {token: token[1:] for token in tokens if token.startswith("▁") and token[1:] and "▁" not in token[1:]}
    else:
        prefix = contract.options.get("continuing_subword_prefix")
        words = {token: display(contract, token) for token in tokens if not (prefix and token.startswith(prefix))}
    for before in ("", "a "):
        outputs = engine.encode([before + word for word in words.values()])
        words = {t: w for (t, w), ids in zip(words.items(), outputs, strict=True) if contract.vocab[t] not in ids}
    return list(words)
