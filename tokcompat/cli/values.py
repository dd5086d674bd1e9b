"""Values on the command line, read as people type them."""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from tokcompat.api import is_unknown_rule, opened
from tokcompat.core.errors import TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec, parse_runtime
from tokcompat.core.source import RankSettings, Source
from tokcompat.core.verdict import Verdict, parse_verdict

SOURCE_HELP = "a folder, file or config, git:REV:PATH, or hf:ORG/NAME[@REV]"


def verdict(text: str) -> Verdict:
    parsed = parse_verdict(text)
    if parsed is None:
        raise ArgumentTypeError(f"`{text}` is not one of {', '.join(Verdict.__members__)}")
    return parsed


def growth(text: str) -> Fraction:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+ ?%?", text):
        raise ArgumentTypeError(f"`{text}` is not a share such as 2% or 0.02")
    if text.endswith("%"):
        return Fraction(text[:-1]) / 100
    if Fraction(text) > 1:
        raise ArgumentTypeError(f"`{text}` is ambiguous; write {text}% if that is what it means")
    return Fraction(text)


def length(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"`{text}` is not a number of tokens, such as 2048")
    return int(text)


def overlap(text: str) -> Fraction:
    if (share := growth(text)) > 1:
        raise ArgumentTypeError("an overlap cannot be above 100%")
    return share


def rule_verdict(text: str) -> tuple[str, Verdict]:
    rule, _, level = text.partition("=")
    if is_unknown_rule(rule):
        raise ArgumentTypeError(f"`{rule}` is not a rule; `tokcompat explain` lists them")
    return rule, verdict(level)


def reader(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(tokenizers|transformers)==?([0-9]+(?:\.[0-9]+){0,2})", text)
    if not match:
        raise ArgumentTypeError(f"`{text}` is not like tokenizers=0.19 or transformers=4.57")
    return match[1], match[2]


def special_tokens(text: str) -> tuple[tuple[str, int], ...]:
    try:
        tokens = json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except OSError as error:
        raise ArgumentTypeError(f"`{text}` cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"it is not valid JSON: {error}") from None
    if not isinstance(tokens, dict) or any(type(id_) is not int or id_ < 0 for id_ in tokens.values()):
        raise ArgumentTypeError('it must map each token to its ID, like {"<|endoftext|>": 50256}')
    return tuple(tokens.items())


def runtime(text: str) -> RuntimeSpec:
    try:
        return parse_runtime(text)
    except TokcompatError as error:
        raise ArgumentTypeError(str(error)) from None


def add_runtime_arguments(parser: ArgumentParser, sides: tuple[str, ...] = ()) -> None:
    add = parser.add_argument
    example = "the program that reads the files, such as transformers==4.57.6 or llama.cpp; default: auto"
    add("--runtime", metavar="RUNTIME", type=runtime, default=AUTO, help=example)
    for side in sides:
        add(f"--{side}-runtime", metavar="RUNTIME", type=runtime, help=f"for {side.upper()} alone")
    add("--offline", action="store_true", help="install no runtime, and read Hub models from the cache")


def variable(text: str) -> tuple[str, Json]:
    name, has_value, value = text.partition("=")
    if not (name.isidentifier() and has_value):
        raise ArgumentTypeError(f"`{text}` is not NAME=JSON, as in enable_thinking=false")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError) as error:
        if value.lstrip().startswith(("{", "[", '"')):
            raise ArgumentTypeError(f"the value of {name} is not valid JSON: {error}") from None
        # The shell has taken the quotes off a string.
        return name, value


def add_variable_argument(parser: ArgumentParser) -> None:
    job = "a variable that the server passes to the chat template; repeatable"
    parser.add_argument("--var", metavar="NAME=JSON", type=variable, action="append", default=[], help=job)


def add_corpus_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--corpus", metavar="FILE", action="append", default=[], help="text, JSON Lines or Parquet; repeatable")
    add("--corpus-field", metavar="NAME", help="the one field or column to measure, such as text or sample.prompt")


def add_rank_arguments(parser: ArgumentParser, sides: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("rank files", "What a tiktoken rank file cannot say about itself.")
    for side in ("", *sides):
        prefix, scope = (f"--{side}-", f", for {side.upper()} alone") if side else ("--", "")
        group.add_argument(f"{prefix}pattern", metavar="REGEX", help=f"the split pattern{scope}")
        group.add_argument(
            f"{prefix}special-tokens",
            metavar="JSON",
            type=special_tokens,
            help=f"tokens and their IDs, inline or in a file{scope}",
        )
        group.add_argument(f"{prefix}encoding", metavar="NAME", help=f"an OpenAI encoding that supplies both{scope}")


def source(args: Namespace, side: str, typed: str | None = None) -> Source:
    """The tokenizer that was typed, by default as the argument `side`, with that side's rank settings."""
    settings = {}
    for name in ("pattern", "special_tokens", "encoding"):
        own = getattr(args, f"{side}_{name}", None)
        settings[name] = getattr(args, name, None) if own is None else own
    found = opened(getattr(args, side) if typed is None else typed, getattr(args, "offline", False))
    return replace(found, ranks=RankSettings(**settings))
