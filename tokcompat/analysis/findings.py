"""Drafts to findings: a verdict from policy, one finding for each cause, a fingerprint and a line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tokcompat.core.contract import Bundle, Spot
from tokcompat.core.findings import Comparison, Finding, Location, Witness, fingerprint
from tokcompat.core.fingerprints import Folded, serialize
from tokcompat.core.options import Options
from tokcompat.core.verdict import Verdict
from tokcompat.formats.documents import read
from tokcompat.formats.locate import locate
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules.registry import RULES
from tokcompat.rules.rule import UNPROVEN_CHANGE, Draft, Rule, data
from tokcompat.rules.settings import CLASS_CHANGED
from tokcompat.runtimes.case import Case
from tokcompat.witness.search import CAVEAT

_RULE_ORDER = {rule: index for index, rule in enumerate(RULES)}


_KEY = "tokenizer_class"


def finish(drafts: Iterable[Draft], new: Bundle, options: Options) -> tuple[Finding, ...]:
    """Policy has no say in what folds, since fingerprints would then depend on it.

    An override that relaxes a rule reaches its echoes too. One that tightens an echo's own rule has it reported as
    well, and waivers may then know its host by the fingerprint that it has without that echo.
    """

    def stays_apart(host: Draft, echo: Draft) -> bool:
        return echo.rule.id in options.rules and _verdict(echo, options) > _verdict(host, options)

    by_place = dict(enumerate(drafts))
    folded, tightened = _without_echoes(by_place, lambda *_: False), _without_echoes(by_place, stays_apart)
    findings = [
        _finding(draft, tightened.get(place, draft), new, options) for place, draft in (tightened | folded).items()
    ]
    return tuple(sorted(findings, key=lambda finding: (-finding.verdict, _RULE_ORDER[finding.rule])))


def _default_verdict(draft: Draft) -> Verdict:
    return UNPROVEN_CHANGE.verdict if draft.unproven else draft.rule.verdict


def _verdict(draft: Draft, options: Options) -> Verdict:
    default = draft.at_worst or _default_verdict(draft)
    fallback = options.rules.get(UNPROVEN_CHANGE.id, default) if draft.unproven else default
    return options.rules.get(draft.rule.id, fallback)


def _without_echoes(drafts: Mapping[int, Draft], stays_apart: Callable[[Draft, Draft], bool]) -> dict[int, Draft]:
    """An echo leaves its evidence with the finding that it folds into, so that a waiver cannot stretch over it."""
    kept = dict(drafts)
    for place in reversed(list(kept)):
        echo = kept[place]
        hosts = (at for at, host in kept.items() if at != place and _explains(host, echo))
        if (host := next((at for at in hosts if not stays_apart(kept[at], echo)), None)) is not None:
            kept[host] = _folded(kept[host], kept.pop(place))
    return kept


def _explains(host: Draft, echo: Draft) -> bool:
    is_cause = bool(host.rule.reports & (echo.rule.folds_into | echo.caused_by))
    is_repeated = echo.repeats and host.rule is echo.rule
    return (is_cause or is_repeated) and _default_verdict(host) >= _default_verdict(echo) and not host.apart


def _folded(host: Draft, echo: Draft) -> Draft:
    restates = echo.rule.only_restates
    asides = (
        (echo.aside,)
        if echo.aside
        else echo.samples[:2]
        if echo.rule == host.rule and echo.samples != host.samples
        else ()
    )
    return replace(
        host,
        evidence=host.evidence if restates else Folded(host.evidence, echo.rule.id, echo.evidence),
        samples=(*host.samples, *(aside for aside in asides if aside not in host.samples)),
        folded=(*host.folded, echo.rule, *echo.folded),
        witness=host.witness or (None if host.unproven or restates else echo.witness),
    )


def _finding(draft: Draft, less_folded: Draft, new: Bundle, options: Options) -> Finding:
    witness, samples = draft.witness, draft.samples
    if witness and CAVEAT in dict(witness.options):
        # A witness is promised to replay, so this one is only described.
        samples, witness = (*samples, _in_words(witness)), None
    defects = _defects(draft, options)
    return Finding(
        rule=draft.rule.id,
        verdict=_verdict(draft, options),
        message=draft.message,
        fingerprint=_fingerprint(draft, options),
        action=draft.action or _action(draft, defects),
        location=_location(new, draft.spot),
        witness=witness,
        samples=samples,
        count=draft.count,
        unproven=draft.unproven,
        defects=tuple(rule.id for rule in defects),
        also_known_as=None if less_folded.folded == draft.folded else _fingerprint(less_folded, options),
        more_witnesses=draft.more_witnesses,
    )


def _fingerprint(draft: Draft, options: Options) -> str:
    return fingerprint(options.name, (draft.fingerprint_rule or draft.rule).id, serialize(draft.evidence))


def _defects(draft: Draft, options: Options) -> tuple[Rule, ...]:
    """A policy that makes a rule a notice turns it off as a defect too."""
    rules = dict.fromkeys((draft.rule, *draft.folded))
    return tuple(rule for rule in rules if rule.defect and options.rules.get(rule.id) is not Verdict.COMPATIBLE)


def _action(draft: Draft, defects: tuple[Rule, ...]) -> str:
    own = (UNPROVEN_CHANGE if draft.unproven else draft.rule).action
    if draft.rule in defects:
        return f"{own} No version declares this defect."
    first = (f"No version declares the defect {rule.id}, which comes with this. {rule.action}" for rule in defects)
    return " ".join((*first, own))


def _in_words(witness: Witness) -> str:
    return (
        f"{dict(witness.options)[CAVEAT]}, {data(witness.input)} goes from {data(witness.old)} to {data(witness.new)}."
    )


def _location(bundle: Bundle, spot: Spot) -> Location:
    if spot.file not in bundle.source.files:
        spot = Spot(bundle.own.file)
    file = bundle.source.files[spot.file]
    if spot.line is not None:
        return Location(file.path, spot.line, 1)
    loaded = {contract.file: contract for contract in (bundle.own, *bundle.companions.values())}
    contract = loaded.get(spot.file)
    is_json = spot.file in (*bundle.side_files, *bundle.configs) or (contract and ".json" in contract.format)
    if not (spot.keys and is_json):
        return Location(file.path)
    return Location(file.path, *locate(contract.data if contract and contract.data else read(file), spot.keys))


def with_cause(case: Case, comparison: Comparison) -> Comparison:
    """Only words change. Advice to restore a part that nobody edited gives way to advice on the class."""
    old, new = (side.side_files.get(CONFIG, {}).get(_KEY) for side in (case.old, case.new))
    if old == new or len(comparison.findings) < 2 or _all_else(case.old) != _all_else(case.new):
        return comparison
    cause = f"One edit causes {len(comparison.findings)} findings: {_KEY} went from {data(old)} to {data(new)}."
    return replace(comparison, cause=cause, findings=tuple(map(_pointing_to_the_class, comparison.findings)))


def _all_else(side: Bundle) -> object:
    config = {key: value for key, value in side.side_files.get(CONFIG, {}).items() if key != _KEY}
    files = [
        (each.file, each.data, each.vocab, each.merges and each.merges.pairs)
        for each in (side.own, *side.companions.values())
    ]
    templates = {name: each.text for name, each in (side.templates or {}).items()}
    return (
        {**side.side_files, CONFIG: config},
        side.configs,
        files,
        templates,
        side.opaque,
        side.judge,
        side.embedding.rows,
    )


def _pointing_to_the_class(finding: Finding) -> Finding:
    if finding.defects or not finding.verdict:
        return finding
    return replace(finding, action=CLASS_CHANGED.action)
