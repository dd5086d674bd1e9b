"""What a real program does that its description leaves out, or that it cannot describe at all."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.verdict import Verdict
from tokcompat.rules.conversion import comparable
from tokcompat.rules.framing import FRAMING_CHANGED
from tokcompat.rules.prompt_flaws import TEMPLATE_FAILS
from tokcompat.rules.rule import Cause, Draft, Rule, Swept, changes, reporting
from tokcompat.rules.stages import DECODER_CHANGED
from tokcompat.rules.templates import CHAT_TEMPLATE_CHANGED
from tokcompat.runtimes.case import Case, View
from tokcompat.templates.outcomes import Raised
from tokcompat.templates.rendering import ChatTemplate
from tokcompat.witness.sweep import Sweep

ENCODING_CHANGED = Rule(
    "encoding-changed",
    Verdict.INCOMPATIBLE,
    summary="The runtime gives a text other IDs, for a reason that lies in its own code.",
    why="The model gets sequences of IDs that it never saw in training.",
    before='the old release encodes " a" as ▁, ▁a',
    after="the new release, with the same files, encodes it as ▁a",
    action="Undo the change, or fine-tune with it and declare it (tokcompat bump).",
    reports=Cause.CONVERSION,
)
LOAD_FAILS = Rule(
    "load-fails",
    Verdict.INCOMPATIBLE,
    summary="The new runtime cannot load the files.",
    why="Nothing can be trained or served with this tokenizer under that runtime.",
    before="transformers 5 loads a config whose extra_special_tokens is a list",
    after="transformers 4 raises an error on the same config",
    action="Keep the old runtime, or save the files again so that the new one loads them.",
)

_PIPELINE = Cause.NORMALIZER | Cause.PRE_TOKENIZER | Cause.MODEL | Cause.DECODER | Cause.FLAGS


class Side(NamedTuple):
    """As evidence where no part can be blamed, so that a waiver holds for these very files under this very program."""

    program: str
    digests: list[str]
    extras: JsonObject
    settings: JsonObject
    templates: JsonObject


def side(bundle: Bundle) -> Side:
    contents = [*(part for each in (bundle.own, *bundle.companions.values()) for part in _contents(each))]
    return Side(
        str(bundle.runtime or ""),
        [hashlib.sha256(each.replace(b"\r\n", b"\n")).hexdigest() for each in (*contents, *bundle.opaque.values())],
        {**bundle.own.extras, **bundle.own.metadata},
        {key: stated.value for key, stated in bundle.settings.items()},
        {name: template.text for name, template in (bundle.templates or {}).items()},
    )


def left_to_the_sweep(case: Case, draft: Draft) -> bool:
    """A difference with no witness that only a program's spelling or its hidden code can account for."""
    view = case.own
    if not (case.has_one_reader and draft.unproven):
        return False
    if not view.same_format:
        # A conversion spells everything anew.
        return bool(draft.rule.reports & (_PIPELINE | Cause.MERGES))
    if not draft.rule.reports & _PIPELINE:
        return False
    # Two releases spell one pipeline in different ways.
    is_respelled = not view.same_program and _as_stated(case.old.own) == _as_stated(case.new.own)
    return is_respelled or not view.states("pre_tokenizer")


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft | Swept]:
    view = case.resolved or case.own
    if not (view.shows_unstated or case.old.runtime or case.new.runtime):
        return
    case.progress("Sweeping both sides with the same inputs")
    sweep = Sweep(case, view)
    is_same_input = view.same_program and _read_for_text(case.old) == _read_for_text(case.new)
    drafts = list(_of_text(case, view, sweep, found)) if view.shows_unstated and not is_same_input else []
    drafts += _of_prompts(case, sweep, found)
    yield from drafts
    if sweep.summary and not any(draft.witness for draft in (*found, *drafts)):
        yield Swept(sweep.summary)


def _of_text(case: Case, view: View, sweep: Sweep, found: Sequence[Draft]) -> Iterator[Draft]:
    shown = [draft for draft in found if draft.witness]
    if reporting(shown, Cause.CUTTING | Cause.RETRAINING):
        return
    # Flags have their own finding, and libraries of two kinds differ by design around special tokens.
    plain_only = reporting(shown, Cause.FLAGS) or view.old.library != view.new.library
    if witness := sweep.cutting(partial(comparable, view) if plain_only else iter, partial(_worked_before, case, view)):
        yield _draft(case, ENCODING_CHANGED, "The same text gets other IDs.", witness)
        return
    if reporting(found, Cause.ROLE):
        return
    if all(draft.rule is not FRAMING_CHANGED for draft in shown) and (witness := sweep.framing()):
        yield _draft(case, FRAMING_CHANGED, "Other tokens are put around the text.", witness)
    if not reporting(shown, Cause.DECODER | Cause.FLAGS) and (witness := sweep.decoding()):
        yield _draft(case, DECODER_CHANGED, "The same IDs decode to other text.", witness)


def _worked_before(case: Case, view: View, texts: list[str]) -> list[bool]:
    """Where there are new tokens, they account for a text that the old side refused."""
    return [isinstance(ids, list) or not view.tokens.fresh for ids in case.pool.engine(view.old).encode(texts)]


def _of_prompts(case: Case, sweep: Sweep, found: Sequence[Draft]) -> Iterator[Draft]:
    is_shown = any(draft.witness and draft.witness.kind == "chat" for draft in found)
    if (case.old.rendered_by or case.new.rendered_by) and not is_shown and (witness := sweep.prompts()):
        effect = "can no longer be rendered" if isinstance(witness.new, dict) else "is rendered as another prompt"
        template = (case.new.templates or {}).get("default")
        spot = template.spot if template else None
        rule = TEMPLATE_FAILS if _crashes(case, witness) else CHAT_TEMPLATE_CHANGED
        yield _draft(case, rule, f"The same conversation {effect}.", witness, spot)


def _crashes(case: Case, witness: Witness) -> bool:
    """Other than on purpose. A program that builds its prompts in code has no template, and only refuses."""
    template = (case.new.templates or {}).get(str(dict(witness.options).get("chat_template", "default")))
    if not (template and template.text and isinstance(witness.new, dict)):
        return False
    (output,) = ChatTemplate(case.pool, case.new, template).render([witness.input])
    return isinstance(output, Raised) and not output.refused


def _draft(case: Case, rule: Rule, message: str, witness: Witness, spot: Spot | None = None) -> Draft:
    causes = case.changed_settings(sorted(case.new.shown_settings))
    spot = spot or (case.setting_spot(causes[0][0]) if causes else Spot(case.new.effective.file))
    return Draft(rule, message, Changed(side(case.old), side(case.new)), spot, witness, changes(causes), apart=True)


def _read_for_text(bundle: Bundle) -> Json:
    own = bundle.own
    configs = {name: {**keys, "chat_template": None} for name, keys in bundle.side_files.items()}
    return own.file, side(bundle).digests, own.extras, own.metadata, own.scores, _as_stated(own), configs


def _as_stated(contract: Contract) -> Json:
    return contract.stages, contract.options, [each.unplaced() for each in contract.added]


def _contents(contract: Contract) -> tuple[bytes, bytes]:
    """A GGUF is never held whole."""
    vocabulary = contract.data or "\0".join(contract.vocab).encode(errors="replace")
    return vocabulary, bytes(contract.merges.raw) if contract.merges else b""
