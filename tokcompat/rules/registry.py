"""Every rule, and every check in the order in which it runs. An echo folds into the first draft that explains it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tokcompat.rules import (
    agreement,
    conversion,
    emep,
    export_flaws,
    flags,
    framing,
    growth,
    id_flaws,
    leftovers,
    model,
    prompt_flaws,
    readers,
    roles,
    settings,
    special_token_flaws,
    stages,
    templates,
    training_flaws,
    vocabulary,
)
from tokcompat.rules.rule import Draft, Result, drafts_of
from tokcompat.runtimes.case import Case

# In the order in which reports and the reference list them, the gravest first.
RULES = {
    each.id: each
    for each in (
        vocabulary.TOKEN_MOVED,
        vocabulary.TOKEN_REMOVED,
        vocabulary.TOKEN_REPLACED,
        vocabulary.VOCABULARY_REPLACED,
        vocabulary.TOKENIZER_DELETED,
        vocabulary.ENTRY_DROPPED,
        model.SCORES_CHANGED,
        model.MERGES_CHANGED,
        model.MODEL_CHANGED,
        stages.NORMALIZER_CHANGED,
        stages.PRE_TOKENIZER_CHANGED,
        flags.WORD_MATCHING_CHANGED,
        conversion.CONVERSION_DIFFERS,
        prompt_flaws.TEMPLATE_FAILS,
        conversion.ENCODING_CHANGED,
        conversion.LOAD_FAILS,
        id_flaws.IDS_EXCEED_EMBEDDING,
        id_flaws.ID_CONFLICT,
        id_flaws.VOCAB_SIZE_MISMATCH,
        training_flaws.ROWS_UNTRAINED,
        export_flaws.GENAI_ID_MISTYPED,
        agreement.FILES_DISAGREE,
        agreement.COPY_DISAGREES,
        agreement.SERVER_DISAGREES,
        emep.EMEP_NORMALIZATION,
        emep.EMEP_CROSS_FAMILY_OVERLAP,
        vocabulary.TOKEN_ADDED,
        vocabulary.SLOT_RENAMED,
        roles.ROLE_CHANGED,
        roles.STOP_IDS_CHANGED,
        flags.TOKEN_FLAGS_CHANGED,
        stages.DECODER_CHANGED,
        framing.FRAMING_CHANGED,
        templates.CHAT_TEMPLATE_CHANGED,
        framing.LENGTH_CHANGED,
        leftovers.UNPROVEN_CHANGE,
        settings.CLASS_CHANGED,
        settings.FILE_RENAMED,
        prompt_flaws.PROMPT_PREFIX_BROKEN,
        prompt_flaws.PROMPT_DROPS_CONTENT,
        prompt_flaws.PROMPT_REPEATS_CONTENT,
        prompt_flaws.CALL_NOT_JSON,
        prompt_flaws.LOSS_MASK_WRONG,
        prompt_flaws.PROMPT_LEAKS_REPR,
        prompt_flaws.MARKERS_UNBALANCED,
        readers.READER_TOO_OLD,
        growth.TOKEN_GROWTH,
        special_token_flaws.SETTINGS_DISAGREE,
        special_token_flaws.PAD_IS_EOS,
        special_token_flaws.NO_PAD_TOKEN,
        special_token_flaws.DOUBLE_BOS,
        special_token_flaws.MARKER_NOT_A_TOKEN,
        special_token_flaws.STOP_MISSES_TURN_END,
        export_flaws.GGUF_WITHOUT_PRE,
        export_flaws.CLASS_IGNORES_FILE,
        training_flaws.DATA_TRAINS_BADLY,
        stages.COVERAGE_LOST,
        emep.EMEP_OVERLAP,
        emep.EMEP_SPECIAL_TOKENS,
        emep.EMEP_ADDED_TOKENS,
        roles.STOP_IDS_UNSTATED,
        framing.OFFSETS_CHANGED,
        templates.GENERATION_MARKS_ADDED,
        templates.SERVER_READS_OTHERWISE,
        readers.READER_RAISED,
    )
}

# Add a check at the end of its list: fingerprints depend on the order, and tests/released holds it.
# These compare any two vocabulary files: the main ones, or two versions of a companion.
_FILE_CHECKS: tuple[Callable[[Case], Iterable[Result]], ...] = (
    vocabulary.check,
    model.check,
    stages.check,
    flags.check,
    roles.check,
    framing.check,
    stages.check_decoder,
    framing.check_length,
    leftovers.check,
    readers.check_gguf,
    readers.check_tekken,
    settings.check,
    templates.check,
    readers.check,
    id_flaws.check,
    special_token_flaws.check,
)


def compare_files(case: Case) -> list[Result]:
    return [result for check in _FILE_CHECKS for result in check(case)]


# These run after the file checks, and get the drafts so far, which say where to search and whether to.
_FOLLOW_UPS: tuple[Callable[[Case, Sequence[Draft]], Iterable[Result]], ...] = (
    conversion.across_formats,
    conversion.across_programs,
    partial(agreement.of_companions, compare_files=compare_files),
    special_token_flaws.follow_up,
    stages.lost_coverage,
    lambda case, _: settings.check_configs(case),
    leftovers.follow_up,
    lambda case, _: export_flaws.check(case),
    lambda case, _: training_flaws.check(case),
)


def run(case: Case) -> list[Result]:
    """The drafts and the report's sections that the strict profile finds."""
    results = [
        each
        for each in compare_files(case)
        if not (isinstance(each, Draft) and conversion.left_to_the_sweep(case, each))
    ]
    for follow_up in _FOLLOW_UPS:
        results += follow_up(case, drafts_of(results))
    return results


def run_on_templates(case: Case, has_tokenizer: bool) -> list[Result]:
    """The same where a side is a chat template alone."""
    results = list(templates.check(case))
    results += () if has_tokenizer else conversion.across_programs(case, drafts_of(results))
    return [*results, *special_token_flaws.follow_up(case, drafts_of(results))]
