"""Comparing tokenizers that a test has just made."""

import copy
import json
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from tests import tiny
from tokcompat.analysis import compare
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import BUILTIN
from tokcompat.core.source import RankSettings
from tokcompat.sources.folder import from_path

HAS_TOKENIZERS_1 = not metadata.version("tokenizers").startswith("0.")
needs_tokenizers_0 = pytest.mark.skipif(HAS_TOKENIZERS_1, reason="tokenizers 1 refuses this pipeline")
needs_tokenizers_1 = pytest.mark.skipif(not HAS_TOKENIZERS_1, reason="needs tokenizers 1")
GONE = object()
# For tests of what builtin says where `auto` would hand over.
UNDER_BUILTIN = {"old_runtime": BUILTIN, "new_runtime": BUILTIN}
OPPOSITES = {"left": "right", "right": "left"}


def compared(old, new, ranks=(None, None), programs=None, **options):
    """Each side is a path, or anything that `tiny.write` takes."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [
            side if isinstance(side, Path) else tiny.write(Path(scratch, name), side)
            for name, side in (("old", old), ("new", new))
        ]
        sources = [
            replace(from_path(path), ranks=settings or RankSettings())
            for path, settings in zip(paths, ranks, strict=True)
        ]
        return compare(*sources, Options(**options), programs)


def encoded(document, texts):
    """The IDs that the library itself gives."""
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [encoding.ids for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)]


def rules(comparison):
    return [finding.rule for finding in comparison.findings]


def only(comparison):
    assert len(comparison.findings) == 1, [(finding.rule, finding.message) for finding in comparison.findings]
    return comparison.findings[0]


def edited(data, *changes):
    """A copy with each (key, ..., value) set. GONE deletes, and a function gets the old value."""
    data = copy.deepcopy(data)
    for *keys, last, value in changes:
        holder = data
        for key in keys:
            holder = holder[key]
        if value is GONE:
            del holder[last]
        else:
            holder[last] = value(holder[last]) if callable(value) else value
    return data


def another(value):
    """A different value of the same kind."""
    if value is None or isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 2 or type(value)(1)
    if isinstance(value, str):
        return OPPOSITES.get(value, f"x{value}")
    if isinstance(value, list):
        return value[:-1]
    return {**value, "content": "<x>"} if "content" in value else dict(list(value.items())[:-1])


def sequence(key, *steps):
    return {"type": "Sequence", key: list(steps)}


def split(regex, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def with_pattern(document, regex):
    return edited(
        document, ("pre_tokenizer", sequence("pretokenizers", split(regex), {**tiny.BYTE_LEVEL, "use_regex": False}))
    )


def renamed(document, old, new):
    document = edited(
        document, ("model", "vocab", lambda vocab: {new if text == old else text: id for text, id in vocab.items()})
    )
    for entry in document["added_tokens"]:
        entry["content"] = new if entry["content"] == old else entry["content"]
    return document


def in_folder(document, **config):
    return {"tokenizer.json": document, "tokenizer_config.json": config}


def vocab_txt(document):
    return "".join(f"{text}\n" for text in sorted(document["model"]["vocab"], key=document["model"]["vocab"].get))


def vocab_and_merges(document):
    return {
        "vocab.json": document["model"]["vocab"],
        "merges.txt": "#version: 0.2\n" + "".join(f"{merge}\n" for merge in document["model"]["merges"]),
    }
