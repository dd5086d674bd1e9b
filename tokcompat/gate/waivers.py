"""What the report says of waivers: what each new one accepts, and which are of no more use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from tokcompat.core import limits
from tokcompat.core.decision import Note
from tokcompat.core.findings import Finding
from tokcompat.gate.manifests import read_at
from tokcompat.gate.pairing import Pairing
from tokcompat.gate.pairs import Pair
from tokcompat.gate.references import PairResult
from tokcompat.gate.served import files_of
from tokcompat.manifest.model import Manifest
from tokcompat.policy.advice import is_placeholder, what_it_accepts
from tokcompat.sources.history import earlier_states
from tokcompat.sources.snapshot import Snapshot


def added_waivers(pairing: Pairing, results: Mapping[Pair, PairResult]) -> Iterator[Note]:
    before, after = pairing.manifests.before, pairing.manifests.after
    found = {
        finding.fingerprint: (pair.name, finding)
        for pair, result in results.items()
        for reference in (result.facts.references if result.facts else ())
        for finding in reference.comparison.findings
    }
    for fingerprint, reason in after.waivers.items():
        if fingerprint in before.waivers:
            continue
        place = after.locate_waiver(fingerprint)
        accepts = _accepts(found.get(fingerprint), after.waiver_comments.get(fingerprint))
        message = f"This change adds a waiver for finding {fingerprint}: {reason.rstrip('.')}. {accepts}"
        yield Note("waiver-added", "warning", message, place, leads=True)
        if is_placeholder(reason):
            message = f"The reason of the waiver for {fingerprint} is the report's placeholder. Write your own."
            yield Note("waiver-without-reason", "error", message, place)


def unused_waivers(pairing: Pairing, results: Collection[PairResult]) -> Iterator[Note]:
    if len(results) < len(pairing.pairs) or any(result.error for result in results):
        return
    before, after = pairing.manifests.before, pairing.manifests.after
    used = {fingerprint for result in results if result.facts for fingerprint in result.facts.waivable}
    unused = [fingerprint for fingerprint in after.waivers if fingerprint not in used]
    ahead = _merged_ahead(pairing, {each for each in unused if each in before.waivers})
    changes_files = bool(unused) and not all(pair.has_same_files for pair in pairing.pairs)
    for fingerprint in unused:
        place = after.locate_waiver(fingerprint)
        if fingerprint in ahead:
            yield Note("waiver-ahead", "notice", f"The waiver for {fingerprint} is waiting for its change.", place)
        elif fingerprint in before.waivers or changes_files:
            message = (
                f"The waiver for {fingerprint} is stale: it matches no finding. Remove it, unless that is yet to come."
            )
            yield Note("waiver-stale", "notice", message, place)


def _accepts(match: tuple[str, Finding] | None, comment: str | None) -> str:
    if match:
        return f"It accepts {what_it_accepts(*match)}"
    # Anyone can write a comment, so it is never shown in place of the finding itself.
    claim = f" Its comment, which cannot be checked here, says: {comment}" if comment else ""
    return f"Nothing in this change matches it, so it accepts a later one.{claim}"


def _merged_ahead(pairing: Pairing, fingerprints: set[str]) -> set[str]:
    """Those of the target's waivers since which no tokenizer or pin has changed, so that their turn has not come."""
    target, manifest = pairing.change.target, pairing.manifests.before
    ahead: set[str] = set()
    if not (fingerprints and target.commit):
        return ahead
    for commit in earlier_states(target.repository, target.commit, manifest.path, limits.RETRACED_CHANGES):
        then = Snapshot(target.repository, commit)
        earlier, _ = read_at(then, manifest.path)
        if ahead == fingerprints or not _has_same_tokenizers(then, earlier, target, manifest):
            break
        ahead |= fingerprints - earlier.waivers.keys()
    return ahead


def _has_same_tokenizers(then: Snapshot, earlier: Manifest, now: Snapshot, manifest: Manifest) -> bool:
    return all(
        (entry := manifest.entries.get(name))
        and entry.pin == old.pin
        and files_of(then, old).same_as(files_of(now, entry))
        for name, old in earlier.entries.items()
    )
