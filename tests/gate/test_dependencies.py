"""Which upgrades a change to the dependency files is. Nothing here installs a release."""

import pytest

from tests.gate.repos import CHAT, TEMPLATE, expect, only_pair

LOCK = "requirements.txt"
# No release has these numbers, so none is ever found installed.
A, B, C, D = (f"transformers==4.99.{number}" for number in range(1, 5))
STAGES = f"FROM a\nRUN pip install {A}\nFROM b\nRUN pip install --target /opt/transformers {B}"
BEFORE_311, FROM_311 = "; python_version < '3.11'\n", "; python_version >= '3.11'\n"


def uv_lock(pin):
    return f'[[package]]\nname = "transformers"\nversion = "{pin.partition("==")[2]}"\n'


def pyproject(*requirements):
    return f"[project]\ndependencies = {list(requirements)}\n"


def extras(serve, train):
    return f"[project.optional-dependencies]\nserve = ['{serve}']\ntrain = ['{train}']\n"


def change(repo, before, after):
    """None deletes a file."""
    for path, content in before.items():
        repo.write(path, content)
    repo.squash_into_main()
    for path, content in after.items():
        repo.remove(path) if content is None else repo.write(path, content)


UPGRADES = {
    "a pin": ({LOCK: A}, {LOCK: B}, [(A, B, LOCK)]),
    "beside a file that had it": ({LOCK: A, "docs/" + LOCK: B}, {LOCK: B}, [(A, B, LOCK)]),
    "an included file": (
        {LOCK: "-r deps/base.txt", "deps/base.txt": A},
        {"deps/base.txt": B},
        [(A, B, "deps/base.txt")],
    ),
    "a constraint": ({LOCK: "-c pins\ntransformers", "pins": A}, {"pins": B}, [(A, B, "pins")]),
    "another include": ({LOCK: "-r a.txt", "a.txt": A, "b.txt": B}, {LOCK: "-r b.txt"}, [(A, B, "b.txt")]),
    "an image's include": (
        {"ci/Dockerfile": "RUN pip install -r /app/a.txt", "a.txt": A},
        {"a.txt": B},
        [(A, B, "a.txt")],
    ),
    "a hidden folder": ({".ci/" + LOCK: A}, {".ci/" + LOCK: B}, [(A, B, ".ci/" + LOCK)]),
    "a file that gives way": ({LOCK: A}, {LOCK: None, "uv.lock": uv_lock(B)}, [(A, B, "uv.lock")]),
    "a first lock": ({"pyproject.toml": pyproject(A)}, {"uv.lock": uv_lock(B)}, [(A, B, "uv.lock")]),
    "a lock that goes": (
        {"pyproject.toml": pyproject(B), "uv.lock": uv_lock(A)},
        {"uv.lock": None},
        [(A, B, "pyproject.toml")],
    ),
    "a fork that is added": ({LOCK: A}, {LOCK: A + BEFORE_311 + B + FROM_311}, [(A, B, LOCK)]),
    "each fork from its own": (
        {LOCK: A + BEFORE_311 + C + FROM_311},
        {LOCK: B + BEFORE_311 + D + FROM_311},
        [(A, B, LOCK), (C, D, LOCK)],
    ),
    "an extra that catches up": (
        {"pyproject.toml": extras(A, B)},
        {"pyproject.toml": extras(B, B)},
        [(A, B, "pyproject.toml")],
    ),
    "a marker that moves": (
        {LOCK: A + BEFORE_311 + B + FROM_311},
        {LOCK: (A + BEFORE_311 + B + FROM_311).replace("3.11", "3.10")},
        [(A, B, LOCK)],
    ),
    "extras that conflict": ({"uv.lock": uv_lock(A) + uv_lock(B)}, {"uv.lock": uv_lock(B)}, [(A, B, "uv.lock")]),
    "a pin that leaves its neighbour": (
        {LOCK: A, "pyproject.toml": pyproject(B)},
        {LOCK: None},
        [(A, B, "pyproject.toml")],
    ),
    "one branch of an image": (
        {"Dockerfile": f"RUN if x; then $PIP {A}; else $PIP {C}; fi"},
        {"Dockerfile": f"RUN if x; then $PIP {B}; else $PIP {C}; fi"},
        [(A, B, "Dockerfile")],
    ),
    "a project's file": (
        {"pyproject.toml": "[tool.setuptools.dynamic]\ndependencies = {file = ['a.list']}", "a.list": A},
        {"a.list": B},
        [(A, B, "a.list")],
    ),
    "a range": ({LOCK: "transformers~=4.99.0"}, {LOCK: B}, [("transformers==<4.100", B, LOCK)]),
    "tokenizers alone": (
        {LOCK: "tokenizers==0.99.1"},
        {LOCK: "tokenizers==0.99.2"},
        [("tokenizers==0.99.1", "tokenizers==0.99.2", LOCK)],
    ),
    "tokenizers beside it": (
        {LOCK: f"{A}\n-r t.in", "t.in": "tokenizers==0.99.1"},
        {"t.in": "tokenizers==0.99.2"},
        [(A, A, "t.in")],
    ),
}
NO_UPGRADES = {
    "other packages": ({LOCK: f"numpy==1\n{A}"}, {LOCK: f"{A}\nnumpy==2"}),
    "a lower bound": ({LOCK: "transformers>=4.40,<5"}, {LOCK: "transformers[torch] >=4.56, <5.0"}),
    "a range under a lock": (
        {"pyproject.toml": pyproject(A), "uv.lock": uv_lock(A)},
        {"pyproject.toml": pyproject("transformers")},
    ),
    "a range that is compiled": ({"requirements.in": "transformers<5", LOCK: A}, {"requirements.in": "transformers"}),
    "a looser constraint": (
        {LOCK: f"-c constraints.txt\n{A}", "constraints.txt": "transformers<5"},
        {"constraints.txt": "transformers<6"},
    ),
    "files that move": (
        {LOCK: A, "constraints.txt": B},
        {LOCK: None, "constraints.txt": None, "a/" + LOCK: A, "b/" + LOCK: B},
    ),
    "the same release elsewhere": ({LOCK: A}, {LOCK: None, "uv.lock": uv_lock(A)}),
    "a fork that goes": ({LOCK: A + BEFORE_311 + B + FROM_311}, {LOCK: B}),
    "a workspace's member": (
        {
            "uv.lock": uv_lock(A) + '[[package]]\nsource = { editable = "a" }',
            "a/pyproject.toml": pyproject("transformers"),
        },
        {"a/pyproject.toml": pyproject("transformers<5")},
    ),
    "a base that is pinned above": (
        {"requirements/prod.txt": f"-r base.txt\n{A}", "requirements/base.txt": "transformers"},
        {"requirements/base.txt": "transformers<5"},
    ),
    "a project that is compiled": (
        {LOCK: f"# uv pip compile pyproject.toml\n{A}", "pyproject.toml": pyproject("transformers")},
        {"pyproject.toml": pyproject("transformers<5")},
    ),
    "a stage that is inserted": ({"Dockerfile": STAGES}, {"Dockerfile": f"FROM c\n{STAGES} # {C}"}),
    "a first pin": ({}, {LOCK: A}),
    "vendored": ({f"a/site-packages/b/{LOCK}": A}, {f"a/site-packages/b/{LOCK}": B}),
    "a library that does not read it": ({LOCK: "mistral-common==1.99.1"}, {LOCK: "mistral-common==1.99.2"}),
    "includes in a circle": ({LOCK: f"-r a.txt\n{A}", "a.txt": f"-r {LOCK}"}, {"a.txt": f"-r {LOCK}\n-r ../b.txt"}),
}


@pytest.mark.parametrize(("before", "after", "expected"), UPGRADES.values(), ids=UPGRADES)
def test_an_upgrade(repo, command, before, after, expected):
    change(repo, before, after)
    with only_pair(repo) as pair:
        assert [(str(old), str(new), new.origin.path) for old, new in pair.moves.upgrades] == expected
    command(repo, "check", "--offline", status=2)


@pytest.mark.parametrize(("before", "after"), NO_UPGRADES.values(), ids=NO_UPGRADES)
def test_no_upgrade_and_no_network(repo, command, before, after):
    change(repo, before, after)
    assert "Not checked" not in command(repo, "check", "--offline")


@pytest.mark.parametrize(
    ("after", "path", "reason"),
    [
        ({"docs/" + LOCK: B}, "docs/" + LOCK, "replaces none"),
        ({LOCK: "trl"}, LOCK, "no longer names transformers"),
        ({LOCK: "transformers @ git+https://example.invalid/t"}, LOCK, "only published releases"),
        ({"docs/" + LOCK: "transformers=5"}, "docs/" + LOCK, "not a valid requirement"),
        ({"setup.py": f"setup(install_requires=['{B}'])"}, "setup.py", "cannot tell what gets installed"),
        ({"tox.ini": f"deps = {B}"}, "tox.ini", "pins transformers"),
        ({LOCK: f"{A}\nvllm==0.36.0"}, LOCK, "pins vllm"),
        ({LOCK: f"{A}\n-c https://example.invalid/pins.txt"}, LOCK, "at a URL"),
    ],
)
def test_what_cannot_be_told_is_named(repo, after, path, reason):
    change(repo, {LOCK: A}, after)
    (named,) = expect(repo.check(), 0, f"Not checked: {path}.").not_checked
    assert named.path == path and reason in named.reason


@pytest.mark.parametrize("keys", [{}, {"runtime": "auto"}, {"runtime": "builtin"}, {"runtime": "other.txt"}, None])
def test_it_is_watched_under_any_manifest_or_none(repo, command, keys):
    repo.remove("tokcompat.yaml") if keys is None else repo.set(**keys)
    change(repo, {LOCK: A, "other.txt": C}, {LOCK: B})
    assert f"{LOCK}:1: {A} is not installed" in " ".join(command(repo, "check", "--offline", status=2).split())
    command(repo, "check", "--offline", "--runtime=builtin", status=2)


def test_the_targets_exclude_leaves_a_file_alone(repo, command):
    change(repo, {f"examples/{LOCK}": A}, {f"examples/{LOCK}": B})
    with repo.manifest() as data:
        data["exclude"] = ["examples"]
    command(repo, "check", "--offline", status=2)
    change(repo, {}, {f"examples/{LOCK}": C})
    command(repo, "check", "--offline")


@pytest.mark.parametrize("path", ["moved", ".hidden"])
def test_a_tokenizer_with_no_entry_cannot_slip_past_an_upgrade(repo, command, path):
    repo.remove("tokcompat.yaml")
    change(repo, {LOCK: A}, {})
    repo.move(CHAT, path)
    assert "Not checked" not in command(repo, "check", "--offline")
    change(repo, {}, {LOCK: B}) if path == ".hidden" else repo.write(LOCK, B)
    assert "is not installed" in command(repo, "check", "--offline", status=2)


def test_a_repository_with_no_tokenizer_has_nothing_to_upgrade(bare):
    bare.write(LOCK, A)
    bare.commit()
    bare.write(LOCK, B)
    assert not expect(bare.check(), 0, "no tokenizer changed").not_checked


@pytest.mark.parametrize("broken", [f"<<<<<<< HEAD\n{A}\n=======\n{B}\n>>>>>>> main\n", B.replace("==", "=")])
def test_the_repair_of_a_broken_file_is_judged_from_what_it_held_before(repo, command, broken):
    change(repo, {LOCK: A}, {LOCK: broken})
    assert f"{LOCK}:1" in command(repo, "check", "--offline", status=2)
    change(repo, {}, {"README.md": "Other work goes on", "docs/" + LOCK: "numpy"})
    command(repo, "check", "--offline")
    repo.write(LOCK, A)
    assert "Not checked" not in command(repo, "check", "--offline")
    repo.write(LOCK, B)
    assert "is not installed" in command(repo, "check", "--offline", status=2)


def test_a_move_in_two_steps_is_held_to_the_baseline(repo, command):
    repo.write(LOCK, A)
    repo.set(baseline={"git": repo.squash_into_main()})
    change(repo, {"serve/uv.lock": uv_lock(B)}, {LOCK: None})
    assert "is not installed" in command(repo, "check", "--offline", status=2)


@pytest.mark.parametrize("damage", ["schema: 1\n", "<<<<<<< HEAD\n"], ids=["a repeated key", "conflict markers"])
@pytest.mark.parametrize(
    "edit",
    [{LOCK: B}, {"my prompt.md": TEMPLATE + "!"}, {"values.yaml": "model: org/other"}],
    ids=lambda edit: next(iter(edit)),
)
def test_a_broken_manifest_stops_what_it_might_have_a_say_in(repo, command, damage, edit):
    repo.set(chat_template="my prompt.md")
    repo.set("served", path=None, hub_from={"file": "./values.yaml", "name": "model"})
    repo.write("tokcompat.yaml", repo.read() + damage)
    change(repo, {LOCK: A, "my prompt.md": TEMPLATE, "values.yaml": "model: org/name"}, {"README.md": "More"})
    assert "until the manifest is repaired" in command(repo, "check", "--offline")
    change(repo, {}, edit)
    assert "tokcompat.yaml:" in command(repo, "check", "--offline", status=2)


def test_its_repair_cannot_repoint_an_entry(repo):
    repo.set(chat_template="a.jinja", baseline=None)
    sound = repo.read()
    change(
        repo,
        {"a.jinja": TEMPLATE, "b.jinja": TEMPLATE + "!", "tokcompat.yaml": sound + "schema: 1\n"},
        {"tokcompat.yaml": sound},
    )
    expect(repo.check(), 0)
    repo.set(chat_template="b.jinja")
    expect(repo.check(), 1, "Merge its repair alone")
