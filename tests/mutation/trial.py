"""One edit of one tokenizer: make the pair, ask the judge and the analyzer, and name the analyzer's faults."""

import traceback
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from typing import NamedTuple

from tests.mutation.edits import FAITHFUL, Edit, edits_for
from tests.mutation.judge import CONDITIONAL, HARMLESS, Difference, judge, judge_conversion
from tests.mutation.loading import readers_of
from tests.mutation.readers import COMPILES, REFUSED
from tests.mutation.replay import UNCHECKED, replay
from tests.mutation.sides import Copy, NotApplicable, Side
from tokcompat.analysis import compare
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Comparison
from tokcompat.core.options import Options
from tokcompat.core.source import RankSettings
from tokcompat.sources.folder import from_path

# Otherwise every file in format 2.0 would be blocked for its readers' sake, which would hide a miss.
_OPTIONS = Options(oldest_tokenizers="1.0") if COMPILES else Options()
# Originals come back pair after pair, while an edited side is needed only for its own.
_original_readers = lru_cache(maxsize=2)(readers_of)
_edited_readers = lru_cache(maxsize=1)(readers_of)


@dataclass(frozen=True)
class Pair:
    name: str
    edit: Edit
    old: Side
    # What was edited: the old side, or a faithful conversion of it.
    base: Side
    new: Side
    aimed: tuple[str, ...]


class Answer(NamedTuple):
    comparison: Comparison | None = None
    error: TokcompatError | None = None
    crash: str | None = None

    @property
    def severity(self):
        """An error blocks a change too."""
        return int(self.comparison.verdict) if self.comparison else CONDITIONAL

    @property
    def findings(self):
        return self.comparison.findings if self.comparison else ()

    def __str__(self):
        rules = [f"{each.rule}{' (unproven)' * each.unproven}: {each.message}" for each in self.findings]
        return f"{self.comparison.verdict} {rules}" if self.comparison else str(self.error or self.crash)


def pairs(specimen, scratch, seed=0):
    """Without end: every edit that applies in a seeded order, then every edit again with other choices."""
    edits = sorted(edits_for(specimen), key=lambda edit: seeded_order(f"{seed}/{specimen.name}/{edit.name}"))
    if specimen.old != specimen.base:
        yield make_pair(specimen, FAITHFUL, seed, scratch)
    for lap in range(seed, seed + 1000):
        for edit in edits:
            if (lap == seed or edit.repeats) and (pair := make_pair(specimen, edit, lap, scratch)):
                yield pair


def seeded_order(name):
    return Random(name).random()


def make_pair(specimen, edit, lap, scratch):
    name = f"{specimen.name}/{edit.name}/{lap}"
    copy = Copy(specimen.base, Random(name))
    try:
        aimed = edit.apply(copy) or ()
    except NotApplicable:
        return None
    new = specimen.finish(copy.save(scratch / name))
    return Pair(name, edit, specimen.old, specimen.base, new, (*aimed, *specimen.texts))


def ask_judge(pair) -> Difference | None:
    old, new = _original_readers(pair.old), _edited_readers(pair.new)
    assert REFUSED not in old, f"the original of {pair.name} does not load"
    if pair.old.format == pair.new.format:
        return judge(old, new, list(pair.aimed))
    return judge_conversion(old[0], _original_readers(pair.base)[0], new[0], list(pair.aimed))


def ask_analyzer(old, new):
    sources = [replace(from_path(side.path), ranks=RankSettings(pattern=side.pattern)) for side in (old, new)]
    try:
        return Answer(compare(*sources, _OPTIONS))
    except TokcompatError as error:
        return Answer(error=error)
    except Exception:
        return Answer(crash=traceback.format_exc(limit=-4))


def loads(side):
    return REFUSED not in _edited_readers(side)


def replay_on(pair, witness):
    return replay(witness, _original_readers(pair.old), _edited_readers(pair.new), pair.new.folder)


def faults(pair, difference, answer, replays):
    """By kind. `replays` holds the outcome of each witness."""
    wrong = [each for each in replays if each not in (None, UNCHECKED)]
    found = {"witness does not replay": wrong[0]} if wrong else {}
    least = difference.severity if difference else HARMLESS
    if answer.crash:
        found["crash"] = answer.crash
    elif pair.edit.ceiling == HARMLESS and difference:
        found["edit is not harmless"] = difference.what
    elif pair.edit.ceiling == HARMLESS and answer.severity > HARMLESS:
        found["false alarm"] = "the edit is harmless"
    elif answer.error:
        if not difference and loads(pair.new):
            found["needless error"] = "the library loads and runs it"
    elif answer.severity == HARMLESS and difference:
        found["miss"] = difference.what
    elif answer.severity < least:
        found["too mild"] = difference.what
    elif answer.severity > max(least, pair.edit.ceiling) and (wrong or not _shows_a_template_failing(answer)):
        found["too severe"] = difference.what if difference else "the judge saw no difference"
    return found


def _shows_a_template_failing(answer):
    """That is INCOMPATIBLE whatever the edit, also on a conversation that the judge did not try."""
    return any(finding.rule == "template-fails" and finding.witness for finding in answer.findings)
