"""The user's own texts and conversations, streamed from plain text, JSON Lines or Parquet."""

from __future__ import annotations

import gzip
import io
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO, NamedTuple, cast

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.phrasing import quoted, shorten
from tokcompat.core.source import File

# The libraries are slow on very long inputs, or fail, so a longer text counts as several.
_TEXT_CHARACTERS = 1 << 18
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
ANSWER_KEYS = ("completion", "chosen", "output", "response")
_ASKING_KEYS = ("instruction", "context", "input")
_TEXT_KEYS = ("text", "content")
_CONVERSATION_KEYS = ("messages", "conversations", "conversation")
_TEMPLATE_KEYS = ("tool_calls", "function_call", "name", "reasoning_content", "reasoning", "thinking")
# What is never text. Measuring it would water down the growth of what is.
_LABEL_KEY = re.compile(r"(.*_)?(id|uuid|url|timestamp)|role|type")
_SHAPES = 'Write a line as {"text": "…"} or {"messages": [{"role": "user", "content": "…"}]}.'
_SURROGATE = re.compile("[\ud800-\udfff]")


# The zero half of a line end or space, in UTF-16 that was taken for UTF-8.
_HALF_A_CHARACTER = re.compile("^\0|\0 | \0")


_BATCH_ROWS = 256


class Conversation(NamedTuple):
    messages: list[dict[str, Json]]
    tools: list[Json] | None = None

    def as_text(self) -> str:
        """What was said, for a tokenizer that has no chat template to lay it out."""
        return "\n".join(text for message in self.messages for text in _strings(message.get("content")))

    def as_arguments(self) -> dict[str, Json]:
        """For apply_chat_template."""
        tools = {} if self.tools is None else {"tools": self.tools}
        return {"messages": self.messages, "add_generation_prompt": self.messages[-1]["role"] != "assistant", **tools}

    @property
    def answers(self) -> list[int]:
        """The places of the assistant's messages that say or call something."""
        is_said = (
            each["role"] == "assistant" and (each.get("content") or each.get("tool_calls")) for each in self.messages
        )
        return [at for at, each in enumerate(is_said) if each]

    @property
    def called(self) -> list[str]:
        """The name of each tool that is called."""
        calls = (
            call for each in self.messages if isinstance(each.get("tool_calls"), list) for call in each["tool_calls"]
        )
        functions = (call.get("function", call) for call in calls if isinstance(call, dict))
        return [str(each["name"]) for each in functions if isinstance(each, dict) and "name" in each]

    def before(self, at: int) -> dict[str, Json]:
        """The arguments that give the prompt for the message at this place."""
        return {**self.as_arguments(), "messages": self.messages[:at], "add_generation_prompt": True}

    def whole(self) -> dict[str, Json]:
        """The arguments that give the text to train on."""
        return {**self.as_arguments(), "add_generation_prompt": False}

    def beyond_text(self) -> str:
        """The tools, calls and reasoning that `as_text` leaves out."""
        fields = [message.get(key) for message in self.messages for key in _TEMPLATE_KEYS]
        return "\n".join(text for text in _nested([self.tools, fields]) if isinstance(text, str))


class Record(NamedTuple):
    content: str | Conversation
    line: int = 0
    # False for what a JSON line holds beside its main text or conversation.
    main: bool = True
    # For a line's first record: the whole JSON value.
    fields: Json = None
    # From `examples`, for a text that is a prompt and its completion.
    halves: tuple[str, str] | None = None

    def as_text(self) -> str:
        return self.content if isinstance(self.content, str) else self.content.as_text()

    @property
    def lacks_a_role(self) -> bool:
        """Whether the row lists messages, and yet is no conversation."""
        listed = (self.fields.get(key) for key in _CONVERSATION_KEYS if isinstance(self.fields, dict))
        return isinstance(self.content, str) and any(isinstance(each, list) and each for each in listed)


def records(file: File, field: str | None = None) -> Iterator[Record]:
    """All the text of each line that is not blank, or of one field of it. A plain text has no fields to choose from."""
    found = (each for each in _records(file, field) if each.content)
    first = next(found, None)
    if first is None:
        # Any limit on growth would hold for it.
        raise BrokenFile("The corpus has no text.", "Put a text or a JSON record on each line.", file.path)
    yield first
    yield from found


def examples(file: File, field: str | None = None) -> Iterator[Record]:
    """Each row once, as a trainer takes it. Of preference data that is the chosen answer."""
    if file.path.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        raise BrokenFile(
            "The rows of a table cannot be told from its lines.", f"Save it as JSON Lines. {_SHAPES}", file.path
        )
    # A corpus with no text at all is refused.
    next(records(file, field))
    last = None
    for record in _records(file, field):
        fields = record.fields if isinstance(record.fields, dict) else {}
        prompt = fields.get("prompt") or "".join(
            f"{each}\n" for each in _strings([*map(fields.get, _ASKING_KEYS)]) if each
        )
        answer = next((fields[key] or "" for key in ANSWER_KEYS if key in fields), None)
        # A long text, or a row with several conversations, comes in several records.
        if fields is last:
            yield from [record] if record.main and answer is None else ()
        elif chat := _trained_on(record, fields):
            yield record._replace(content=chat, main=True)
        elif prompt and isinstance(prompt, str) and isinstance(answer, str):
            yield record._replace(halves=(prompt, answer))
        elif record.main or record.lacks_a_role:
            yield record
        last = fields or last


def _trained_on(record: Record, fields: JsonObject) -> Conversation | None:
    """A row's conversation, with its chosen answer and the system message that it may keep in a column."""
    is_its_own = record.main or (fields and "chosen" not in fields)
    chat = record.content if is_its_own and isinstance(record.content, Conversation) else Conversation([])
    messages, chosen = chat.messages, fields.get("chosen")
    said = _messages(chosen if isinstance(chosen, list) else [chosen])
    if messages and chosen:
        messages = messages + (said or [{"role": "assistant", "content": chosen}])[-1:]
    elif said:
        asked = [{"role": "user", "content": each} for each in _strings(fields.get("prompt"))]
        messages = asked * (said[0]["role"] == "assistant") + said
    if messages and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": each} for each in _strings(fields.get("system")) if each] + messages
    return chat._replace(messages=messages) if messages else None


def _records(file: File, field: str | None) -> Iterator[Record]:
    """With the rows that are empty."""
    found = _from_parquet(file, field) if file.path.lower().endswith(".parquet") else _from_lines(file, field)
    return chain.from_iterable(map(_in_parts, found))


def _in_parts(record: Record) -> Iterable[Record]:
    text = record.content
    if isinstance(text, Conversation) or len(text) <= _TEXT_CHARACTERS:
        return [record]
    return (record._replace(content=text[at : at + _TEXT_CHARACTERS]) for at in range(0, len(text), _TEXT_CHARACTERS))


def _from_parquet(file: File, field: str | None) -> Iterator[Record]:
    columns = None if field is None else [field, field.partition(".")[0], *["tools"] * (field in _CONVERSATION_KEYS)]
    for number, row in numbered_rows(file, columns):
        yield from _of_value(row, field, file.path, number)


def _from_lines(file: File, field: str | None) -> Iterator[Record]:
    lines = ((number, line) for number, line in numbered_lines(file) if line.strip())
    first = next(lines, None)
    if first is None:
        return
    if first[1].startswith("version https://git-lfs.github.com/spec/"):
        raise BrokenFile("This is a Git LFS pointer, not the corpus.", "Run `git lfs pull`.", file.path)
    is_json = _is_json_lines(file.path, first[1])
    for number, line in chain([first], lines):
        yield from _parse(line, field, file.path, number) if is_json else [Record(line, number)]


def _is_json_lines(path: str, first_line: str) -> bool:
    name = path.lower().removesuffix(".gz")
    if name.endswith((".jsonl", ".ndjson", ".json", ".txt")):
        return not name.endswith(".txt")
    try:
        return isinstance(json.loads(first_line), dict)
    except (ValueError, RecursionError):
        return False


def _parse(line: str, field: str | None, path: str, number: int) -> list[Record]:
    try:
        value = json.loads(line)
        if "\\ud" in line or "\\uD" in line:
            # Half of a surrogate pair is valid JSON, but no tokenizer takes it.
            value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
        if isinstance(value, list) and _messages(value) is None:
            return [record for each in value for record in _of_value(each, field, path, number)]
        return _of_value(value, field, path, number)
    except json.JSONDecodeError as error:
        raise _not_json(line, error, path, number) from None
    except (ValueError, RecursionError):
        raise BrokenFile("This line is nested too deeply, or has a huge number.", _SHAPES, path, number) from None


def _not_json(line: str, error: json.JSONDecodeError, path: str, number: int) -> BrokenFile:
    if line.startswith("<<<<<<< "):
        return BrokenFile("This line is a conflict marker.", "Finish the merge.", path, number)
    if line.lstrip().startswith(("```", "#", "//")):
        return BrokenFile("This line is a comment or a Markdown fence, which JSON lacks.", "Remove it.", path, number)
    if line.strip() in ("[", "{"):
        cause = "This is a JSON document over many lines, not JSON Lines."
        return BrokenFile(cause, "Write one record a line, as `jq -c '.[]'` does.", path, number)
    fix = "Keep each record whole, on a line of its own, with no comma after a last value."
    return BrokenFile(f"This line is not JSON: {error.msg}.", fix, path, number, error.colno)


def _of_value(value: Json, field: str | None, path: str, number: int) -> list[Record]:
    found = _contents(value if field is None else _selected(value, field, path, number), number)
    if not found:
        subject = "This line" if field is None else f"The field {quoted(field)}"
        raise BrokenFile(f"{subject} holds neither a text nor a conversation.", _SHAPES, path, number)
    return found


def _selected(record: Json, field: str, path: str, number: int) -> Json:
    value = record
    for name in [field] if isinstance(record, dict) and field in record else field.split("."):
        if value is not None and not (isinstance(value, dict) and name in value):
            names = shorten(", ".join(map(quoted, value)), 200) if isinstance(value, dict) else ""
            fix = f"Choose one of {names}." if names else "Choose a field that every record has."
            raise BrokenFile(f"This record has no field {quoted(field)}.", fix, path, number)
        value = value and value[name]
    if field in _CONVERSATION_KEYS and _messages(value):
        return {field: value, "tools": record.get("tools")}
    return "" if value in (None, []) else value


def _contents(value: Json, line: int) -> list[Record]:
    """A record's main content, each further conversation in it, and the rest of its strings as one text."""
    if isinstance(value, str):
        return [Record(value, line)]
    main, rest = _split(value if isinstance(value, dict) else {"messages": value})
    found = [] if main is None else [Record(main, line, fields=value)]
    texts = []
    for each in _nested(rest):
        if isinstance(each, str):
            texts.append(each)
        else:
            found.append(Record(each, line, main=False, fields=None if found else value))
    for record in found:
        if isinstance(record.content, Conversation):
            texts += _unknown_to_templates(record.content)
    if texts:
        found.append(Record("\n".join(texts), line, main=False, fields=None if found else value))
    return found


def _split(fields: dict[str, Json]) -> tuple[str | Conversation | None, dict[str, Json]]:
    """A record's main content, and the fields that are no part of it."""
    for key in _CONVERSATION_KEYS:
        if key in fields and (messages := _messages(fields[key])):
            if isinstance(fields.get("tools"), list):
                return Conversation(messages, fields["tools"]), _without(fields, key, "tools")
            return Conversation(messages), _without(fields, key)
    halves = {key: half for key in ("prompt", "completion") if key in fields and (half := _messages(fields[key]))}
    if halves:
        return Conversation(list(chain(*halves.values()))), _without(fields, *halves)
    for key in _TEXT_KEYS:
        if key in fields and (fields[key] is None or isinstance(fields[key], str)):
            return fields[key] or "", _without(fields, key)
    if any(fields.get(key) == [] for key in _CONVERSATION_KEYS):
        return "", fields
    # Otherwise the record is such as {"prompt": …, "completion": …} or {"question": …, "answer": …}.
    strings = {key: value for key, value in fields.items() if isinstance(value, str)}
    return "\n".join(strings.values()) if strings else None, _without(fields, *strings)


def _without(fields: dict[str, Json], *keys: str) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if key not in keys}


def _nested(value: Json) -> Iterator[str | Conversation]:
    """Every text and conversation in a JSON value, however deep."""
    if isinstance(value, str):
        yield from [value] if value else []
    elif messages := _messages(value):
        yield Conversation(messages)
    elif isinstance(value, list):
        for each in value:
            yield from _nested(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            if not (isinstance(each, str) and _LABEL_KEY.fullmatch(key)):
                yield from _nested(each)


def _unknown_to_templates(conversation: Conversation) -> list[str]:
    """Text under keys that no template reads, as in {"role": "user", "parts": ["…"]}."""
    unknown = [
        {key: value for key, value in message.items() if key != "content" and key not in _TEMPLATE_KEYS}
        for message in conversation.messages
    ]
    return [text for fields in unknown for text in _nested(fields) if isinstance(text, str)]


def _messages(value: Json) -> list[dict[str, Json]] | None:
    if not isinstance(value, list) or not value or not all(isinstance(each, dict) for each in value):
        return None
    if all(isinstance(each.get("role"), str) for each in value):
        return value
    if all(isinstance(each.get("from"), str) and "value" in each for each in value):
        return [{"role": _SHAREGPT_ROLES.get(each["from"], each["from"]), "content": each["value"]} for each in value]
    return None


def _strings(content: Json) -> list[str]:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    """Only LF, CRLF and CR end a line."""
    number = 1
    try:
        with file.open() as stored, _as_text(stored, file.path) as text:
            while line := text.readline(limits.CORPUS_LINE_CHARACTERS + 1):
                line = line.removesuffix("\n")
                if len(line) > limits.CORPUS_LINE_CHARACTERS:
                    cause = f"This line is longer than {limits.CORPUS_LINE_CHARACTERS:,} characters."
                    raise BrokenFile(cause, "Put each text on a line of its own.", file.path, number)
                # Raises on a byte that was not decoded.
                line.encode()
                if "\0" in line and _HALF_A_CHARACTER.search(line):
                    raise UnicodeError
                # Files that were joined with `cat` have a byte-order mark at the start of each part.
                yield number, line.removeprefix("\ufeff")
                number += 1
    except UnicodeError:
        cause = "This is not UTF-8 text, nor UTF-16 with a byte-order mark."
        raise BrokenFile(cause, "Save the corpus as UTF-8.", file.path, number) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BrokenFile("This is not a whole gzip file.", "Compress it again.", file.path) from None


def _as_text(stored: IO[bytes], path: str) -> IO[str]:
    content = gzip.GzipFile(fileobj=stored, mode="rb") if path.lower().endswith(".gz") else stored
    buffered = io.BufferedReader(cast(io.RawIOBase, content))
    return io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "surrogateescape")


def numbered_rows(file: File, columns: list[str] | None) -> Iterator[tuple[int, Json]]:
    """Each row as a JSON object, counted from 1. Of `columns`, only those that the file has are read."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        fix = 'Install "tokcompat[parquet]". In the hook, list pyarrow under additional_dependencies.'
        raise Unavailable("Reading Parquet needs pyarrow.", fix, file.path) from None

    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if not stream.seekable():
            # The table of contents is at the end.
            stored, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stored, stream)
        try:
            table = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            # With none of them, the first row can then say what the file does have.
            present = [name for name in table.schema_arrow.names if name in (columns or ())] or None
            batches = table.iter_batches(_BATCH_ROWS, columns=present, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            cause = f"The file cannot be read as Parquet: {str(error).rstrip('.')}."
            raise BrokenFile(cause, "Write it again or, if it is in Git LFS, run `git lfs pull`.", file.path) from None
