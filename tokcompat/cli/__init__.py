"""Arguments, environment and exit status. The hook runs on every commit, so modules are imported when needed."""

from __future__ import annotations

import _thread
import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tokcompat.cli import arguments, terminal
from tokcompat.core.errors import TokcompatError, is_disk_full, unwritable


class _Stopped(KeyboardInterrupt):
    """A signal to stop. It unwinds as Ctrl-C does, which ends child processes and removes temporary files."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. 0 passed, 1 blocked, 2 could not check, 128 + N stopped by signal N."""
    words = sys.argv[1:] if argv is None else [str(word) for word in argv]
    if argv is None:
        # The process is ours. Collecting garbage during imports and at exit would add a tenth to the hook's usual run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        # msgspec imports this from C, ignores a signal that stops that import, and then crashes.
        import datetime  # noqa: F401

        with _signals_unwind():
            return _run(words)
    except KeyboardInterrupt as stop:
        terminal.complain("tokcompat: interrupted; nothing was decided.")
        return 128 + int(stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)
    except Exception as error:
        # Not even the error could be reported. Python's own status for that would be 1, which reads as a verdict.
        terminal.complain(f"tokcompat: {error if isinstance(error, TokcompatError) else _bug(error)}")
        return 2


def _run(words: list[str]) -> int:
    args = arguments.salvage(words)
    try:
        if args.write:
            from tokcompat.cli.output import retract_earlier_reports

            retract_earlier_reports(args)
        args = arguments.parse(words)
        return int(args.run(args))
    except arguments.Answered:
        return 0
    except KeyboardInterrupt:
        raise
    # A Rust panic derives from BaseException, and so does a library's sys.exit(0).
    except BaseException as error:
        # Before 3.12, Python wraps whatever interrupts the making of a class in a RuntimeError.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        from tokcompat.cli.output import publish_error

        failure = error if isinstance(error, TokcompatError) else _bug(error)
        publish_error(failure, args)
        return 2


def _bug(error: BaseException) -> TokcompatError:
    import traceback

    if os.environ.get("TOKCOMPAT_DEBUG"):
        traceback.print_exception(error)
    if isinstance(error, MemoryError):
        return TokcompatError("There was not enough memory to finish.", "Run it on a machine with more.")
    if isinstance(error, OSError) and is_disk_full(error):
        return unwritable("A temporary file", error, error.filename and str(error.filename))
    frames = traceback.extract_tb(error.__traceback__)
    where = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    return TokcompatError(
        f"A bug in tokcompat stopped it: {type(error).__name__}{where}: {str(error)[:200]}.",
        "Please report it, with the output of a run under TOKCOMPAT_DEBUG=1.",
    )


@contextmanager
def _signals_unwind() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise _Stopped(number)

    def stop_again(dropped: sys.UnraisableHookArgs) -> None:
        """Python drops what is raised in a finalizer, and each import runs one. The signal is then sent again."""
        if isinstance(dropped.exc_value, _Stopped):
            again = threading.Timer(0.05, _thread.interrupt_main, dropped.exc_value.args)
            restore.callback(again.cancel)
            again.start()
        else:
            earlier_hook(dropped)

    with ExitStack() as restore:
        earlier_hook, sys.unraisablehook = sys.unraisablehook, stop_again
        restore.callback(setattr, sys, "unraisablehook", earlier_hook)
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            number = getattr(signal, name, None)
            # Under nohup SIGHUP stays ignored, and only the main thread may set a handler.
            if number is not None and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                with suppress(ValueError):
                    restore.callback(signal.signal, number, signal.signal(number, stop))
        yield
