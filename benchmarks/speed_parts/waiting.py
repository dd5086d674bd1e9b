"""CPU time of the Action from cold and of checks with many entries, beside an earlier commit of tokcompat."""

import json
import resource
import shutil
import statistics
import sys
from functools import cache, partial

import yaml

from benchmarks.speed_parts.commits import git
from tests import tiny
from tests.downloads import fetch
from tests.scratch import ACT, EXAMPLE, ROOT, commit, guarded_repository, project_copy, run, swap

EARLIER = "b3529f2"
_OLD_PIN, _NEW_PIN = "transformers==4.57.6\n", "transformers==5.27.1\n"


def waiting_rows(scratch, runs, wanted):
    for index, name in enumerate(filter(lambda name: wanted(f"cpu {name}"), _WORK)):
        commands = [_WORK[name](scratch / f"waiting{index}-{at}", each) for at, each in enumerate(_projects(scratch))]
        # The first round compiles modules and installs runtimes.
        rounds = [[_cpu_seconds(each) for each in commands] for _ in range(1 + runs)][1:]
        earlier, now = map(statistics.median, zip(*rounds, strict=True))
        yield name, f"{earlier:.2f} s", f"{now:.2f} s", f"**{now / earlier:.2f}**"


@cache
def _projects(scratch):
    run("git", "clone", "--quiet", "--no-checkout", ROOT, scratch / "earlier")
    run("git", "checkout", "--quiet", EARLIER, cwd=scratch / "earlier")
    return scratch / "earlier", project_copy(scratch / "now")


def _cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _tokcompat(project, folder, *words, status=0):
    return run(
        sys.executable,
        "-m",
        "tokcompat",
        *words,
        cwd=folder,
        status=status,
        PYTHONPATH=project,
        PYTHONDONTWRITEBYTECODE="",
    )


def _started(folder, files, entries=None, **shared):
    """With `entries`, a manifest pins each path at the first commit."""
    git(tiny.write(folder, files), "init", "-qb", "main")
    pin = commit(folder, "Start")
    if entries:
        listed = {
            f"e{at}": {"path": path, "version": "1.0.0", "baseline": {"git": pin}} for at, path in enumerate(entries)
        }
        commit(
            tiny.write(folder, {"tokcompat.yaml": yaml.safe_dump({"schema": 1, **shared, "tokenizers": listed})}), "Pin"
        )
    return folder


@cache
def _wheels(folder):
    run(sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, "-r", ROOT / "requirements/runtime.txt")
    return folder


def _action(edit, status, folder, project):
    repository = guarded_repository(folder / "repository")
    base = run("git", "rev-parse", "HEAD", cwd=repository).stdout.strip()
    git(repository, "switch", "-qc", "change")
    edit(repository)
    event = {"pull_request": {"base": {"sha": base, "ref": "main"}, "head": {"sha": commit(repository, "Change")}}}
    job = {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v7"}, {"uses": "owner/tokcompat@v0"}]}
    tiny.write(
        folder, {"event.json": event, "workflow.yml": yaml.safe_dump({"on": "pull_request", "jobs": {"a": job}})}
    )
    action = shutil.copytree(project, folder / "action", ignore=shutil.ignore_patterns("__pycache__", ".git", "tests"))
    flags = ("--eventpath", folder / "event.json", "--workflows", folder / "workflow.yml")
    flags += ("--local-repository", f"owner/tokcompat@v0={action}")
    env = {"ACT_DISABLE_VERSION_CHECK": 1, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": _wheels(folder.parent / "wheels")}

    def from_cold():
        shutil.rmtree(folder / "cache", ignore_errors=True)
        run(
            *ACT,
            *flags,
            cwd=repository,
            status=status,
            XDG_CACHE_HOME=folder / "cache",
            PYTHONDONTWRITEBYTECODE="",
            **env,
        )

    return from_cold


def _copies(count):
    """Each has a template of its own, so no two are the same."""
    files = {f"t{at}/{path.name}": path.read_bytes() for at in range(count) for path in EXAMPLE.iterdir()}
    return files | {f"t{at}/chat_template.jinja": f"Model {at}. {tiny.CHAT_TEMPLATE}" for at in range(count)}


def _upgrade(count, folder, project):
    _started(
        folder,
        _copies(count) | {"requirements.txt": _OLD_PIN},
        [f"t{at}" for at in range(count)],
        runtime="requirements.txt",
    )
    return partial(_tokcompat, project, tiny.write(folder, {"requirements.txt": _NEW_PIN}), "check")


def _published(count):
    paths = sorted(path for name in ("templates", "axolotl-templates") for path in fetch(name).glob("*.jinja"))
    return {f"templates/t{at}.jinja": paths[at % len(paths)].read_bytes() for at in range(count)}


def _comments(folder, project):
    templates = _published(40)
    _started(folder, templates, templates)
    tiny.write(folder, {name: b"{# A comment. #}" + text for name, text in templates.items()})
    return partial(_tokcompat, project, folder, "check")


def _main_with_templates(folder, project):
    templates = _published(100)
    return partial(_tokcompat, project, _started(folder, templates, templates), "check")


def _under_a_large_lock(count, folder, project):
    wheels = ",\n".join(f'  {{ url = "wheel-{at}.whl", hash = "sha256:{at:064}" }}' for at in range(100))
    packages = [("transformers", "5.27.1"), *((f"package{at}", "1.0") for at in range(1900))]
    lock = "version = 1\n" + "".join(
        f'[[package]]\nname = "{name}"\nversion = "{release}"\nsource = {{ registry = "i" }}\nwheels = [\n{wheels}]\n'
        for name, release in packages
    )
    _started(folder, _copies(count) | {"uv.lock": lock}, [f"t{at}" for at in range(count)], runtime="uv.lock")
    tiny.write(folder, {"t0/tokenizer.json": json.dumps(json.loads((EXAMPLE / "tokenizer.json").read_bytes()))})
    return partial(_tokcompat, project, folder, "check")


def _among_many_files(folder, pin, count=100_000):
    endings = ("py", "json", "txt", "md")
    files = {f"src/p{at // 100}/f{at}.{endings[at % 4]}": f'{{"number": {at}}}' for at in range(count)}
    return _started(folder, files | _copies(1) | {"requirements.txt": pin})


def _init(folder, project):
    _among_many_files(folder, "")

    def init():
        (folder / "tokcompat.yaml").unlink(missing_ok=True)
        _tokcompat(project, folder, "init")

    return init


def _moved_pin(count, folder, project):
    tiny.write(_among_many_files(folder, _OLD_PIN, count), {"requirements.txt": _NEW_PIN})
    return partial(_tokcompat, project, folder, "check")


_WORK = {
    "The Action from cold, nothing guarded touched": partial(_action, lambda top: tiny.write(top, {"a.md": "Text"}), 0),
    "The Action from cold, two IDs swapped": partial(_action, lambda top: swap(top / "models" / "chat"), 1),
    "An upgrade over 10 entries": partial(_upgrade, 10),
    "An upgrade over 50 entries": partial(_upgrade, 50),
    "A comment added to each of 40 published templates": _comments,
    "Main, with 100 templates that equal their baselines": _main_with_templates,
    "A re-save under a 20 MB uv.lock, with 1 entry": partial(_under_a_large_lock, 1),
    "A re-save under a 20 MB uv.lock, with 50 entries": partial(_under_a_large_lock, 50),
    "`init` among 100,000 files": _init,
    "A moved pin among 100,000 files, with no manifest": partial(_moved_pin, 100_000),
    "A moved pin with no other files": partial(_moved_pin, 0),
}
