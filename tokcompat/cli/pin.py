"""`tokcompat pin`: a new baseline. It is always a merged commit, since no other survives a squash or a rebase."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace

from tokcompat.cli import editing, terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.core.phrasing import visible
from tokcompat.gate.change import Change, find_change
from tokcompat.gate.files import TokenizerFiles, can_move, files_of, is_unmerged, pinned_files
from tokcompat.gate.pairs import at_pin, programs_of
from tokcompat.manifest.contents import Entry, Pin
from tokcompat.manifest.editor import Edits, Value, edit
from tokcompat.manifest.paths import HubModel, model_at
from tokcompat.runtimes.releases import is_exact, resolved

_PLACE_KEYS = ("git", "dir", "hub", "revision", "path", "config", "select", "chat_template")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="one entry; default: all that need it")
    editing.add_arguments(parser)


def run(args: Namespace) -> int:
    """Status 2 means that some tokenizer cannot be pinned yet. The others are."""
    edits: dict[tuple[str, ...], Value | None] = {}
    pinned, refusals = [], []
    with editing.opened(args) as checkout:
        change = find_change(checkout, args.target)
        content, entries = editing.load_entries(checkout, args.name)
        for entry in entries.values():
            if len(entries) > 1 and _is_up_to_date(change, entry):
                continue
            try:
                edits |= _pin_edits(change, entry)
                pinned.append(entry)
            except TokcompatError as error:
                refusals.append(error)
        if edits:
            editing.save(checkout, edit(content, checkout.manifest_path, edits), content)
    for entry in pinned:
        place = "the revision that it serves" if entry.hub_from or model_at(entry.path) else change.description
        terminal.say(f"{entry.name}: version {entry.version} is pinned to {place}. It applies once merged.")
    for refusal in refusals:
        terminal.complain(f"tokcompat: {visible(str(refusal))}")
    if not pinned and not refusals:
        terminal.say("Every pin is up to date.")
    return 2 if refusals else 0


def _pin_edits(change: Change, entry: Entry) -> Edits:
    """Pin the entry's files as the target has them."""
    current = files_of(change.candidate, entry)
    if not current.is_empty:
        # Raises if a key, a model or an override is missing.
        _ = current.source
    if not current.holds_tokenizer:
        raise TokcompatError("There is no tokenizer here to pin.", "Correct the path in the manifest.", entry.path)
    # A folder that is being moved is still at its old path on the target.
    places = [entry.path, *([entry.pin.path] if entry.pin and entry.pin.kind == "git" else ())]
    merged = (each for each in places if files_of(change.target, replace(entry, path=each)).same_as(current))
    path = next(merged, None)
    if path is None or change.target.commit is None:
        raise TokcompatError(
            f"{entry.name} cannot be pinned yet: its files are not those of the target, {change.description}, and a "
            "commit that is not merged would be lost in a squash or rebase merge.",
            "Merge or push the change first, then run `tokcompat pin`.",
            entry.path,
        )
    ranks, place = entry.ranks, _place(change.target.commit, path, entry, current)
    values: dict[str, Value | None] = {
        **place,
        "version": str(entry.version),
        # Copied, so that a later edit to the entry's settings does not move the baseline with it.
        "pattern": ranks.pattern,
        "special_tokens": None if ranks.special_tokens is None else dict(ranks.special_tokens),
        "encoding": ranks.encoding,
        "runtime": _runtime_to_pin(change, entry, change.target.commit if "git" in place else None),
    }
    keys = ("tokenizers", entry.name, "baseline")
    if entry.pin is None:
        return {keys: {key: value for key, value in values.items() if value is not None}}
    return {(*keys, key): value for key, value in (dict.fromkeys(_PLACE_KEYS) | values).items()}


def _place(commit: str, path: str, entry: Entry, files: TokenizerFiles) -> dict[str, Value | None]:
    """A model is pinned at the commit that its revision stands for now. Only an override needs this repository's."""
    if entry.hub_from and entry.hub_from.name is None:
        return {
            "git": commit,
            "config": entry.hub_from.file,
            "select": entry.hub_from.select,
            "chat_template": entry.chat_template,
        }
    if files.model:
        from tokcompat.sources.hub import commit_of

        model = HubModel(files.model.name, commit_of(*files.model))
        if not entry.chat_template:
            return {"hub": model.name, "revision": model.revision}
        path = str(model)
    return {"git": commit, "path": path, "chat_template": entry.chat_template}


def _is_up_to_date(change: Change, entry: Entry) -> bool:
    """Whether the pin is sound, and already has the entry's version and files."""
    pin = entry.pin
    if pin is None or pin.version != entry.version or not pin.states_path:
        return False
    current = files_of(change.candidate, entry)
    if pin.kind == "hub" and not current.model:
        return True
    with suppress(TokcompatError):
        is_sound = not can_move(change.target.repository, pin, entry.path) and not is_unmerged(pin, change.target)
        stated = pin.runtime.value if pin.runtime else None
        is_sound = is_sound and stated == _runtime_to_pin(change, entry, pin.name if pin.kind == "git" else None)
        return is_sound and pinned_files(pin, current, change.candidate).same_as(current)
    return False


def _runtime_to_pin(change: Change, entry: Entry, commit: str | None) -> str | None:
    """What a baseline at that commit has to state. Nothing, where its dependency file pins the same as today's."""
    files = files_of(change.candidate, entry)
    current = programs_of(change, entry.runtime, change.candidate, files)[-1]
    pin = commit and Pin("git", commit, None, entry.path, None, entry.ranks, states_path=True)
    then = at_pin(change, pin, entry.runtime, change.target, files) if pin else None
    if not current.is_real or (then and is_exact(then) and then.same_program(current)):
        return None
    return str(resolved(current, offline=False))
