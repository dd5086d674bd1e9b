"""Each side in its runtime. Nothing here imports the rules, so a library starts loading before they are."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tokcompat.analysis.running import blaming
from tokcompat.core.contract import GENERIC_CLASS, Bundle
from tokcompat.core.errors import BrokenFile, CannotLoad, MissingPackage, TokcompatError, Unavailable
from tokcompat.core.options import Options
from tokcompat.core.phrasing import shorten
from tokcompat.core.runtime_spec import AUTO, TRANSFORMERS, RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats import lone_template, side_files, vocab_files
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.formats.side_files import has_custom_code
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.transformers_model import classes
from tokcompat.runtimes.transformers_model.recipes import RECIPES


def open_both(old: Source, new: Source, options: Options, pool: Pool) -> tuple[Bundle, Bundle]:
    if is_lone_template(old) or is_lone_template(new):
        return _as_templates(old, new, options, pool)
    if options.progress:
        options.progress("Loading both tokenizers")
    if options.old_runtime.is_real or options.new_runtime.is_real:
        return _as_named(old, new, options, pool)
    with blaming("new", new):
        candidate = open_side(new, options.new_runtime, pool)
    with blaming("old", old):
        return open_side(old, options.old_runtime, pool, runs_soon=False), candidate


def open_side(source: Source, spec: RuntimeSpec, pool: Pool, runs_soon: bool = True) -> Bundle:
    try:
        return pool.load(source, spec, runs_soon)
    except BrokenFile as error:
        # A class may keep its vocabulary in a form of its own, or have none.
        if spec.name != AUTO.name or source.only is not None or not _names_another_class(source):
            raise
        try:
            return pool.load(source, TRANSFORMERS)
        except (Unavailable, MissingPackage):
            raise error from None


def open_alone(source: Source, spec: RuntimeSpec, pool: Pool) -> Bundle:
    """With no change to go by, `auto` hands over every folder of an unmodelled class that transformers can load."""
    bundle = open_side(source, spec, pool)
    if spec.name == AUTO.name and is_unmodelled(bundle):
        with suppress(Unavailable, MissingPackage, CannotLoad):
            return handed_over(bundle, pool)
    return bundle


def unasked_classes(*bundles: Bundle) -> list[str]:
    """Of bundles from `open_alone`: the classes that only transformers knows, and that it could not be asked about."""
    unasked = (bundle for bundle in bundles if is_unmodelled(bundle) and not bundle.effective.run_by)
    return list(dict.fromkeys(shorten(str(bundle.tokenizer_class), 160) for bundle in unasked))


def is_unmodelled(bundle: Bundle) -> bool:
    """Whether transformers has a class of its own for the folder, and builtin does not know what it builds."""
    view = bundle.resolved
    if not (view and view.reader and view.reader.caveat and bundle.side_files) or view.format == "GGUF":
        return False
    return not bundle.loader.is_generic and not bundle.loader.is_custom


def handed_over(bundle: Bundle, pool: Pool) -> Bundle:
    """builtin's reading, with the real transformers in place of its model."""
    if bundle.runtime:
        return bundle
    real = pool.load(bundle.source, TRANSFORMERS)
    # A bare vocabulary has no pipeline of its own: the class's is the one that runs it.
    is_bare = bundle.own is bundle.resolved or bundle.own.unknown >= vocab_files.UNSTATED
    return replace(
        bundle,
        own=real.effective if is_bare else bundle.own,
        resolved=real.resolved,
        # With no tokenizer.json, builtin's guess at the class was all that stood for release 4.
        legacy=bundle.legacy if bundle.own.format == "tokenizer.json" else None,
        settings=real.settings,
        shown_settings=real.shown_settings,
    )


def _as_named(old: Source, new: Source, options: Options, pool: Pool) -> tuple[Bundle, Bundle]:
    sides = [("old", old, options.old_runtime), ("new", new, options.new_runtime)]
    # Both programs start before either is waited for.
    for _, _, spec in sides:
        pool.runtime(spec)

    def opened(side: tuple[str, Source, RuntimeSpec]) -> Bundle | TokcompatError:
        name, source, spec = side
        try:
            with blaming(name, source):
                return open_alone(source, spec, pool)
        except TokcompatError as error:
            return error

    reference, candidate = map(opened, sides)
    if isinstance(reference, TokcompatError):
        is_same_program = options.old_runtime.same_program(options.new_runtime)
        raise candidate if is_same_program and isinstance(candidate, TokcompatError) else reference
    if isinstance(candidate, TokcompatError):
        raise candidate
    return reference, candidate


def _names_another_class(source: Source) -> bool:
    files = side_files.read_all(source)
    name = classes.in_v5(files, byte_level=False)
    is_own_class = name != GENERIC_CLASS and name not in RECIPES and not has_custom_code(files)
    return is_own_class and "tokenizer.json" not in source.files


def open_template(source: Source, tokenizer: Source | None, runtime: RuntimeSpec, pool: Pool) -> Bundle:
    """A side with its default template alone. If it is nothing more, `tokenizer` lends it its tokens."""
    if tokenizer is None:
        alone = lone_template.load(source)
        if not runtime.is_real:
            return alone
        loaded = open_side(lone_template.stand_in_tokenizer(source), runtime, pool)
        return replace(alone, runtime=loaded.runtime, rendered_with=loaded)
    loaded = open_side(tokenizer, runtime, pool)
    own = (loaded if source is tokenizer else lone_template.load(source)).templates or {}
    return replace(
        loaded,
        source=replace(source, files={**tokenizer.files, **source.files}),
        templates={name: template for name, template in own.items() if name == "default"},
        rendered_with=loaded,
    )


def _as_templates(old: Source, new: Source, options: Options, pool: Pool) -> tuple[Bundle, Bundle]:
    sides = {"old": (old, options.old_runtime), "new": (new, options.new_runtime)}
    tokenizer = next((side for side in (old, new) if not is_lone_template(side)), None)
    opened = {}
    # The tokenizer comes first, so that a fault in it is blamed on its own side.
    for name in ("new", "old") if tokenizer is new else ("old", "new"):
        source, runtime = sides[name]
        with blaming(name, source):
            opened[name] = open_template(source, tokenizer, runtime, pool)
    return opened["old"], opened["new"]
