"""tokenizer.json: the vocabulary, merges, scores and model options."""

from tests.mutation.conversions import merge_pairs
from tests.mutation.edits.choices import change_merges, is_plain
from tests.mutation.edits.registry import breaking, conditional
from tests.mutation.sides import require
from tests.mutation.spelling import aimed_at


def tokens_of(document):
    vocab = document["model"]["vocab"]
    return list(vocab) if isinstance(vocab, dict) else [row[0] for row in vocab]


def _plain_tokens(copy):
    return [token for token in tokens_of(copy.main) if is_plain(token)]


def _scored_rows(copy):
    rows = copy.main["model"]["vocab"]
    require(isinstance(rows, list))
    return [row for row in rows if is_plain(row[0])]


def _unmerged_token(copy):
    """One that can go without leaving a merge with a missing part."""
    model = copy.main["model"]
    parts = {part for pair in merge_pairs(model) for part in pair} if "merges" in model else set()
    token = copy.pick(token for token in _plain_tokens(copy) if token not in parts)
    if "merges" in model:
        pairs = zip(model["merges"], merge_pairs(model), strict=True)
        model["merges"] = [merge for merge, pair in pairs if "".join(pair) != token]
    return token


@breaking("json", "json_lists")
def swap_ids(copy):
    vocab = copy.main["model"]["vocab"]
    tokens = copy.pick_two(_plain_tokens(copy))
    one, other = tokens if isinstance(vocab, dict) else map(tokens_of(copy.main).index, tokens)
    vocab[one], vocab[other] = vocab[other], vocab[one]
    return aimed_at(tokens)


@breaking("json")
def swap_ids_with_a_marker(copy):
    """In the model alone, so the frame, the unknown ID and the list of added tokens keep the old numbers."""
    vocab, known = copy.main["model"]["vocab"], tokens_of(copy.main)
    tokens = [copy.pick(token for token in known if not is_plain(token)), copy.pick(_plain_tokens(copy))]
    one, other = tokens if isinstance(vocab, dict) else map(known.index, tokens)
    vocab[one], vocab[other] = vocab[other], vocab[one]
    return aimed_at(tokens)


@breaking("json", "json_lists")
def remove_token(copy):
    vocab, token = copy.main["model"]["vocab"], _unmerged_token(copy)
    del vocab[token if isinstance(vocab, dict) else tokens_of(copy.main).index(token)]
    return aimed_at([token])


@breaking("json", "json_lists")
def replace_token(copy):
    vocab, token = copy.main["model"]["vocab"], _unmerged_token(copy)
    if isinstance(vocab, dict):
        vocab[f"{token}qz"] = vocab.pop(token)
    else:
        vocab[tokens_of(copy.main).index(token)][0] += "qz"
    return aimed_at([token, f"{token}qz"])


@breaking("json", "json_lists")
def insert_token(copy):
    vocab = copy.main["model"]["vocab"]
    place = copy.random.randrange(len(vocab))
    if isinstance(vocab, dict):
        vocab.update({token: id + 1 for token, id in vocab.items() if id >= place}, qzq=place)
    else:
        vocab.insert(place, ["qzq", -9.0])
    return ["qzq"]


@conditional("json")
def append_ordinary_token(copy):
    # In a folder the other files would then disagree, which is worse.
    require(copy.side.format == "json")
    model, known = copy.main["model"], set(tokens_of(copy.main))
    parts = copy.pick_two(
        [token for token in _plain_tokens(copy) if token.isascii() and token.islower() and token.isalpha()]
    )
    token = "".join(parts)
    require(token not in known)
    if isinstance(model["vocab"], list):
        model["vocab"].append([token, -9.5])
    else:
        model["vocab"][token] = max(model["vocab"].values()) + 1
    if "merges" in model:
        model["merges"].append(" ".join(parts) if isinstance(model["merges"][0], str) else parts)
    return aimed_at([token])


@conditional("json")
def rename_reserved_slot(copy):
    require(copy.side.format == "json")
    vocab = copy.main["model"]["vocab"]
    slot = copy.pick(token for token in tokens_of(copy.main) if token.startswith("[unused"))
    vocab["[ENTITY]"] = vocab.pop(slot)
    return ["[ENTITY]"]


def _merge_edit(copy, how):
    return change_merges(copy, copy.main["model"].get("merges"), how, copy.main["model"]["vocab"])


@breaking("json", "json_lists")
def drop_merge(copy):
    return _merge_edit(copy, "drop")


@breaking("json", "json_lists")
def move_merge(copy):
    return _merge_edit(copy, "move")


@breaking("json", "json_lists")
def swap_adjacent_merges(copy):
    return _merge_edit(copy, "nudge")


@breaking("json", "json_lists")
def repeat_merge(copy):
    return _merge_edit(copy, "repeat")


@breaking("json", "json_lists")
def build_token_another_way(copy):
    model = copy.main["model"]
    vocab, pairs = model["vocab"], require("merges" in model and merge_pairs(model))
    known = set(pairs)
    cuts = ((token[:cut], token[cut:]) for token in map("".join, pairs[:5000]) for cut in range(1, len(token)))
    pair = copy.pick(pair for pair in cuts if pair[0] in vocab and pair[1] in vocab and pair not in known)
    merge = " ".join(pair) if isinstance(model["merges"][0], str) else list(pair)
    model["merges"].insert(copy.pick([0, len(pairs)]), merge)
    return aimed_at(["".join(pair)], vocab)


@breaking("json")
def change_score(copy):
    row = copy.pick(_scored_rows(copy))
    row[1] += copy.pick([-12, -3, 3])
    return aimed_at([row[0]], tokens_of(copy.main))


@breaking("json")
def nudge_score(copy):
    row = copy.pick(_scored_rows(copy))
    row[1] += copy.pick([-0.3, -0.02, 0.02, 0.3])
    return aimed_at([row[0]], tokens_of(copy.main))


@breaking("json")
def shift_every_score(copy):
    """Harmless at first sight, but it favours cuts into fewer or more pieces."""
    shift = copy.pick([-2, 0.5])
    for row in _scored_rows(copy):
        row[1] += shift


@breaking("json")
def flip_model_flag(copy):
    model = copy.main["model"]
    flags = (
        ["ignore_merges", "byte_fallback", "fuse_unk"] if "merges" in model else ["byte_fallback"] * ("unk_id" in model)
    )
    flag = copy.pick(flags)
    model[flag] = not model.get(flag)
    return [text for token in tokens_of(copy.main)[-400:] for text in aimed_at([token])[:6]]


@breaking("json")
def change_unknown_token(copy):
    model, token = copy.main["model"], copy.pick(_plain_tokens(copy))
    if "unk_id" in model:
        model["unk_id"] = tokens_of(copy.main).index(token)
    else:
        model["unk_token"] = token


@breaking("json")
def change_word_limit(copy):
    model = copy.main["model"]
    require("max_input_chars_per_word" in model)
    model["max_input_chars_per_word"] = copy.pick([20, 99, 101, 200])
    return ["a" * size for size in (21, 100, 101)]


@breaking("json", once=True)
def change_subword_prefix(copy):
    require(copy.main["model"].get("continuing_subword_prefix"))
    copy.main["model"]["continuing_subword_prefix"] = "@@"


@breaking("json", once=True)
def add_word_suffix(copy):
    require("merges" in copy.main["model"])
    copy.main["model"]["end_of_word_suffix"] = "</w>"
