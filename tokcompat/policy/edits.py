"""What a change does to the gate itself. These notes lead the report, where a reviewer cannot miss them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from tokcompat.core.decision import Note
from tokcompat.manifest.contents import FIRST, Entry, Manifest, Pin, Policy
from tokcompat.manifest.paths import model_at

_LATER = "This applies once merged; the change itself is checked"


def manifest_edits(before: Manifest, after: Manifest) -> Iterator[Note]:
    if before.exclude != after.exclude:
        message = f"This change sets `exclude` to {', '.join(after.exclude) or 'nothing'}. {_LATER} without the edit."
        yield Note("exclude-edited", "warning", message, after.locate("exclude"), leads=True)
    shared = _differences(before.policy, after.policy)
    if shared:
        message = f"This change edits the shared policy: {'; '.join(shared)}. {_LATER} under the target's policy."
        yield Note("policy-edited", "warning", message, after.locate("policy"), leads=True)
    for name, entry in after.entries.items():
        old = before.entries.get(name)
        # An edit to the shared policy shows in every entry, and is said once.
        policy = old.policy if old else before.default_policy(entry.path)
        if old is None and entry.policy.allow < policy.allow:
            policy = replace(policy, allow=entry.policy.allow)
        own = [each for each in _differences(policy, entry.policy) if each not in shared]
        if own:
            whose = "the target's" if old else "the default"
            message = f"This change edits the policy of {name}: {'; '.join(own)}. {_LATER} under {whose} policy."
            yield Note("policy-edited", "warning", message, after.locate("tokenizers", name, "policy"), leads=True)
        for code, key, message in _entry_edits(old, entry) if old else ():
            yield Note(code, "warning", message, after.locate("tokenizers", name, key), leads=True)


def describe(pin: Pin | None) -> str:
    if pin is None:
        return "none"
    place = {
        "git": f"{pin.name[:12]}:{pin.path}",
        "dir": pin.name,
        "hub": f"{pin.name}@{(pin.revision or 'main')[:12]}",
    }
    return f"{pin.kind} {place[pin.kind]} at version {pin.version or FIRST}"


def _entry_edits(old: Entry, new: Entry) -> Iterator[tuple[str, str, str]]:
    if old.pin != new.pin:
        before, after = describe(old.pin), describe(new.pin)
        what = f"from {before} to {after}" if before != after else "in its details"
        message = f"This change edits the baseline pin of {new.name} {what}. {_LATER} against the old."
        yield "pin-edited", "baseline", message
    if old.corpus != new.corpus:
        now = ", ".join(new.corpus) or "none"
        yield "corpus-edited", "corpus", f"This change sets the corpus of {new.name} to {now}. {_LATER} on the old."
    if old.runtime != new.runtime:
        was, now = (key.value if key else "unset" for key in (old.runtime, new.runtime))
        yield "runtime-edited", "runtime", f"This change edits the runtime of {new.name} from {was} to {now}."
    if old.variables != new.variables:
        message = f"This change edits the variables of {new.name}. New ones apply at once, and the rest once merged."
        yield "variables-edited", "variables", message
    for copy in (each for each in old.copies if each not in new.copies):
        what = f"{copy.path or new.path}{f' under {copy.runtime.value}' if copy.runtime else ''}"
        yield "copy-dropped", "copies", f"This change takes {what} off the copies of {new.name}. {_LATER} with it."
    # Editing an `hf:` path is the change itself, and no move.
    if old.path != new.path and not (model_at(old.path) and model_at(new.path)):
        key = "path" if not new.hub_from else "hub_from" if new.hub_from.name else "config"
        yield "entry-moved", key, f"This change moves the entry {new.name} from {old.path} to {new.path}."
    if old.chat_template != new.chat_template:
        before, after = (each.chat_template or "the tokenizer's own" for each in (old, new))
        yield "override-edited", "chat_template", f"The chat template of {new.name} goes from {before} to {after}."
    stated = asdict(new.ranks)
    if gone := [key for key, value in asdict(old.ranks).items() if value is not None and stated[key] is None]:
        message = f"This change removes `{'`, `'.join(gone)}` from {new.name}. What is not stated cannot be compared."
        yield "rank-settings-removed", "path", message


def _differences(old: Policy, new: Policy) -> list[str]:
    before, after = _flat(old.as_data()), _flat(new.as_data())
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return [f"{key} from {before.get(key) or 'unset'} to {after.get(key) or 'unset'}" for key in changed]


def _flat(data: dict[str, Any]) -> dict[str, str | None]:
    flat = {key: value for key, value in data.items() if not isinstance(value, dict)}
    return flat | {f"{key}.{inner}": each for key in data if key not in flat for inner, each in data[key].items()}
