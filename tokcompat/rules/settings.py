"""The tokenizer's class, the files that it looks for, and the keys of the configs around it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from tokcompat.core.contract import GENERIC_CLASS, Bundle, Spot
from tokcompat.core.fingerprints import Changed, KeyChanged, Named
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.formats.inventory import is_conventional
from tokcompat.formats.side_files import MODEL_CONFIG, TOKEN_LISTS, text_of
from tokcompat.rules import framing
from tokcompat.rules.rule import UNPROVEN_CHANGE, Cause, Draft, Rule, changes, data, table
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
FILE_RENAMED = Rule(
    "file-renamed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A folder with configs keeps its vocabulary under a name that transformers does not look for.",
    why="Loading the folder fails, or silently gives a tokenizer with no vocabulary.",
    before="tokenizer.json stands beside tokenizer_config.json",
    after="it is called chat.json",
    action="Restore the file's name, or point every reader at the new one and declare it (tokcompat bump).",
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
    *framing.LENGTH_SETTINGS,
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
        yield from () if case.has_one_reader else _tokenizer_class(case)
        yield from _unknown_settings(case)
    yield from _files(case)


def may_change_text(case: Case) -> bool:
    """Whether a setting changed that no rule understands, and that a class could obey."""
    keys = {row.key for rows in _unknown_rows(case) for row in rows}
    return not keys <= _OF_RESPONSES


def is_alike_in_any_class(key: str) -> bool:
    return key in _NOTES or key in (*framing.LENGTH_SETTINGS, "chat_template", "processor_class")


def unmodelled(bundle: Bundle) -> dict[str, Json]:
    """The class, and each setting whose effect does not show in the bundle's contracts."""
    modelled = bundle.has_known_pipeline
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
    older = None if modelled else bundle.loader.name_in_v4
    return found | {"tokenizer_class": [bundle.tokenizer_class or GENERIC_CLASS, older or GENERIC_CLASS]}


def _tokenizer_class(case: Case) -> Iterator[Draft]:
    old, new = case.old.tokenizer_class, case.new.tokenizer_class
    # Saving writes out the class that was in effect, which changes nothing.
    if old == new and case.new.loader.declared != new:
        old, new = case.old.loader.name_in_v4, case.new.loader.name_in_v4
    if old != new:
        by_model = "tokenizer_class" not in case.new.settings and MODEL_CONFIG in case.new.side_files
        spot = Spot(MODEL_CONFIG, ("model_type",)) if by_model else case.setting_spot("tokenizer_class")
        message = (
            f"transformers loads the folder as {data(new)}, not {data(old)}, with that class's defaults and pipeline."
        )
        yield Draft(CLASS_CHANGED, message, Changed(old, new), spot)


def _unknown_settings(case: Case) -> Iterator[Draft]:
    modelled = case.old.has_known_pipeline and case.new.has_known_pipeline
    changed, nulled = _unknown_rows(case)
    if changed:
        yield _unproven_settings(case, changed, modelled)
    if nulled:
        yield replace(_unproven_settings(case, nulled, modelled), apart=True)


def _unknown_rows(case: Case) -> tuple[list[KeyChanged], list[KeyChanged]]:
    understood = _READ_BY_OTHER_RULES | _NOTES
    for side in (case.old, case.new):
        understood |= side.shown_settings | side.unread_settings
    modelled = case.old.has_known_pipeline and case.new.has_known_pipeline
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
    defaults = case.new.loader.defaults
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
    defaults = {**_SLOW_DEFAULTS, "unk_id": bundle.own.role_ids.get("unk"), **bundle.loader.defaults}
    value = bundle.settings[key].value if key in bundle.settings else defaults.get(key)
    return None if value in ({}, []) else value


def _files(case: Case) -> Iterator[Draft]:
    if case.resolved and not case.has_one_reader:
        yield from _renamed_file(case)
        yield from _missing_files(case)
        yield from _decoys(case)
    if case.old.source.only is None and case.new.source.only is None and not _is_swept(case):
        yield from _opaque_files(case)


def _is_swept(case: Case) -> bool:
    """A class in Python alone reads its own files, and a sweep of the real one shows what it makes of them."""
    view = case.resolved
    is_custom = any(side.loader.is_custom for side in (case.old, case.new))
    return bool(
        view
        and view.old.shows_unstated
        and view.new.shows_unstated
        and not view.states("pre_tokenizer")
        and not is_custom
    )


def _decoys(case: Case) -> Iterator[Draft]:
    if case.new.loader.finds_vocabulary and (names := sorted(case.new.loader.decoys - case.old.loader.decoys)):
        message = (
            f"With no tokenizer.json, transformers picks the vocabulary by a pattern that {data(names[0])} also "
            f"matches, so it may not load {data(case.new.own.file)}."
        )
        action = "Delete or rename that file, or save a tokenizer.json beside it."
        yield Draft(FILE_RENAMED, message, names, Spot(names[0]), count=len(names), action=action, apart=True)


def _renamed_file(case: Case) -> Iterator[Draft]:
    old, new = case.old.own.file, case.new.own.file
    if new.endswith(".gguf") or case.changed_settings(["fast_tokenizer_files"]):
        return
    if case.new.loader.is_custom:
        is_lost = old not in case.new.source.files
    elif case.old.loader.finds_vocabulary:
        is_lost = not case.new.loader.finds_vocabulary
    else:
        is_lost = is_conventional(old) and not is_conventional(new) and not case.new.loader.finds_vocabulary
    if is_lost:
        moved = "" if old == new else f", not {data(old)}"
        message = f"The vocabulary is in {data(new)}{moved}. transformers does not look for this kind under that name."
        yield Draft(
            FILE_RENAMED, message, Changed(old, new), Spot(new), caused_by=Cause.CLASS if old == new else Cause.NONE
        )


def _missing_files(case: Case) -> Iterator[Draft]:
    had = case.old.companions.keys() - case.new.source.files.keys()
    for name in sorted(had.intersection(case.new.loader.needed_files)):
        message = f"{data(name)} is gone, and {data(case.new.tokenizer_class)} may not load without it."
        yield Draft(UNPROVEN_CHANGE, message, Named(name, None), case.setting_spot("tokenizer_class"), unproven=True)


def _opaque_files(case: Case) -> Iterator[Draft]:
    old, new = (
        {name: hashlib.sha256(content).hexdigest() for name, content in side.opaque.items()}
        for side in (case.old, case.new)
    )
    if names := sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)):
        rows = ((data(name), "removed" if name not in new else "changed" if name in old else "new") for name in names)
        message = "The tokenizer's own code, or a file that only that code can read, changed. tokcompat never runs it."
        spot = Spot(names[0]) if names[0] in new else case.setting_spot("auto_map")
        evidence = [KeyChanged(name, old.get(name), new.get(name)) for name in names]
        yield Draft(UNPROVEN_CHANGE, message, evidence, spot, samples=table(rows), count=len(names), unproven=True)
