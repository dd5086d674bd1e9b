"""The client for a model server. It finds out which routes the server has, and uses those that show the most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from tokcompat.core.contract import Program
from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.phrasing import in_words, quoted
from tokcompat.runtimes.rewrites import as_request
from tokcompat.sources.endpoint import Declined, Endpoint, Forbidden

Answer = TypeVar("Answer")
# What an answer of another shape raises as it is read.
_UNEXPECTED = (Declined, LookupError, TypeError, AttributeError, ValueError)
# By `owned_by` in the list of models: the program, and the route and the key that give its release.
_PROGRAMS = {
    "vllm": ("vLLM", "/version", "version"),
    "sglang": ("SGLang", "/server_info", "version"),
    "llamacpp": ("llama.cpp", "/props", "build_info"),
}
# These name the model's owner there, so the route itself tells them.
_OTHERS = (("Ollama", "/api/version", "version"), ("TGI", "/info", "version"))
_GREETING = {"messages": [{"role": "user", "content": "Hello"}]}


class Served(NamedTuple):
    """What the model is given for a request, as far as the server tells."""

    ids: list[int] | None = None
    prompt: str | None = None
    length: int | None = None


@dataclass(frozen=True)
class Server:
    endpoint: Endpoint
    program: Program
    model: str
    # What it said to the routes that were tried in vain.
    refusals: list[Declined] = field(default_factory=list)

    def chat(self, conversation: JsonObject) -> Served:
        """Raises Declined if the server turns the request away."""
        if self.chat_route is None:
            raise Declined(400, self.complaint)
        request = as_request(conversation)
        try:
            return self._checked(self.chat_route, request)
        except Declined:
            # vLLM wants a parser for the calls that the model may make, but shows it the tools even where it may not.
            if not (self.program.name == "vLLM" and "tools" in request):
                raise
            return self._checked(self.chat_route, {**request, "tool_choice": "none"})

    def encode(self, text: str, framed: bool = False) -> list[int]:
        assert self.text_route
        return self._checked(self.text_route, text, framed) if text or framed else []

    @cached_property
    def chat_route(self) -> Callable[[Server, JsonObject], Served] | None:
        routes = (_rendered, _applied, _tokenized_chat, _chat_tokenized, _counted)
        return self._first_offered([_debugged] if self.program.name == "Ollama" else routes, _GREETING)

    @cached_property
    def text_route(self) -> Callable[[Server, str, bool], list[int]] | None:
        return self._first_offered([_tokenized, _rendered_text], "Hello", False)

    @property
    def complaint(self) -> str:
        """Why it takes no chat request."""
        return next((str(each) for each in self.refusals if each.status not in (404, 405)), "there is no such route")

    def tokens(self) -> list[str]:
        """The vocabulary by ID, which only Ollama lists."""
        with suppress(*_UNEXPECTED):
            if self.program.name == "Ollama":
                return list(self.post("/api/show", verbose=True)["model_info"]["tokenizer.ggml.tokens"])
        return []

    def post(self, path: str, **body: Json) -> Json:
        return self.endpoint.ask(path, {"model": self.model, **body})

    def _first_offered(self, routes: Sequence[Callable[..., Answer]], *example: Json) -> Callable[..., Answer] | None:
        for route in routes:
            try:
                route(self, *example)
                return route
            except Forbidden:
                # A gateway forbids the routes that it does not pass on. It passes chat on to whoever has the key.
                if route in (_counted, _debugged):
                    raise
            except _UNEXPECTED as error:
                self.refusals.extend([error] if isinstance(error, Declined) else [])
        return None

    def _checked(self, route: Callable[..., Answer], *request: Json) -> Answer:
        try:
            return route(self, *request)
        except _UNEXPECTED[1:]:
            cause = "One of its answers does not have the form that its first had."
            raise Unavailable(
                cause, "Check whether a proxy stands before several servers.", self.endpoint.address
            ) from None


def connect(endpoint: Endpoint, wanted: str | None = None) -> Server:
    """`wanted` picks one of the server's models."""
    try:
        owners = {str(each["id"]): each.get("owned_by") for each in endpoint.ask("/v1/models")["data"] or ()}
    except _UNEXPECTED as error:
        if not (wanted and isinstance(error, Declined) and error.status != 200):
            reason = error if isinstance(error, Declined) else "the answer has another form"
            cause = f"It does not list its models: {reason}."
            fix = "Give the address of its OpenAI-style API, such as http://HOST:8000, or name --served-model."
            raise Unavailable(cause, fix, endpoint.address) from None
        owners = {wanted: None}
    # Ollama lists a model with its tag.
    chosen = [name for name in owners if wanted is None or name in (wanted, f"{wanted}:latest")]
    if len(chosen) != 1:
        served = in_words(map(quoted, list(owners)[:10])) if owners else "no model"
        cause = f"It has no model {quoted(wanted)}. It serves {served}." if wanted else f"It serves {served}."
        raise TokcompatError(
            cause, "Choose one with --served-model." if owners else "Load one first.", endpoint.address
        )
    return Server(endpoint, _program(endpoint, str(owners[chosen[0]])), chosen[0])


def _program(endpoint: Endpoint, owner: str) -> Program:
    for name, path, key in [_PROGRAMS[owner]] if owner in _PROGRAMS else _OTHERS:
        # A gateway may keep these routes for itself.
        with suppress(*_UNEXPECTED, Unavailable):
            return Program(name, str(endpoint.ask(path)[key])[:40])
    return Program(_PROGRAMS[owner][0] if owner in _PROGRAMS else "an OpenAI-style server")


def _ids(tokens: Json) -> list[int]:
    if not isinstance(tokens, list) or any(type(id) is not int for id in tokens):
        raise TypeError
    return tokens


def _some_ids(tokens: Json) -> Served:
    """llama-server answers a request that it does not understand with no tokens."""
    return Served(_ids(tokens or None))


def _rendered(server: Server, request: JsonObject) -> Served:
    return _some_ids(server.post("/v1/chat/completions/render", **request, max_tokens=1)["token_ids"])


def _applied(server: Server, request: JsonObject) -> Served:
    prompt = str(server.post("/apply-template", **request)["prompt"])
    return Served(_tokenized(server, prompt, True), prompt)


def _tokenized_chat(server: Server, request: JsonObject) -> Served:
    return _some_ids(server.post("/tokenize", **request)["tokens"])


def _chat_tokenized(server: Server, request: JsonObject) -> Served:
    return _some_ids([each["id"] for each in server.post("/chat_tokenize", **request)["tokenize_response"]])


def _debugged(server: Server, request: JsonObject) -> Served:
    """Ollama shows its prompt without the BOS that it adds, so the count is needed too."""
    shown = server.post("/v1/chat/completions", **request, max_tokens=1, _debug_render_only=True)
    if "_debug_info" not in shown:
        return Served(length=int(shown["usage"]["prompt_tokens"]))
    return _counted(server, request)._replace(prompt=str(shown["_debug_info"]["rendered_template"]))


def _counted(server: Server, request: JsonObject) -> Served:
    try:
        answer = server.post("/v1/chat/completions", **request, max_tokens=1)
    except Declined as error:
        if "max_completion_tokens" not in str(error):
            raise
        answer = server.post("/v1/chat/completions", **request, max_completion_tokens=1)
    return Served(length=int(answer["usage"]["prompt_tokens"]))


def _tokenized(server: Server, text: str, framed: bool) -> list[int]:
    if server.program.name == "llama.cpp":
        return _ids(server.post("/tokenize", content=text, add_special=framed, parse_special=True)["tokens"])
    return _ids(server.post("/tokenize", prompt=text, add_special_tokens=framed)["tokens"])


def _rendered_text(server: Server, text: str, framed: bool) -> list[int]:
    return _ids(
        server.post("/v1/completions/render", prompt=text, add_special_tokens=framed, max_tokens=1)[0]["token_ids"]
    )
