"""What is wrong with a manifest's data: by the JSON Schema, and by the checks that a schema cannot make."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tokcompat.core.errors import TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.core.names import is_runtime_file
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.manifest import paths
from tokcompat.manifest.document import Keys

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator, ValidationError

_SHAPES = {"object": "a mapping of keys to values", "array": "a list"}
_PATH_KEYS = ("path", "dir", "file", "chat_template", "config")


class Problem(NamedTuple):
    # The value without which this problem would be gone.
    keys: Keys
    cause: str
    fix: str


def problems(data: Json) -> list[Problem]:
    errors = list(_validator().iter_errors(data))
    # A misspelt key also shows as a missing one, and the misspelling is the better thing to hear about.
    misspelt = {tuple(error.path) for error in errors if error.validator == "additionalProperties"}
    echoes = ("required", "oneOf", "dependentRequired")
    causes = [error for error in errors if not (error.validator in echoes and tuple(error.path) in misspelt)]
    return [problem for error in causes for problem in _explain(error)] or list(_beyond_the_schema(data))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    return next((by_lower_case[each] for each in difflib.get_close_matches(word.lower(), by_lower_case, 1)), None)


@cache
def _validator() -> Draft202012Validator:
    # Slow to import, and not needed where there is no manifest.
    from jsonschema import Draft202012Validator

    package = Path(__file__).parent.parent
    # The wheel has the schemas inside the package, and a checkout has them beside it.
    folder = package / "schema" if (package / "schema").is_dir() else package.parent / "schema"
    return Draft202012Validator(json.loads((folder / "manifest.schema.json").read_bytes()))


def _explain(error: ValidationError) -> Iterator[Problem]:
    keys = tuple(error.path)
    value: Json = error.instance
    schema: Json = error.schema
    where = _spell(keys)
    if error.validator == "additionalProperties":
        for key in (key for key in value if key not in schema["properties"]):
            yield Problem((*keys, key), f"`{key}` is not a key of {where}.", _choose(key, schema["properties"]))
    elif error.validator == "required":
        missing = next(key for key in schema["required"] if key not in value)
        yield Problem(keys, f"The key `{missing}` is missing from {where}.", f"Add `{missing}: {_example(missing)}`.")
    elif error.validator == "type" and schema["type"] in _SHAPES:
        fix = "Check its indentation." if keys else "Start from the one that `tokcompat init` writes."
        yield Problem(keys, f"Expected {_SHAPES[schema['type']]} for {where}, but found {_show(value)}.", fix)
    elif error.validator == "oneOf":
        if isinstance(value, dict) and "hub_from" in schema["properties"]:
            yield _not_one_place(keys, value)
        elif isinstance(value, dict):
            yield Problem(keys, f"{where} needs exactly one of `git`, `dir` and `hub`.", "`tokcompat pin` writes one.")
    elif error.validator == "dependentRequired":
        if "select" in value and "config" not in value:
            yield Problem((*keys, "select"), "`select` picks a section of a `config`.", "Add that, or remove this.")
        elif "revision" in value and "hub" not in value:
            yield Problem((*keys, "revision"), "`revision` belongs to a `hub` baseline.", "A commit goes under `git`.")
        else:
            key = "config" if "config" in value else "chat_template"
            cause = f"A baseline's `{key}` is read at a commit, so it needs `git`."
            yield Problem((*keys, key), cause, "`tokcompat pin` writes such a baseline.")
    elif error.validator == "const":
        yield Problem(keys, f"{where} is {_show(value)}, and this release reads only 1.", "Write 1, or upgrade.")
    elif error.validator == "enum" and "propertyNames" in error.schema_path:
        guess = nearest(value, schema["enum"])
        fix = f"Did you mean `{guess}`?" if guess else "`tokcompat explain` lists the rules."
        yield Problem((*keys, value), f"There is no rule `{value}`.", fix)
    elif error.validator == "enum":
        yield Problem(keys, f"{where} cannot be {_show(value)}.", _choose(str(value), schema["enum"]))
    elif "propertyNames" in error.schema_path:
        yield Problem((*keys, value), f"{where} has an empty key.", "Give it a name.")
    else:
        cause = f"{where} must be {schema['title']}, but is {_show(value)}."
        if keys[-1] == "version" and re.fullmatch(r"v?[0-9]+(\.[0-9]+)?", str(value)):
            full = value + ".0" * (2 - value.count("."))
            yield Problem(keys, cause, f"Write {full}: YAML takes fewer for a number, in which 1.10 equals 1.1.")
        else:
            yield Problem(
                keys, cause, f"For example: {schema['examples'][0]}" if "examples" in schema else "Correct it."
            )


def _beyond_the_schema(data: dict[str, Json]) -> Iterator[Problem]:
    entries: dict[Keys, Json] = {("tokenizers", name): entry for name, entry in data.get("tokenizers", {}).items()}
    written: dict[Keys, str] = {("exclude", index): each for index, each in enumerate(data.get("exclude", ()))}
    holders: dict[Keys, Json] = {(): data}
    for keys, entry in entries.items():
        yield from _about_hub_paths(keys, entry)
        holders |= {keys: entry} | {(*keys, key): entry.get(key, {}) for key in ("baseline", "hub_from")}
        holders |= {(*keys, "copies", index): copy for index, copy in enumerate(entry.get("copies", ()))}
        written |= {(*keys, "corpus", index): path for index, path in enumerate(entry.get("corpus", ()))}
    for keys, holder in holders.items():
        written |= {(*keys, key): holder[key] for key in _PATH_KEYS if key in holder}
        if is_runtime_file(runtime := holder.get("runtime", "auto").strip()):
            written[(*keys, "runtime")] = runtime
            continue
        try:
            parse_runtime(runtime, allow_python=False)
        except TokcompatError as error:
            yield Problem((*keys, "runtime"), error.cause, error.fix)
    for keys, path in written.items():
        if flaw := paths.flaw(path):
            yield Problem(keys, f"The path {_show(path)} {flaw[0]}.", flaw[1])


def _not_one_place(keys: Keys, entry: dict[str, Json]) -> Problem:
    if given := [key for key in ("path", "config", "hub_from") if key in entry]:
        return Problem(
            (*keys, given[1]), f"{_spell(keys)} has both `{given[0]}` and `{given[1]}`.", "Keep one of the two."
        )
    return Problem(keys, f"The key `path` is missing from {_spell(keys)}.", "Add `path: ...`, or `config`.")


def _about_hub_paths(keys: Keys, entry: dict[str, Json]) -> Iterator[Problem]:
    baseline = entry.get("baseline", {})
    for within, path in ((("path",), entry.get("path", "")), (("baseline", "path"), baseline.get("path", ""))):
        if path.startswith((paths.PREFIX, "https://huggingface.co/")) and not paths.model_at(path):
            yield Problem((*keys, *within), f"{_show(path)} names no model on the Hub.", "Write hf:ORG/NAME@REVISION.")
    if "git" in baseline and "path" not in baseline and (model := paths.model_at(entry.get("path", ""))):
        cause = "This baseline takes the entry's `path`, so it would follow every new revision."
        yield Problem((*keys, "baseline"), cause, f"Write `hub: {model.name}` and a `revision` in place of `git`.")


def _choose(word: str, choices: Iterable[str]) -> str:
    guess = nearest(word, choices)
    return f"Did you mean `{guess}`?" if guess else f"Choose from {', '.join(choices)}."


def _example(key: str) -> str:
    return {"schema": "1", "version": "1.0.0", "file": "deploy/values.yaml", "name": "chat.model"}.get(key, "...")


def _spell(keys: Keys) -> str:
    dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
    return f"`{dotted}`" if keys else "the manifest"


def _show(value: Json) -> str:
    if isinstance(value, (dict, list)):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value in (None, "") else f"`{str(value)[:60]}`"
