"""Flaws that show in training: new tokens whose rows an adapter leaves alone, and rows of data that train badly."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tokcompat.core.contract import Bundle, Spot
from tokcompat.core.errors import TokcompatError
from tokcompat.core.options import Options
from tokcompat.core.phrasing import counted, quoted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.corpus import ANSWER_KEYS, Conversation, Record, examples
from tokcompat.impact.metering import in_batches, max_length, rendered
from tokcompat.rules.roles import stop_ids
from tokcompat.rules.rule import SAMPLES, Draft, Flaw, Rule, by_count, draft_of, grouped, new_flaws, table, token
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool
from tokcompat.templates.rendering import ChatTemplate

ROWS_UNTRAINED = Rule(
    "rows-untrained",
    Verdict.INCOMPATIBLE,
    summary="New flaw: an adapter trains no embedding rows for tokens that its base model lacks.",
    why="The rows keep their random start, so the model can neither read nor write those tokens.",
    before='tokens: ["<tool>"], and lora_modules_to_save: [embed_tokens, lm_head]',
    after='tokens: ["<tool>"], and no modules to save',
    action="Train the embedding and the output layer too. List them under modules_to_save in PEFT, "
    "lora_modules_to_save in axolotl, or additional_target in LLaMA-Factory.",
    defect=True,
)
DATA_TRAINS_BADLY = Rule(
    "data-trains-badly",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A flaw that only `lint --corpus` reports: rows of the corpus would train badly. It is a defect if no row "
    "is sound.",
    why="Such a row teaches nothing, or teaches the model not to stop, or is not what the model sees at inference.",
    before="a row has 900 tokens, and the limit is 1,024",
    after="it has 1,100, so its answer is cut and has no stop token",
    action="Correct these rows, or leave them out.",
    defect=True,
)
RULES = (ROWS_UNTRAINED,)

# What is wrong with a row, and what to do about it.
_FAULTS = {
    "refused": ("The template or the tokenizer refuses {}.", "Correct these rows, or leave them out."),
    "no answer": ("Nothing is under the loss mask in {}.", "Give these rows an answer, or leave them out."),
    "lost call": (
        "The template leaves out a tool call in {}.",
        "Use a template that writes calls, or drop these rows.",
    ),
    "cut": ("The length limit cuts the answer in {}.", "Raise the limit, or shorten these rows."),
    "no stop": ("No stop token follows the answer in {}.", "End each answer with a token that stops generation."),
    "typed": ("A user's text holds a control token in {}.", "Remove it, since the model reads it as the real token."),
    "no prefix": (
        "The prompt's IDs are not the start of the row's IDs in {}.",
        "Move white space from the prompt's end into the answer, or correct the template's generation prompt.",
    ),
}
_PLACEHOLDER = re.compile("(?i)image|img|video|audio|vision")
_OPENED_THOUGHT = re.compile(r"(</?think>\s*)+$")
# A kind of fault, and a few words on this case of it.
Fault = tuple[str, str]


def check(case: Case) -> Iterator[Draft]:
    old, new = case.old, case.new
    # Where the base model is out of reach, the old side's tokens are taken to have rows.
    return drafts(new, new_flaws(_untrained(old), _untrained(new, old.effective.ids)))


def flaws(side: Bundle, pool: Pool) -> Iterator[Flaw]:
    return _untrained(side)


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    # Tokens that lack different rows get a finding each.
    for group in grouped(replace(flaw, part=flaw.words) for flaw in found):
        message = group[0].words.format(counted(len(group), "new token"))
        yield replace(draft_of(group), message=message, samples=table(flaw.row for flaw in group), apart=True)


def _untrained(side: Bundle, fallback: Mapping[str, int] | None = None) -> Iterator[Flaw]:
    adapter, contract = side.embedding.adapter, side.effective
    if adapter is None or (adapter.trains_inputs and (adapter.trains_outputs or side.embedding.tied)):
        return
    base = side.source.base_vocabulary() if side.source.base_vocabulary else fallback
    if not base:
        return
    holds_rows = "weights" in side.embedding.rows
    # Padding is masked out, so its row is never read.
    roles = {text: role for role, text in sorted(contract.roles.items(), key=lambda each: each[0] != "pad")}
    for text, id in contract.ids.items():
        if base.get(text) == id or roles.get(text) == "pad":
            continue
        reads = adapter.trains_inputs or id in adapter.input_ids
        writes = adapter.trains_outputs or id in adapter.output_ids or (reads and side.embedding.tied)
        if reads and writes:
            continue
        if reads or writes:
            words = f"The adapter does not train the {'output' if reads else 'input'} rows of {{}}."
        elif holds_rows:
            words = "The adapter holds rows for {}, but its config does not train them."
        else:
            words = "Nothing trains the rows of {}, so they stay random."
        row, spot = (token(contract, text), f"ID {id}"), side.embedding.adapter_spot
        yield Flaw(ROWS_UNTRAINED, text, words, spot, row=row, may_be_meant=bool(reads or writes or holds_rows))


def of_corpus(side: Bundle, options: Options, pool: Pool) -> Iterator[tuple[Draft, str, int]]:
    """A draft for each kind of bad row, with the file and the line of its first."""
    training = side.source.training
    rows = _Rows(side, pool, options.max_length or (training and training.max_length) or max_length(side))
    counts, first, total, sound = Counter[str](), dict[str, list[tuple[str, int, str]]](), 0, 0
    for file in options.corpus:
        found = in_batches(examples(file, options.corpus_field))
        for batch in pool.in_order(rows.faults, found):
            for line, faults in batch:
                total, sound = total + 1, sound + (not faults)
                for kind, detail in faults:
                    counts[kind] += 1
                    first.setdefault(kind, []).extend([(file.path, line, detail)] * (counts[kind] <= SAMPLES))
            if options.progress:
                options.progress(f"Checked {counted(total, 'row')}")
    for kind in (each for each in _FAULTS if each in counts):
        message, action = _FAULTS[kind]
        message = message.format(f"{counts[kind]:,} of {counted(total, 'row')}")
        message += "" if sound else by_count(total, " The row is not sound.", " No row is sound.")
        samples = table((f"{path}:{line}", detail) for path, line, detail in first[kind])
        draft = Draft(DATA_TRAINS_BADLY, message, kind, Spot(""), None, samples, counts[kind], action=action)
        yield replace(draft, may_be_meant=sound > 0), *first[kind][0][:2]


def _is_only_a_prompt(record: Record) -> bool:
    """As in reinforcement learning, where the model writes the answers."""
    fields = record.fields if isinstance(record.fields, dict) else {}
    return "prompt" in fields and fields.keys().isdisjoint((*ANSWER_KEYS, "messages", "text"))


@dataclass(frozen=True)
class _Rows:
    """Rows as a trainer lays them out: whole, with the prompt for their last answer."""

    side: Bundle
    pool: Pool
    limit: int | None

    @cached_property
    def control(self) -> re.Pattern[str]:
        texts = (each.text for each in self.side.effective.added if each.special and not _PLACEHOLDER.search(each.text))
        return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")

    @cached_property
    def frame(self) -> int:
        """How many tokens the post-processor puts around a plain text."""
        return len(self.pool.engine(self.side.effective).encode([""], framed=True)[0])

    def faults(self, batch: Sequence[Record]) -> list[tuple[int, list[Fault]]]:
        texts = self._texts(batch)
        # A prompt's IDs can differ from the row's only after its last control token, and most prompts end alike.
        ends = {each[0]: self._end(each[0]) for each in texts if isinstance(each, tuple)}
        wanted = list({*ends.values(), *(each[1] for each in texts if isinstance(each, tuple))})
        ids = dict(zip(wanted, self.pool.engine(self.side.effective).encode(wanted), strict=True))
        found = []
        for record, each, is_masked in zip(batch, texts, self._masked_out(batch), strict=True):
            faults = list(self._typed(record))
            if record.lacks_a_role:
                faults.append(("refused", "a message has no role"))
            elif _is_only_a_prompt(record):
                pass
            elif is_masked or (isinstance(each, tuple) and each[0] == each[1]):
                faults.append(("no answer", ""))
            elif isinstance(each, str):
                faults.append(("refused", quoted(each)))
            elif isinstance(whole := ids[each[1]], list) and isinstance(end := ids[ends[each[0]]], list):
                faults += self._of_ids(record, *each, whole, end)
            else:
                faults.append(("refused", ""))
            found.append((record.line, faults))
        return found

    def _texts(self, batch: Sequence[Record]) -> list[tuple[str, str] | str]:
        """Each row's prompt and its whole text, or else the template's error."""
        chats = [each.content for each in batch if isinstance(each.content, Conversation)]
        if chats and self.side.templates is None and self.side.source.names_its_format:
            cause = "The config only names its chat format, so the corpus's conversations cannot be laid out."
            raise TokcompatError(cause, "Lint the model's folder, and give --max-length.", self.side.source.path)
        if chats and "default" not in (self.side.templates or {}):
            cause = "The corpus holds conversations, and there is no chat template to lay them out."
            raise TokcompatError(cause, "Lint a folder that has the template.", self.side.source.path)
        asked = [each.before(max(each.answers, default=0) or len(each.messages)) for each in chats]
        outputs = rendered(self.side, [*asked, *(each.whole() for each in chats)], self.pool)
        pairs = zip(outputs[: len(chats)], outputs[len(chats) :], strict=True)

        def of_chat() -> tuple[str, str] | str:
            prompt, whole = next(pairs)
            if not isinstance(whole, str):
                return whole["error"]
            if not isinstance(prompt, str):
                return "", whole
            return (prompt if whole.startswith(prompt) else _OPENED_THOUGHT.sub("", prompt)), whole

        return [
            of_chat()
            if isinstance(each.content, Conversation)
            else (each.halves[0], "".join(each.halves))
            if each.halves
            else ("", each.content)
            for each in batch
        ]

    def _masked_out(self, batch: Sequence[Record]) -> Iterator[bool]:
        """Generation marks that miss plain answers are a flaw of the template, so only other answers are traced."""
        template = (self.side.templates or {}).get("default")
        for chat in (each.content for each in batch):
            if not isinstance(chat, Conversation) or any(chat.messages[at].get("content") for at in chat.answers):
                yield False
            elif chat.answers and template and "endgeneration" in template.text:
                (trace,) = ChatTemplate(self.pool, self.side, template).trace([chat.whole()])
                yield bool(trace and isinstance(trace.rendered, str) and not trace.marked_spans())
            else:
                yield not chat.answers

    def _typed(self, record: Record) -> Iterator[Fault]:
        if isinstance(chat := record.content, Conversation):
            found = self.control.search(
                Conversation([each for each in chat.messages if each["role"] == "user"]).as_text()
            )
        else:
            # A prompt that is laid out already has its markers on purpose, but none in the middle of a sentence.
            found = re.search(rf"(?<=\w )({self.control.pattern})(?= \w)", record.halves[0] if record.halves else "")
        if found:
            yield "typed", quoted(found[0])

    def _end(self, prompt: str) -> str:
        return prompt[max((match.start() for match in self.control.finditer(prompt)), default=0) :]

    def _of_ids(self, record: Record, prompt: str, whole: str, ids: list[int], end: list[int]) -> Iterator[Fault]:
        start, is_chat = 0, isinstance(record.content, Conversation)
        if last := self.control.match(self._end(prompt)):
            id = self.side.effective.ids[last[0]]
            start = next(iter([at for at, each in enumerate(ids) if each == id][prompt.count(last[0]) - 1 :]), 0)
        is_prefix = whole.startswith(prompt) and ids[start : start + len(end)] == end
        # Where an instruction and its output meet is up to the trainer's format.
        if not is_prefix and (is_chat or "prompt" in record.fields):
            yield "no prefix", f"the prompt ends with {quoted(prompt[-24:])}"
        stops = stop_ids(self.side)
        # Turns of the user's may follow the answer. Without its prompt, only the row's end is known.
        later = [at for at in range(start + len(end), len(ids)) if ids[at] in stops]
        stop = later[0 if prompt and is_prefix else -1] if later else None
        if (
            isinstance(chat := record.content, Conversation)
            and is_prefix
            and stop == start + len(end)
            and not chat.answers[1:]
        ):
            yield "no answer", "the template writes nothing of it"
        elif isinstance(chat, Conversation) and (
            lost := next((each for each in chat.called if each not in whole), None)
        ):
            yield "lost call", quoted(lost)
        # Trainers end plain text with EOS themselves, but text that is already laid out needs its own end.
        is_laid_out = not (is_chat or record.halves) and self.control.search(whole)
        if (is_chat and stop is None) or (
            is_laid_out and stops.isdisjoint(ids[-3:]) and len(self.side.templates or ())
        ):
            yield "no stop", f"it ends with {quoted(whole[-24:])}"
        length = stop + 1 if is_chat and stop is not None else len(ids) + self.frame * (not is_chat)
        if self.limit and length > self.limit:
            yield "cut", f"{counted(length, 'token')}, and the limit is {self.limit:,}"
