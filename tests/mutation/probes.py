"""What the judge tries on every pair, beside the texts that an edit aims at itself."""

from itertools import product

PROSE = (
    "The quick brown fox jumps over the lazy dog.",
    "the cat sat on the mat and the dog ran to the park",
    "Hello World! It's a test, isn't it? They've said we'll see; I'M SURE HE'D AGREE.",
    "Tokenization affects pharmacokinetics, antidisestablishmentarianism and internationalization alike.",
    "eBay sells NaOH to McDonald's via iPhone and XMLHttpRequest",
    "In 2024 it cost $1,234,567.89, or 12.5% more than 1000000 in 1999.",
    "x  1 and y   22\t333",
    "def add(a, b):\n    return a + b  # sum\n\n\nprint(add(1, 2))\n",
    "for (int i = 0; i < n; ++i) {\r\n\ttotal += values[i] * 0x1F;\r\n}",
    '{"name": "get_weather", "arguments": {"city": "Paris", "days": [1, 2, 3]}}',
    "SELECT id, COUNT(*) FROM users WHERE name LIKE '%son' GROUP BY id;",
    "https://example.com/a/b?q=1&r=two#top and someone@example.org",
    "# Title\n\n- one\n- two\n\n**bold**, `code` and <b>markup</b>...",
    "Le café naïve à côté de l'hôtel coûte très cher.",
    "Größere Straßen führen über die Brücke.",
    "¿Dónde está el niño? ¡Mañana!",
    "İstanbul'da ılık bir gün",
    "Tiếng Việt có nhiều dấu",
    "привет, Мир! Съешь ещё этих булок.",
    "ΟΔΥΣΣΕΥΣ και η θάλασσα",
    "你好，世界。今天天气很好",
    "こんにちは、カタカナとｶﾀｶﾅ",
    "안녕하세요 세계",
    "مرحبا بالعالم ١٢٣",
    "שלום עולם",
    "नमस्ते दुनिया",
    "สวัสดีชาวโลก",
    "😀 👍🏽 👨\u200d👩\u200d👧 🇫🇷 ❤\ufe0f",
    "cafe\u0301 and A\u030a",
    "ﬁne ＡＢＣ ① x² ½ ™",
    "“quotes” — dashes – and\u00a0spaces\u2003too…",
    "  leading and trailing  ",
    "one\n\ntwo \n three\t\tfour",
    "a , b . do n't , it 's !",
    "a" * 120,
    "-" * 40 + "=" * 33,
)
ODDITIES = ("", " ", "  ", "\n", "\t", "\r\n", "a\x00b", "a\x7fb", "a\x85b", "a\u200bb", "a\ufffdb", "▁a▁", "𐍈𐍈 𐍈")
SHORT_STRINGS = tuple("".join(each) for size in (1, 2, 3, 4) for each in product("the a1.", repeat=size))
PAIRS = (("the cat", "a dog"), ("", "the"))

_SYSTEM = {"role": "system", "content": "Be brief."}
_USER = {"role": "user", "content": " Is it <cold> in Zürich?\n"}
_ANSWER = {"role": "assistant", "content": " It is. "}
_AGAIN = {"role": "user", "content": "And now?"}
_FUNCTION = {"name": "weather", "arguments": {"city": "Zürich", "days": 2, "hourly": True, "fields": ["wind"]}}
_CALL = {"type": "function", "id": "call12345", "function": _FUNCTION}
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "name": "weather", "tool_call_id": "call12345", "content": "3 degrees"}
_PROPERTIES = {
    "city": {"type": "string", "description": "Where", "enum": ["Zürich", "Bern"]},
    "days": {"type": "integer", "description": "How long", "default": 1},
    "fields": {"type": "array", "description": "What", "items": {"type": "string"}},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["city"]}
_TOOL = {"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": _PARAMETERS}}
_PARTS = [{"type": "text", "text": " Look "}, {"type": "image"}, {"type": "video"}, {"type": "text", "text": "here"}]
_THOUGHT = {**_ANSWER, "reasoning_content": " Hm. ", "thinking": " Hm. "}
_TAGGED = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nIt is."}
_DIALOGUES = (
    [_USER],
    [_SYSTEM, _USER],
    [_USER, _ANSWER],
    [_SYSTEM, _USER, _ANSWER, _AGAIN, _ANSWER],
    [_USER, _THOUGHT, _AGAIN, _THOUGHT],
    [_USER, _TAGGED, _AGAIN, _TAGGED],
    [_USER, _CALLING],
    [_SYSTEM, _USER, _CALLING, _RESULT, _ANSWER, _AGAIN],
    [_USER, {**_CALLING, "content": "Wait.", "tool_calls": [_CALL, _CALL]}, _RESULT, _RESULT],
    [{"role": "user", "content": _PARTS}],
    [{**each, "content": [{"type": "text", "text": each["content"]}]} for each in (_SYSTEM, _USER, _ANSWER)],
    [{**_SYSTEM, "role": "developer"}, _USER],
)
_EXTRAS = (
    {},
    {"add_generation_prompt": True},
    {"add_generation_prompt": True, "tools": [_TOOL, _TOOL]},
    {"add_generation_prompt": True, "enable_thinking": False},
    {"add_generation_prompt": True, "enable_thinking": True, "documents": [{"title": "Snow", "text": "It fell."}]},
)
CONVERSATIONS = tuple({"messages": messages, **extra} for messages in _DIALOGUES for extra in _EXTRAS)
