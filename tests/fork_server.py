"""Forks the libraries' children from a process that has imported the libraries already.

A new child takes 50 to 100 ms, far longer than its work on a tiny tokenizer, and the tests start thousands. A forked
one runs the same worker over the same pipes, and is killed the same way. The tests in runtimes/, and every test that
runs tokcompat as a process, start their children as users do.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module
from types import SimpleNamespace

from tokcompat.runtimes import child, worker

RUNNERS = [f"runtimes.runners.run_{name}" for name in ("jinja", "sentencepiece", "tiktoken", "tokenizers")]
LONGEST_MESSAGE = 1 << 18
START = "import sys; sys.path[:] = sys.argv[1:]; from tests.fork_server import serve; serve()"


class Forked:
    """As much of a `Popen` as `Child` uses."""

    def __init__(self, ask, env):
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        self.pid, self.returncode, self._ask = ask(env, their_input, their_output), None, ask
        self.stdin, self.stdout = os.fdopen(our_input, "wb"), os.fdopen(our_output, "rb")
        self._waiting = threading.Lock()
        os.close(their_input)
        os.close(their_output)

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self):
        with self._waiting:
            if self.returncode is None:
                self.returncode = self._ask(self.pid)
        return self.returncode


@contextmanager
def forking():
    """Gives a stand-in for the `subprocess` module, whose `Popen` forks a child that would run in this Python."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    turn = threading.Lock()

    def ask(request, *pipes):
        with turn:
            socket.send_fds(ours, [json.dumps(request).encode()], pipes)
            return int(ours.recv(LONGEST_MESSAGE))

    def start(command, **options):
        is_plain = child._START in command and not options["start_new_session"]
        return Forked(ask, options["env"]) if is_plain else subprocess.Popen(command, **options)

    with subprocess.Popen([sys.executable, "-I", "-c", START, *sys.path], stdin=theirs), ours:
        theirs.close()
        yield SimpleNamespace(**vars(subprocess) | {"Popen": start})


def serve():
    """Answers an environment and two pipes with a new child's pid, and a pid with that child's exit status."""
    for name in (*RUNNERS, "templates.tasks"):
        import_module(f"tokcompat.{name}")
    gc.freeze()
    tests = socket.socket(fileno=os.dup(0))
    while True:
        message, pipes, *_ = socket.recv_fds(tests, LONGEST_MESSAGE, 2)
        if not message:
            return
        request = json.loads(message)
        if not pipes:
            answer = os.waitstatus_to_exitcode(os.waitpid(request, 0)[1])
        elif (answer := os.fork()) == 0:
            tests.close()
            become_worker(request, pipes)
        for pipe in pipes:
            os.close(pipe)
        tests.send(str(answer).encode())


def become_worker(env, pipes):
    try:
        for number, pipe in enumerate([*pipes, os.open(os.devnull, os.O_WRONLY)]):
            os.dup2(pipe, number)
            os.close(pipe)
        os.environ.clear()
        os.environ.update(env)
        worker.serve()
    finally:
        os._exit(1)
