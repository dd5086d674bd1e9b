"""`tokcompat runtimes`: installs the programs that a check would run, so that it can then run offline."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tokcompat.cli import editing, terminal, values
from tokcompat.cli.terminal import showing_progress
from tokcompat.core.errors import Unavailable
from tokcompat.core.phrasing import visible
from tokcompat.core.runtime_spec import AUTO, TRANSFORMERS, RuntimeSpec
from tokcompat.gate.change import Change, find_change
from tokcompat.gate.copies import copy_files
from tokcompat.gate.manifests import read_manifests
from tokcompat.gate.pairing import listed_pairs
from tokcompat.gate.pairs import resolve
from tokcompat.runtimes.environments import provide
from tokcompat.runtimes.releases import resolved, why_unpublished


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runtimes", nargs="*", metavar="RUNTIME", type=values.runtime, help="default: those that the manifest needs"
    )
    parser.add_argument("--offline", action="store_true", help="only list them")
    editing.add_arguments(parser)


def run(args: Namespace) -> int:
    """Status 2 means that some runtime cannot be had. The others are installed."""
    needed: list[tuple[RuntimeSpec, str]] = [(spec, "") for spec in args.runtimes]
    if not needed:
        with editing.opened(args) as checkout:
            found = _needed(find_change(checkout, args.target))
            needed = [(resolved(spec, args.offline), user) for spec, user in found if not why_unpublished(spec)]
    status = 0
    for title in dict.fromkeys(_title(spec) for spec, _ in needed):
        specs, users = zip(*(each for each in needed if _title(each[0]) == title), strict=True)
        heading = f"{title}, for {', '.join(dict.fromkeys(users))}" if any(users) else title
        try:
            terminal.say(f"{heading}: {_install(specs[0], args.offline)}")
        except Unavailable as error:
            terminal.complain(f"tokcompat: {visible(str(error))}")
            status = 2
    return status


def _needed(change: Change) -> Iterator[tuple[RuntimeSpec, str]]:
    """Each with what needs it: the working tree's, the target's and the baselines'."""
    manifests = read_manifests(change)
    if manifests.error and not manifests.is_edited:
        raise manifests.error
    if not manifests.after.entries:
        shared = manifests.after.runtime
        yield resolve(shared, change.candidate) if shared else AUTO, "any tokenizer"
    sides = list(map(manifests.dependencies_at, (change.candidate, change.target)))
    for pair in listed_pairs(change, manifests):
        if pair.runtimes.error:
            raise pair.runtimes.error
        specs = [pair.runtimes.new, *pair.runtimes.others, pair.runtimes.old, pair.runtime_at_pin]
        specs += [copy_files(copy, change.candidate, pair.new).runtime for copy in pair.after.copies]
        yield from ((spec, pair.name) for spec in specs if spec)
        sides += filter(None, [pair.dependencies_at_pin])
    releases = (release for side in sides for release in side.releases)
    yield from ((each.spec, each.path) for each in releases if each.runs_alone)


def _title(spec: RuntimeSpec) -> str:
    if spec.name == AUTO.name:
        return f"auto, which may hand over to {TRANSFORMERS}"
    return " with ".join([str(spec), *map("==".join, spec.companions)])


def _install(spec: RuntimeSpec, offline: bool) -> str:
    """Says where it is."""
    spec = TRANSFORMERS if spec.name == AUTO.name else spec
    if not spec.is_real:
        return "part of tokcompat"
    with showing_progress() as progress:
        return provide(spec, offline=offline, progress=progress).place
