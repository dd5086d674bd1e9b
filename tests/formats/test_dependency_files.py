"""From each kind of dependency file to the releases that it installs."""

import pytest

from tokcompat.core.errors import BrokenFile
from tokcompat.core.names import is_dependency_file
from tokcompat.formats.dependency_files import read, text_of
from tokcompat.runtimes.releases import releases_of, why_unpublished

INDEX = 'source = { registry = "https://index.example/simple" }'
UV = f"""version = 1

[[package]]
name = "app"
version = "0.1.0"
source = {{ editable = "." }}
dependencies = [
    {{ name = "transformers" }},
]

[[package]]
name = "sentence-transformers"
version = "3.0.0"
{INDEX}

[[package]]
name = "tokenizers"
version = "0.22.2"
{INDEX}

[[package]]
name = "transformers"
version = "4.57.6"
{INDEX}
"""
POETRY = """[[package]]
name = "transformers"
version = "4.57.6"
markers = {main = "sys_platform == 'linux'"}

[package.extras]
tokenizers = ["tokenizers (>=0.22)"]

[metadata]
lock-version = "2.1"
"""
PYLOCK = """lock-version = "1.0"
[[packages]]
name = "transformers"
version = "4.57.6"
marker = "'serve' in extras"
[[packages.wheels]]
name = "transformers-4.57.6-py3-none-any.whl"
"""
HASHED = r"""# transformers==1.0
tokenizers==0.22.2 \
    --hash=sha256:00
Transformers[torch] == 4.57.6 ; os_name == 'nt' \
    --hash=sha256:00
"""
PIPENV = """{"_meta": {"requires": {}},
 "default": {
  "transformers": {
   "hashes": [],
   "version": "==4.57.6"}},
 "develop": {}}
"""
PIXI = """version: 6
environments:
  default:
    packages:
      linux-64:
      - conda: https://channel.example/noarch/sentence-transformers-3.0.0-pyh_0.conda
      - conda: https://channel.example/noarch/transformers-4.57.6-pyhd8ed1ab_0.conda
      - pypi: https://index.example/ab/mistral_common-1.8.5-py3-none-any.whl
packages:
- conda: https://channel.example/noarch/transformers-4.57.6-pyhd8ed1ab_0.conda
  depends:
  - tokenizers >=0.22,<=0.23
"""
DOCKER = r"""FROM python:3.12
# RUN pip install transformers==1.0
ARG RELEASE="4.57.6"
ENV A=1 B=2
RUN apt-get install -y git && python -m pip --no-cache-dir install \
    # the model's
    "transformers[torch]==${RELEASE}" 'tokenizers==0.22.2' \
    && echo done; pip install transformers
"""
V4 = "transformers 4.57.6"


def installed(path, text, saved="utf-8"):
    releases = releases_of(read(path, text_of(text.encode(saved))))
    return [each.spec for each in releases if each.spec.name == "transformers" or not each.is_companion]


def spelled(specs):
    return [", ".join(map(" ".join, spec.packages.items())) for spec in specs]


def forked(package, version, *markers):
    return f'[[package]]\nname = "{package}"\nversion = "{version}"\n{INDEX}\nresolution-markers = {list(markers)}\n'


@pytest.mark.parametrize(
    ("path", "text", "expected", "line"),
    [
        ("uv.lock", UV, f"{V4}, tokenizers 0.22.2", 23),
        ("poetry.lock", POETRY, V4, 3),
        ("poetry.lock", POETRY.replace("[metadata]", '[package.source]\ntype = "legacy"\n[metadata]'), V4, 3),
        ("pylock.toml", PYLOCK, V4, 4),
        ("Pipfile.lock", PIPENV, V4, 5),
        ("pixi.lock", PIXI, f"{V4}, mistral-common 1.8.5", 7),
        ("requirements/test/cuda.txt", HASHED.replace(" ; os_name == 'nt'", ""), f"{V4}, tokenizers 0.22.2", 4),
        ("requirements.txt", "transformers-stream==1\ntokenizers>=0.2\ntransformers==4.57.6  # why", V4, 3),
        ("reqs.txt", "-i https://index.example/transformers\ntransformers===4.57.6", V4, 2),
        ("requirements-dev.lock", "\n\nmistral_common (==1.8)\n", "mistral-common 1.8.0", 3),
        ("pyproject.toml", '[project]\ndependencies = [\n  "numpy",\n  "transformers==4.57.6",\n]', V4, 4),
        ("pyproject.toml", '[dependency-groups]\ndev = [{include-group = "a"},\n"transformers==4.57.6"]', V4, 3),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.10"\ntransformers = "4.57.6"', V4, 3),
        ("pyproject.toml", '[tool.poetry.group.a.dependencies]\ntransformers = {version = "4.57.6"}', V4, 2),
        ("environment.yml", "dependencies:\n- python\n- conda-forge::transformers=4.57.6=pyhd8ed1ab_0", V4, 3),
        ("envs/conda-gpu.yaml", "dependencies:\n- pip\n- pip:\n  - transformers==4.57.6", V4, 4),
        ("Dockerfile", DOCKER, f"{V4}, tokenizers 0.22.2", 3),
        ("gpu.dockerfile", 'FROM a\nRUN ["pip3", "install", "transformers==4.57.6"]', V4, 2),
        ("Containerfile", 'FROM a\nARG ALL="torch transformers==4.57.6"\nRUN $PIP_INSTALL $ALL', V4, 2),
        ("Dockerfile", "FROM a\nRUN V=4.57.6 \\\n\n && (conda install transformers=$V) # transformers==1", V4, 2),
        ("Dockerfile", 'FROM a\nRUN bash -c "uv add transformers==4.57.6" && python -c "import tokenizers"', V4, 2),
        (
            "pyproject.toml",
            '[project]\ndependencies = [\n"sentence-transformers==4.57.6",\n"transformers==4.57.6"]',
            V4,
            4,
        ),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["transformers==4.1"]\n'
            '[tool.uv]\noverride-dependencies = ["transformers==4.57.6"]',
            V4,
            4,
        ),
        ("Dockerfile.cu128", "FROM a\nENV V 4.57.6\nRUN <<EOF\npip install transformers==$V\nEOF", V4, 2),
    ],
)
def test_a_pin_is_found_with_its_line_however_the_file_is_saved(path, text, expected, line):
    assert is_dependency_file(path)
    for saved, ending in (("utf-8", "\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        specs = installed(path, text.replace("\n", ending), saved)
        assert (spelled(specs), specs[0].place) == ([expected], (path, line))


@pytest.mark.parametrize(
    "path", ["Dockerfile.md", "docs/requirements.md", "dockerfile.py", "venv.yml", "data/words.txt"]
)
def test_other_names_are_no_dependency_files(path):
    assert not is_dependency_file(path)


@pytest.mark.parametrize(
    "spellings",
    [
        ["", ">=4.50", ">4,!=4.52.0", "[torch]>=5.1", ">=5.0.0rc1"],
        ["<5", ">=4.50,<5.0.0", "~=4.57", "==4.*", "<6,<5,!=4.52.*"],
        ["~=4.57.1", "==4.57.*", ">=4.57.3,<4.58"],
        ["==5", "==5.0.0", "==v5.0,>=4"],
    ],
)
def test_ranges_with_the_same_newest_release_are_one(spellings):
    (version,) = {installed("requirements.txt", f"transformers{each}")[0].version for each in spellings}
    others = ("<=5", "<4.57", "!=9.0", "<5,!=4.57.6", ">=9.0rc1", "==4.57.6")
    assert version not in [installed("requirements.txt", f"transformers{each}")[0].version for each in others]


@pytest.mark.parametrize(
    ("path", "written", "meaning"),
    [
        ("pyproject.toml", "^4.50.1", "<5"),
        ("pyproject.toml", "~4.57.1", "<4.58"),
        ("pyproject.toml", ">= 4.50, < 4.56", "<4.56"),
        ("pyproject.toml", "^5.1 || ^3.0", "<6"),
        ("pyproject.toml", "*", ">=0"),
        ("environment.yml", "=4.57", "<4.58"),
        ("environment.yml", " 4.*", "<5"),
        ("environment.yml", ">=4.5,<=4.50", "<=4.50"),
        ("environment.yml", "", ">=0"),
    ],
)
def test_poetry_and_conda_spell_ranges_in_their_own_way(path, written, meaning):
    is_poetry = path.endswith(".toml")
    text = (
        f'[tool.poetry.dependencies]\ntransformers = "{written}"'
        if is_poetry
        else f"dependencies:\n- transformers{written}"
    )
    assert [spec.version for spec in installed(path, text)] == [meaning]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "uv.lock",
            forked("tokenizers", "0.22.2", "python_full_version < '3.10'")
            + forked("tokenizers", "0.23.3", "python_full_version == '3.10.*'", "python_full_version >= '3.11'")
            + forked("transformers", "4.57.6", "python_full_version < '3.10'")
            + forked("transformers", "5.20.2", "python_full_version == '3.10.*'")
            + forked("transformers", "5.27.1", "python_full_version >= '3.11'"),
            [f"{V4}, tokenizers 0.22.2", *(f"transformers {each}, tokenizers 0.23.3" for each in ("5.20.2", "5.27.1"))],
        ),
        (
            "uv.lock",
            UV + forked("tokenizers", "0.23.3") + forked("transformers", "5.27.1"),
            [f"{V4}, tokenizers 0.22.2", "transformers 5.27.1, tokenizers 0.23.3"],
        ),
        (
            "requirements.txt",
            "transformers==4.57.6; platform_machine == 's390x'\ntransformers>=5; python_version >= '3.11'",
            [V4, "transformers >=0"],
        ),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["transformers<6"]\n[project.optional-dependencies]\na = ["transformers<5"]',
            ["transformers <5", "transformers <6"],
        ),
        (
            "Dockerfile",
            "FROM a\nRUN pip install transformers==4.57.6\nFROM b\nRUN pip install transformers",
            [V4, "transformers >=0"],
        ),
        (
            "Dockerfile",
            "FROM a\nRUN pip install transformers==4.57.6\nRUN pip install -U transformers",
            [V4, "transformers >=0"],
        ),
        ("pyproject.toml", '[project]\nkeywords = ["transformers"]\n[tool.isort]\nknown = ["tokenizers"]', []),
        ("env.yaml", "{{ transformers: [", []),
    ],
)
def test_each_release_that_a_file_forks_into_is_found(path, text, expected):
    assert spelled(installed(path, text)) == expected


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("requirements.txt", "transformers @ git+https://me:secret@example.com/t@main\n"),
        ("requirements.txt", "transformers==4.57.6\n-e ./vendor/transformers\n"),
        ("requirements.txt", "git+https://example.com/x/transformers.git@abc\n"),
        ("requirements.txt", "transformers==4.57.6+ours"),
        ("uv.lock", UV.replace("{ registry =", "{ git =")),
        ("poetry.lock", POETRY.replace("[metadata]", '[package.source]\ntype = "git"\n[metadata]')),
        ("pdm.lock", '[[package]]\nname = "transformers"\nversion = "5.0.0"\ngit = "t.git"\n'),
        ("pylock.toml", PYLOCK + '[packages.directory]\npath = "."\n'),
        ("pyproject.toml", '[project]\ndependencies = ["transformers"]\n[tool.uv.sources]\ntransformers = {git = "t"}'),
        ("pixi.lock", "environments:\n  a:\n    - pypi: git+https://example.com/x/transformers.git#abc\n"),
        ("Dockerfile", "FROM a\nARG V\nRUN pip install transformers==$V"),
    ],
)
def test_what_no_index_has_is_known_as_unpublished(path, text):
    (spec,) = installed(path, text)
    assert "only published releases" in why_unpublished(spec) and "secret" not in repr(spec)


@pytest.mark.parametrize(
    ("path", "text", "said", "line"),
    [
        ("requirements.txt", "numpy\ntransformers=5.0\n", "not a valid requirement", 2),
        ("requirements.txt", "<<<<<<< HEAD\ntransformers==5.0\n=======\n", "merge conflict", 1),
        ("uv.lock", UV + "version = \n", "cannot be read", None),
        ("Pipfile.lock", '["transformers"]', "cannot be read", None),
        ("environment.yml", "dependencies:\n- transformers\n  a: [", "cannot be read", None),
    ],
)
def test_a_broken_file_is_named(path, text, said, line):
    with pytest.raises(BrokenFile, match=said) as error:
        installed(path, text)
    assert (error.value.path, error.value.line) == (path, line)
