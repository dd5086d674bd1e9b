"""What a change of tokenizer costs the real model, in bits per byte of the corpus's answers."""

from __future__ import annotations

import heapq
import os
import random
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import quantiles
from typing import NamedTuple

from tokcompat.analysis.opening import blaming, open_alone, with_base
from tokcompat.analysis.running import explaining_failures
from tokcompat.core import limits
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.core.names import ADAPTER_CONFIG, is_the_models
from tokcompat.core.options import Options
from tokcompat.core.phrasing import counted
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats.corpus import Conversation, Record, examples
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.impact.metering import rendered
from tokcompat.rules.roles import stop_tokens
from tokcompat.runtimes.child import RUNNERS, Child, ChildFailed, Children
from tokcompat.runtimes.pool import Pool
from tokcompat.templates.outcomes import common_length

_WORST_ROWS, _RESAMPLES = 5, 1000
# Token IDs, and the places of those that are scored.
Sequences = list[tuple[list[int], list[int]]]


class ScoredRow(NamedTuple):
    file: str
    line: int
    bytes: int
    old_bits: float
    new_bits: float


@dataclass(frozen=True)
class Loss:
    rows: Sequence[ScoredRow]
    # Rows with no answer, that a template refuses, or that do not fit the model's context.
    left_out: int
    # Whose weights each side was scored with.
    weights: tuple[str, str]
    device: str

    @property
    def bits_per_byte(self) -> tuple[float, float]:
        size = sum(row.bytes for row in self.rows)
        return sum(row.old_bits for row in self.rows) / size, sum(row.new_bits for row in self.rows) / size

    @property
    def interval(self) -> tuple[float, float] | None:
        """95% for the increase in bits per byte, from resampling the rows with both of their scores."""
        if len(self.rows) < 2:
            return None
        chance = random.Random(0)
        samples = (chance.choices(self.rows, k=len(self.rows)) for _ in range(_RESAMPLES))
        increases = [
            sum(row.new_bits - row.old_bits for row in each) / sum(row.bytes for row in each) for each in samples
        ]
        cuts = quantiles(increases, n=40)
        return cuts[0], cuts[-1]

    @property
    def worst(self) -> list[ScoredRow]:
        worse = (row for row in self.rows if row.new_bits - row.old_bits > row.bytes / 1000)
        return heapq.nlargest(_WORST_ROWS, worse, key=lambda row: (row.new_bits - row.old_bits) / row.bytes)


def measure(old: Source, new: Source, python: RuntimeSpec, options: Options) -> Loss:
    """The new side is scored with the old one's weights, unless it has its own."""
    holders = old, new if _has_weights(new) else old
    with Children(options.offline, options.progress) as children, Pool(options, children) as pool:
        sides = {}
        for name, source, spec in (("old", old, options.old_runtime), ("new", new, options.new_runtime)):
            with blaming(name, source):
                sides[name] = _opened(source, old, spec, pool, options)
        scores, model = [], None
        for side, holder in zip(sides.values(), holders, strict=True):
            if model is None or holder is not model.holder:
                # One model at a time is in memory.
                if model:
                    model.child.close()
                model = _Model.start(holder, python, children, options)
            with explaining_failures(pool, {None: side}):
                scores.append(list(_scores(side, model, pool, options)))
    assert model
    both = [(*row, bits, other) for (*row, bits), (*_, other) in zip(*scores, strict=True)]
    rows = [ScoredRow(*each) for each in both if None not in each and each[2]]
    if not rows:
        cause = "No row could be scored: each lacks an answer, is refused by a template, or is too long for the model."
        raise TokcompatError(cause, "Name a corpus of short texts, or of conversations that have answers.")
    return Loss(rows, len(both) - len(rows), (holders[0].path, holders[1].path), model.device)


def _opened(source: Source, model: Source, spec: RuntimeSpec, pool: Pool, options: Options) -> Bundle:
    """A template alone replaces that of the model."""
    if is_lone_template(source):
        source = replace(model, chat_template=source.files[source.only or ""])
    return open_alone(with_base(source, options), spec, pool)


def _has_weights(source: Source) -> bool:
    return any(name.endswith(".safetensors") for name in source.files)


class _Model(NamedTuple):
    holder: Source
    child: Child
    rows: int
    context: int | None
    device: str

    @classmethod
    def start(cls, holder: Source, python: RuntimeSpec, children: Children, options: Options) -> _Model:
        if ADAPTER_CONFIG in holder.files:
            raise TokcompatError("These weights are an adapter.", "Merge it into its base model first.", holder.path)
        if not (_has_weights(holder) and "config.json" in holder.files):
            fix = "Name a model's folder or hf:ORG/NAME as OLD. Pickled weights are never loaded."
            raise TokcompatError("There are no safetensors weights with a config.json here.", fix, holder.path)
        if options.progress:
            options.progress(f"Loading the weights of {holder.path}")
        setup = {"folder": str(_with_the_weights(holder, children.new_folder()))}
        child = children.start(f"{RUNNERS}.run_model:ModelRunner", setup, None, children.provide(python))
        return cls(holder, child, **_asked(child, holder, "describe"))


def _with_the_weights(source: Source, folder: Path) -> Path:
    """The model is given no file but its configs and its safetensors."""
    for name in filter(is_the_models, source.files):
        with source.files[name].open() as stream:
            if isinstance(path := getattr(stream, "name", None), str) and os.name == "posix":
                (folder / name).symlink_to(os.path.abspath(path))
            else:
                with (folder / name).open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
    return folder


def _asked(child: Child, holder: Source, method: str, *arguments: object) -> Json:
    try:
        return child.call(method, *arguments, seconds=limits.MODEL_SECONDS)
    except ChildFailed as failure:
        assert child.environment
        python, reason = child.environment.place, failure.reason.replace(child.setup["folder"], holder.path)
    if "'torch'" in reason:
        raise TokcompatError("The interpreter has no torch.", f"Run `{python} -m pip install torch`.", python)
    fix = (
        "Use a machine with more memory."
        if "memory" in reason
        else "Name a causal language model with no code of its own."
    )
    raise TokcompatError(f"The model cannot be run: {reason.rstrip('.')}.", fix, holder.path)


def _scores(side: Bundle, model: _Model, pool: Pool, options: Options) -> Iterator[tuple[str, int, int, float | None]]:
    """Each row's file, line, bytes and bits."""
    done = 0
    for file in options.corpus:
        for record in examples(file, options.corpus_field):
            sequences = _sequences(side, record, pool)
            if (highest := max((max(ids) for ids, _ in sequences), default=0)) >= model.rows:
                cause = f"It gives ID {highest}, and the weights of {model.holder.path} have {model.rows:,} rows."
                raise TokcompatError(cause, "Name a folder whose weights were resized for it.", side.source.path)
            fits = sequences and all(len(ids) <= (model.context or len(ids)) for ids, _ in sequences)
            bits = sum(_asked(model.child, model.holder, "bits", sequences)) if fits else None
            yield file.path, record.line, len(_answer_text(record).encode()), bits
            done += 1
            if options.progress:
                options.progress(f"Scored {counted(done, 'row')} with {side.source.path}")


def _answer_text(record: Record) -> str:
    """The same for both sides, so it holds none of a template's own text."""
    if not isinstance(chat := record.content, Conversation):
        return record.halves[1] if record.halves else chat
    answers = (Conversation([chat.messages[at]]) for at in chat.answers if at)
    return "".join(each.as_text() + each.beyond_text() for each in answers)


def _sequences(side: Bundle, record: Record, pool: Pool) -> Sequences:
    """Empty if the row cannot be scored. Where one answer's IDs start the next one's prompt, they share a sequence."""
    engine, roles = pool.engine(side.effective), side.effective.role_ids
    is_chat = isinstance(record.content, Conversation)
    sequences: Sequences = []
    for prompt, answer in _prompts_and_answers(side, record, pool):
        start, joint, alone = engine.encode([prompt, prompt + answer, answer])
        if not (isinstance(start, list) and isinstance(joint, list) and isinstance(alone, list)):
            return []
        # A tokenizer may put a space before a text that stands alone.
        rest = joint[len(start) :] if joint[: len(start)] == start else alone
        if not is_chat and (not start or engine.encode([""], framed=True) == [[roles.get("bos")]]):
            start = [*(roles[role] for role in ("bos", "eos") if role in roles)][:1] + start
        places = list(range(max(len(start), 1), len(start) + len(rest)))
        if sequences and start[: len(sequences[-1][0])] == sequences[-1][0]:
            places = sequences.pop()[1] + places
        sequences.append((start + rest, places))
    return [each for each in sequences if each[1]]


def _prompts_and_answers(side: Bundle, record: Record, pool: Pool) -> list[tuple[str, str]]:
    """The prompt that inference gives for each answer, and the answer up to its stop token."""
    if not isinstance(chat := record.content, Conversation):
        eos = side.effective.roles.get("eos") or ""
        return [(record.halves[0], record.halves[1] + eos) if record.halves else ("", chat)]
    if "default" not in (side.templates or {}):
        cause = "The corpus holds conversations, and there is no chat template to lay them out."
        raise TokcompatError(cause, "Name a folder that has the template.", side.source.path)
    found = []
    for at in filter(None, chat.answers):
        prompt, whole = rendered(side, [chat.before(at), chat._replace(messages=chat.messages[: at + 1]).whole()], pool)
        if not (isinstance(prompt, str) and isinstance(whole, str)):
            return []
        said, shared = Conversation([chat.messages[at]]).as_text().strip(), common_length(prompt, whole)
        answer = whole[shared if shared == len(prompt) or not said else max(whole.rfind(said), shared) :]
        ends = (answer.index(stop) + len(stop) for stop in stop_tokens(side) if stop in answer)
        found.append((prompt, answer[: min(ends, default=None)]))
    return found
