"""How a runtime is named, by hand or by a lock file."""

import sys

import pytest

from tests.scratch import NO_COVERAGE, run
from tokcompat.core.errors import TokcompatError
from tokcompat.core.runtime_spec import LOCKED, parse_runtime
from tokcompat.runtimes.locks import is_lock_file, pinned_runtime

UV = """version = 1

[[package]]
name = "app"
version = "0.1.0"
source = { editable = "." }
dependencies = [
    { name = "transformers" },
]

[[package]]
name = "sentence-transformers"
version = "3.0.0"
source = { registry = "https://index.example/simple" }

[[package]]
name = "tokenizers"
version = "0.22.2"
source = { registry = "https://index.example/simple" }

[[package]]
name = "transformers"
version = "4.57.6"
source = { registry = "https://index.example/simple" }
"""
POETRY = """[[package]]
name = "transformers"
version = "4.57.6"

[package.extras]
tokenizers = ["tokenizers (>=0.22)"]

[metadata]
lock-version = "2.1"
"""
PYLOCK = """lock-version = "1.0"
[[packages]]
name = "transformers"
version = "4.57.6"
[[packages.wheels]]
name = "transformers-4.57.6-py3-none-any.whl"
"""
HASHED = r"""# transformers==1.0
tokenizers==0.22.2 \
    --hash=sha256:00
Transformers[torch] == 4.57.6 ; os_name == 'nt' \
"""


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("auto", "auto"),
        ("Llama.cpp", "llama.cpp"),
        ("transformers", f"transformers=={LOCKED['transformers']}"),
        ("mistral_common == 1.8.0", "mistral-common==1.8.0"),
        ("transformers==5.0.0rc1", "transformers==5.0.0rc1"),
        ("python:C:/Tools/python.exe", "python:C:/Tools/python.exe"),
    ],
)
def test_a_runtime_is_read_as_people_type_it(text, meaning):
    assert str(parse_runtime(text)) == meaning


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("transfomers", "Did you mean transformers?"),
        ("vllm", "Use one of auto, builtin"),
        ("transformers>=5", "Name one release with =="),
        ("transformers @ https://example.com/t.whl", "Name one release with =="),
        ("transformers==5.*", "not the number of a published release"),
        ("transformers==5.0 --index-url=x", "not the number of a published release"),
        ("tokenizers==0.19.1", "older than 0.21"),
        ("llama.cpp==1", "takes no version"),
        ("uv.lock", "Only the manifest"),
        ("python:", "names no interpreter"),
    ],
)
def test_a_bad_runtime_gets_its_cause_and_fix(text, said):
    with pytest.raises(TokcompatError) as error:
        parse_runtime(text)
    assert said in str(error.value)


def test_the_manifest_cannot_name_an_interpreter():
    assert not is_lock_file("python:tools/run.txt")
    with pytest.raises(TokcompatError, match="cannot name an interpreter"):
        parse_runtime("python:tools/run.txt", allow_python=False)


@pytest.mark.parametrize(
    ("path", "text", "tokenizers", "line"),
    [
        ("uv.lock", UV, "0.22.2", 23),
        ("poetry.lock", POETRY, None, 3),
        ("poetry.lock", POETRY.replace("[metadata]", '[package.source]\ntype = "legacy"\n[metadata]'), None, 3),
        ("pylock.toml", PYLOCK, None, 4),
        ("requirements/base.txt", HASHED, "0.22.2", 4),
        ("requirements.txt", "transformers-stream==1\ntokenizers>=0.2\ntransformers==4.57.6  # why", None, 3),
        ("requirements.txt", "-i https://index.example/transformers\ntransformers===4.57.6", None, 2),
    ],
)
@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_releases_are_taken_from_a_lock(path, text, tokenizers, line, saved):
    data = (text if saved == "utf-8" else text.replace("\n", "\r\n")).encode(saved)
    spec = pinned_runtime(path, data)
    assert is_lock_file(path)
    assert (str(spec), spec.tokenizers) == ("transformers==4.57.6", tokenizers)
    assert (spec.origin.path, spec.origin.line) == (path, line)


@pytest.mark.parametrize(
    ("path", "text", "said", "line"),
    [
        ("requirements.txt", "transformers>=4.50\n", "pins no release", None),
        ("requirements.txt", "transformers==4.57.*\n", "pins no release", None),
        ("uv.lock", UV.replace('name = "transformers"\n', 'name = "other"\n'), "pins no release", None),
        ("requirements.txt", "transformers==4.57.6\ntransformers==5.0.0\n", "4.57.6 and 5.0.0", 2),
        ("uv.lock", UV + UV[UV.rindex("[[") :].replace("4.57.6", "5.0.0"), "4.57.6 and 5.0.0", 27),
        ("requirements.txt", "transformers @ git+https://example.com/t@main\n", "a URL, a path or a commit", 1),
        ("requirements.txt", "transformers==4.57.6\n-e ./vendor/transformers\n", "a URL, a path or a commit", 2),
        ("requirements.txt", "git+https://example.com/x/transformers.git@abc\n", "a URL, a path or a commit", 1),
        ("uv.lock", UV.replace("{ registry =", "{ git ="), "a URL, a path or a commit", 23),
        ("poetry.lock", POETRY.replace("[metadata]", '[package.source]\ntype = "git"\n[metadata]'), "a URL", 3),
        ("pdm.lock", '[[package]]\nname = "transformers"\nversion = "5.0.0"\ngit = "t.git"\n', "a commit", 3),
        ("pylock.toml", PYLOCK + '[packages.directory]\npath = "."\n', "a URL, a path or a commit", 4),
        ("uv.lock", UV.replace('"4.57.6"', '"4.57.6 --no-binary=:all:"'), "only published releases", 23),
        ("uv.lock", UV + '=======\nversion = "5.0.0"\n>>>>>>> main\n', "merge conflict", 23),
    ],
)
def test_a_lock_without_one_published_release_is_refused(path, text, said, line):
    with pytest.raises(TokcompatError) as error:
        pinned_runtime(path, text.encode())
    assert said in str(error.value)
    assert (error.value.path, error.value.line) == (path, line)


def test_reading_a_lock_loads_no_analyzer():
    code = "import sys, tokcompat.runtimes.locks; print(*sys.modules)"
    loaded = run(sys.executable, "-c", code, **NO_COVERAGE).stdout.split()
    assert {"msgspec", "subprocess", "tomllib", "tokcompat.runtimes.pool"}.isdisjoint(loaded)
