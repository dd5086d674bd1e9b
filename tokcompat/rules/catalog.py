"""Every rule by its id, in the order in which reports and the reference list them."""

from __future__ import annotations

from tokcompat.rules import (
    chat_flaws,
    companions,
    conversion,
    copies,
    coverage,
    decoding,
    emep,
    files,
    flags,
    framing,
    growth,
    id_flaws,
    length,
    merges,
    model,
    observed,
    readers,
    retirement,
    roles,
    scores,
    setting_flaws,
    settings,
    stages,
    templates,
    unproven,
    vocabulary,
)
from tokcompat.rules.rule import Rule

_TOPICS = (
    vocabulary,
    retirement,
    merges,
    scores,
    model,
    stages,
    roles,
    flags,
    conversion,
    observed,
    framing,
    decoding,
    length,
    settings,
    files,
    templates,
    unproven,
    readers,
    growth,
    id_flaws,
    companions,
    copies,
    setting_flaws,
    chat_flaws,
    coverage,
    emep,
)
_DECLARED = (each for topic in _TOPICS for each in vars(topic).values() if isinstance(each, Rule))
RULES = {rule.id: rule for rule in sorted(_DECLARED, key=lambda rule: -rule.verdict)}
