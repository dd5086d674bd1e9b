"""Asking a web service again when its answer says that a later try may succeed."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from email.message import Message
from typing import NamedTuple, TypeVar

from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from tokcompat.core import limits

T = TypeVar("T")
_TRANSIENT = (429, 500, 502, 503, 504)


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


def _seconds_to_wait(failure: HttpFailure, attempt: int) -> float | None:
    asked = failure.headers.get("Retry-After")
    # GitHub answers 403 at a secondary rate limit.
    if failure.status not in _TRANSIENT and not (failure.status == 403 and asked):
        return None
    try:
        return Retry().parse_retry_after(asked or "")
    except InvalidHeader:
        return limits.FIRST_RETRY_SECONDS * 2.0**attempt
