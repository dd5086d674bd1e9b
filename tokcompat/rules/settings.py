"""The tokenizer's class, and everything that no other rule understands, compared as data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcompat.core.contract import Bundle, Spot
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.formats.side_files import MODEL_CONFIG, TOKEN_LISTS, text_of
from tokcompat.rules import length
from tokcompat.rules.evidence import Changed, KeyChanged
from tokcompat.rules.rule import UNPROVEN_CHANGE, Cause, Draft, Rule, changes, data
from tokcompat.runtimes.builtin import classes
from tokcompat.runtimes.builtin.recipes import recipe_for
from tokcompat.runtimes.case import Case

CLASS_CHANGED = Rule(
    "class-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="The folder is loaded with another tokenizer class, processor or sentence-transformers module.",
    why="The class brings its own defaults and, in transformers 5, its own pipeline.",
    before='"tokenizer_class": "PreTrainedTokenizerFast"',
    after='"tokenizer_class": "LlamaTokenizer"',
    action="Restore tokenizer_class, or check the code that loads the folder and declare it (tokcompat bump).",
    reports=Cause.CLASS,
    folds_into=Cause.RETRAINING,
)

_READ_BY_OTHER_RULES = {
    "tokenizer_class",
    "added_tokens_decoder",
    "chat_template",
    "model_input_names",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
    "model_specific_special_tokens",
    *("from_slow", "errors", "processor_class"),
    *TOKEN_LISTS,
    *length.SETTINGS,
}
# Where a tokenizer was saved from and how it was last called, and settings of the processor around it.
_NOTES = {
    *("name_or_path", "_name_or_path", "_commit_hash", "backend", "is_local", "local_files_only"),
    *("transformers_version", "vocab_size", "use_fast", "is_fast"),
    *("special_tokens_map_file", "full_tokenizer_file"),
    *("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id"),
    *("return_attention_mask", "do_normalize", "use_default_system_prompt"),
}
# The classes whose pipeline is known either obey these, which then shows in it, or ignore them.
_PIPELINE_SETTINGS = {
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "legacy", "trim_offsets"),
    *("add_bos_token", "add_eos_token", "extra_ids", "language", "task", "predict_timestamps", "target_lang"),
    "unk_id",
}
_OF_RESPONSES = {"response_schema", "response_template"}
# Whatever the class, these leave alone how a text is cut.
_AROUND_THE_TEXT = {
    *("add_bos_token", "add_eos_token", "trim_offsets", "language", "task", "predict_timestamps"),
    *("src_lang", "tgt_lang", "legacy_behaviour", "spaces_between_special_tokens"),
    *_OF_RESPONSES,
}
# transformers follows these paths, even out of the folder. tokcompat does not.
_PATHS = ("tokenizer_file", "vocab_file", "merges_file", "fast_tokenizer_files")
# Defaults of transformers 4's slow classes, which it writes out on saving.
_SLOW_DEFAULTS = {
    "do_basic_tokenize": True,
    "spaces_between_special_tokens": False,
    "legacy": True,
    "add_bos_token": False,
    "add_eos_token": False,
}


def check(case: Case) -> Iterator[Draft]:
    if case.resolved:
        # A runtime that judges alone shows all that a class does.
        yield from () if case.is_judged_alone else _tokenizer_class(case)
        yield from _unknown_settings(case)


def may_change_text(case: Case) -> bool:
    """Whether a setting changed that no rule understands, and that a class could obey."""
    keys = {row.key for rows in _unknown_rows(case) for row in rows}
    return not keys <= _OF_RESPONSES


def is_alike_in_any_class(key: str) -> bool:
    return key in _NOTES or key in (*length.SETTINGS, "chat_template", "processor_class")


def has_known_pipeline(bundle: Bundle) -> bool:
    if bundle.effective.run_by:
        return True
    generic = bundle.tokenizer_class == classes.GENERIC and classes.in_v4(bundle.side_files) in (
        classes.GENERIC,
        "LlamaTokenizer",
        "GPT2Tokenizer",
    )
    known = recipe_for(bundle.tokenizer_class, bundle.own) or (
        generic and bundle.own.format.startswith("tokenizer.json")
    )
    return bool(known) and not classes.has_custom_code(bundle.side_files)


def unmodelled(bundle: Bundle) -> dict[str, Json]:
    """The class, and each setting whose effect does not show in the bundle's contracts."""
    modelled = has_known_pipeline(bundle)
    understood = _READ_BY_OTHER_RULES | _NOTES | (_PIPELINE_SETTINGS if modelled else set())
    unset = replace(bundle, settings={})
    found = {
        key: stated.value
        for key, stated in bundle.settings.items()
        if key not in understood
        and _effective(bundle, key) != _effective(unset, key)
        and not (key in _PATHS and _stays_in_folder(bundle, key, stated.value))
        and not (key.endswith("_token") and (stated.value is None or text_of(stated.value) is not None))
    }
    older = None if modelled else classes.in_v4(bundle.side_files)
    return found | {"tokenizer_class": [bundle.tokenizer_class or classes.GENERIC, older or classes.GENERIC]}


def _tokenizer_class(case: Case) -> Iterator[Draft]:
    old, new = case.old.tokenizer_class, case.new.tokenizer_class
    # Saving writes out the class that was in effect, which changes nothing.
    if old == new and classes.declared(case.new.side_files) != new:
        old, new = classes.in_v4(case.old.side_files), classes.in_v4(case.new.side_files)
    if old != new:
        by_model = "tokenizer_class" not in case.new.settings and MODEL_CONFIG in case.new.side_files
        spot = Spot(MODEL_CONFIG, ("model_type",)) if by_model else case.setting_spot("tokenizer_class")
        message = (
            f"transformers loads the folder as {data(new)}, not {data(old)}, with that class's defaults and pipeline."
        )
        yield Draft(CLASS_CHANGED, message, Changed(old, new), spot)


def _unknown_settings(case: Case) -> Iterator[Draft]:
    modelled = has_known_pipeline(case.old) and has_known_pipeline(case.new)
    changed, nulled = _unknown_rows(case)
    if changed:
        yield _unproven_settings(case, changed, modelled)
    if nulled:
        yield replace(_unproven_settings(case, nulled, modelled), apart=True)


def _unknown_rows(case: Case) -> tuple[list[KeyChanged], list[KeyChanged]]:
    understood = _READ_BY_OTHER_RULES | _NOTES
    for side in (case.old, case.new):
        understood |= side.shown_settings | side.unread_settings
    modelled = has_known_pipeline(case.old) and has_known_pipeline(case.new)
    if modelled:
        understood = understood | _PIPELINE_SETTINGS
    rows = [
        KeyChanged(key, old, new)
        for key, old, new in case.changed_settings(
            sorted((case.old.settings.keys() | case.new.settings.keys()) - understood)
        )
        if _effective(case.old, key) != _effective(case.new, key)
        and not (key in _PATHS and _stays_in_folder(case.new, key, new))
        and not (key.endswith("_token") and all(value is None or text_of(value) is not None for value in (old, new)))
    ]
    return rows, [] if modelled else _nulled_defaults(case, understood)


def _nulled_defaults(case: Case, understood: set[str]) -> list[KeyChanged]:
    """An explicit null is not the same as no key, where the class's default is something else."""
    defaults = classes.defaults(case.new.tokenizer_class)
    keys = sorted((case.old.settings.keys() ^ case.new.settings.keys()) - understood)
    return [
        KeyChanged(key, _effective(case.old, key), _effective(case.new, key))
        for key in keys
        if defaults.get(key) and not key.endswith("_token") and not case.changed_settings([key])
    ]


def _unproven_settings(case: Case, rows: list[KeyChanged], modelled: bool) -> Draft:
    keys = {key for key, _, _ in rows}
    may_recut = "fix_mistral_regex" in keys or (not modelled and not keys <= _AROUND_THE_TEXT)
    ending = ", and they could cut text differently." if may_recut else "."
    return Draft(
        UNPROVEN_CHANGE,
        f"Settings changed whose effect tokcompat cannot work out{ending}",
        rows,
        case.setting_spot(rows[0][0]),
        samples=changes(rows),
        count=len(rows),
        unproven=True,
        at_worst=Verdict.INCOMPATIBLE if may_recut else None,
    )


def _stays_in_folder(bundle: Bundle, key: str, value: Json) -> bool:
    """Whether a path names nothing, or only files that were compared."""
    if key == "fast_tokenizer_files" and isinstance(value, list):
        return all(str(name) in (bundle.own.file, *bundle.companions) for name in value)
    return (
        value is None
        or value in (bundle.own.file, "merges.txt")
        or (key == "vocab_file" and str(value) in bundle.companions)
    )


def _effective(bundle: Bundle, key: str) -> Json:
    # Converting a SentencePiece model writes its unknown piece's ID into the config.
    defaults = {**_SLOW_DEFAULTS, "unk_id": bundle.own.role_ids.get("unk"), **classes.defaults(bundle.tokenizer_class)}
    value = bundle.settings[key].value if key in bundle.settings else defaults.get(key)
    return None if value in ({}, []) else value
