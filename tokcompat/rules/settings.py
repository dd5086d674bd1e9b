"""The tokenizer's class, the files that it looks for, and the keys of the configs around it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from tokcompat.core.contract import GENERIC_CLASS, Bundle, Spot
from tokcompat.core.fingerprints import Changed, KeyChanged, Named
from tokcompat.core.json_types import Json
from tokcompat.core.runtime_spec import LAST_TRANSFORMERS_4
from tokcompat.core.source import SETUP
from tokcompat.core.verdict import Verdict
from tokcompat.formats.inventory import is_conventional
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, text_of
from tokcompat.rules import config_keys
from tokcompat.rules.config_keys import RECUTS, Effect, effect_of
from tokcompat.rules.framing import FRAMING_CHANGED, LENGTH_CHANGED
from tokcompat.rules.leftovers import UNPROVEN_CHANGE
from tokcompat.rules.roles import ROLE_CHANGED, STOP_IDS_CHANGED
from tokcompat.rules.rule import EVALUATE, Cause, Draft, Rule, changes, data, table
from tokcompat.rules.stages import DECODER_CHANGED, NORMALIZER_CHANGED
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.interface import ConfigReading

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
_IF_TRAINED_WITH_4 = (
    f"{CLASS_CHANGED.action} If the model was trained with transformers 4, this edit may be its fix. Then compare with "
    f"--old-runtime transformers=={LAST_TRANSFORMERS_4}, or first merge that release as the manifest's `runtime`."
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

# The rules that the table of keys names for the configs.
_RULES = {
    rule.id: rule
    for rule in (
        UNPROVEN_CHANGE,
        CLASS_CHANGED,
        NORMALIZER_CHANGED,
        DECODER_CHANGED,
        FRAMING_CHANGED,
        LENGTH_CHANGED,
        ROLE_CHANGED,
        STOP_IDS_CHANGED,
    )
}
_ACTION = f"Restore the setting, or declare it (tokcompat bump). {EVALUATE}"
# Lists whose order means nothing.
_SETS = ("stop_strings", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids")
# Lists of (position, ID) or (IDs, bias), and which member holds the IDs.
_PAIRS = {"forced_decoder_ids": 1, "sequence_bias": 0}
# Defaults of transformers 4's slow classes, which it writes out on saving.
_SLOW_DEFAULTS = {
    "do_basic_tokenize": True,
    "spaces_between_special_tokens": False,
    "legacy": True,
    "add_bos_token": False,
    "add_eos_token": False,
}


def check(case: Case) -> Iterator[Draft]:
    yield from _of_setups(case)
    # A runtime that is a side's only reader shows all that a class does, and which files it finds.
    by_model = case.resolved and not case.has_one_reader
    if by_model:
        yield from _tokenizer_class(case)
    if case.resolved:
        changed, nulled = _unknown_rows(case)
        yield from (_unknown_settings(case, rows, apart=rows is nulled) for rows in (changed, nulled) if rows)
    if by_model:
        yield from _renamed_file(case)
        yield from _missing_files(case)
        yield from _decoys(case)
    if case.old.source.only is None and case.new.source.only is None and not _is_swept(case):
        yield from _opaque_files(case)


def _of_setups(case: Case) -> Iterator[Draft]:
    """Each on its own line of the config."""
    old, new = (side.source.setup.unmodelled if side.source.setup else {} for side in (case.old, case.new))
    for name in {**old, **new}:
        row = KeyChanged(name, *(each[name].value if name in each else None for each in (old, new)))
        if row.old != row.new:
            message = (
                f"The config changes {data(name)}, which bears on what the model reads in a way that is not known."
            )
            spot = Spot(SETUP, line=new[name].line if name in new else None)
            yield Draft(UNPROVEN_CHANGE, message, row, spot, samples=changes([row]), unproven=True, apart=True)


def may_change_text(case: Case) -> bool:
    """Whether a setting changed that no rule understands, and that a class could obey."""
    return any(
        effect_of(CONFIG, row.key) is not config_keys.OF_RESPONSES for rows in _unknown_rows(case) for row in rows
    )


def is_alike_in_any_class(key: str) -> bool:
    return effect_of(CONFIG, key) in (None, config_keys.COMPARED_IN_ANY_CLASS)


def unmodelled(side: Bundle) -> dict[str, Json]:
    """The class, and each setting whose effect does not show in the side's contracts."""
    unset = replace(side, settings={})
    found = {
        key: stated.value
        for key, stated in side.settings.items()
        if not _is_understood(key, side.has_known_pipeline) and _is_unexplained(unset, side, key)
    }
    older = None if side.has_known_pipeline else side.loader.name_in_v4
    return found | {"tokenizer_class": [side.tokenizer_class or GENERIC_CLASS, older or GENERIC_CLASS]}


def _is_understood(key: str, has_known_pipeline: bool) -> bool:
    """Whether a key of the tokenizer's config is harmless, or shows in something that another rule compares."""
    effect = effect_of(CONFIG, key)
    if effect in (config_keys.CUTS_IN_PIPELINE, config_keys.FRAMES_IN_PIPELINE):
        return has_known_pipeline
    return effect in (None, config_keys.COMPARED, config_keys.COMPARED_IN_ANY_CLASS)


def _is_unexplained(old: Bundle, new: Bundle, key: str) -> bool:
    """Whether a setting has another value in effect, and names neither a role's token nor a file that was compared."""
    values = old.setting(key), new.setting(key)
    return (
        _effective(old, key) != _effective(new, key)
        and not (effect_of(CONFIG, key) is config_keys.PATH and _stays_in_folder(new, key, values[1]))
        and not (key.endswith("_token") and all(value is None or text_of(value) is not None for value in values))
    )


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
        may_be_a_fix = case.new.loader.is_generic and not case.has_one_reader
        yield Draft(
            CLASS_CHANGED, message, Changed(old, new), spot, action=_IF_TRAINED_WITH_4 if may_be_a_fix else None
        )


def _unknown_rows(case: Case) -> tuple[list[KeyChanged], list[KeyChanged]]:
    """The settings that no rule understands: those that changed, and those where a null hides the class's default."""
    old, new = case.old, case.new
    known = old.has_known_pipeline and new.has_known_pipeline
    seen = old.shown_settings | old.unread_settings | new.shown_settings | new.unread_settings
    keys = sorted(key for key in {*old.settings, *new.settings} - seen if not _is_understood(key, known))
    changed = [KeyChanged(*row) for row in case.changed_settings(keys) if _is_unexplained(old, new, row[0])]
    nulled = [
        KeyChanged(key, _effective(old, key), _effective(new, key))
        for key in (() if known else keys)
        if (key in old.settings) != (key in new.settings)
        and new.loader.defaults.get(key)
        and not key.endswith("_token")
        and not case.changed_settings([key])
    ]
    return changed, nulled


def _unknown_settings(case: Case, rows: list[KeyChanged], apart: bool) -> Draft:
    effects = {effect_of(CONFIG, row.key) for row in rows}
    leave_cuts = {config_keys.FRAMES_IN_PIPELINE, config_keys.AROUND_THE_TEXT, config_keys.OF_RESPONSES}
    known = case.old.has_known_pipeline and case.new.has_known_pipeline
    may_recut = RECUTS in effects or not (known or effects <= leave_cuts)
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
        apart=apart,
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
    value = bundle.setting(key, defaults.get(key))
    return None if value in ({}, []) else value


def _is_swept(case: Case) -> bool:
    """Whether both sides run a class with no stated pipeline. It reads its own files, and a sweep shows the result."""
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


def check_configs(case: Case) -> Iterator[Draft]:
    """Of generation, processors, sentence-transformers and the loader's switches: one draft for each effect."""
    if case.old.source.only is not None or case.new.source.only is not None:
        return
    by_effect: dict[Effect, list[tuple[KeyChanged, Spot]]] = {}
    for reading in case.config_readings():
        for effect, row, spot in _changed_keys(case, reading):
            if all(row != seen for seen, _ in by_effect.setdefault(effect, [])):
                by_effect[effect].append((row, spot))
    for effect, entries in by_effect.items():
        rows = [row for row, _ in entries]
        unproven = effect.rule == UNPROVEN_CHANGE.id
        yield Draft(
            _RULES[effect.rule],
            effect.message,
            rows,
            entries[0][1],
            samples=changes(map(_narrowed, rows)),
            count=len(rows),
            unproven=unproven,
            action=None if unproven else _ACTION,
            at_worst=Verdict.INCOMPATIBLE if effect is RECUTS else None,
            apart=True,
        )


def _changed_keys(case: Case, reading: ConfigReading) -> Iterator[tuple[Effect, KeyChanged, Spot]]:
    for key in sorted(reading.old.keys() | reading.new.keys()):
        old, new = (
            side[key].value if key in side else reading.defaults.get(key) for side in (reading.old, reading.new)
        )
        old, new = _canonical(key, old), _canonical(key, new)
        if old == new or (effect := effect_of(reading.kind, key)) is None:
            continue
        follow = (case.resolved or case.own).tokens.follow
        if not (effect.names_ids and _canonical(key, _followed(old, follow, _PAIRS.get(key))) == new):
            spot = reading.new[key].spot if key in reading.new else Spot(reading.old[key].spot.file)
            yield effect, KeyChanged(key, old, new), spot


def _canonical(key: str, value: Json) -> Json:
    if value in ("", [], {}):
        return None
    if key in _SETS and value is not None:
        members = {repr(each): each for each in (value if isinstance(value, list) else [value])}
        return [members[name] for name in sorted(members, key=lambda name: (len(name), name))]
    return value


def _followed(value: Json, follow: Callable[[Json], Json], member: int | None = None) -> Json:
    if isinstance(value, Mapping):
        return {key: _followed(each, follow) for key, each in value.items()}
    if not isinstance(value, list):
        return value if isinstance(value, bool) else follow(value)
    if member is not None and all(isinstance(pair, list) for pair in value):
        return [[_followed(each, follow) if at == member else each for at, each in enumerate(pair)] for pair in value]
    return [_followed(each, follow) for each in value]


def _narrowed(row: KeyChanged) -> tuple[str, object, object]:
    """Of two long lists or tables, only what differs, since a sample is cut short."""
    key, old, new = row
    if isinstance(old, dict) and isinstance(new, dict):
        names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        return key, {name: old.get(name) for name in names}, {name: new.get(name) for name in names}
    if key in _SETS and old and new:
        shared = set(map(repr, old)) & set(map(repr, new))
        gone, come = ([each for each in side if repr(each) not in shared] for side in (old, new))
        return f"{key} (in part)" if shared else key, gone, come
    return row
