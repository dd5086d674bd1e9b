"""JSON requests to a model server, as a good guest. Whatever keeps it from answering is an error with a fix."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import partial
from http.client import HTTPException
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from tokcompat.core import limits
from tokcompat.core.errors import Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.phrasing import shorten
from tokcompat.core.version import __version__
from tokcompat.sources.downloads import HttpFailure, promptly, with_retries

KEY_VARIABLE = "TOKCOMPAT_SERVER_KEY"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_IS_IT_UP = "Check that the server has started, and that this is its API's address."


class Declined(Exception):
    """The server answered this request with an error of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Forbidden(Unavailable):
    """HTTP 401 or 403."""


class _SameHost(HTTPRedirectHandler):
    # Python 3.10 lacks this one.
    http_error_308 = HTTPRedirectHandler.http_error_307

    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: Message, newurl: str
    ) -> Request:
        here, there = urlsplit(req.full_url), urlsplit(newurl)
        if (here.scheme, here.netloc) != (there.scheme, there.netloc):
            cause = f"It redirects to {there.scheme}://{there.netloc.rpartition('@')[2]}, which is not followed."
            raise Unavailable(cause, "If you trust that address, name it instead.")
        return Request(newurl, req.data, dict(req.header_items()))


@dataclass(frozen=True)
class Endpoint:
    # With no final slash or /v1.
    address: str
    key: str = field(default="", repr=False)

    def ask(self, path: str, body: JsonObject | None = None, is_patient: bool = True) -> Json:
        """A GET, or with a body a POST. If it `is_patient`, it waits and tries again when the server says so."""
        try:
            once = partial(promptly, partial(self._send, path, body), limits.SERVER_ANSWER_SECONDS)
            content = with_retries(once, _busy) if is_patient else once()
        except HTTPError as error:
            raise self._of_status(error) from None
        except Unavailable as error:
            raise error.but(path=self.address) from None
        except (OSError, HTTPException) as error:
            reason = error.reason if isinstance(error, URLError) else error
            if isinstance(reason, TimeoutError):
                cause = f"It did not finish an answer within {limits.SERVER_ANSWER_SECONDS} seconds."
                raise Unavailable(
                    cause, "Run this again once it has loaded its model, or is less busy.", self.address
                ) from None
            cause = f"It cannot be reached: {self._without_key(str(getattr(reason, 'strerror', None) or reason))}."
            raise Unavailable(cause, _IS_IT_UP, self.address) from None
        try:
            return json.loads(self._without_key(content.decode(errors="replace")))
        except (ValueError, RecursionError):
            what = "an HTML page" if content.lstrip().startswith(b"<") else "something that is not JSON"
            raise Declined(200, f"it answers {path} with {what}") from None

    def _send(self, path: str, body: JsonObject | None) -> bytes:
        headers = {"Content-Type": "application/json", "User-Agent": f"tokcompat/{__version__}"}
        headers |= {"Authorization": f"Bearer {self.key}"} if self.key else {}
        request = Request(self.address + path, None if body is None else json.dumps(body).encode(), headers)
        proxies = ProxyHandler({} if urlsplit(self.address).hostname in _LOOPBACK else None)
        try:
            with build_opener(proxies, _SameHost).open(request, timeout=limits.SERVER_ANSWER_SECONDS) as response:
                content: bytes = response.read(limits.SERVER_ANSWER_BYTES + 1)
        except HTTPError as error:
            # Reading its words must be as prompt as the rest.
            with error:
                error.msg = error.read(limits.MIB).decode(errors="replace")
            raise
        if len(content) > limits.SERVER_ANSWER_BYTES:
            raise Unavailable(f"Its answer is longer than {limits.SERVER_ANSWER_BYTES // limits.MIB} MiB.", _IS_IT_UP)
        return content

    def _of_status(self, error: HTTPError) -> Exception:
        if error.code in (401, 403):
            cause = f"It {'refuses the key' if self.key else 'asks for a key'} (HTTP {error.code})."
            return Forbidden(cause, f"Put a valid bearer token in {KEY_VARIABLE}.", self.address)
        if error.code in (429, 502, 503, 504):
            return Unavailable(f"It is busy or not ready (HTTP {error.code}).", "Run this again later.", self.address)
        said: Json = f"HTTP {error.code}"
        with suppress(ValueError, RecursionError):
            said = json.loads(error.msg)
        # Each server nests its message in its own way.
        while isinstance(said, dict) and (inner := said.get("error") or said.get("message") or said.get("detail")):
            said = inner
        return Declined(error.code, shorten(" ".join(self._without_key(str(said)).split()), 600))

    def _without_key(self, text: str) -> str:
        return text.replace(self.key, "***") if len(self.key) >= limits.SHORTEST_SECRET else text


def _busy(error: Exception) -> HttpFailure | None:
    """A template that raises is answered with 500, which no wait would mend."""
    return HttpFailure(error.code, error.headers) if isinstance(error, HTTPError) and error.code != 500 else None
