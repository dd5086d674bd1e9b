"""One pull request comment for each job, updated in place. Whatever goes wrong here, the verdict stands."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tokcompat.core.decision import Report
from tokcompat.core.json_types import Json
from tokcompat.core.version import __version__
from tokcompat.reports import listing, markdown
from tokcompat.sources.downloads import HttpFailure, with_retries

# The API refuses a body above 65,536 characters.
_BODY_BYTES = 65_000
_MOST_PAGES = 50
_SECONDS = 15
_NO_PERMISSION = "Give the job `pull-requests: write`. The token of a pull request from a fork never has it."


@dataclass(frozen=True)
class _Api:
    url: str
    token: str = field(repr=False)

    def call(self, method: str, path: str, body: str | None = None) -> tuple[Json, bool]:
        """The answer, and whether another page follows it."""
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": f"tokcompat/{__version__}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        data = None if body is None else json.dumps({"body": body}).encode()
        request = Request(self.url + path, data, headers, method=method)
        # urllib would send an ordinary header on to wherever a redirect leads.
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        with urlopen(request, timeout=_SECONDS) as response:
            return json.load(response), 'rel="next"' in response.headers.get("Link", "")


def keep(report: Report, env: Mapping[str, str], topic: str = "") -> str | None:
    """Write or update the comment. Returns what went wrong, in words of our own so that no token is echoed."""
    number = _pull_request(env)
    if number is None:
        return None
    token = env.get("GITHUB_TOKEN", "").strip()
    if not token:
        return "GITHUB_TOKEN is not set, so the comment was not written."
    api = _Api(env.get("GITHUB_API_URL", "https://api.github.com").rstrip("/"), token)
    issues = f"/repos/{env.get('GITHUB_REPOSITORY')}/issues"
    job = json.dumps([env.get("GITHUB_WORKFLOW"), env.get("GITHUB_JOB"), topic])
    marker = f"<!-- tokcompat {hashlib.sha256(job.encode()).hexdigest()[:12]} -->"
    body = f"{marker}\n\n{markdown.render(report, _BODY_BYTES)}"

    def update() -> None:
        marked = (each for each in _comments(api, f"{issues}/{number}") if (each["body"] or "").startswith(marker))
        ours = next((each for each in marked if _is_ours(each, api)), None)
        if ours and ours["body"] != body:
            api.call("PATCH", f"{issues}/comments/{int(ours['id'])}", body)
        elif not ours and not listing.is_quiet(report):
            api.call("POST", f"{issues}/{number}/comments", body)

    try:
        # From the search onwards, because a POST that was answered with 502 may have gone through.
        with_retries(update, _http_failure)
    except HTTPError as error:
        error.close()
        return f"GitHub refused the comment with status {error.code}. {_advice(error)}"
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        return f"GitHub's API gave no usable answer ({type(error).__name__}), so the comment was not written."
    return None


def _http_failure(error: Exception) -> HttpFailure | None:
    if not isinstance(error, HTTPError):
        return None
    error.close()
    return HttpFailure(error.code, error.headers)


def _pull_request(env: Mapping[str, str]) -> int | None:
    try:
        return int(json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]["number"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _comments(api: _Api, issue: str) -> Iterator[dict[str, Json]]:
    for page in range(1, _MOST_PAGES + 1):
        comments, more = api.call("GET", f"{issue}/comments?per_page=100&page={page}")
        yield from comments
        if not more:
            return


def _is_ours(comment: dict[str, Json], api: _Api) -> bool:
    """Anyone can paste the marker, and could then rewrite the verdict in their own comment."""
    author = comment["user"] or {}
    if author.get("type") == "Bot":
        return True
    try:
        return bool(api.call("GET", "/user")[0]["login"] == author.get("login"))
    except HTTPError as error:
        if error.code >= 429:
            raise
        # A workflow's own token belongs to no user.
        error.close()
        return False


def _advice(error: HTTPError) -> str:
    if error.code == 429 or error.headers.get("Retry-After") or error.headers.get("X-RateLimit-Remaining") == "0":
        return "The token has reached a rate limit."
    return _NO_PERMISSION if error.code in (401, 403, 404) else "The next run will try again."
