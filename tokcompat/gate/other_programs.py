"""Holds a changed tokenizer to the other releases that the repository pins, or that the change names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile, CannotLoad, MissingPackage, NotChecked, Unavailable
from tokcompat.core.findings import Finding, Location
from tokcompat.core.names import is_template_name
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import AUTO, LOCKED, TRANSFORMERS, RuntimeSpec
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.pairs import Pair
from tokcompat.manifest.editor import inline
from tokcompat.runtimes.releases import ceiling, is_exact, why_unpublished


def under_other_programs(pair: Pair, comparer: Comparer) -> Iterator[Finding]:
    """Raises unless a runtime that the change names can read the files."""
    for spec in _other_programs(pair):
        old, new = replace(pair.old, runtime=spec), replace(pair.new, runtime=spec)
        try:
            yield from comparer.under_own_runtimes(old, new).findings
        except BrokenFile as error:
            # Naming another runtime is the way to repair one that never could load the files.
            if error.side != "old" and spec in pair.runtimes.others:
                raise
        if (
            pair.before.runtime != pair.after.runtime
            and spec in pair.runtimes.others
            and not comparer.has_compared(new)
        ):
            comparer.require_running(new)
    if oldest := _oldest_release(pair):
        yield from _unless_it_loads(pair, oldest, comparer)


def _other_programs(pair: Pair) -> list[RuntimeSpec]:
    """Without those that an upgrade leads to, since that comparison has allowed for the upgrade's fix."""
    arriving = [upgrade.new for upgrade in pair.moves.upgrades]
    specs = list(pair.runtimes.others)
    if pair.new.runtime is AUTO and not pair.keeps_files and any(each.name == TRANSFORMERS.name for each in arriving):
        # `auto` then leaves the configs to the real releases, so those that stay have to read them too.
        specs += [spec for spec in _installed(pair) if spec.name == TRANSFORMERS.name]
    specs = [spec for spec in specs if spec.is_real and not any(map(spec.same_program, arriving))]
    # Last, since looking at the files can take a download.
    return specs if specs and pair.new.holds_tokenizer else []


def _oldest_release(pair: Pair) -> RuntimeSpec | None:
    """The one that changed files must load in, under `auto`, if it is older than the release that `auto` stands for."""
    if pair.new.runtime is not AUTO or pair.keeps_files or pair.new.is_template or not pair.new.holds_tokenizer:
        return None
    older = (spec for spec in _installed(pair) if ceiling(spec.version) < ceiling(LOCKED[spec.name]))
    return min(older, key=lambda spec: (spec.name != TRANSFORMERS.name, ceiling(spec.version)), default=None)


def with_pinned_readers(pair: Pair, options: Options) -> Options:
    """An old release ignores some of what it does not know, so that loading the files would not show it."""
    spec = _oldest_release(pair)
    pins = spec.packages if spec and is_exact(spec) else {}
    stated = {"transformers": options.oldest_transformers, "tokenizers": options.oldest_tokenizers}
    oldest = {name: min(release, pins.get(name, release), key=ceiling) for name, release in stated.items()}
    return replace(options, oldest_transformers=oldest["transformers"], oldest_tokenizers=oldest["tokenizers"])


def about_the_baseline(pair: Pair) -> Iterator[Note]:
    pin, (old, new, *_) = pair.after.pin, pair.runtimes
    if pin is None or pin.runtime or pair.edits_pin or pair.kind != "kept":
        return
    once_merged = replace(pair, before=pair.after)
    if old.is_real and not old.same_program(new):
        forgotten = [] if once_merged.runtime_at_pin else [old]
    else:
        forgotten = [each.old for each in pair.moves.upgrades if not once_merged.dependencies_at_pin]
    for spec in list(filter(is_exact, forgotten))[:1]:
        message = (
            f"Nothing says what read the baseline of {pair.name}, so once this is merged the new release will. "
            f"If the weights were trained with {spec}, add `runtime: {inline(str(spec))}` to the baseline."
        )
        yield pair.note("baseline-runtime-moves", message, "baseline")


def _installed(pair: Pair) -> list[RuntimeSpec]:
    releases = pair.new.dependencies.releases if pair.new.dependencies else []
    specs = (each.spec for each in releases if each.runs_alone)
    return [spec for spec in specs if pair.new.is_read_by(spec) and not why_unpublished(spec)]


def _unless_it_loads(pair: Pair, spec: RuntimeSpec, comparer: Comparer) -> Iterator[Finding]:
    new, differing = replace(pair.new, runtime=spec), pair.old.differing(pair.new)
    if comparer.has_compared(new) or (differing and all(map(is_template_name, differing))):
        return
    try:
        comparer.require_running(new)
    except (Unavailable, MissingPackage) as error:
        reason = f"It was not loaded in the oldest {spec.name} that the repository pins. {error}"
        comparer.not_checked.append(NotChecked(new.path, reason))
    except CannotLoad as refusal:
        # Files that it could not load before are read by something else.
        with suppress(BrokenFile):
            if pair.old.holds_tokenizer:
                comparer.require_running(replace(pair.old, runtime=spec))
            message = f"{refusal.cause} That release is pinned at {':'.join(map(str, spec.place))}."
            evidence = "\0".join((new.path, str(spec), refusal.reason))
            finding = comparer.finding("load-fails", evidence, message, Location(refusal.path or new.path))
            action = "Save the files with that release, or upgrade it in the same change."
            yield replace(finding, action=action, defects=(finding.rule,))
