"""Child processes and their owner. Libraries run there, since they panic, hang and exhaust memory on bad files."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence, Sized
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tokcompat.core import limits
from tokcompat.core.errors import Transient
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.processes import without_working_directory
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.scratch import scratch_folder

if TYPE_CHECKING:
    from tokcompat.runtimes.environments import Environment

RUNNERS = "tokcompat.runtimes.runners"
# -I keeps the working directory off the path: a module in the checked repository must never be imported.
_START = "import sys; sys.path[:] = sys.argv[1:]; from tokcompat.runtimes.worker import serve; serve()"
# Another environment gets tokcompat's own modules, and none of the packages that lie beside them.
_START_ELSEWHERE = (
    "import sys; package = sys.modules['tokcompat'] = type(sys)('tokcompat'); package.__path__ = sys.argv[1:2]; "
    "sys.path += sys.argv[2:]; from tokcompat.runtimes.worker import serve; serve()"
)
# Each thread reserves memory, which counts toward a child's limit.
_FEW_THREADS = {
    "TOKENIZERS_PARALLELISM": "false",
    "RAYON_NUM_THREADS": str(min(os.cpu_count() or 1, 4)),
    "OPENBLAS_NUM_THREADS": "1",
    "RUST_BACKTRACE": "0",
}


class ChildFailed(Exception):
    """A library could not load its input, or crashed or hung on it."""

    def __init__(self, child: Child, variant: int, loading: bool, reason: str) -> None:
        super().__init__(reason)
        self.child, self.variant, self.loading, self.reason = child, variant, loading, reason


class Child:
    """Holds one runner, made from `setup` by the class that `runner` names as "module:Class", and
    answers one call at a time.

    Loading starts at once, and is waited for only when an answer is needed. `size` is the input's, in bytes,
    or None for a model, which gets all the memory that it needs.
    Variants of the runner share what it has loaded. They are numbered from 1, and made when first needed.
    """

    def __init__(
        self, runner: str, setup: JsonObject, size: int | None = 0, environment: Environment | None = None
    ) -> None:
        self.setup, self.environment = setup, environment
        # A worker that drives a program leads a process group, so that the two end together.
        self._leads_group = bool(environment and environment.command)
        self._process = subprocess.Popen(
            _command(environment),
            start_new_session=self._leads_group,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**without_working_directory(os.environ), **({} if size is None else _FEW_THREADS)},
        )
        self._turn = threading.RLock()
        self._loading = True
        self._timed_out = False
        self._failure: ChildFailed | None = None
        self._variants: list[tuple[JsonObject, float]] = []
        self._variant_numbers: dict[str, int] = {}
        # For each variant that was made: why the library refused it, if it did.
        self._refusals: dict[int, str | None] = {0: None}
        memory = limits.CHILD_MEMORY_BYTES + limits.CHILD_MEMORY_PER_FILE_BYTE * (size or 0)
        seconds = limits.LOAD_SECONDS + limits.LOAD_SECONDS_PER_MIB * (size or 0) / limits.MIB
        is_free = self._leads_group or size is None
        seconds = limits.MODEL_SECONDS if size is None else seconds
        request = self._request(seconds, 0, "load", (runner, None if is_free else memory, setup))
        # A file is larger than the pipe, and the caller has better things to do than wait for Python to start.
        self._first_write = threading.Thread(target=self._write, args=[request], daemon=True)
        self._first_write.start()

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def add_variant(self, setup: JsonObject, size: int = 0) -> int:
        """Returns the variant's number. `size` is that of any further files that it loads, in bytes."""
        # By its text, since 512.0 equals 512 and 1 equals True, where the library refuses one of each.
        if repr(setup) not in self._variant_numbers:
            self._variants.append((setup, limits.LOAD_SECONDS + limits.CALL_SECONDS_PER_MIB * size / limits.MIB))
        return self._variant_numbers.setdefault(repr(setup), len(self._variants))

    def forget_variants(self) -> None:
        """Frees their memory."""
        if self._variants and not self._failure:
            with self._turn, suppress(ChildFailed):
                self.call("forget")
                self._variants, self._variant_numbers, self._refusals = [], {}, {0: None}

    def wait_until_loaded(self, variant: int = 0) -> None:
        with self._turn:
            if self._failure:
                raise self._failure
            if self._loading:
                self._receive()
                self._loading = False
            if variant not in self._refusals:
                setup, seconds = self._variants[variant - 1]
                self._write(self._request(seconds, variant, "variant", [setup]))
                self._refusals[variant] = self._receive()
            if refusal := self._refusals[variant]:
                raise ChildFailed(self, variant, True, refusal)

    def call(self, method: str, *arguments: object, seconds: float | None = None, variant: int = 0) -> Json:
        """`method` is the runner's, or "module:function" for a function that takes the runner first."""
        inputs: list[Sized] = arguments[0] if arguments and isinstance(arguments[0], list) else []
        seconds = seconds or limits.CALL_SECONDS + limits.CALL_SECONDS_PER_MIB * sum(map(len, inputs)) / limits.MIB
        with self._turn:
            self.wait_until_loaded(variant)
            self._write(self._request(seconds, variant, method, arguments))
            return self._receive()

    def kill(self) -> None:
        if self._leads_group and self._process.returncode is None:
            _kill_tree(self._process.pid)
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._first_write.join()
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                assert pipe
                pipe.close()

    def _request(self, seconds: float, variant: int, method: str, arguments: Sequence[object]) -> bytes:
        """`seconds` is CPU time, so that a busy machine does not turn a sound file into a refused one."""
        self._seconds, self._variant = seconds, variant
        return pickle.dumps((seconds, variant, method, arguments), pickle.HIGHEST_PROTOCOL)

    def _write(self, request: bytes) -> None:
        assert self._process.stdin
        rest = memoryview(request)
        # If the child has died, `_receive` says so.
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self._process.stdin.fileno(), rest) :]

    def _receive(self) -> Json:
        assert self._process.stdout
        timer = threading.Timer(self._seconds * limits.WALL_SECONDS_PER_CPU_SECOND, self._time_out)
        timer.daemon = True
        timer.start()
        try:
            done, answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            done, answer = False, self._cause_of_death()
        finally:
            timer.cancel()
        if not done:
            self._failure = ChildFailed(self, self._variant, self._loading, answer)
            raise self._failure
        return answer

    def _cause_of_death(self) -> str:
        # It may have died for want of time or memory.
        Transient.count += 1
        if self._leads_group:
            self.kill()
        status = self._process.wait()
        if self._timed_out:
            return f"it did not finish within {self._seconds * limits.WALL_SECONDS_PER_CPU_SECOND:.0f} seconds"
        if sys.platform != "win32" and status == -signal.SIGPROF:
            return f"it did not finish within {self._seconds:.0f} seconds of CPU time"
        return "it crashed or ran out of memory"

    def _time_out(self) -> None:
        self._timed_out = True
        self.kill()


class Children:
    """Owns child processes and the folders that they read. Leaving the `with` block ends them all.

    Loading a large file takes seconds, so the comparisons of one tokenizer share a `Children`. Each works in a `nested`
    one, which it closes sooner, and only what is `kept` outlives that. Starting a program takes as long, so tokenizers
    that are checked one after another share their `programs`.
    """

    def __init__(
        self,
        offline: bool = False,
        progress: Callable[[str], None] | None = None,
        outermost: Children | None = None,
        programs: Children | None = None,
    ) -> None:
        self._offline, self._progress, self._outermost = offline, progress, outermost or self
        self._programs: Children = programs or (outermost._programs if outermost else self)
        self._started: list[Child] = []
        self._nested: list[Children] = []
        self._kept: dict[object, Child] = {}
        self._folders = ExitStack()

    def __enter__(self) -> Children:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def nested(self) -> Children:
        """The children of one job. Another thread can end that job by closing this object."""
        self._nested.append(Children(self._offline, self._progress, self._outermost))
        return self._nested[-1]

    def for_a_tokenizer(self) -> Children:
        """It must be closed before the next one is asked for."""
        for child in self._kept.values():
            child.forget_variants()
        self._nested = [Children(self._offline, self._progress, programs=self)]
        return self._nested[0]

    def start(
        self, runner: str, setup: JsonObject, size: int | None = 0, environment: Environment | None = None
    ) -> Child:
        self._started.append(Child(runner, setup, size, environment))
        return self._started[-1]

    def kept(self, key: object, start: Callable[[Children], Child], is_program: bool = False) -> Child:
        """The child that all jobs share under `key`. `start` makes it, and again after it has failed."""
        owner = self._programs if is_program else self._outermost
        if key not in owner._kept or owner._kept[key].has_failed:
            owner._kept[key] = start(owner)
        return owner._kept[key]

    def new_folder(self) -> Path:
        """A folder for a kept child to read. It is removed when that child ends."""
        return self._outermost._folders.enter_context(scratch_folder())

    def provide(self, spec: RuntimeSpec) -> Environment:
        """Where a real runtime is, once it has been found or installed."""
        from tokcompat.runtimes.environments import provide

        return provide(spec, offline=self._offline, progress=self._progress)

    def close(self) -> None:
        # All are killed before any is waited for, since freeing a large vocabulary takes a moment.
        for child in self._started:
            child.kill()
        for nested in self._nested:
            nested.close()
        for child in self._started:
            child.close()
        self._folders.close()


def _command(environment: Environment | None) -> list[str]:
    if environment is None or environment.python is None:
        return [sys.executable, "-I", "-c", _START, *_import_path()]
    start = ["-I", "-c", _START_ELSEWHERE, str(Path(__file__).parents[1])]
    # -S leaves out the interpreter's own packages.
    return [environment.python, *(["-S", *start, str(environment.packages)] if environment.packages else start)]


def _kill_tree(leader: int) -> None:
    if sys.platform == "win32":
        taskkill = os.path.join(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
        subprocess.run([taskkill, "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _import_path() -> list[str]:
    here = Path.cwd()
    package_root = str(Path(__file__).parents[2])
    return [entry for entry in sys.path if entry and Path(entry) != here] + [package_root]
