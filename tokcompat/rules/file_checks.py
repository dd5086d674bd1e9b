"""The checks that can compare any two vocabulary files, the main ones or two of their companions."""

from __future__ import annotations

from tokcompat.rules import (
    decoding,
    extras,
    files,
    flags,
    framing,
    gguf,
    id_flaws,
    length,
    merges,
    model,
    readers,
    roles,
    scores,
    setting_flaws,
    settings,
    stages,
    tekken,
    templates,
    vocabulary,
)
from tokcompat.rules.rule import Conversations, Draft, drafts_of
from tokcompat.runtimes.case import Case

# An echo folds into the first draft that explains it, so this order is part of released fingerprints. Add at the end.
_TOPICS = (
    vocabulary,
    merges,
    scores,
    model,
    stages,
    flags,
    roles,
    framing,
    decoding,
    length,
    extras,
    gguf,
    tekken,
    settings,
    files,
    templates,
    readers,
    id_flaws,
    setting_flaws,
)


def run(case: Case) -> list[Draft | Conversations]:
    results: list[Draft | Conversations] = []
    for topic in _TOPICS:
        results += list(topic.check(case, drafts_of(results)))
    return results
