"""Parses a source's files into a side: its main vocabulary, its other vocabularies, and the configs around them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tokcompat.core import limits
from tokcompat.core.contract import GENERIC_CLASS, Bundle, Contract, Stated
from tokcompat.core.errors import BrokenFile, NoTokenizer, TokcompatError
from tokcompat.core.names import SIDE_FILES, is_modelfile, other_half
from tokcompat.core.source import OVERRIDE, SETUP, File, RankSettings, Source
from tokcompat.formats import (
    gguf,
    inventory,
    lone_template,
    modelfile,
    ranks,
    sentencepiece_model,
    side_files,
    tekken,
    tokenizer_json,
    vocab_files,
)
from tokcompat.formats.canonical.pipeline import is_byte_level
from tokcompat.formats.documents import parse_object, read, reject_accidents
from tokcompat.formats.embedding import read_embedding
from tokcompat.formats.side_files import template_file
from tokcompat.runtimes.transformers_model import classes, resolve
from tokcompat.runtimes.transformers_model.recipes import RECIPES, recipe_for

# Told the main file's format and bytes before they are parsed, so that its library can load them meanwhile.
HeadStart = Callable[[str, bytes], None]


# The name of an overriding template among the source's files. No library looks for it there.


@dataclass(frozen=True)
class Shared:
    """What a job has read so far. The two sides of a change have most of it in common."""

    # By all that a loader is given: a file's name, format and bytes, and its source's rank settings.
    contracts: dict[tuple[str, str, bytes, RankSettings], Contract] = field(default_factory=dict)
    vocabularies: list[tokenizer_json.Vocabulary] = field(default_factory=list)


def load(source: Source, head_start: HeadStart | None = None, shared: Shared | None = None) -> Bundle:
    shared = shared or Shared()
    if lone_template.is_lone_template(source):
        return lone_template.load(source)
    if is_modelfile(source.only or ""):
        return modelfile.load(source)
    if source.is_server:
        raise TokcompatError(
            "A server has no files to read.", "Compare it with its model: `tokcompat diff MODEL URL`.", source.path
        )
    kinds = inventory.formats(source)
    files = side_files.read_all(source)
    settings = side_files.settings(files)
    custom = inventory.custom_files(source) if source.only is None else set()
    if custom:
        # Custom code may keep anything under a conventional name.
        kinds = {name: kind for name, kind in kinds.items() if kind != "broken" or name == "tokenizer.json"}
    names = _vocabulary_names(source, kinds, settings, classes.in_v5(files, False, source.hub_name))
    unread = gguf.out_of_reach({name: source.files[name] for name in names[1:] if kinds[name] == "gguf"})
    names = [name for name in names if name not in unread]
    for name in names:
        if kinds[name] == "broken":
            raise _unknown_format(source, name)

    loaded = {
        name: _load_file(source, name, kinds, settings, head_start if name == names[0] else None, shared)
        for name in names
    }
    for name, contract in loaded.items():
        _check_lengths(contract.ids, source.files[name].path)
    own = loaded[names[0]] if names else resolve.without_files(files, settings)
    if own is None:
        raise _nothing_here(source, kinds)
    if source.only is not None:
        return Bundle(source, own, templates=own.templates)
    if "merges" in own.unknown:
        raise BrokenFile(
            "This BPE vocabulary has no merges.txt beside it.", "Restore that file.", source.files[own.file].path
        )

    name = classes.in_v5(files, is_byte_level(own), source.hub_name)
    v5 = resolve.in_v5(own, files, settings, name)
    _check_lengths(v5.added_by_text, source.path)
    opaque = (custom - kinds.keys()) | _unparsed_class_files(source, name, names)
    # A bare vocabulary has no pipeline of its own: the class's is the one that runs it.
    is_bare = own.unknown >= vocab_files.UNSTATED and recipe_for(name, own)
    legacy = resolve.in_v4(own, v5, files, settings) if classes.loads_in_v4(files, own.format) else None
    side = replace(
        with_configs(source, v5 if is_bare else own, files, settings),
        resolved=v5,
        legacy=legacy,
        companions={other: loaded[other] for other in names[1:]},
        unread=unread,
        opaque={other: read(source.files[other]).replace(b"\r\n", b"\n") for other in sorted(opaque)},
    )
    return replace(side, loader=classes.loader(side, name))


def with_configs(source: Source, own: Contract, files: side_files.SideFiles, settings: Mapping[str, Stated]) -> Bundle:
    """A side with this vocabulary, and all that the folder's configs and templates say."""
    return Bundle(
        source,
        own,
        settings=settings,
        templates=own.templates or side_files.templates(source, files),
        model_ids=side_files.model_values(files, r"\w+_token_(id|index)"),
        embedding=read_embedding(source, files, classes.ties_embeddings(files)),
        side_files=files,
        configs=side_files.callers_configs(source),
    )


def may_have_vocabulary_in_code(source: Source) -> bool:
    """Whether the folder's class is unmodelled, and so may keep its vocabulary in a form of its own, or have none."""
    if source.only is not None:
        return False
    files = side_files.read_all(source)
    name = classes.in_v5(files, byte_level=False)
    is_unmodelled = name != GENERIC_CLASS and name not in RECIPES and not side_files.has_custom_code(files)
    return is_unmodelled and "tokenizer.json" not in source.files


def _vocabulary_names(
    source: Source, kinds: dict[str, str], settings: Mapping[str, Stated], tokenizer_class: str
) -> list[str]:
    # The generic class is also what a folder gets that is not meant for transformers at all.
    preferred = () if tokenizer_class == GENERIC_CLASS else classes.names_tried(tokenizer_class)
    names = list(inventory.in_precedence(kinds, preferred))
    chosen = settings["fast_tokenizer_files"].value if "fast_tokenizer_files" in settings else None
    versioned = sorted(name for name in names if isinstance(chosen, list) and name in chosen)
    return versioned[-1:] + [name for name in names if name not in versioned[-1:]]


def _unparsed_class_files(source: Source, tokenizer_class: str, parsed: list[str]) -> set[str]:
    """Files that the class reads in a format of its own, such as BERTweet's bpe.codes."""
    understood = {*parsed, *map(other_half, parsed), *SIDE_FILES}
    # Beside a tokenizer.json, merges without their vocab.json are a leftover.
    understood |= {"merges.txt"} if "tokenizer.json" in parsed else set()
    unparsed = source.files.keys() & set(classes.names_tried(tokenizer_class)) - understood
    return {name for name in unparsed if not inventory.is_foreign(source, name)}


def _load_file(
    source: Source,
    name: str,
    kinds: dict[str, str],
    settings: Mapping[str, Stated],
    head_start: HeadStart | None,
    shared: Shared,
) -> Contract:
    file, kind = source.files[name], kinds[name]
    if kind == "gguf":
        return gguf.load(name, gguf.read(file), file.path)
    data = read(file)
    if kind == "vocab.json":
        half = other_half(name) or ""
        merges = None
        if half in source.files:
            merges = vocab_files.load_merges(half, read(source.files[half]), source.files[half].path)
        language = side_files.text_of(settings["target_lang"].value) if "target_lang" in settings else None
        return vocab_files.load_json(name, data, file.path, merges, language)
    if head_start:
        head_start(kind, data)
    loaders: dict[str, Callable[[str, bytes, str], Contract]] = {
        "tokenizer.json": partial(tokenizer_json.load, parsed=shared.vocabularies),
        "ranks": partial(ranks.load, settings=source.ranks),
        "sentencepiece": sentencepiece_model.load,
        "tekken": tekken.load,
        "vocab.txt": vocab_files.load_wordpiece,
    }
    key = name, kind, data, source.ranks
    if key not in shared.contracts:
        shared.contracts[key] = loaders[kind](name, data, file.path)
    return shared.contracts[key]


def _check_lengths(tokens: Iterable[str], path: str) -> None:
    if (longest := max(map(len, tokens), default=0)) > limits.TOKEN_CHARACTERS:
        cause = f"A token has {longest:,} characters, more than the limit of {limits.TOKEN_CHARACTERS:,}."
        raise BrokenFile(cause, "Check that it is the right file.", path)


def _unknown_format(source: Source, name: str) -> BrokenFile:
    file = source.files[name]
    with file.open() as stream:
        head = stream.read(limits.MIB)
    if head.startswith(b"\r\n") and b"\r\n" in head[2:6]:
        cause = "This binary model was damaged by line-end conversion."
        return BrokenFile(cause, "Restore it, and mark it `binary` in .gitattributes.", file.path)
    if name in SIDE_FILES:
        return BrokenFile("This is a side file, with no vocabulary of its own.", "Name its folder instead.", file.path)
    reject_accidents(head, file.path)
    if name.endswith(".json") and head.lstrip().startswith(b"{"):
        parse_object(read(file), file.path)
    return BrokenFile("The file is in no known tokenizer format.", inventory.KNOWN_FORMATS, file.path)


def _nothing_here(source: Source, kinds: dict[str, str]) -> BrokenFile:
    if kinds:
        return BrokenFile(
            "These merges have no vocab.json beside them.", "Restore that file.", source.files[min(kinds)].path
        )
    for name in sorted(source.files):
        if inventory.is_foreign(source, name):
            cause = "The file is well formed, but holds no tokenizer in a known format."
            return NoTokenizer(cause, inventory.KNOWN_FORMATS, source.files[name].path)
    return NoTokenizer("There is no tokenizer here.", f"Check the path. {inventory.KNOWN_FORMATS}", source.path)


def with_override(bundle: Bundle, source: Source) -> Bundle:
    """The side with the template that replaces its own, as a server's --chat-template flag does."""
    override, setup = source.chat_template, source.setup
    if setup:
        files = {**bundle.source.files, SETUP: File.holding(setup.path, b"")}
        bundle = replace(bundle, source=replace(bundle.source, files=files))
        if setup.template is not None and not override:
            override = File.holding(f"{setup.config_map or setup.path}#template", setup.template.encode())
        if "chat template" in setup.unmodelled and not override:
            return replace(bundle, templates=None)
    if override:
        whole = replace(bundle.source, files={**bundle.source.files, OVERRIDE: override})
        return replace(bundle, source=whole, templates={"default": template_file(whole, OVERRIDE)})
    if source.takes_override and bundle.templates is None:
        return replace(bundle, templates={})
    return bundle
