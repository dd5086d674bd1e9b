"""What mistral-common makes of a tekken.json beyond its ranks."""

from __future__ import annotations

from collections.abc import Iterator

from tokcompat.core.contract import Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.core.phrasing import counted
from tokcompat.formats import tekken
from tokcompat.formats.documents import RESAVE
from tokcompat.rules.decoding import DECODER_CHANGED
from tokcompat.rules.evidence import Named
from tokcompat.rules.rule import Draft, data, table
from tokcompat.runtimes.case import Case


def check(case: Case) -> Iterator[Draft]:
    old, new = case.old.own, case.new.own
    if old.format == new.format == "tekken.json" and old.data != new.data:
        causes = tekken.refusals(new)
        if causes and (causes := causes - tekken.refusals(old)):
            error = BrokenFile(f"mistral-common cannot load the file: {min(causes)}.", RESAVE, case.new.path_of(new))
            error.side, error.revision = "new", case.new.source.revision
            raise error
    wrong = tekken.misdecoded(old), tekken.misdecoded(new)
    if not any(wrong):
        return
    before, after = {**old.tokens, **wrong[0]}, {**new.tokens, **wrong[1]}
    if ids := sorted(id for id in wrong[0].keys() | wrong[1].keys() if before.get(id) != after.get(id)):
        rows = [(id, before.get(id), after.get(id)) for id in ids]
        yield Draft(
            DECODER_CHANGED,
            f"mistral-common decodes special tokens by their place in the list, not by rank, which gives other text "
            f"for {counted(len(ids), 'ID')}.",
            Named("special_tokens", rows),
            Spot(new.file, ("special_tokens",)),
            samples=table((f"ID {id}", f"{data(was)} → {data(now)}") for id, was, now in rows),
            count=len(ids),
            apart=True,
        )
