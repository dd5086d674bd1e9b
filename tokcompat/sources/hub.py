"""A tokenizer in a Hugging Face model repository. Only files that are opened are downloaded, into the usual cache."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, NamedTuple, TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import huggingface_hub
from huggingface_hub import HfApi, constants, errors, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, disable_progress_bars, logging  # type: ignore[attr-defined]

from tokcompat.core import limits
from tokcompat.core.errors import NotOnHub, TokcompatError, Unavailable, is_disk_full, unwritable
from tokcompat.core.names import SIDE_FILES, may_matter, other_half
from tokcompat.core.source import File, Source
from tokcompat.sources.downloads import HttpFailure, open_header, promptly, with_retries
from tokcompat.sources.history import is_full_id, short

T = TypeVar("T")
_CONFIG = "tokenizer_config.json"


class _Listing(NamedTuple):
    commit: str
    sizes: dict[str, int]
    # False if these are only the files that happen to be in the cache.
    is_whole: bool = True


def from_hub(name: str, revision: str | None = None, path: str = ".", offline: bool = False) -> Source:
    """`path` is a folder or a file within the repository."""
    offline = offline or constants.HF_HUB_OFFLINE
    commit, sizes, is_whole = _listing(name, revision or "main", offline)
    folder, _, base = path.rpartition("/")
    only = base if path in sizes else None
    if only:
        prefix = f"{folder}/" if folder else ""
        names = [each for each in (base, other_half(base)) if each and prefix + each in sizes]
    else:
        prefix = "" if path == "." else f"{path}/"
        inside = (each.removeprefix(prefix) for each in sizes if each.startswith(prefix))
        names = sorted(filter(may_matter, inside))
    expected = [other_half(each) for each in names] + ([] if only else sorted({"tokenizer.json", *SIDE_FILES}))
    uncached = () if is_whole else tuple(each for each in expected if each and _is_unknown(name, commit, prefix + each))
    if _CONFIG in uncached:
        # Any verdict could turn on it.
        raise _not_cached(f"hf:{name}/{prefix}{_CONFIG}")
    open_file = _open_cached if offline else _open
    files = {
        # Always remote, so that the verdict does not depend on which weights happen to be in the cache.
        each: File(
            f"hf:{name}/{prefix}{each}", size, partial(open_file, name, commit, prefix + each, size), remote=True
        )
        for each in names
        for size in [sizes[prefix + each]]
    }
    shown = f"hf:{name}" if path == "." else f"hf:{name}/{path}"
    return Source(shown, files, only, short(commit), uncached=uncached, hub_name=name)


def commit_of(name: str, revision: str | None) -> str:
    return _listing(name, revision or "main", constants.HF_HUB_OFFLINE).commit


def _listing(name: str, revision: str, offline: bool) -> _Listing:
    # The cache holds whichever files someone once asked for, so the whole list is kept beside it.
    folder = repo_folder_name(repo_id=name, repo_type="model")
    lists = Path(constants.HF_ASSETS_CACHE, "tokcompat", folder)
    snapshot = _cached_snapshot(name, revision) if offline else None
    commit = snapshot.name if snapshot else revision
    if is_full_id(commit):
        with suppress(OSError, ValueError):
            return _Listing(commit, json.loads((lists / f"{commit}.json").read_bytes()))
        # Recent releases of huggingface_hub keep one too, when they download a whole repository.
        with suppress(Exception):
            tree = huggingface_hub.get_cached_repo_tree(name, revision=commit)
            return _Listing(commit, {each.path: each.size for each in tree})
    if snapshot:
        cached = [each for each in snapshot.rglob("*") if each.is_file()]
        sizes = {each.relative_to(snapshot).as_posix(): each.stat().st_size for each in cached}
        return _Listing(commit, sizes, is_whole=False)
    if offline:
        raise _not_cached(f"hf:{name}@{revision}")
    commit, sizes = _request(partial(_ask, name, revision), f"hf:{name}@{revision}", limits.REMOTE_ANSWER_SECONDS)
    if is_full_id(commit):
        _remember(lists / f"{commit}.json", json.dumps(sizes))
        # Files are downloaded by commit, so the library never learns what the branch stands for.
        if not commit.startswith(revision) and ".." not in revision:
            _remember(Path(constants.HF_HUB_CACHE, folder, "refs", revision), commit)
    return _Listing(commit, sizes)


def _cached_snapshot(name: str, revision: str) -> Path | None:
    with suppress(OSError, ValueError):
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=[], local_files_only=True)
        )
    return None


def _is_unknown(name: str, commit: str, path: str) -> bool:
    """The cache also keeps a record of each file that was asked for and did not exist."""
    return try_to_load_from_cache(name, path, revision=commit) is None


def _ask(name: str, revision: str) -> tuple[str, dict[str, int]]:
    api = HfApi()
    info = api.model_info(name, revision=revision, files_metadata=True)
    commit, listed = info.sha or revision, info.siblings or []
    sizes = {each.rfilename: each.size for each in listed if each.size is not None}
    if len(sizes) < len(listed):
        # Some mirrors give sizes only here.
        tree = api.list_repo_tree(name, revision=commit, recursive=True)
        sizes = {each.path: each.size for each in tree if isinstance(each, RepoFile)}
    return commit, sizes


def _remember(path: Path, text: str) -> None:
    # A cache that cannot be written costs a request next time, and no more.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_text(text, "ascii")
        draft.replace(path)


def _open(name: str, commit: str, path: str, size: int) -> IO[bytes]:
    if path.endswith(".gguf") and not isinstance(try_to_load_from_cache(name, path, revision=commit), str):
        return open_header(size, partial(_first_bytes, name, commit, path))
    download = partial(hf_hub_download, name, path, revision=commit)
    return Path(str(_request(download, f"hf:{name}/{path}", _seconds_for(size)))).open("rb")


@lru_cache(maxsize=8)
def _first_bytes(name: str, commit: str, path: str, count: int) -> bytes:
    """huggingface_hub downloads only whole files."""
    request = Request(hf_hub_url(name, path, revision=commit), headers={"Range": f"bytes=0-{count - 1}"})
    for header, value in build_hf_headers().items():
        # The token is for the Hub, and not for the storage that it redirects to.
        request.add_unredirected_header(header, value)

    def download() -> bytes:
        with urlopen(request) as response:
            start: bytes = response.read(count)
        if len(start) < count:
            raise ConnectionResetError
        return start

    return _request(download, f"hf:{name}/{path}", _seconds_for(count))


def _seconds_for(size: int) -> float:
    return limits.REMOTE_ANSWER_SECONDS + size / limits.SLOWEST_BYTES_PER_SECOND


def _open_cached(name: str, commit: str, path: str, size: int) -> IO[bytes]:
    cached = try_to_load_from_cache(name, path, revision=commit)
    if not isinstance(cached, str):
        raise _not_cached(f"hf:{name}/{path}")
    return Path(cached).open("rb")


def _request(request: Callable[[], T], shown: str, seconds: float) -> T:
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    disable_progress_bars()
    try:
        return with_retries(partial(promptly, request, seconds), _http_failure)
    except Exception as error:
        raise _explain(error, shown) from None


def _http_failure(error: Exception) -> HttpFailure | None:
    if isinstance(error, HTTPError):
        return HttpFailure(error.code, dict(error.headers))
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((HttpFailure(each.status_code, each.headers) for each in responses if each is not None), None)


def _explain(error: Exception, shown: str) -> TokcompatError:
    if isinstance(error, errors.HFValidationError):
        return TokcompatError("This is not the name of a Hub repository.", "Write it as ORG/NAME.", shown)
    if isinstance(error, OSError) and (is_disk_full(error) or error.filename):
        return unwritable("The Hugging Face cache", error, shown)
    failure = _http_failure(error)
    status = failure.status if failure else None
    if status == 429:
        cause = "The Hugging Face Hub's rate limit is reached (HTTP 429)."
        return Unavailable(cause, "Try again in a few minutes. With HF_TOKEN set, the limit is higher.", shown)
    if status in (401, 403, 404):
        # Without a token a missing repository looks private, but one that has no ORG/ cannot be.
        is_missing = status == 404 or (status == 401 and "/" not in shown.partition("@")[0])
        return (NotOnHub if is_missing else Unavailable)(
            f"The Hugging Face Hub has no such repository, revision or file, or refuses access (HTTP {status}).",
            "Check the name and the revision. For a private or gated model, set HF_TOKEN to a token that may read it.",
            shown,
        )
    reason = f"HTTP {status}" if status else type(error).__name__
    return Unavailable(
        f"The Hugging Face Hub at {constants.ENDPOINT} did not answer ({reason}).",
        "Check the network and try again. Where the Hugging Face cache holds the files, --offline needs no network.",
        shown,
    )


def _not_cached(shown: str) -> Unavailable:
    return Unavailable(
        "It is not in the Hugging Face cache, and offline mode is on.",
        "Run once without HF_HUB_OFFLINE and --offline.",
        shown,
    )
