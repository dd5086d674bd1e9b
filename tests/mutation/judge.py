"""Whether the real libraries treat two sides differently, and how much that matters. Nothing here asks tokcompat."""

import re
import unicodedata
from typing import NamedTuple

from tests.mutation import probes
from tests.mutation.readers import REFUSED, attempt
from tests.mutation.spelling import around, texts_of

HARMLESS, CONDITIONAL, BREAKING = range(3)
_SLOT = re.compile(r"\[unused\d+]|\[control_\d+]|<SPECIAL_\d+>")
_SAMPLED_TOKENS = 150
_SMALL = 1000


class Difference(NamedTuple):
    severity: int
    what: str
    # False for a setting, such as the padding side, that no input to a witness's four kinds of call can show.
    showable: bool = True


def judge(old_readers, new_readers, aimed):
    """The worst difference, or None if no reader shows one."""
    # A folder that lost its tokenizer.json still has transformers, which comes last.
    pairs = zip(reversed(old_readers), reversed(new_readers), strict=False)
    found = [each for old, new in pairs if old is not REFUSED for each in _differences(old, new, aimed)]
    return max(found, key=lambda each: (each.severity, each.showable), default=None)


def judge_conversion(old, faithful, new, aimed):
    """Two formats share only tokens and ordinary text, and their libraries differ by design on a few odd texts."""
    if new is REFUSED:
        return Difference(CONDITIONAL, "it does not load", showable=False)
    texts = _texts(old, aimed)
    shared = [text for text in texts if text in probes.PROSE or _encode(old, text) == _encode(faithful, text)]
    ordinary = [text for text in shared if not _holds_any(text, old.added | faithful.added)]
    found = [*_moved_tokens(old, new), *_cuts(old, new, ordinary)]
    return max(found, key=lambda each: each.severity, default=None)


def _differences(old, new, aimed):
    if new is REFUSED:
        yield Difference(CONDITIONAL, f"{old.library} does not load it", showable=False)
        return
    texts = _texts(old, aimed)
    markers = sorted(old.added | new.added, key=lambda text: (text in old.added and text in new.added, text))[:6]
    yield from _moved_tokens(old, new)
    yield from _cuts(old, new, texts + [text for marker in markers for text in around(marker)])
    for method, argument, options in _other_calls(old, new, [*aimed[:60], *probes.PROSE, *probes.ODDITIES, *markers]):
        before, after = (attempt(getattr(side, method), argument, **options) for side in (old, new))
        if before != after:
            yield Difference(CONDITIONAL, f"{old.library}: {method}({argument!r:.200}, {options})")
            break
    if hasattr(old, "settings") and old.settings() != new.settings():
        yield Difference(CONDITIONAL, f"{old.library}: {old.settings()} became {new.settings()}", showable=False)
    if hasattr(old, "overflows") and new.overflows() and not old.overflows():
        yield Difference(BREAKING, "an ID has no embedding row", showable=False)


def _texts(old, aimed):
    tokens = sorted(old.vocabulary)
    sampled = [text for token in tokens[:: len(tokens) // _SAMPLED_TOKENS + 1] for text in texts_of(token)]
    exhaustive = _brute_force(tokens) if len(tokens) < _SMALL and old.library != "transformers" else ()
    return list(dict.fromkeys([*aimed, *probes.PROSE, *probes.ODDITIES, *sampled, *exhaustive]))


def _brute_force(tokens):
    """Short strings, and every two words run together, which is where merges and scores compete."""
    words = [token.replace("Ġ", " ").replace("▁", " ").removeprefix("##") for token in tokens if len(token) > 1]
    words = [word for word in words if word.strip().isalpha()][:70]
    return [*probes.SHORT_STRINGS, *(one + other for one in words for other in words)]


def _moved_tokens(old, new):
    if old.vocabulary == new.vocabulary:
        return
    kept_ids = set(new.vocabulary.values())
    for token, id in old.vocabulary.items():
        if new.vocabulary.get(token) != id:
            renamed = token not in new.vocabulary and id in kept_ids and (token in old.added or _SLOT.fullmatch(token))
            what = f"{old.library}: {token!r} went from {id} to {new.vocabulary.get(token)}"
            yield Difference(CONDITIONAL if renamed else BREAKING, what)
    if fresh := new.vocabulary.keys() - old.vocabulary.keys():
        yield Difference(CONDITIONAL, f"{old.library}: {min(fresh)!r} is new")


def _cuts(old, new, texts):
    fresh = new.vocabulary.keys() - old.vocabulary.keys()
    fresh_ids = {new.vocabulary[token] for token in fresh}
    excused = old.added | fresh | {text for token in sorted(fresh)[:20] for text in texts_of(token) if text}
    for text in texts:
        before, after = _encode(old, text), _encode(new, text)
        if before == after:
            continue
        what = f"{old.library}: {text!r} went from {before} to {after}"[:400]
        if REFUSED in (before, after) or fresh_ids.intersection(after) or _holds_any(text, excused):
            yield Difference(CONDITIONAL, what)
        else:
            yield Difference(BREAKING, what)
            return


def _other_calls(old, new, texts):
    for text in ("", "the cat", "the cat and " * 400):
        yield "encode", text, {"add_special_tokens": True}
        yield "encode", text, {"add_special_tokens": True, "stored_lengths": True}
    if hasattr(old, "pair"):
        yield from (("pair", pair, {}) for pair in probes.PAIRS)
    sequences = [ids for text in texts if (ids := _encode(old, text)) is not REFUSED]
    sequences += [[id] for id in sorted(old.vocabulary[token] for token in old.added)[:200]]
    sequences += [ids[1:] for ids in sequences[:80]]
    yield from (("decode", ids, {"skip_special_tokens": skip}) for ids in sequences for skip in (False, True))
    if hasattr(old, "chat") and (old.tokenizer.chat_template or new.tokenizer.chat_template):
        named = {*old.template_names(), *new.template_names()} - {"default"}
        for options in ({}, *({"chat_template": name} for name in sorted(named))):
            yield from (("chat", conversation, options) for conversation in probes.CONVERSATIONS)


def _encode(reader, text):
    return attempt(reader.encode, text)


def _holds_any(text, tokens):
    folded = unicodedata.normalize("NFKC", text).lower()
    return any(token in text or token.lower() in folded for token in tokens)
