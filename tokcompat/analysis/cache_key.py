"""A hash of everything that decides a text's or a conversation's IDs, in the canonical forms that the rules compare.

Where a form is not known to be harmless it goes in as it is: a needless new key costs time, and a stale one a model.
"""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Mapping

import msgspec

from tokcompat.analysis.opening import blaming
from tokcompat.core.contract import Bundle, ByToken, Contract, Program
from tokcompat.core.json_types import Json
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats import gguf
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.canonical.model_options import effective_options
from tokcompat.formats.canonical.tables import as_loaded
from tokcompat.formats.sentencepiece_model import SPACE_OPTIONS
from tokcompat.formats.side_files import TOKEN_LISTS
from tokcompat.rules import leftovers, settings
from tokcompat.rules.config_keys import effect_of
from tokcompat.rules.flags import differing_flags
from tokcompat.rules.framing import limits_of, stored_in
from tokcompat.rules.leftovers import unexplained
from tokcompat.runtimes.pool import Pool

# Raise it with any edit after which a key could be one that another tokenizer had before.
_SCHEME = 2

Form = dict[str, Json]


def cache_key(source: Source, runtime: RuntimeSpec = AUTO, offline: bool = False) -> str:
    """The SHA-256 of the side's canonical form, in hex. A runtime that is named adds its release."""
    with Pool(Options(offline=offline)) as pool, blaming(None, source):
        form = _bundle_form(pool.load(source, runs_soon=False), pool)
        if runtime.is_real:
            running = pool.load(source, runtime)
            form["runtime"] = [
                runtime.name,
                runtime.version,
                *map(_program_form, (running.runtime, running.rendered_by)),
            ]
    return hashlib.sha256(msgspec.json.encode([_SCHEME, form], order="deterministic")).hexdigest()


def _program_form(program: Program | None) -> Json:
    """The last two places are for pinned companions, which no runtime has that is named by its release alone."""
    return program and [program.name, program.version, None, None]


def _bundle_form(bundle: Bundle, pool: Pool) -> Form:
    """The usual view's form, and how other views and files differ from it, so a copy that agrees may come and go."""
    usual = bundle.effective
    form = _form(usual)
    views = {"own": bundle.own, "resolved": bundle.resolved, "legacy": bundle.legacy}
    others = {name: _beyond(_form(view), form) for name, view in views.items() if view and view is not usual}
    others |= {name: _companion_form(each, bundle) for name, each in bundle.companions.items()}
    templates = {name: template.text for name, template in (bundle.templates or {}).items()}
    reads_lists = any("special_tokens" in text for text in templates.values())
    return {
        **form,
        "others": {name: each for name, each in others.items() if each},
        "roles": {role: text for role, text in usual.roles.items() if text is not None},
        "templates": templates,
        "lists": [bundle.settings[key].value for key in TOKEN_LISTS if key in bundle.settings and reads_lists],
        "lengths": limits_of(bundle),
        "class": settings.unmodelled(bundle),
        "callers": {
            prefix + key: each.value
            for kind, prefix, values in pool.input_settings(bundle)
            for key, each in values.items()
            if effect_of(kind, key)
        },
        "code": dict(bundle.opaque),
    }


def _form(contract: Contract) -> Form:
    return {
        "library": contract.library.name,
        "vocab": contract.vocab,
        "algorithm": contract.algorithm,
        "merges": contract.merges.pairs if contract.merges else None,
        "scores": as_loaded(contract),
        "piece_types": contract.piece_types,
        "options": effective_options(contract),
        "normalizer": pipeline.normalizer(contract),
        "pre_tokenizer": pipeline.pre_tokenizer(contract),
        "added": {each.text: [each.id, differing_flags(contract, each, None)] for each in contract.added},
        "split_special": contract.split_special,
        "framing": framing(contract),
        "stored_lengths": stored_in(contract),
        "unstated": sorted(contract.unknown - {"framing", "length"}),
        "extras": leftovers.obeyed_by_reader(contract),
        "leftovers": _leftovers(contract),
        "gguf": [gguf.stripping(contract), gguf.token_types(contract)] if contract.format == "GGUF" else None,
    }


def _leftovers(contract: Contract) -> Form:
    """The values that no rule compares, less empty ones, so that a file with none equals a copy in another format."""
    found = unexplained(contract).items()
    return {
        name: value
        for name, value in found
        if (any(value.values()) if isinstance(value, ByToken) else value not in (None, []))
    }


def _companion_form(companion: Contract, bundle: Bundle) -> Form:
    main = bundle.own
    if companion.library.has_typed_pieces and companion.algorithm == main.algorithm == "Unigram":
        return _beyond(_pieces(companion, main), _converted_from(main, bundle.tokenizer_class))
    # A bare list such as vocab.txt states nothing but tokens and merges.
    if "pre_tokenizer" in companion.unknown and companion.library.has_stages and companion.format != "GGUF":
        return _beyond(_lists(companion, main), _lists(main, main))
    return _beyond(_form(companion), _form(main))


def _pieces(contract: Contract, main: Contract) -> Form:
    """A SentencePiece model, in terms that the tokenizer.json made from it can also be put in."""
    scores = array("f", contract.scores or ())
    markers = {each.text: [each.id, each.special] for each in contract.added}
    return {
        "pieces": [(text, scores[id]) for text, id in contract.vocab.items() if text not in main.added_by_text],
        "markers": {
            text: markers.get(text) for text in contract.vocab if text in markers or text in main.added_by_text
        },
        "normalizer": pipeline.normalizer(contract),
        "rest": [contract.piece_types, contract.options.get("byte_fallback"), contract.extras, _leftovers(contract)],
    }


def _converted_from(main: Contract, tokenizer_class: str | None) -> Form:
    """The `_pieces` of the model that gives this tokenizer.json, had it been trained with the default options."""
    rules = [step for step in pipeline.normalizer(main) if step["type"] == "Precompiled"]
    spaces = {"type": "Spaces", "treat_whitespace_as_suffix": False, **dict.fromkeys(SPACE_OPTIONS, True)}
    # Markers after the last piece are the class's own. XLM-R's class also renumbers those before the first.
    last = max((id for text, id in main.vocab.items() if text not in main.added_by_text), default=0)
    markers = {each.text: [each.id, each.special] for each in main.added if each.id < last}
    if tokenizer_class == "XLMRobertaTokenizer":
        markers = {text: [id, True] for id, text in enumerate(("<unk>", "<s>", "</s>"))}
    return {**_pieces(main, main), "markers": markers, "normalizer": [*rules, spaces], "rest": [{}, False, {}, {}]}


def _lists(contract: Contract, main: Contract) -> Form:
    added = main.added_by_text
    vocab = {text: id for text, id in contract.vocab.items() if text not in added or added[text].id != id}
    return {"vocab": vocab, "merges": contract.merges.pairs if contract.merges else None, "rest": _leftovers(contract)}


def _beyond(form: Mapping[str, Json], usual: Mapping[str, Json]) -> Form:
    return {part: value for part, value in form.items() if value != usual[part]}
