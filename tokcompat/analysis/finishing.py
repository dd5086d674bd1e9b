"""Drafts to findings: each echo folds into its cause, and what is left gets a verdict, a fingerprint and a line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Spot
from tokcompat.core.findings import Comparison, Finding, Location, Witness
from tokcompat.core.fingerprints import Echo, Evidence, can_hash_echo, fingerprint
from tokcompat.core.names import ADAPTER_CONFIG
from tokcompat.core.options import Options
from tokcompat.core.source import OVERRIDE, SETUP
from tokcompat.core.verdict import Verdict
from tokcompat.formats.documents import read
from tokcompat.formats.locate import locate
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules.leftovers import UNPROVEN_CHANGE
from tokcompat.rules.registry import RULES
from tokcompat.rules.rule import OR_DECLARE, Cause, Draft, Rule, data
from tokcompat.rules.settings import CLASS_CHANGED
from tokcompat.runtimes.case import Case
from tokcompat.witness.search import CAVEAT

_RULE_ORDER = {rule: index for index, rule in enumerate(RULES)}
_CLASS_KEY = "tokenizer_class"


class _Folded(NamedTuple):
    """A draft, and the echoes that have become part of it."""

    draft: Draft
    echoes: tuple[_Folded, ...] = ()

    @property
    def drafts(self) -> list[Draft]:
        return [self.draft, *(draft for echo in self.echoes for draft in echo.drafts)]


def finish(drafts: Iterable[Draft], new: Bundle, options: Options) -> tuple[Finding, ...]:
    """One finding for each cause, the gravest first.

    Policy has no say in what folds, since fingerprints would then depend on it. An override that relaxes a rule reaches
    its echoes too. One that tightens an echo's own rule has it reported as well, and waivers may then know its host by
    the fingerprint that it has without that echo.
    """

    def is_tightened(host: Draft, echo: Draft) -> bool:
        return echo.rule.id in options.rules and _verdict(echo, options) > _verdict(host, options)

    drafts = list(drafts)
    folded, less_folded = _without_echoes(drafts, lambda *_: False), _without_echoes(drafts, is_tightened)
    findings = []
    for place, each in (less_folded | folded).items():
        finding, other = _finding(each, _location(new, each.draft.spot), options), less_folded.get(place, each)
        if len(other.drafts) != len(each.drafts):
            finding = replace(finding, also_known_as=_fingerprint(other, options))
        findings.append(finding)
    return tuple(sorted(findings, key=lambda finding: (-finding.verdict, _RULE_ORDER[finding.rule])))


def finding_at(
    location: Location, rule: Rule, message: str, evidence: Evidence, options: Options, action: str | None = None
) -> Finding:
    """A finding about a side that could not be opened, or about the manifest, so that no check has drafted it."""
    draft = Draft(rule, message, evidence, Spot(location.path), action=action or rule.action)
    return finding_of(draft, location, options)


def finding_of(draft: Draft, location: Location, options: Options) -> Finding:
    return _finding(_Folded(draft), location, options)


def _default_verdict(draft: Draft) -> Verdict:
    return UNPROVEN_CHANGE.verdict if draft.unproven else draft.rule.verdict


def _verdict(draft: Draft, options: Options) -> Verdict:
    default = draft.at_worst or _default_verdict(draft)
    fallback = options.rules.get(UNPROVEN_CHANGE.id, default) if draft.unproven else default
    return options.rules.get(draft.rule.id, fallback)


def _without_echoes(drafts: list[Draft], stays_apart: Callable[[Draft, Draft], bool]) -> dict[int, _Folded]:
    """The drafts that remain, by their place. From the last on, each folds into the first draft that explains it."""
    kept = {place: _Folded(draft) for place, draft in enumerate(drafts)}
    for place, echo in reversed(list(enumerate(drafts))):
        hosts = (at for at in kept if at != place and _explains(drafts[at], echo) and not stays_apart(drafts[at], echo))
        if (host := next(hosts, None)) is not None:
            kept[host] = _fold(kept[host], kept.pop(place))
    return kept


def _explains(host: Draft, echo: Draft) -> bool:
    reports = host.rule.reports | (Cause.SAME_RULE if host.rule is echo.rule else Cause.NONE)
    if host.apart or not reports & (echo.rule.folds_into | echo.caused_by):
        return False
    # A waiver of the host must not stretch over evidence that its fingerprint lacks.
    is_covered = echo.rule.only_restates or can_hash_echo(host.rule.id, echo.rule.id)
    return is_covered and _default_verdict(host) >= _default_verdict(echo)


def _fold(into: _Folded, folded: _Folded) -> _Folded:
    host, echo = into.draft, folded.draft
    asides = (echo.aside,) if echo.aside else echo.samples[:2] if echo.rule == host.rule else ()
    shown = replace(
        host,
        samples=(*host.samples, *(aside for aside in asides if aside not in host.samples)),
        witness=host.witness or (None if host.unproven or echo.rule.only_restates else echo.witness),
    )
    return _Folded(shown, (*into.echoes, folded))


def _finding(folded: _Folded, location: Location, options: Options) -> Finding:
    draft = folded.draft
    witness, samples = draft.witness, draft.samples
    if witness and CAVEAT in dict(witness.options):
        # A witness is promised to replay, so this one is only described.
        samples, witness = (*samples, _in_words(witness)), None
    # A policy that makes a rule a notice turns it off as a defect too.
    defects = [
        each for each in folded.drafts if each.is_defect and options.rules.get(each.rule.id) is not Verdict.COMPATIBLE
    ]
    # An echo of an echo has left no word with this draft.
    samples += tuple(each.aside for each in defects if each is not draft and each.aside and each.aside not in samples)
    return Finding(
        rule=draft.rule.id,
        verdict=_verdict(draft, options),
        message=draft.message,
        fingerprint=_fingerprint(folded, options),
        action=_action(draft, defects),
        location=location,
        witness=witness,
        samples=samples,
        count=draft.count,
        unproven=draft.unproven,
        defects=tuple(dict.fromkeys(each.rule.id for each in defects)),
        more_witnesses=draft.more_witnesses,
    )


def _fingerprint(folded: _Folded, options: Options) -> str:
    return fingerprint(options.name, *_as_echo(folded))


def _as_echo(folded: _Folded) -> Echo:
    echoes = [_as_echo(echo) for echo in folded.echoes if not echo.draft.rule.only_restates]
    return Echo(folded.draft.rule.id, folded.draft.evidence, echoes)


def _action(draft: Draft, defects: list[Draft]) -> str:
    """No version declares a defect, so a finding that holds one never advises a bump."""
    if defects and defects[0] is not draft:
        fixes = {each.rule.id: each.action or each.rule.action for each in defects}
        return " ".join(
            (*(f"This causes the defect {rule}. {fix}" for rule, fix in fixes.items()), "Or undo the change.")
        )
    own = (UNPROVEN_CHANGE if draft.unproven else draft.rule).action
    return draft.action or (f"{own} {OR_DECLARE}" if draft.may_be_meant else own)


def _in_words(witness: Witness) -> str:
    return (
        f"{dict(witness.options)[CAVEAT]}, {data(witness.input)} goes from {data(witness.old)} to {data(witness.new)}."
    )


def _location(bundle: Bundle, spot: Spot) -> Location:
    if spot.file not in bundle.source.files:
        spot = Spot(bundle.own.file)
    file, setup = bundle.source.files[spot.file], bundle.source.setup
    if setup and setup.training and not (spot.file == OVERRIDE or (spot.file == SETUP and spot.line)):
        # The files that a trainer would save are nowhere yet, but a line of its config may have caused this.
        tokens = (each.text for each in bundle.own.added if spot in (each.spot, bundle.own.spot(each.text)))
        line = setup.training.line_of((*(str(key).removesuffix("_id") for key in spot.keys[-1:]), *tokens))
        return Location(setup.path, line, 1) if line else Location(file.path)
    if spot.line is not None:
        return Location(file.path, spot.line, 1)
    loaded = {contract.file: contract for contract in (bundle.own, *bundle.companions.values())}
    contract = loaded.get(spot.file)
    is_json = spot.file in (*bundle.side_files, *bundle.configs, ADAPTER_CONFIG) or (
        contract and ".json" in contract.format
    )
    if not (spot.keys and is_json):
        return Location(file.path)
    return Location(file.path, *locate(contract.data if contract and contract.data else read(file), spot.keys))


def with_cause(case: Case, comparison: Comparison) -> Comparison:
    """Say so where an edit of the class alone caused several findings, and advise on the class in each of them."""
    old, new = (side.side_files.get(CONFIG, {}).get(_CLASS_KEY) for side in (case.old, case.new))
    if old == new or len(comparison.findings) < 2 or _all_else(case.old) != _all_else(case.new):
        return comparison
    cause = f"One edit causes {len(comparison.findings)} findings: {_CLASS_KEY} went from {data(old)} to {data(new)}."
    action = next((each.action for each in comparison.findings if each.rule == CLASS_CHANGED.id), CLASS_CHANGED.action)
    findings = (
        each if each.defects or not each.verdict else replace(each, action=action) for each in comparison.findings
    )
    return replace(comparison, cause=cause, findings=tuple(findings))


def _all_else(side: Bundle) -> object:
    config = {key: value for key, value in side.side_files.get(CONFIG, {}).items() if key != _CLASS_KEY}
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
        side.runtime,
        side.embedding.rows,
    )
