"""The values of a vocabulary file beside its tokens and pipeline. One is harmless only if its reader ignores it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tokcompat.core.contract import ByToken, Contract, Spot
from tokcompat.core.fingerprints import FileKeys, KeyChanged, Named
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.verdict import Verdict
from tokcompat.formats import gguf
from tokcompat.formats.canonical.tables import splits
from tokcompat.rules import model
from tokcompat.rules.config_keys import COMPARED, KEYS, PATTERN_NAME, UNKNOWN, effect_of
from tokcompat.rules.conversion import ENCODING_CHANGED
from tokcompat.rules.framing import FRAMING_CHANGED
from tokcompat.rules.model import MODEL_CHANGED
from tokcompat.rules.roles import ROLE_CHANGED, STOP_IDS_CHANGED
from tokcompat.rules.rule import Cause, Draft, Rule, changes, data, reporting
from tokcompat.rules.stages import DECODER_CHANGED, NORMALIZER_CHANGED, PRE_TOKENIZER_CHANGED
from tokcompat.rules.templates import CHAT_TEMPLATE_CHANGED
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import Case, View

# The closed list of harmless fields, as patterns. tests/formats/test_every_field.py holds it to the real readers.
_HARMLESS = {
    # How the model was trained. Only the pieces and the compiled character map act on text.
    "SentencePiece": r"""(de)?normalizer_spec\.(name|normalization_rule_tsv) | trainer_spec\.(
        input | input_format | model_prefix | vocab_size | accept_language | self_test_sample_size | num_threads
        | (auto_)?character_coverage | (input|mining|training)_sentence_size | shuffle_input_sentence | pad_id
        | seed_sentencepiece_size | seed_sentencepieces_file | shrinking_factor | num_sub_iterations | required_chars
        | max_sentence(piece)?_length | split_by_(unicode_script|number|whitespace) | split_digits | use_all_vocab
        | allow_whitespace_only_pieces | pretokenization_delimiter | (control|user_defined)_symbols | hard_vocab_limit
        | vocabulary_output_piece_score | train_extremely_large_corpus | enable_differential_privacy
        | differential_privacy_(noise_level|clipping_threshold))""",
    "tekken.json": "version | type",
    # Keys of other namespaces, which describe the weights, and a list of the templates' names.
    "GGUF": r"(?!tokenizer\.|.*_token_ids?$).*\..* | tokenizer\.chat_templates",
    "GGUF gpt2": r"tokenizer\.ggml\.(scores | remove_extra_whitespaces | precompiled_charsmap)",
    "GGUF bert": r"tokenizer\.ggml\.(pre | scores | remove_extra_whitespaces | precompiled_charsmap)",
    "GGUF llama": r"tokenizer\.ggml\.(pre | remove_extra_whitespaces | precompiled_charsmap)",
    "GGUF t5": r"tokenizer\.ggml\.pre",
}
# Only transformers 4 reads these, so they count in a folder that it loads.
_READ_BY_V4 = {"is_control", "unused entries", "trailing whitespace", "lines that transformers 4 misreads"}


UNPROVEN_CHANGE = Rule(
    "unproven-change",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="Something differs that may matter, such as an unknown key in a config or a GGUF. No input was found "
    "that shows it, and no proof that it is harmless.",
    why="A search that finds nothing proves nothing, and what could not be checked does not pass.",
    before="tokenizer_config.json has no split_digits",
    after='it has "split_digits": true, which no known class reads',
    action="Review the change. If it is harmless, waive this finding; if not, declare it (tokcompat bump).",
)

# The rules that the table of keys names for these files.
_RULES = {
    rule.id: rule
    for rule in (
        UNPROVEN_CHANGE,
        MODEL_CHANGED,
        NORMALIZER_CHANGED,
        PRE_TOKENIZER_CHANGED,
        DECODER_CHANGED,
        FRAMING_CHANGED,
        ROLE_CHANGED,
        STOP_IDS_CHANGED,
        CHAT_TEMPLATE_CHANGED,
    )
}
# Only transformers 4 reads these, so they count in a folder that it loads.
_READ_BY_V4 = {"is_control", "unused entries", "trailing whitespace", "lines that transformers 4 misreads"}
_PREFIX = "tokenizer.ggml."
_OLDER_KEYS = {
    "prefix_token_id": "fim_pre_token_id",
    "suffix_token_id": "fim_suf_token_id",
    "middle_token_id": "fim_mid_token_id",
}


def check(case: Case) -> Iterator[Draft]:
    view = case.own
    if not view.same_format:
        # Without a name, llama.cpp splits byte-level text by a pattern of its own choosing.
        if view.new.format == "GGUF" and view.new.algorithm == "BPE" and gguf.KEY not in view.new.extras:
            rows = [KeyChanged(gguf.KEY, "stated in the file", None)]
            yield _extras_draft(view.new, rows, rows)
        return
    stated = _changed_extras(view, view.old.extras, view.new.extras)
    obeyed = _changed_extras(view, obeyed_by_reader(view.old), obeyed_by_reader(view.new))
    if stated and obeyed:
        yield _extras_draft(view.new, obeyed, stated)


def _changed_extras(view: View, old: JsonObject, new: JsonObject) -> list[KeyChanged]:
    # Other rules compare what two known names stand for.
    understood = {gguf.KEY} if all(map(gguf.has_known_pattern, (view.old, view.new))) else set()
    keys = sorted((old.keys() | new.keys()) - understood)
    return [KeyChanged(key, old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)]


def obeyed_by_reader(contract: Contract) -> dict[str, Json]:
    """The file's further keys, less those that its reader ignores or that spell out its default."""
    keys = {key: value for key, value in contract.extras.items() if not _is_harmless(contract, key)}
    if contract.format != "GGUF":
        return keys
    keys = {key.removeprefix(_PREFIX): value for key, value in keys.items()}
    for older, newer in _OLDER_KEYS.items():
        if older in keys:
            keys[newer] = keys.pop(older)
    defaults = {"pre": "default", "add_space_prefix": False, "remove_extra_whitespaces": False}
    # The default of add_sep_token goes by the pre-tokenizer's name.
    if contract.algorithm != "BPE" or gguf.has_known_pattern(contract):
        defaults["add_sep_token"] = keys["model"] == "bert"
    return {_PREFIX + key: value for key, value in keys.items() if value != defaults.get(key)}


def _extras_draft(new: Contract, obeyed: list[KeyChanged], stated: list[KeyChanged]) -> Draft:
    """The gravest of the keys that the reader obeys gives the rule and the place."""
    first_key = {effect_of(new.format, row.key): row.key for row in reversed(obeyed)}
    effect = next(each for each in (*KEYS.get(new.format, ()), UNKNOWN) if each and each in first_key)
    unproven = effect in (UNKNOWN, PATTERN_NAME)
    return Draft(
        _RULES[effect.rule],
        "Parts of the file changed whose effect tokcompat cannot work out." if effect is UNKNOWN else effect.message,
        FileKeys(stated),
        Spot(new.file, tuple(first_key[effect].split(".")) if new.file.endswith(".json") else ()),
        samples=changes(stated),
        count=len(stated),
        unproven=unproven,
        apart=not unproven,
    )


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    """The backstop behind all rules: a decoded value that differs, and that no rule compares, is a finding."""
    if any(draft.rule is ENCODING_CHANGED for draft in found):
        # The sweep has shown the change, and its fingerprint holds the files whole.
        return
    ignored = set() if case.resolved and case.old.legacy and case.new.legacy else _READ_BY_V4
    for view in _same_files(case):
        if is_retrained(view) or (view.old.algorithm != view.new.algorithm and reporting(found, Cause.MODEL)):
            continue
        yield from model.last_digits(case, view)
        old, new = unexplained(view.old), unexplained(view.new)
        names = sorted((old.keys() | new.keys()) - ignored)
        if rows := [row for name in names for row in _differences(name, old.get(name), new.get(name))]:
            yield Draft(
                UNPROVEN_CHANGE,
                f"Values in {data(view.new.file)} changed that a reader may use, and tokcompat cannot work out how.",
                Named(view.new.file, rows),
                Spot(view.new.file),
                samples=changes(rows),
                count=len(rows),
                unproven=True,
                apart=True,
            )


def _is_harmless(contract: Contract, key: str) -> bool:
    kinds = contract.format, f"{contract.format} {contract.metadata.get('tokenizer.ggml.model')}"
    return any(effect_of(kind, key) in (None, COMPARED) for kind in kinds)


def unexplained(contract: Contract) -> JsonObject:
    """The values of a file that no rule compares, less the harmless ones."""
    values = {**contract.leftovers(), "score": _marker_scores(contract)}
    return {name: value for name, value in values.items() if not _is_harmless(contract, name)}


def _marker_scores(contract: Contract) -> ByToken:
    """The scores of control and unused pieces. The score rules skip them, but BPE and transformers can reach them."""
    markers = [text for text in (*contract.added_by_text, *contract.piece_types) if text in contract.vocab]
    if contract.algorithm == "ScoredBPE":
        markers = [text for text in markers if any(splits(text, contract.vocab))]
    elif not (contract.algorithm == "Unigram" and contract.library.has_typed_pieces):
        markers = []
    return ByToken({text: contract.scores[contract.vocab[text]] for text in markers if contract.scores})


def _same_files(case: Case) -> Iterator[View]:
    """Each vocabulary file beside its own past, whether it is the main one or a companion."""
    views = [case.own]
    if not case.has_one_reader:
        before, after = ({side.own.file: side.own, **side.companions} for side in (case.old, case.new))
        names = [name for name in after if name in before and not name == case.old.own.file == case.new.own.file]
        views += [View(before[name], after[name]) for name in names]
    # A vocab.json's bytes say nothing of the merges.txt that goes with it.
    return (
        view
        for view in views
        if view.same_format and (not view.old.data or view.old.data != view.new.data or view.old.format == "vocab.json")
    )


def _differences(name: str, old: Json, new: Json) -> list[KeyChanged]:
    if not (isinstance(old, ByToken) and isinstance(new, ByToken)):
        return [KeyChanged(name, old, new)] if old != new else []
    # A token that came or went has a finding of its own.
    tokens = sorted(text for text in old.keys() & new.keys() if old[text] != new[text])
    return [KeyChanged(f"{name} of {text}", old[text], new[text]) for text in tokens]
