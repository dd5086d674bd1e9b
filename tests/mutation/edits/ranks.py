"""Rank files and tekken.json."""

import base64

from tests.mutation.edits.choices import shuffled_keys, slip_in_pattern
from tests.mutation.edits.registry import breaking, conditional, respelling
from tests.mutation.sides import ENTRY, require
from tests.mutation.spelling import aimed_at, spell

_BYTES = 256


def _rows(copy):
    return sorted((line.split() for line in copy.main.splitlines() if line), key=lambda row: int(row[1]))


def _write(copy, rows, ending="\n"):
    copy[ENTRY["ranks"]] = "".join(f"{token} {rank}{ending}" for token, rank in rows)


def _aimed(*tokens):
    return aimed_at([spell(base64.b64decode(token)) for token in tokens])


def _longer(token):
    return base64.b64encode(base64.b64decode(token) + b"qz").decode()


def _used(copy):
    config = copy.main["config"]
    return copy.main["vocab"][_BYTES : config["default_vocab_size"] - config["default_num_special_tokens"]]


@breaking("ranks")
def swap_ranks(copy):
    rows = _rows(copy)
    one, other = copy.pick_two(rows)
    one[0], other[0] = other[0], one[0]
    _write(copy, rows)
    return _aimed(one[0], other[0])


@breaking("ranks")
def remove_rank(copy):
    rows = _rows(copy)
    token, _ = rows.pop(copy.random.randrange(_BYTES, len(rows)))
    _write(copy, copy.pick([rows, [(row[0], rank) for rank, row in enumerate(rows)]]))
    return _aimed(token)


@breaking("ranks")
def replace_ranked_token(copy):
    rows = _rows(copy)
    row = copy.pick(rows[_BYTES:])
    texts, row[0] = _aimed(row[0]), _longer(row[0])
    _write(copy, rows)
    return texts


@conditional("ranks")
def append_rank(copy):
    rows = _rows(copy)
    token = _longer(copy.pick(rows[_BYTES:])[0])
    _write(copy, [*rows, (token, int(rows[-1][1]) + 1)])
    return _aimed(token)


@breaking("ranks")
def change_rank_pattern(copy):
    copy.pattern, texts = slip_in_pattern(copy, copy.pattern)
    return texts


@respelling("ranks")
def reorder_lines(copy):
    rows = _rows(copy)
    copy.random.shuffle(rows)
    _write(copy, rows, copy.pick(["\n", "\r\n"]))


@breaking("tekken")
def swap_tekken_tokens(copy):
    one, other = copy.pick_two(_used(copy))
    for key in ("token_bytes", "token_str"):
        one[key], other[key] = other[key], one[key]
    return _aimed(one["token_bytes"], other["token_bytes"])


@breaking("tekken")
def change_tekken_pattern(copy):
    config = copy.main["config"]
    config["pattern"], texts = slip_in_pattern(copy, config["pattern"])
    return texts


@breaking("tekken")
def change_declared_size(copy):
    last = _used(copy)[-1]
    copy.main["config"]["default_vocab_size"] += copy.pick([-1, 1])
    return _aimed(last["token_bytes"])


@breaking("tekken", once=True)
def reserve_another_control_token(copy):
    copy.main["config"]["default_num_special_tokens"] += 1


@breaking("tekken")
def swap_control_tokens(copy):
    one, other = copy.pick_two(copy.main.get("special_tokens", []))
    one["token_str"], other["token_str"] = other["token_str"], one["token_str"]


@conditional("tekken", once=True)
def name_control_slot(copy):
    named = require(copy.main.get("special_tokens"))
    named.append({"rank": len(named), "token_str": "[THINK]", "is_control": True})


@respelling("tekken", once=True)
def drop_unused_entries(copy):
    del copy.main["vocab"][_BYTES + len(_used(copy)) :]
    copy.main["config"]["num_vocab_tokens"] = len(copy.main["vocab"])


@respelling("tekken")
def reformat_tekken(copy):
    copy.main["config"] = shuffled_keys(copy, copy.main["config"])
    copy.pick(_used(copy))["token_str"] = "only a note for readers"
