"""Markers that come in pairs, and those of them that a prompt opens and does not close."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_MARKER = re.compile(r"</?[^<>\s/]{1,40}>|\[/?[A-Z_]{2,40}\]")
# These open a turn, which any of the following may end.
_OPENS_A_TURN = re.compile(r"<\|(im_start|start|start_header_id|header_start)\|>|<start_of_turn>|<\|turn>")
_ENDS_A_TURN = re.compile(
    r"<\|?(im_end|end|end_?of_?(turn|text|message)|eo[tms](_id)?|stop|return|call)\|?>|<turn\|>|</s>"
)
_NAMES_A_ROLE = re.compile(r"<\|(system|user|assistant)\|>")
_ALWAYS_PAIRED = ("</think>", "</tool_call>", "</tool_response>", "[/INST]")
_OPPOSITES = {"start": "end", "begin": "end", "START": "END", "BEGIN": "END"}
# BOS opens the whole text, and nothing closes it.
_OPENS_THE_TEXT = re.compile(r"of.?(text|sentence|sequence)", re.IGNORECASE)


def unclosed_markers(prompt: str, literals: Sequence[str], end: str | None) -> Iterator[tuple[str, int]]:
    """Each with its offset. `literals` tell which closing markers exist, and `end` is the EOS token."""
    known = {*_ALWAYS_PAIRED, *(marker for literal in literals for marker in _MARKER.findall(literal))}
    used = [match for match in _MARKER.finditer(prompt) if not _is_mentioned(match)]
    for marker in dict.fromkeys(match[0] for match in used):
        starts = [match.start() for match in used if match[0] == marker]
        if _OPENS_A_TURN.fullmatch(marker) or (_NAMES_A_ROLE.fullmatch(marker) and "<|end|>" in known):
            closing = re.compile("|".join([_ENDS_A_TURN.pattern, *([re.escape(end)] if end else [])]))
        elif closers := known.intersection(_closers(marker)):
            closing = re.compile("|".join(map(re.escape, sorted(closers))))
        else:
            continue
        events = [(start, True) for start in starts] + [(match.start(), False) for match in closing.finditer(prompt)]
        still_open: list[int] = []
        for offset, opens in sorted(events):
            still_open = [*still_open, offset] if opens else still_open[:-1]
        if still_open:
            yield marker, still_open[0]


def _closers(marker: str) -> Iterator[str]:
    yield f"{marker[0]}/{marker[1:]}"
    if marker.startswith("<|"):
        yield f"<|/{marker[2:]}"
        if not marker.endswith("|>"):
            yield f"<{marker[2:-1]}|>"
    if not _OPENS_THE_TEXT.search(marker):
        yield from (marker.replace(word, opposite) for word, opposite in _OPPOSITES.items() if word in marker)


def _is_mentioned(match: re.Match[str]) -> bool:
    """As in "begin with <think> and then answer"."""
    before, after = match.string[max(match.start() - 2, 0) : match.start()], match.string[match.end() : match.end() + 1]
    return bool(re.fullmatch(r"\w |.[`'\"]", before)) and after in (" ", ".", ",", "`", "'", '"')
