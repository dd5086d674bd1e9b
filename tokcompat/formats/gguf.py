"""The tokenizer in a GGUF file, and what llama.cpp infers from its names, as tests/formats/test_llama_cpp.py checks.

Its real reader is llama.cpp, which keeps normalizers and patterns in code and picks them by name. Here the vocabulary
runs on tokenizers with stand-ins for those. A name whose pattern is not known is compared as data.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from functools import partial
from types import UnionType

from tokcompat.core.contract import TOKENIZERS, Added, Algorithm, ByToken, Contract, Merges, Pair, Spot, Template
from tokcompat.core.errors import BrokenFile, NoTokenizer, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.source import File
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.canonical.framing import added_bos_and_eos
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.formats.documents import check_size, reject_accidents, repeated
from tokcompat.formats.gguf_container import Metadata, read_metadata

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
_TOKENS, _TYPES, _SCORES, _MERGES = (f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "scores", "merges"))
_ALGORITHMS: dict[str, Algorithm] = {"gpt2": "BPE", "llama": "ScoredBPE", "t5": "Unigram", "bert": "WordPiece"}
# "seperator" is the format's own spelling.
_ROLE_KEYS = {
    "bos": "bos",
    "eos": "eos",
    "unk": "unknown",
    "sep": "seperator",
    "pad": "padding",
    "cls": "cls",
    "mask": "mask",
}
# llama.cpp refuses a file in which one of these has another type than uint32, bool, string or array, in that order.
_KINDS = {r"\w+_token_id": 4, r"add_\w+|remove_extra_whitespaces": 7, "model|pre": 8, "precompiled_charsmap": 9}
_FIX = "Convert the model again."


KEY = "tokenizer.ggml.pre"

_LLAMA3 = ("llama3", "llama-v3", "llama-bpe")
# llama.cpp runs these as Llama 3, though not every model of that name was trained so.
_RUN_AS_LLAMA3 = ("falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2", "jina-v5-nano")
_DIGITS_APART = stand_ins.sequence(
    "pretokenizers", {"type": "Digits", "individual_digits": True}, stand_ins.byte_level_step()
)

# The pattern of the models that are converted under each name.
_PATTERNS = {
    "qwen2": stand_ins.QWEN2,
    "tekken": stand_ins.TEKKEN,
    **dict.fromkeys(_LLAMA3, stand_ins.LLAMA3),
    **dict.fromkeys(("gpt-4o", "llama4"), stand_ins.O200K),
}
STAGES = {
    "gpt-2": stand_ins.byte_level(),
    "smollm": {**stand_ins.byte_level(), "pre_tokenizer": _DIGITS_APART},
    **{name: stand_ins.byte_level(pattern=stand_ins.with_ascii_case(each)) for name, each in _PATTERNS.items()},
}
IGNORE_MERGES = frozenset({*_LLAMA3, *_RUN_AS_LLAMA3, "tekken", "youtu"})
# Unless the file says otherwise.
ADD_BOS = frozenset({*_LLAMA3, *_RUN_AS_LLAMA3, "tekken", "gemma4", "chameleon"})
# By tokenizer.ggml.model, for the roles that the file leaves out.
DEFAULT_IDS = {
    "llama": {"unk": 0, "bos": 1, "eos": 2},
    "t5": {"pad": 0, "eos": 1, "unk": 2},
    "bert": {"pad": 0, "unk": 100, "bos": 101, "sep": 102, "mask": 103},
    "gpt2": {"bos": 11, "eos": 11},
}
_STOP_KEY = re.compile(r"tokenizer\.ggml\.(eo[stm]|fim_(pad|rep|sep))_token_id")
# llama.cpp also stops at a token that has one of these texts.
_STOP_TEXTS = """<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|return|> <|call|> <|endoftext|> <|end_of_text|>
    <end_of_turn> <end_of_utterance> <turn|> <eos> </s> <EOT> [EOT] <｜end▁of▁sentence｜>"""
# The keys that decide which tokens take in the whitespace beside them.
STRIPPING_KEYS = ("general.name", "general.architecture", KEY)


def read(file: File) -> Metadata:
    with file.open() as stream:
        head = stream.read(1024)
    if not head.startswith(b"GGUF"):
        reject_accidents(head, file.path)
    with file.open() as stream:
        metadata = read_metadata(stream, file.size, file.path)
    if _TOKENS not in metadata:
        raise NoTokenizer("The GGUF file holds no tokenizer.", f"Point to the file that has {_TOKENS}.", file.path)
    return metadata


def has_vocabulary(file: File) -> bool:
    """False for an adapter, an importance matrix or the like. Reading stops before the first token."""
    with file.open() as stream:
        return _TOKENS in read_metadata(stream, file.size, file.path, until=_TOKENS)


def out_of_reach(files: Mapping[str, File]) -> dict[str, Unavailable | None]:
    """The files whose header cannot be had, or only by downloading the weights with it."""
    found: dict[str, Unavailable | None] = {name: None for name, file in files.items() if not file.header_in_reach}
    for name, file in files.items():
        if file.remote and name not in found:
            try:
                has_vocabulary(file)
            except Unavailable as error:
                found[name] = error
    return found


def token_types(contract: Contract) -> dict[str, int]:
    """By text. Empty for a file that does not say, and for any other format."""
    types = contract.metadata.get(_TYPES)
    return {text: types[id] for text, id in contract.vocab.items()} if types else {}


def _tokenizer_keys(metadata: JsonObject) -> dict[str, Json]:
    """Without their prefix. A key that lacks its `ggml.` keeps the rest, since llama.cpp would not find it."""
    return {
        key
        if re.fullmatch(r"tokenizer\.(?!chat_template)\w+", key)
        else re.sub(r"^tokenizer\.(ggml\.)?", "", key): value
        for key, value in metadata.items()
        if key.startswith("tokenizer.")
    }


def _templates(name: str, keys: JsonObject) -> dict[str, Template]:
    return {
        key.partition(".")[2] or "default": Template(str(text), Spot(name))
        for key, text in keys.items()
        if key.partition(".")[0] == "chat_template"
    }


def load(name: str, metadata: Metadata, path: str) -> Contract:
    stated = _tokenizer_keys(metadata)
    keys = {key: value for key, value in stated.items() if not key.startswith("chat_template")}
    texts = _array(keys, "tokens", str, None, path) or []
    check_size(len(texts), 0, len(texts), path)
    unstated = {"normalizer", "pre_tokenizer", "decoder", "options", "length", "flags"}
    unstated |= set() if "token_type" in keys else {"added"}
    unstated |= set() if {"add_bos_token", "add_eos_token"} & keys.keys() else {"framing"}
    types = _array(keys, "token_type", int, len(texts), path) or [NORMAL] * len(texts)
    scores = [float(score) for score in _array(keys, "scores", int | float, len(texts), path) or ()]
    lines = _array(keys, "merges", str, None, path)
    model = str(keys.pop("model", None))
    algorithm = _ALGORITHMS.get(model, "BPE" if lines else "WordLevel")
    if algorithm == "WordPiece" and any(text.startswith("▁") for text in texts):
        texts = [_as_wordpiece(text, kind) for text, kind in zip(texts, types, strict=True)]
    # Converters fill the vocabulary up to the embedding's rows with tokens that nothing can produce.
    vocab = {text: id for id, text in enumerate(texts) if not (text == f"[PAD{id}]" and types[id] != NORMAL)}
    roles = {}
    for role, key in _ROLE_KEYS.items():
        if (id := keys.pop(f"{key}_token_id", None)) is not None:
            if not (isinstance(id, int) and 0 <= id < len(texts)):
                raise BrokenFile(f"tokenizer.ggml.{key}_token_id is {id}, which no token has.", _FIX, path)
            roles[role] = texts[id]
    unknown = next((text for text, kind in zip(texts, types, strict=True) if kind == UNKNOWN), roles.get("unk"))
    options, stages = _stand_ins(algorithm, keys, unknown or next(iter(vocab), ""), BYTE in types)
    role_ids = {role: vocab[text] for role, text in roles.items() if text in vocab}
    defaults = {role: id for role, id in DEFAULT_IDS.get(model, {}).items() if id < len(texts)}
    frame = _frame(keys, algorithm, defaults | role_ids)
    if algorithm == "BPE" and lines is None:
        raise BrokenFile("The BPE tokenizer has no tokenizer.ggml.merges.", _FIX, path)
    return Contract(
        format="GGUF",
        library=TOKENIZERS,
        file=name,
        algorithm=algorithm,
        vocab=vocab,
        token_spot=lambda _: Spot(name),
        added=tuple(
            Added(text, id, Spot(name), special=types[id] != USER_DEFINED)
            for text, id in vocab.items()
            if types[id] in (UNKNOWN, CONTROL, USER_DEFINED)
        ),
        merges=_merges(name, lines or [], path) if algorithm == "BPE" else None,
        scores=(scores or [0.0] * len(texts)) if algorithm in ("ScoredBPE", "Unigram") else None,
        piece_types={text: "UNUSED" for text, id in vocab.items() if types[id] == UNUSED},
        options=options,
        stages={**stages, "post_processor": frame},
        roles=roles,
        templates=_templates(name, stated),
        unknown=frozenset(unstated),
        extras={f"tokenizer.ggml.{key}": value for key, value in {**keys, "model": model}.items()},
        leftovers=partial(_leftovers, metadata, texts, algorithm, defaults | role_ids),
        metadata=metadata,
    )


def _leftovers(metadata: Metadata, texts: list[str], algorithm: Algorithm, ids: Mapping[str, int]) -> JsonObject:
    """`texts` are the tokens as the contract spells them, and `ids` the roles' IDs."""
    start = re.escape(f"{metadata.get('general.architecture')}.decoder_start_token_id")
    # The loader puts every other key of the tokenizer into the contract, if only among its extras.
    held = re.compile(rf"{start}|tokenizer\.(?!chat_template[^.]|chat_template\.default$).*", re.S)
    found = {key: value for key, value in metadata.items() if not held.fullmatch(key)}
    if algorithm != "BPE":
        found[_MERGES] = metadata.get(_MERGES)
    if algorithm not in ("ScoredBPE", "Unigram") and _SCORES in metadata:
        found[_SCORES] = ByToken(zip(texts, metadata[_SCORES], strict=True))
    if algorithm == "WordPiece":
        found[_TOKENS] = ByToken(zip(texts, metadata[_TOKENS], strict=True))
    for role in {"bos", "eos"} - ids.keys() if algorithm != "WordPiece" else ():
        found[f"add_{role}_token, with no ID"] = metadata.get(f"tokenizer.ggml.add_{role}_token") or None
    mistyped = (
        key
        for key, kind in metadata.kinds.items()
        for keys, expected in _KINDS.items()
        if kind != expected and re.fullmatch(rf"tokenizer\.ggml\.({keys})", key)
    )
    types = enumerate(metadata.get(_TYPES, ()))
    fillers = ByToken({texts[id]: kind for id, kind in types if kind != NORMAL and texts[id] == f"[PAD{id}]"})
    return {**found, _TYPES: fillers, "repeated tokens": repeated(texts), "keys of the wrong type": sorted(mistyped)}


def _array(keys: dict[str, Json], key: str, item: type | UnionType, length: int | None, path: str) -> list[Json] | None:
    values = keys.pop(key, None)
    if values is None:
        return None
    if not isinstance(values, list) or not all(isinstance(value, item) for value in values):
        raise BrokenFile(f"tokenizer.ggml.{key} is not an array of the right type.", _FIX, path)
    if length is not None and len(values) != length:
        raise BrokenFile(f"tokenizer.ggml.{key} has {len(values):,} items for {length:,} tokens.", _FIX, path)
    return values


def _as_wordpiece(text: str, kind: int) -> str:
    """llama.cpp marks the pieces that start a word, where WordPiece marks those that do not."""
    if kind != NORMAL or (text.startswith("[") and text.endswith("]")):
        return text
    return text[1:] if text.startswith("▁") else f"##{text}"


def _merges(name: str, lines: list[str], path: str) -> Merges:
    def parse() -> list[Pair]:
        # The first part may itself start with a space.
        cuts = [line.find(" ", 1) for line in lines]
        if -1 in cuts:
            raise BrokenFile(f"Merge {cuts.index(-1)} does not have two parts.", _FIX, path)
        return [(line[:cut], line[cut + 1 :]) for line, cut in zip(lines, cuts, strict=True)]

    return Merges("\n".join(lines).encode(), parse, lambda _: Spot(name))


def _stand_ins(
    algorithm: Algorithm, keys: dict[str, Json], unknown: str, fallback: bool
) -> tuple[stand_ins.ModelOptions, stand_ins.Stages]:
    if algorithm == "BPE":
        name = str(keys.get("pre"))
        options = {"ignore_merges": name in IGNORE_MERGES}
        return options, STAGES.get(name, stand_ins.byte_level())
    if algorithm == "WordPiece":
        return stand_ins.wordpiece_options(unknown), stand_ins.bert()
    if algorithm == "WordLevel":
        return {"unk_token": unknown}, {"pre_tokenizer": {"type": "WhitespaceSplit"}}
    prefix = bool(keys.pop("add_space_prefix", algorithm == "ScoredBPE"))
    unknowns = {"unk_token": unknown, "byte_fallback": fallback}
    if algorithm == "ScoredBPE":
        return {**unknowns, "fuse_unk": True}, stand_ins.spaces_as_marks(prefix)
    charsmap = keys.pop("precompiled_charsmap", None)
    rules = (
        base64.b64encode(bytes(byte & 0xFF for byte in charsmap)).decode()
        if isinstance(charsmap, list) and all(isinstance(byte, int) for byte in charsmap)
        else None
    )
    return unknowns, stand_ins.marked_words(rules, prefix)


def _frame(keys: dict[str, Json], algorithm: Algorithm, ids: Mapping[str, int]) -> Step:
    by_name = algorithm == "BPE" and str(keys.get("pre")) in ADD_BOS
    by_default = {
        "bos": by_name or algorithm in ("ScoredBPE", "WordPiece"),
        "eos": algorithm in ("Unigram", "WordPiece"),
    }
    if algorithm == "WordPiece" and "sep" in ids:
        # llama.cpp closes BERT's input with SEP, whichever token is EOS.
        ids = {**ids, "eos": ids["sep"]}
    return added_bos_and_eos(
        {f"add_{role}_token": keys.pop(f"add_{role}_token", default) for role, default in by_default.items()}, ids
    )


def effective_roles(contract: Contract) -> dict[str, str | None]:
    defaults = DEFAULT_IDS.get(str(contract.metadata.get("tokenizer.ggml.model")), {})
    roles = {role: contract.tokens[id] for role, id in defaults.items() if id in contract.tokens} | dict(contract.roles)
    # BOS does the work of CLS, whose own key is never read.
    return {"cls": roles.get("bos"), **roles} if contract.algorithm == "WordPiece" else roles


def comparable_roles(gguf: Contract, other: Contract) -> dict[str, str | None]:
    """The roles that a GGUF states, and those that llama.cpp supplies where they settle a comparison."""
    roles, effective = dict(gguf.roles), effective_roles(gguf)
    if other.format == "GGUF":
        return {role: text for role, text in effective.items() if other.roles.get(role, "") == text} | roles
    # Converters write an encoder's CLS and SEP as BOS and EOS.
    for role, twin in (("bos", "cls"), ("eos", "sep")):
        if other.roles.get(role) is None and roles.get(role) == other.roles.get(twin):
            roles.pop(role, None)
    # Generation stops at the default where the conversion lost EOS.
    if other.roles.get("eos") and effective.get("eos"):
        roles["eos"] = effective["eos"]
    return roles


def stated_stop_tokens(contract: Contract) -> set[str]:
    ids = (id for key, id in contract.metadata.items() if _STOP_KEY.fullmatch(key))
    return {contract.tokens.get(id, str(id)) for id in ids}


def stop_tokens(contract: Contract) -> set[str]:
    """The tokens at which llama.cpp ends generation."""
    return stated_stop_tokens(contract) | (contract.ids.keys() & _STOP_TEXTS.split())


def stripping(contract: Contract) -> dict[str, str]:
    """The flag, lstrip or rstrip, that llama.cpp gives to each token. A GGUF has no place for these flags."""
    name, architecture, pre = (str(contract.metadata.get(key, "")) for key in STRIPPING_KEYS)
    if re.search("jina-v2-(de|es|code)|mmbert", pre) or re.search("nomic-bert-moe|jina-bert-v3", architecture):
        flags = {"<mask>": "lstrip"}
    elif re.search("phi-?3", name.lower()):
        flags = {text: "rstrip" for text in contract.added_by_text if text not in ("<unk>", "<s>", "<|endoftext|>")}
    else:
        flags = {"[MASK]": "lstrip"} if "modern-bert" in name.lower() else {}
    return {text: flag for text, flag in flags.items() if text in contract.added_by_text}


def has_known_pattern(contract: Contract) -> bool:
    return contract.algorithm == "BPE" and str(contract.extras.get(KEY)) in STAGES


def as_meant(contract: Contract) -> Contract:
    """Without llama.cpp's approximation of letter case, which no choice of a name can avoid."""
    pattern = _PATTERNS.get(str(contract.extras.get(KEY)))
    return contract.edited(stages=stand_ins.byte_level(pattern=pattern)) if pattern else contract
