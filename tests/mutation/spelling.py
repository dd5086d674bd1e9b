"""From tokens back to text. The byte alphabet is built here so that the judge shares no code with the analyzer."""

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
_CHARACTER = {byte: chr(byte) for byte in _PRINTABLE} | {byte: chr(256 + n) for n, byte in enumerate(_SHIFTED)}
_BYTE = {character: byte for byte, character in _CHARACTER.items()}
# Bytes that may complete a token which starts or ends inside a character.
_HEADS = (b"", b"\xc3", b"\xd0", b"\xe4", b"\xe4\xb8", b"\xf0\x9f", b"\xf0\x9f\x98")
_TAILS = (b"", b"\xa0", b"\x80", b"\xa0\xa0", b"\x98\x80", b"\x9f\x98\x80")


def spell(raw):
    return "".join(_CHARACTER[byte] for byte in raw)


def unspell(token):
    return bytes(_BYTE[character] for character in token)


def completions(raw):
    for candidate in (head + raw + tail for head in _HEADS for tail in _TAILS):
        try:
            yield candidate.decode()
        except UnicodeDecodeError:
            continue
        if candidate == raw:
            return


def texts_of(token):
    """What the token may stand for. A wrong guess about its family only costs one more text."""
    texts = [token.replace("▁", " "), token.replace("▁", " ").strip()]
    if token.startswith("##"):
        texts += [start + token[2:] for start in ("a", "q", "1", "the")]
    if all(character in _BYTE for character in token):
        texts += completions(unspell(token))
    return list(dict.fromkeys(texts))


def aimed_at(tokens, vocabulary=()):
    """The tokens alone, in company, run together, and inside the longer tokens that hold them."""
    own = [text for token in tokens for text in texts_of(token)]
    holders = [[each for each in vocabulary if token in each][:60] for token in tokens]
    texts = [form for text in own for form in (text, f" {text}", f"a{text}", f"{text}s", f"x {text} y")]
    texts += [one + other for one in own[:12] for other in own[:12]]
    return texts + [text for some in holders for token in some for text in texts_of(token)]


def around(text):
    return [form.replace("_", text) for form in ("_", "a_b", "a _ b", " _", "_ ", "__", "the_ cat", "a\n_\nb", "1_2")]
