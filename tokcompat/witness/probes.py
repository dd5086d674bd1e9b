"""Built-in texts that reach the corners of a pipeline. They are model-written."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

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

# One character of each kind that patterns tell apart.
_KINDS = (" ", "a", "A", "1", "\n", ".", "'", "s", "\t", "\r", "é", "中", "\u0301", "/", "_")
# These planes hold every assigned character outside private use.
_CODE_POINTS = (range(0xD800), range(0xE000, 0x33480), range(0xE0000, 0xE01F0))
# Ideographs, Hangul syllables and private use behave alike within each block.
_VARIED = (range(0x3400), range(0xA000, 0xAC00), range(0xF900, 0x12000), range(0x1D000, 0x1FC00))


def short_strings() -> Iterator[str]:
    """Every arrangement of up to four kinds of character."""
    return ("".join(kinds) for length in range(1, 5) for kinds in product(_KINDS, repeat=length))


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
        for start in range(0, len(codes), 32):
            yield "".join(frame.format(chr(code)) for code in codes[start : start + 32])
