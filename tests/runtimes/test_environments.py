"""Building environments with the real uv, from an index of our own on loopback."""

import io
import os
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import pytest

from tests import tiny
from tests.comparing import compared
from tokcompat.core.errors import Unavailable
from tokcompat.core.runtime_spec import TRAITS, RuntimeSpec, parse_runtime
from tokcompat.runtimes.environments import cache_folder, provide

SPEC = parse_runtime("minijinja==9.0")


class Index(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.set()
        self.server.answers.wait()
        super().do_GET()

    def log_message(self, *_):
        pass


def publish(index, version, code=""):
    (index / "minijinja").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / "minijinja" / f"minijinja-{version}-py3-none-any.whl", "w") as wheel:
        info = f"minijinja-{version}.dist-info"
        wheel.writestr("minijinja.py", code)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: minijinja\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    publish(folder, "9.0", "ORIGIN = 'index'")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=folder)) as server:
        server.asked, server.answers, server.folder = threading.Event(), threading.Event(), folder
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.answers.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("TOKCOMPAT_CACHE", str(tmp_path / "cache"))
        yield server
        server.answers.set()
        server.shutdown()


def built():
    return [each.name for each in cache_folder().iterdir() if each.is_dir()]


def test_an_extra_with_no_wheel_for_this_python_is_left_out(index, monkeypatch):
    (index.folder / "extra").mkdir()
    (index.folder / "extra" / "extra-1.0-cp27-cp27m-win32.whl").write_bytes(b"")
    monkeypatch.setitem(TRAITS, "minijinja", TRAITS["minijinja"]._replace(extras=("extra",)))
    assert (provide(SPEC).packages / "minijinja.py").exists()


def test_it_is_built_once_with_progress_and_then_serves_offline(index):
    with pytest.raises(
        Unavailable, match=r"offline.*`tokcompat runtimes minijinja==9\.0`.*`pip install minijinja==9\.0`"
    ):
        provide(SPEC, offline=True)
    assert not index.asked.is_set()
    steps = []
    first = provide(SPEC, progress=steps.append)
    assert (first.packages / "minijinja.py").read_text() == "ORIGIN = 'index'"
    assert provide(SPEC, offline=True, progress=steps.append) == first
    assert [step.partition(",")[0] for step in steps] == ["Installing minijinja==9.0"]


def test_two_runs_at_once_share_one_whole_environment(index):
    with ThreadPoolExecutor() as threads:
        (one,) = set(threads.map(provide, [SPEC] * 3))
    assert built() == [one.packages.name]
    assert (one.packages / "minijinja.py").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_build_is_never_used_and_is_cleared_away(index, tmp_path, stop):
    index.answers.clear()
    folder = tiny.write(tmp_path / "model", tiny.wordlevel())
    command = [sys.executable, "-m", "tokcompat", "diff", folder, folder, "--runtime", str(SPEC)]
    default_interrupt = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, start_new_session=True, preexec_fn=default_interrupt
    ) as run:
        assert index.asked.wait(120)
        os.killpg(run.pid, getattr(signal, stop))
    assert len(built()) == (stop == "SIGKILL")
    with pytest.raises(Unavailable, match="not installed"):
        provide(SPEC, offline=True)
    index.answers.set()
    assert [provide(SPEC).packages.name] == built()


def test_an_interpreter_that_has_the_release_is_used_as_it_is(index):
    environment = provide(RuntimeSpec("tokenizers", metadata.version("tokenizers")), offline=True)
    assert (environment.python, environment.packages, cache_folder().exists()) == (None, None, False)


@pytest.mark.parametrize("where", ["variable", "named.conf", "pip/pip.conf", ".pip/pip.conf"])
def test_the_index_that_pip_is_set_to_is_used(index, monkeypatch, tmp_path, where):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    # uv's own default is a closed port, so that a failure here asks no real index.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tiny.write(tmp_path, {"uv/uv.toml": 'index-url = "http://127.0.0.1:1"'})))
    if where == "variable":
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
    else:
        # The machine's own pip.conf may name further indexes.
        monkeypatch.setattr("tokcompat.runtimes.environments._FROM_PIP", {"index-url": "UV_DEFAULT_INDEX"})
        config = f"[install]\nindex_url = {index.url}\n[global]\nindex-url = http://127.0.0.1:1\n"
        tiny.write(tmp_path, {where: config})
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "named.conf"))
    assert (provide(SPEC).packages / "minijinja.py").read_text() == "ORIGIN = 'index'"


@pytest.mark.parametrize("cache", [None, "uv-cache"])
def test_it_needs_no_home_and_keeps_uvs_cache_out_of_the_checkout(index, tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tiny.write(tmp_path / "checkout", {"README.md": ""}))
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("UV_CACHE_DIR", cache) if cache else monkeypatch.delenv("UV_CACHE_DIR")
    assert (provide(SPEC).packages / "minijinja.py").exists()
    assert os.listdir() == ["README.md"] and not os.path.exists("/uv-cache")


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text("def (")])
def test_a_damaged_environment_is_built_again_or_named_when_offline(index, damage):
    module = provide(SPEC).packages / "minijinja.py"
    damage(module)
    with pytest.raises(Unavailable, match=r"damaged .*minijinja\.py.* offline.*`tokcompat runtimes"):
        provide(SPEC, offline=True)
    assert built() == [provide(SPEC).packages.name]
    assert module.read_text() == "ORIGIN = 'index'"


def test_no_config_of_the_repository_is_read_even_with_the_cache_inside_it(index, tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    publish(repository / "wheels", "9.0", "ORIGIN = 'repository'")
    links = (repository / "wheels" / "minijinja").as_posix()
    settings = f'no-index = true\nfind-links = ["{links}"]\n'
    pip = f"[global]\nno-index = true\nfind-links = {links}\n"
    tiny.write(repository, {"uv.toml": settings, "pyproject.toml": f"[tool.uv]\n{settings}", "pip.conf": pip})
    monkeypatch.chdir(repository)
    monkeypatch.setenv("TOKCOMPAT_CACHE", ".cache")
    assert (provide(SPEC).packages / "minijinja.py").read_text() == "ORIGIN = 'index'"


def test_a_release_with_no_wheel_is_refused_and_never_built(index, tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    with tarfile.open(index.folder / "minijinja" / "minijinja-9.1.tar.gz", "w:gz") as source:
        member = tarfile.TarInfo("minijinja-9.1/setup.py")
        member.size = len(script)
        source.addfile(member, io.BytesIO(script))
    with pytest.raises(Unavailable, match="wheels"):
        provide(parse_runtime("minijinja==9.1"))
    assert not (tmp_path / "ran").exists()
    assert built() == []


def test_a_release_that_does_not_exist_is_named(index):
    with pytest.raises(Unavailable, match=r"has no release 9\.9 of minijinja\. Check the version"):
        provide(parse_runtime("minijinja==9.9"))


def test_no_network_says_how_to_install_and_shows_no_password(index, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/")
    with pytest.raises(Unavailable, match=r"does not answer.*tokcompat runtimes") as error:
        provide(SPEC)
    assert "secret" not in str(error.value)


def test_a_cache_that_cannot_be_written_names_the_variable(index, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(Unavailable, match="Set TOKCOMPAT_CACHE"):
        provide(SPEC)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("llama.cpp", "no llama-server on PATH. Install it"),
        ("transformers.js", "no node on PATH. Install Node.js"),
        ("python:missing/python", "no such interpreter"),
    ],
)
def test_a_missing_program_is_named(monkeypatch, tmp_path, name, said):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=said):
        provide(parse_runtime(name))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import os; os.abort()", "minijinja 9.2 does not start: it crashed"),
        ("import yaml", "minijinja 9.2 does not start: No module named 'yaml'"),
        ("def Environment(**_):\n    import late", "does not start: broken module: No module named 'late'"),
        ("def Environment(**_):\n    while True: pass", "minijinja 9.2 gave up on the tokenizer: it did not finish"),
    ],
)
@pytest.mark.slow
def test_a_library_that_crashes_or_hangs_is_an_error(index, monkeypatch, code, said):
    monkeypatch.setattr("tokcompat.core.limits.LOAD_SECONDS", 1)
    publish(index.folder, "9.2", code)
    spec = parse_runtime("minijinja==9.2")
    with pytest.raises(Unavailable, match=said):
        compared(tiny.chat_folder(), tiny.chat_folder(), old_runtime=spec, new_runtime=spec)
