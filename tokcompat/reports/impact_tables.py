"""Measures as table cells and sentences, for the terminal and for Markdown alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tokcompat.core.measures import EmbeddingCost, Impact, ImpactRow, Usage
from tokcompat.core.phrasing import counted

_BAR_CELLS = 10


def _per(part: int, whole: int) -> str:
    return f"{part / whole:.2f}" if whole else "-"


def _rate(part: int, whole: int) -> str:
    return "0%" if not part else "<0.1%" if part * 1000 < whole else f"{part / whole:.1%}"


MEASURES: dict[str, Callable[[Usage], str]] = {
    "Tokens/byte": lambda usage: _per(usage.tokens, usage.bytes),
    "Tokens/word": lambda usage: _per(usage.tokens, usage.words),
    "Unknown": lambda usage: _rate(usage.unknown_tokens, usage.tokens),
    "Byte fallback": lambda usage: _rate(usage.fallback_tokens, usage.tokens),
    "Round-trip failures": lambda usage: f"{usage.round_trip_failures:,}",
}


def _bar(share: float) -> str:
    # Anything above nothing shows, and only everything fills the bar.
    filled = _BAR_CELLS if share >= 1 else min(_BAR_CELLS - 1, max(share > 0, round(share * _BAR_CELLS)))
    return "█" * filled + "░" * (_BAR_CELLS - filled)


def impact_table(impact: Impact) -> list[list[str]]:
    """A header, then the user's corpus and those built-in samples that change. Empty if there are neither."""
    rows = [row for row in impact.rows if not row.built_in]
    rows += [row for row in impact.rows if row.built_in and _differs(row)]
    if not rows:
        return []
    measures = {
        title: measure
        for title, measure in MEASURES.items()
        if title.startswith("Tokens") or any(measure(row.old) != measure(row.new) for row in rows)
    }
    too_long = any(row.newly_too_long for row in rows)
    table = [["Texts", "Changed", "Tokens", "Growth", *measures, *["Newly too long"] * too_long]]
    for row in rows:
        share = row.changed_texts / row.old.texts if row.old.texts else 0
        table.append(
            [
                row.name,
                f"{_bar(share)} {row.changed_texts:,} of {row.old.texts:,}",
                _change(f"{row.old.tokens:,}", f"{row.new.tokens:,}"),
                f"{row.growth:+.1%}" if row.growth else "0%",
                *(_change(measure(row.old), measure(row.new)) for measure in measures.values()),
                *[f"{row.newly_too_long:,}"] * too_long,
            ]
        )
    return table


def sentences(impact: Impact) -> Iterator[str]:
    if impact.embedding:
        yield _embedding(impact.embedding)
    for built_in, noun in ((False, "corpus text"), (True, "built-in, model-written sample")):
        if rows := [row for row in impact.rows if row.built_in == built_in]:
            yield " ".join((_changed(rows, noun, impact.readers), *_wholly_changed(rows), *_lost_text(rows)))
    yield from (gap for row in impact.rows if not row.built_in for gap in row.gaps)


def _changed(rows: list[ImpactRow], noun: str, readers: tuple[str, ...]) -> str:
    changed, texts = sum(row.changed_texts for row in rows), sum(row.old.texts for row in rows)
    old, new = sum(row.old.tokens for row in rows), sum(row.new.tokens for row in rows)
    how_many = f"{changed:,}" if changed else "None"
    sentence = f"{how_many} of {counted(texts, noun)} {'gets' if changed < 2 else 'get'} other IDs"
    if readers:
        sentence += f" under {' than under '.join(dict.fromkeys(reversed(readers)))}"
    if old in (0, new):
        return f"{sentence}."
    return f"{sentence}, with {_rate(abs(new - old), old)} {'more' if new > old else 'fewer'} tokens."


def _wholly_changed(rows: list[ImpactRow]) -> Iterator[str]:
    """A small share of all texts can be the whole of one language."""
    names = [row.name for row in rows if 0 < row.changed_texts == row.old.texts]
    if 0 < len(names) <= len(rows) / 2:
        yield f"Among them is every text in {', '.join(names)}."


def _lost_text(rows: list[ImpactRow]) -> Iterator[str]:
    """Fewer tokens sound like a gain, but text that is dropped or unknown takes fewer too."""
    shrunk = [row for row in rows if row.growth < 0]
    if any(row.new.unknown_tokens > row.old.unknown_tokens for row in shrunk):
        old = _rate(sum(row.old.unknown_tokens for row in rows), sum(row.old.tokens for row in rows))
        new = _rate(sum(row.new.unknown_tokens for row in rows), sum(row.new.tokens for row in rows))
        yield f"Fewer tokens are no gain here: text turns into the unknown token ({old} → {new} of all tokens)."
    elif lost := sum(max(0, row.new.round_trip_failures - row.old.round_trip_failures) for row in shrunk):
        yield f"Fewer tokens may be no gain here: decoding no longer gives back {counted(lost, 'text')}."


def _size(number: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if number < 1024:
            return f"{number:,.0f} {unit}" if unit == "bytes" else f"{number:.1f} {unit}"
        number /= 1024
    return f"{number:,.1f} GiB"


def _embedding(cost: EmbeddingCost) -> str:
    if not cost.rows:
        return "The embedding matrix already has a row for every ID."
    sharing = "tied to the output layer" if cost.tied else "in both the input and the untied output layer"
    return (
        f"The model needs {counted(cost.rows, 'more embedding row')} of width {cost.width:,}, {sharing}: "
        f"{counted(cost.parameters, 'parameter')}, {_size(cost.bytes)} in {cost.dtype}."
    )


def _differs(row: ImpactRow) -> bool:
    return bool(row.changed_texts or row.newly_too_long) or row.old != row.new


def _change(old: str, new: str) -> str:
    return old if old == new else f"{old} → {new}"
