"""Texts to try: built-in, model-written probes, and texts that reach a token or a changed stage."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, product

from tokcompat.core.batching import batches
from tokcompat.core.contract import Contract
from tokcompat.core.json_types import Json
from tokcompat.formats import corpus
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.formats.canonical.spelling import piece_reader
from tokcompat.runtimes.case import Case, View

PROBES = (
    # Plain text, case and spacing
    "Hello world",
    "The quick brown fox jumps over the lazy dog.",
    "",
    " ",
    " leading",
    "trailing ",
    "two  spaces,   three and    four",
    "tab\tand\t\ttabs \t mixed",
    "line\nbreak\n\nparagraph\n\n\n end\n",
    "windows\r\nline\rends \n x",
    "no\u00a0break\u2003em\u3000ideographic\u2028line\u2029paragraph\x0bvertical\x0cfeed",
    "UPPER lower Title camelCase PascalCase snake_case SCREAMING_SNAKE eBay NaOH iPhone",
    "don't I'm we're they've she'll he'd it's DON'T I'M We'Re o'clock ‘curly’ it’s",
    "a , b . c ? d ! e ' f do n't I 'm it 's we 've you 're",
    "IT ' S A . B , DO N'T",
    "wait... what?! (yes) [no] {maybe} \"quoted\" 'single' «guillemets» — dash – range",
    # Digits
    "x  1",
    "1 12 123 1234 12345 123456 1234567 0007",
    "3.14159 -42 +7 1,000,000.50 6.02e23 0xFF 1st 2nd 50% $9.99 €5 10:30 2024-01-31 v1.2.3",
    "٠١٢٣ ०१२३ １２３ ½ ² Ⅷ ①",
    # Code and addresses
    "def f(x):\n    if x >= 10:\n\treturn {'a': [1, 2]}  # done\n",
    "for (int i = 0; i < n; ++i) { a[i] <<= 2; } // ok\n/* c */ x->y::z != w && v",
    '{"key": "value", "n": null, "list": [true, false]}',
    '<div class="a">&amp; text</div><br/>\n<!-- c -->',
    "https://example.com/a/b?x=1&y=%20z#top user@example.org C:\\dir\\file.txt /usr/bin/\n/env",
    "# Title\n\n* item\n- [ ] task\n```py\n---\n====\n____ ## ##ing @@ </w> _x_ |a|b|",
    # Scripts
    "Café naïve façade über Straße Ångström İstanbul ıi Œuvre São Tomé Łódź Tiếng Việt",
    "Привет, мир! Ёжик й Україна",
    "Γειά σου ΚΟΣΜΟΣ κόσμος",
    "你好，世界。繁體字 mixed中文text",
    "こんにちは、カタカナ ガギグ ｶﾞｷﾞ 日本語",
    "안녕하세요 세계 \u1112\u1161\u11ab",
    "مرحبا بالعالم مُحَمَّد ﷺ",
    "שלום עולם שָׁלוֹם \u200fabc\u200e \u202eright to left\u202c",
    "नमस्ते दुनिया क्षि ক্ষমা தமிழ் తెలుగు",
    "สวัสดีชาวโลก น้ำ ສະບາຍດີ မင်္ဂလာပါ",
    "ሰላም გამარჯობა Բարեւ ᏣᎳᎩ ᚠᚢᚦ 𐍈 𠜎",
    # Combining marks and compatibility forms
    "cafe\u0301 A\u030a n\u0303 o\u0323\u0302 o\u0302\u0323 \u0301alone",
    "ﬁne ﬂow Ｆｕｌｌ ™ ℃ ㎏ ㈱ … \u212b \u2126 𝐛𝐨𝐥𝐝 ǅ ſ",
    # Emoji, and characters that hide
    "😀 👍🏽 👨\u200d👩\u200d👧 🇯🇵 ❤\ufe0f 1\ufe0f\u20e3 ok😀ok",
    "zero\u200bwidth\u200cnon\u200djoiner\u2060word\ufeffmark soft\u00adhyphen",
    "nul\0bell\x07escape\x1b[0m delete\x7f separator\x1f",
    "next\x85line",
    "replacement\ufffd private\ue000\U000f0000 unassigned\U000e0080\U000e0080",
    # A vocabulary's own marks, met as text
    "▁mark ▁▁ a▁b",
    "Ġ Ċ <0x41>",
    # Length
    "a" * 300,
    "supercalifragilisticexpialidocious" * 2,
    "9" * 40 + " " * 70 + "=" * 70 + "\n" * 20 + "x",
    "All work and no play makes a long input. " * 150,
)
PAIR = ("a", "b")

# One character of each kind that patterns tell apart.
_KINDS = (" ", "a", "A", "1", "\n", ".", "'", "s", "\t", "\r", "é", "中", "\u0301", "/", "_")
# These planes hold every assigned character outside private use.
_CODE_POINTS = (range(0xD800), range(0xE000, 0x33480), range(0xE0000, 0xE01F0))
# Ideographs, Hangul syllables and private use behave alike within each block.
_VARIED = (range(0x3400), range(0xA000, 0xAC00), range(0xF900, 0x12000), range(0x1D000, 0x1FC00))


# A piece from the inside of a word needs something before it that it will not merge with.
_BEFORE = ("a", "x", "q", "1", "=", "中", "ж", "the", " ", "\n", "Z", "ʔ")
_AFTER = ("q", "x", "s", "1", "=", "中", "ж", " a", "\n", "Z")
_LEADS = {
    1: (b"\xc3", b"\xd0", b"\xe4\xb8", b"\xe0\xa4", b"\xe2\x80", b"\xf0\x9f\x98"),
    2: (b"\xe4", b"\xe2", b"\xe3", b"\xec", b"\xe0", b"\xf0\x9f"),
    3: (b"\xf0", b"\xf3"),
}
_SWEPT_TOKENS = 300_000
_CORPUS_TEXTS, _CORPUS_TEXT_LENGTH = 2000, 2000
_CHARSMAP_RULES = 400_000


def short_strings(lengths: Iterable[int] = range(1, 5)) -> Iterator[str]:
    """Every arrangement of a few kinds of character."""
    return ("".join(kinds) for length in lengths for kinds in product(_KINDS, repeat=length))


def every_character() -> Iterator[str]:
    return _chunks(_CODE_POINTS, "{0} ")


def varied_characters() -> Iterator[str]:
    return _chunks(_VARIED, "{0} ")


def characters_in_context() -> Iterator[str]:
    return _chunks(_VARIED, "e{0}s {0}{0}1{0}.")


def around(token: str) -> list[str]:
    """Texts in which an added token's flags show."""
    wide = "".join(chr(ord(each) + 0xFEE0) if "!" <= each <= "~" else each for each in token)
    frames = (
        "{0}",
        "a {0} b",
        "a{0}b",
        "a {0}",
        "{0} b",
        "a\n{0}\nb",
        "a  {0}  b",
        "{0}{0}",
        "{0} {0}",
        " {0}",
        "1{0}.",
        "{0}\xa0\u0301a",
    )
    spellings = dict.fromkeys(
        (token, token.lower(), token.upper(), wide, f"{token[:1]}\u200b\0{token[1:]}", f"{token}\u0301")
    )
    return [frame.format(spelling) for spelling in spellings for frame in frames]


def _chunks(ranges: tuple[range, ...], frame: str) -> Iterator[str]:
    for codes in ranges:
        yield from ("".join(frame.format(chr(code)) for code in chunk) for chunk in batches(codes, 32))


def reaching(contract: Contract, tokens: Iterable[str]) -> Iterator[str]:
    """Texts whose encoding may use one of these tokens, the plainest first."""
    read = piece_reader(contract)
    cores = [list(islice(as_text(read(token)), 12)) for token in tokens]
    yield from (texts[0] for texts in cores if texts)
    for core in chain.from_iterable(cores):
        yield from in_context(core)


def in_context(core: str) -> Iterator[str]:
    yield core
    yield core.removeprefix(" ")
    yield from (before + core for before in _BEFORE)
    yield from (core + after for after in _AFTER)
    yield from (before + core + after for before, after in zip(_BEFORE, _AFTER, strict=False))
    yield core + core
    yield core + core[-1:]


def as_text(data: bytes) -> Iterator[str]:
    """The bytes as text. Where they start or end inside a character: ways to complete it."""
    with suppress(UnicodeDecodeError):
        yield data.decode()
        return
    stray = len(data) - len(data.lstrip(bytes(range(0x80, 0xC0))))
    tails = (b"", *(first + b"\x80" * more for more in range(3) for first in (b"\xa0", b"\x80", b"\x90", b"\xb8")))
    for lead, tail in product(_LEADS.get(stray, (b"",)), tails):
        with suppress(UnicodeDecodeError):
            yield (lead + data + tail).decode()


def vocabulary(contract: Contract) -> Iterator[str]:
    """Each ordinary token as text. A moved boundary changes IDs only if some token lies across it."""
    read = piece_reader(contract)
    for token in islice(contract.vocab, _SWEPT_TOKENS):
        if token not in contract.added_by_text:
            yield from as_text(read(token))


def for_steps(old: list[Step], new: list[Step]) -> Iterator[str]:
    """Texts made of the literals, counts and character maps in the steps that only one side has."""
    changed = [step for step in (*old, *new) if step not in old or step not in new]
    strings = [
        value
        for step in changed
        for key, value in _leaves(step)
        if key not in ("type", "behavior", "precompiled_charsmap")
    ]
    words = [_literals(value) for value in strings if isinstance(value, str)]
    shared = set.intersection(*map(set, words)) if len(words) > 1 else set()
    for literal in islice(sorted(dict.fromkeys(chain.from_iterable(words)), key=shared.__contains__), 400):
        yield from in_context(literal)
        yield from (f"it{literal}", f"IT{literal.upper()}", f"it{literal.upper()}s", f"a {literal} b", f"{literal}e")
    counts = {int(digits) for value in strings for digits in re.findall(r"\d{1,4}", str(value))}
    for count, character in product(sorted(counts)[:40], " \n1aA.=中"):
        yield from (character * (count + more) + "x" * end for more in (0, 1, count) for end in (0, 1))
    maps = [_charsmap_rules(step.get("precompiled_charsmap")) for step in changed if step["type"] == "Precompiled"]
    rules = maps[0] ^ maps[1] if len(maps) == 2 else set().union(*maps)
    yield from (source.decode(errors="ignore") for source, _ in sorted(rules))


def common(case: Case, view: View) -> Iterator[str]:
    """The built-in probes, text around some special tokens, and the start of the user's corpus."""
    yield from PROBES
    shared = (token for token in view.old.added if token.text in view.new.added_by_text)
    yield from (text for token in islice(shared, 8) for text in around(token.text)[:11])
    files = (corpus.records(file, case.options.corpus_field) for file in case.options.corpus)
    for record in islice(chain.from_iterable(files), _CORPUS_TEXTS):
        yield record.as_text()[:_CORPUS_TEXT_LENGTH]


def everything(contract: Contract) -> Iterator[str]:
    """Every character, token and short string, cheapest first, for when no likelier text shows a change."""
    return chain(every_character(), vocabulary(contract), short_strings(), characters_in_context())


def _leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves(child, name)
    else:
        yield key, value


def _literals(pattern: str) -> list[str]:
    """Texts that a pattern may match: the pattern itself, a rough reading of each alternative, and each character."""
    escapes = {"n": "\n", "r": "\r", "t": "\t", "s": " ", "d": "1", "w": "a", "b": "", "S": "a"}
    plain = re.sub(r"\\(?:x\{(\w{1,6})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))", _code_point, pattern)
    plain = re.sub(r"\\p\{(N?)(?:L(u))?[^}]*\}", lambda match: "1" if match[1] else "A" if match[2] else "a", plain)
    plain = re.sub(r"\(\?(?:[a-z]*[:)]|<?[=!]|>)|\{[\d,]*\}", "", plain)
    alternatives = [re.sub(r"\[(?!\^)(\\?.)[^\]]*\]", r"\1", part) for part in re.split(r"(?<!\\)\|", plain)]
    readings = [
        re.sub(r"\\(.)|[()?*+^$]", lambda match: escapes.get(match[1], match[1] or ""), part) for part in alternatives
    ]
    return [text for text in dict.fromkeys([pattern, *readings, *re.findall(r"\w{2,}", plain), *plain]) if text]


def _code_point(match: re.Match[str]) -> str:
    with suppress(ValueError):
        return chr(int(next(filter(None, match.groups())), 16)).encode().decode()
    return ""


def _charsmap_rules(encoded: Json) -> set[tuple[bytes, bytes]]:
    """The rewrites in a SentencePiece character map, which is a double-array trie followed by its replacements."""
    rules: set[tuple[bytes, bytes]] = set()
    with suppress(ValueError, TypeError, IndexError, struct.error):
        blob = base64.b64decode(encoded)
        size = int.from_bytes(blob[:4], "little")
        units, replacements = struct.unpack_from(f"<{size // 4}I", blob, 4), blob[4 + size :]
        children: dict[int, list[tuple[int, int]]] = {}
        for index, unit in enumerate(units):
            if unit < 1 << 31 and (label := unit & 0xFF):
                children.setdefault(index ^ label, []).append((label, index))
        pending = [(b"", 0)]
        for _ in range(_CHARSMAP_RULES):
            source, index = pending.pop()
            base = index ^ (units[index] >> 10 << ((units[index] & 0x200) >> 6))
            if units[index] & 0x100:
                start = units[base] & 0x7FFFFFFF
                rules.add((source, replacements[start : replacements.index(0, start)]))
            pending += [(source + bytes([label]), child) for label, child in children.get(base, ()) if len(source) < 32]
    return rules
