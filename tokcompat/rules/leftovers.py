"""The backstop behind the rules: a decoded value that differs, and that no rule compares, is a finding."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tokcompat.core.contract import ByToken, Contract, Spot
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats.canonical.tables import splits
from tokcompat.rules import scores
from tokcompat.rules.evidence import KeyChanged, Named
from tokcompat.rules.observed import ENCODING_CHANGED
from tokcompat.rules.rule import UNPROVEN_CHANGE, Cause, Draft, changes, data, reporting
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


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    if any(draft.rule is ENCODING_CHANGED for draft in found):
        # The sweep has shown the change, and its fingerprint holds the files whole.
        return
    ignored = set() if case.resolved and case.old.legacy and case.new.legacy else _READ_BY_V4
    for view in _same_files(case):
        if is_retrained(view) or (view.old.algorithm != view.new.algorithm and reporting(found, Cause.MODEL)):
            continue
        yield from scores.last_digits(case, view)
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


def is_harmless(contract: Contract, name: str) -> bool:
    kinds = contract.format, f"{contract.format} {contract.metadata.get('tokenizer.ggml.model')}"
    return any(re.fullmatch(_HARMLESS[kind], name, re.X | re.S) for kind in kinds if kind in _HARMLESS)


def unexplained(contract: Contract) -> JsonObject:
    """The values of a file that no rule compares, less the harmless ones."""
    values = {**contract.leftovers(), "score": _marker_scores(contract)}
    return {name: value for name, value in values.items() if not is_harmless(contract, name)}


def _marker_scores(contract: Contract) -> ByToken:
    """The score rules pass over control and unused pieces, which BPE can still merge to and transformers can match."""
    markers = [text for text in (*contract.added_by_text, *contract.piece_types) if text in contract.vocab]
    if contract.algorithm == "ScoredBPE":
        markers = [text for text in markers if any(splits(text, contract.vocab))]
    elif not (contract.algorithm == "Unigram" and contract.library.has_typed_pieces):
        markers = []
    return ByToken({text: contract.scores[contract.vocab[text]] for text in markers if contract.scores})


def _same_files(case: Case) -> Iterator[View]:
    """Each vocabulary file beside its own past, whether it is the main one or a companion."""
    views = [case.own]
    if not case.is_judged_alone:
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
