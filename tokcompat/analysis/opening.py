"""The question "Open": a source and a runtime give a side.

`auto` is builtin, and hands a side over to the real transformers where builtin does not model its class. Nothing here
imports the rules, so a library starts loading before they are imported.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from tokcompat.core.contract import Bundle
from tokcompat.core.errors import BrokenFile, CannotLoad, MissingPackage, TokcompatError, Unavailable
from tokcompat.core.names import ADAPTER_CONFIG, is_the_models
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import AUTO, TRANSFORMERS, RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats import lone_template, vocab_files
from tokcompat.formats.documents import read_object
from tokcompat.formats.inventory import holds_tokenizer
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.manifest.paths import parse_model
from tokcompat.runtimes.load import load, may_have_vocabulary_in_code
from tokcompat.runtimes.pool import Pool
from tokcompat.sources.folder import from_path
from tokcompat.sources.spec import open_source


@contextmanager
def blaming(side: str | None, source: Source) -> Iterator[None]:
    """An error that does not yet name its side or its revision leaves the block as a copy that does."""
    try:
        yield
    except TokcompatError as error:
        blamed = error.but(side=error.side or side, revision=error.revision or source.revision)
        raise blamed.with_traceback(error.__traceback__) from None


def open_both(old: Source, new: Source, options: Options, pool: Pool) -> tuple[Bundle, Bundle]:
    """The two sides of a change. An error names the side at fault."""
    old, new = with_base(old, options), with_base(new, options, old)
    sides = {"old": (old, options.old_runtime), "new": (new, options.new_runtime)}

    def opened(name: str, open_one: Callable[..., Bundle], **how: object) -> Bundle:
        source, spec = sides[name]
        with blaming(name, source):
            return open_one(source, spec=spec, pool=pool, **how)

    if is_lone_template(old) or is_lone_template(new):
        tokenizer = next((source for source in (old, new) if not is_lone_template(source)), None)
        # The tokenizer comes first, so that a fault in it is blamed on its own side.
        order = ("new", "old") if tokenizer is new else ("old", "new")
        templates = {name: opened(name, open_template, tokenizer=tokenizer) for name in order}
        return templates["old"], templates["new"]
    if options.progress:
        options.progress("Loading both tokenizers")
    if not (options.old_runtime.is_real or options.new_runtime.is_real):
        candidate = opened("new", open_side)
        return opened("old", open_side, runs_soon=False), candidate
    # Both runtimes start before either is waited for.
    for _, spec in sides.values():
        pool.runtime(spec)
    try:
        reference = opened("old", open_alone)
    except TokcompatError:
        # If one program refuses both sides, the new side's error is the one that the change can mend.
        if options.old_runtime.same_program(options.new_runtime):
            opened("new", open_alone)
        raise
    return reference, opened("new", open_alone)


def with_base(source: Source, options: Options, other: Source | None = None) -> Source:
    """An adapter's folder, with what it leaves to its base model. A whole model on the other side is that base."""
    if ADAPTER_CONFIG not in source.files:
        return source
    is_base = other and ADAPTER_CONFIG not in other.files and not (other.only or other.setup)
    base = other if is_base else _named_base(source, options)
    if base is None:
        return source
    has_tokenizer = holds_tokenizer(source)
    lent = {
        name: file
        for name, file in base.files.items()
        if ".safetensors" not in name and (is_the_models(name) or not has_tokenizer)
    }
    return replace(source, files={**lent, **source.files}, base_vocabulary=cache(lambda: load(base).effective.ids))


def _named_base(adapter: Source, options: Options) -> Source | None:
    config = read_object(adapter.files[ADAPTER_CONFIG])
    name, revision = str(config.get("base_model_name_or_path")), config.get("revision")
    with suppress(TokcompatError):
        if options.find_folder:
            base = options.find_folder(name)
        else:
            base = from_path(Path(name)) if os.path.isdir(name) else None
        if base is None and "/" in name and (model := parse_model(f"{name}@{revision or 'main'}")):
            base = open_source(str(model), options.offline)
        return base if base and holds_tokenizer(base) else None
    return None


def open_side(source: Source, spec: RuntimeSpec, pool: Pool, runs_soon: bool = True) -> Bundle:
    """One side of a change. `auto` asks transformers only about files that builtin cannot read at all."""
    try:
        return pool.load(source, spec, runs_soon)
    except BrokenFile as error:
        if spec.name != AUTO.name or not may_have_vocabulary_in_code(source):
            raise
        try:
            return pool.load(source, TRANSFORMERS)
        except (Unavailable, MissingPackage):
            raise error from None


def open_as_it_stands(source: Source, options: Options, pool: Pool) -> Bundle:
    """A side to lint. The children that will run it start at once, so that they load side by side."""
    if is_lone_template(source):
        return open_template(source, None, options.new_runtime, pool)
    side = open_side(with_base(source, options), options.new_runtime, pool)
    if not side.has_one_reader:
        _ = [*map(pool.engine, side.companions.values()), side.templates and pool.builtin.jinja]
    return side


def open_alone(source: Source, spec: RuntimeSpec, pool: Pool) -> Bundle:
    """A side with no change to go by, so `auto` hands over any unmodelled class that transformers can load."""
    side = open_side(source, spec, pool)
    if spec.name == AUTO.name and side.has_unmodelled_class:
        with suppress(Unavailable, MissingPackage, CannotLoad):
            return _handed_over(side, pool)
    return side


def open_template(source: Source, tokenizer: Source | None, spec: RuntimeSpec, pool: Pool) -> Bundle:
    """A side with its default template alone. If it is nothing more, `tokenizer` lends it its tokens."""
    if tokenizer is None:
        alone = lone_template.load(source)
        if not spec.is_real:
            return alone
        loaded = open_side(lone_template.stand_in_tokenizer(source, spec), spec, pool)
        return replace(alone, runtime=loaded.runtime, rendered_with=loaded)
    loaded = open_side(tokenizer, spec, pool)
    own = (loaded if source is tokenizer else lone_template.load(source)).templates or {}
    return replace(
        loaded,
        source=replace(source, files={**tokenizer.files, **source.files}),
        templates={name: template for name, template in own.items() if name == "default"},
        rendered_with=loaded,
    )


def hand_over(old: Bundle, new: Bundle, pool: Pool) -> tuple[Bundle, Bundle] | TokcompatError:
    """Both sides as the real transformers reads them, or the reason why it cannot be asked."""
    try:
        pool.runtime(TRANSFORMERS)
    except Unavailable as error:
        return error
    try:
        with blaming("old", old.source):
            reference = _handed_over(old, pool)
        with blaming("new", new.source):
            return reference, _handed_over(new, pool)
    except MissingPackage as error:
        return error
    except CannotLoad as refusal:
        if refusal.side == "new":
            raise
        # Whatever read these files before, it was not transformers.
        return old, new


def _handed_over(side: Bundle, pool: Pool) -> Bundle:
    """The side that builtin opened, with the real transformers in place of the model of it."""
    if side.runtime:
        return side
    real = pool.load(side.source, TRANSFORMERS)
    # A bare vocabulary has no pipeline of its own: the class's is the one that runs it.
    is_bare = side.own is side.resolved or side.own.unknown >= vocab_files.UNSTATED
    return replace(
        side,
        own=real.effective if is_bare else side.own,
        resolved=real.resolved,
        # With no tokenizer.json, builtin's guess at the class was all that stood for release 4.
        legacy=side.legacy if side.own.format == "tokenizer.json" else None,
        settings=real.settings,
        shown_settings=real.shown_settings,
    )
