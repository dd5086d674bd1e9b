"""What the downloads share: trying again when a service says to, and stopping once a file's header has arrived."""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Callable, Mapping
from email.message import Message
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar

from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from tokcompat.core import limits

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


T = TypeVar("T")
_TRANSIENT = (429, 500, 502, 503, 504)


# A safetensors header fits in the first request, and the vocabulary of most GGUF files in the second.
_FIRST_BYTES, _GROWTH = 512 * 1024, 24


class HttpFailure(NamedTuple):
    status: int
    headers: Mapping[str, str] | Message


def with_retries(request: Callable[[], T], failure_of: Callable[[Exception], HttpFailure | None]) -> T:
    """`failure_of` finds the server's answer in whatever the client library raises."""
    for attempt in range(limits.RETRIES):
        try:
            return request()
        except Exception as error:
            failure = failure_of(error)
            seconds = _seconds_to_wait(failure, attempt) if failure else None
            if seconds is None or seconds > limits.RETRY_AFTER_SECONDS:
                raise
        time.sleep(seconds)
    return request()


def promptly(request: Callable[[], T], seconds: float) -> T:
    """Make a request under a deadline. A client's own timeout never ends an answer that keeps trickling in."""
    results: list[T] = []
    failures: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(request())
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    if results:
        return results[0]
    raise failures[0] if failures else TimeoutError()


def _seconds_to_wait(failure: HttpFailure, attempt: int) -> float | None:
    asked = failure.headers.get("Retry-After")
    # GitHub answers 403 at a secondary rate limit.
    if failure.status not in _TRANSIENT and not (failure.status == 403 and asked):
        return None
    try:
        return Retry().parse_retry_after(asked or "")
    except InvalidHeader:
        return limits.FIRST_RETRY_SECONDS * 2.0**attempt


def open_header(size: int, first_bytes: Callable[[int], bytes]) -> IO[bytes]:
    """`first_bytes` gives that many from the file's start, or raises. It is asked again for each read."""
    return io.BufferedReader(_Weights(size, first_bytes))


class _Weights(io.RawIOBase):
    def __init__(self, size: int, first_bytes: Callable[[int], bytes]) -> None:
        self._size, self._first_bytes = size, first_bytes
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        wanted = _FIRST_BYTES
        while wanted <= self._position:
            wanted *= _GROWTH
        view = memoryview(buffer)
        chunk = self._first_bytes(min(wanted, self._size))[self._position : self._position + len(view)]
        view[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)
