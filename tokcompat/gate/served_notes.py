"""What is said about a model on the Hub, and where: its files are in no diff, but the line that names it is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcompat.core.decision import Compared, Note, Outcome
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Finding, Location
from tokcompat.gate.deploy_files import deployed
from tokcompat.gate.pairs import Pair
from tokcompat.manifest.hub_models import PREFIX
from tokcompat.sources.history import is_full_id


def annotated(pair: Pair, outcome: Outcome) -> Outcome:
    if pair.new.model is None:
        return outcome
    line = _edited_line(pair)
    notes = (note._replace(location=line) if _is_on_hub(note.location) else note for note in outcome.notes)
    if outcome.error:
        _point_error(outcome.error, line)
    return outcome._replace(
        comparisons=tuple(_point_findings(each, line) for each in outcome.comparisons),
        notes=(*notes, *_about_the_model(pair, line)),
    )


def _lines(pair: Pair) -> tuple[Location, Location]:
    """Where the candidate gives the model's name, and its revision."""
    if pair.after.hub_from:
        found = deployed(pair.change.candidate, pair.after.hub_from)
        return found.name_at, found.revision_at
    line = pair.manifests.after.locate("tokenizers", pair.name, "path")
    return line, line


def _edited_line(pair: Pair) -> Location:
    old, new = pair.old.model, pair.new.model
    if old == new and pair.before.chat_template != pair.after.chat_template:
        return pair.manifests.after.locate("tokenizers", pair.name, "chat_template")
    name_at, revision_at = _lines(pair)
    return revision_at if old and new and old.name == new.name else name_at


def _about_the_model(pair: Pair, line: Location) -> Iterator[Note]:
    old, new = pair.old, pair.new
    if pair.after.hub_from and old.model and old.model != new.model:
        yield Note("model-changed", "notice", f"{pair.name} goes from {old.label} to {new.label}.", line)
    before, after = pair.before.hub_from, pair.after.hub_from
    if pair.kind == "left-behind" and before and before.revision and after and not after.revision:
        message = (
            f"`{before.revision}` no longer gives a revision, so whatever still reads it gets {new.label}. "
            "To rename the key, first merge the new one with the entry that follows it, and then delete the old one."
        )
        yield Note("revision-key-gone", "warning", message, line)
    if new.model and not is_full_id(new.model.revision or "") and pair.kind in ("kept", "new"):
        keys = pair.after.hub_from
        fix = "Give a full commit id as the revision"
        if keys and not keys.revision:
            fix += ", and name its key in `hub_from.revision`"
        message = f"{pair.name} is {new.label}, which can change on the Hub with no commit here. {fix}."
        yield Note("revision-can-move", "warning", message, _lines(pair)[1])


def _is_on_hub(location: Location | None) -> bool:
    return location is not None and location.path.startswith(PREFIX)


def _point_findings(compared: Compared, line: Location) -> Compared:
    def pointed(finding: Finding) -> Finding:
        if not _is_on_hub(finding.location):
            return finding
        place = ":".join(str(part) for part in (finding.location.path, finding.location.line) if part)
        return replace(finding, location=line, message=f"{finding.message} See {place}.")

    findings = tuple(map(pointed, compared.comparison.findings))
    return compared._replace(comparison=replace(compared.comparison, findings=findings))


def _point_error(error: TokcompatError, line: Location) -> None:
    if error.path and error.path.startswith(PREFIX) and error.side != "old":
        error.cause = f"{error.place}: {error.cause}"
        error.path, error.line, error.column, error.revision = line.path, line.line, line.column, None
