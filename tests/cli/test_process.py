"""What holds for every command: exit status, streams, signals, locales."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests import runner, tiny
from tests.scratch import EXAMPLE, commit, environment, guarded_repository, run, swapped_copy, tokcompat
from tokcompat.core.version import __version__

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, terminals or /dev/full")


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    return [sys.executable, "-m", "tokcompat", "diff", EXAMPLE, swapped_copy(tmp_path_factory.mktemp("t") / "new")]


def test_version_and_help():
    assert tokcompat("--version").stdout == f"tokcompat {__version__}\n"
    assert "remap" in tokcompat("--help").stdout


@pytest.mark.parametrize("command", ["check", "diff", "init", "bump", "pin", "explain", "inspect", "remap"])
def test_each_command_has_help(command):
    assert tokcompat(command, "--help").stdout.startswith(f"usage: tokcompat {command}")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((), "command is missing"),
        (("chek",), "`chek` is not a command"),
        (("check", "--stage"), "--stage"),
        (("check", "--format", "xml"), "xml"),
        (("diff", "a"), "NEW"),
        (("diff", "a", "b", "--allow", "fine"), "`fine` is not one of"),
        (("diff", "a", "b", "--max-token-growth", "2"), "write 2%"),
        (("diff", "a", "b", "--rule", "nothing=incompatible"), "`nothing` is not a rule"),
        (("diff", "a", "b", "--special-tokens", '{"a": "1"}'), "map each token to its ID"),
        (("diff", "a", "b", "--write", "report.json"), "FORMAT=PATH"),
        (("diff", "no/such", EXAMPLE), "no/such: There is no such file"),
        (("diff", EXAMPLE, EXAMPLE, "--corpus", "none.txt"), "none.txt"),
        (("diff", EXAMPLE, EXAMPLE, "--max-token-growth", "2%"), "needs a corpus"),
        (("explain", "token-mved"), "Did you mean `token-moved`"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(args, cause):
    done = tokcompat(*args, status=2)
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
    assert not done.stdout


@pytest.mark.parametrize("args", [("diff", "no/such", "b", "--format", "json"), ("check", "--no", "--format=json")])
def test_an_error_comes_in_the_format_asked_for(args):
    report = json.loads(tokcompat(*args, status=2).stdout)
    assert (report["passed"], report["verdict"], len(report["errors"])) == (False, None, 1)


@pytest.mark.parametrize("mistake", [(), ("--no-such-flag",)])
def test_an_error_replaces_an_earlier_runs_file(tmp_path, mistake):
    (tmp_path / "report.json").write_text('{"passed": true}')
    tokcompat("diff", "no/such", "b", "--write", "json=report.json", *mistake, cwd=tmp_path, status=2)
    assert json.loads((tmp_path / "report.json").read_bytes())["passed"] is False


@pytest.mark.parametrize("fault", ["raise KeyError('oops')", "raise SystemExit(0)", "raise BaseException('panic')"])
def test_a_bug_is_status_2_without_a_traceback(fault, tmp_path):
    # A damaged installation: the first library that the command needs fails as it is imported.
    (tmp_path / "msgspec.py").write_text(fault)
    done = tokcompat("diff", EXAMPLE, EXAMPLE, status=2, PYTHONPATH=tmp_path, GITHUB_ACTIONS="true")
    (annotation,) = runner.commands(done.stdout)
    assert "A bug in tokcompat" in annotation.message
    assert "Traceback" not in done.stdout + done.stderr


def test_an_ascii_terminal_gets_the_whole_report(diff):
    done = run(*diff, status=1, PYTHONIOENCODING="ascii", LC_ALL="C", PYTHONCOERCECLOCALE=0, PYTHONUTF8=0)
    assert done.stdout.isascii()
    assert "->" in done.stdout and "|_" in done.stdout


def test_documents_are_utf8_in_any_locale(diff):
    assert run(*diff, "--format", "markdown", status=1, PYTHONIOENCODING="latin-1").stdout.startswith("### ❌")


def test_a_closed_pipe_changes_no_verdict(diff):
    with subprocess.Popen(diff, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_report_that_cannot_be_written_is_no_pass():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "tokcompat", "diff", EXAMPLE, EXAMPLE]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=environment())
    assert done.returncode == 2
    assert b"cannot be written" in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named_as_that():
    done = tokcompat("diff", EXAMPLE, EXAMPLE, "--write", "json=/dev/full", status=2)
    assert "No space left on device. Free some space" in done.stderr


def test_a_dump_commands_no_runner(tmp_path):
    folder = tiny.write(tmp_path / "t", tiny.appended(tiny.wordpiece(), "##[error]x"))
    assert "##[error]x" in tokcompat("inspect", folder, "--dump").stdout
    assert not runner.commands(tokcompat("inspect", folder, "--dump", GITHUB_ACTIONS="true").stdout)


@posix
@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_only_a_willing_terminal_gets_colour(diff, env, coloured):
    ours, theirs = os.openpty()
    with subprocess.Popen(diff, stdout=theirs, env=environment(**{"TERM": "xterm", **env})):
        os.close(theirs)
        first = os.read(ours, 1 << 16)
    os.close(ours)
    assert (b"\x1b[" in first) == coloured


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_no_process_and_no_verdict(diff, name, tmp_path):
    (tmp_path / "corpus.txt").write_text("the cat and the dog sat on the mat\n" * 1_000_000)
    (tmp_path / "report.json").write_text('{"passed": true}')
    number = getattr(signal, name)
    with subprocess.Popen(
        [*diff, "--corpus", tmp_path / "corpus.txt", f"--write=json={tmp_path / 'report.json'}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment(),
        # A shell makes the jobs that it runs in the background deaf to SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (children := _children(process.pid)):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (128 + number, b"")
    assert stderr == b"tokcompat: interrupted; nothing was decided.\n"
    assert json.loads((tmp_path / "report.json").read_bytes())["passed"] is False
    for child in children:
        with pytest.raises(ProcessLookupError):
            os.kill(child, 0)


@pytest.mark.parametrize(
    "interrupted",
    [
        "exec('interrupt()')",
        "type('Finalized', (), {'__del__': interrupt})()",
        "type('Owner', (), {'field': type('Field', (), {'__set_name__': interrupt})()})",
    ],
)
def test_a_signal_is_obeyed_wherever_in_an_import_it_lands(interrupted, tmp_path):
    (tmp_path / "msgspec.py").write_text(
        "import signal, time\n"
        "def interrupt(*_): signal.raise_signal(signal.SIGINT)\n"
        f"{interrupted}\n"
        "for _ in range(1000): time.sleep(0.01)\n"
    )
    # A shell makes the jobs that it runs in the background deaf to SIGINT.
    (tmp_path / "sitecustomize.py").write_text("import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)")
    done = tokcompat("diff", EXAMPLE, EXAMPLE, status=130, PYTHONPATH=tmp_path)
    assert (done.stdout, done.stderr) == ("", "tokcompat: interrupted; nothing was decided.\n")


@posix
def test_long_work_shows_its_progress_on_a_terminal(diff, tmp_path):
    (tmp_path / "corpus.txt").write_text("the cat and the dog sat on the mat\n" * 1_000_000)
    ours, theirs = os.openpty()
    command, seen = [*diff, "--corpus", "corpus.txt"], b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs, env=environment(TERM="xterm")) as process:
        os.close(theirs)
        while b"Measuring corpus.txt" not in seen:
            seen += os.read(ours, 1 << 16)
        process.terminate()
    os.close(ours)
    assert b"\n" not in seen


def _children(parent):
    rows = map(str.split, run("ps", "-A", "-o", "pid=", "-o", "ppid=").stdout.splitlines())
    return [int(pid) for pid, ppid in rows if int(ppid) == parent]


def test_a_commit_that_touches_no_tokenizer_imports_nothing_heavy(tmp_path):
    guarded_repository(tmp_path)
    commit_file = tmp_path / "notes.md"
    commit_file.write_text("one")
    commit(tmp_path, "Add notes")
    commit_file.write_text("two")
    run("git", "add", "notes.md", cwd=tmp_path)
    done = run(sys.executable, "-X", "importtime", "-m", "tokcompat", "check", "--staged", cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "tokcompat" in imported
    assert not imported & {"huggingface_hub", "jinja2", "jsonschema", "msgspec", "sentencepiece", "tokenizers"}
    assert done.stdout.count("\n") == 1
