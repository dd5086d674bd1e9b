"""What a stranger reads after real changes: no contradiction, the cause first, and one step to take next."""

import ast
import json
import re

import pytest

from tests import tiny
from tests.comparing import compared, edited, in_folder, only, renamed, rules
from tests.formats.writers import gguf, gguf_keys
from tests.reports.examples import SWAP, checked, report_of
from tests.scratch import ROOT, tokcompat
from tokcompat import reports
from tokcompat.core.decision import Compared, Outcome, Report
from tokcompat.core.runtime_spec import BUILTIN
from tokcompat.core.verdict import Verdict
from tokcompat.reports import github, text
from tokcompat.reports import reference as reference
from tokcompat.rules.registry import RULES

JSON, CONFIG = "tokenizer.json", "tokenizer_config.json"
CHAT, BPE, LLAMA = tiny.chat_folder(), tiny.byte_bpe(), tiny.metaspace_bpe()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
LLAMA_FOLDER = in_folder(LLAMA, tokenizer_class="LlamaTokenizer")
RECLASSED = edited(LLAMA_FOLDER, (CONFIG, "tokenizer_class", "GPT2Tokenizer"))
PRIVATE = re.compile(r"respell|wedge|way through|leads the report|downgrade|framing(?!-changed)|judged", re.IGNORECASE)


def diff(old, new, allow=Verdict.COMPATIBLE, **options):
    comparison = compared(old, new, old_runtime=BUILTIN, new_runtime=BUILTIN, **options)
    passed = comparison.verdict <= allow
    return Report("diff", (Outcome("new", "new", passed, (Compared(("old",), "old", comparison, passed),)),))


def test_a_break_that_passes_says_what_accepted_it():
    declared = checked(SWAP, passed=True, declared=True, version="2.0.0")
    (against,) = declared.comparisons
    waived = declared._replace(name="code", comparisons=(against._replace(waived=((SWAP.fingerprint, "safe"),)),))
    shown = text.render(report_of(declared, waived))
    assert "chat and code have breaking changes, declared by their versions and accepted by a waiver." in shown
    assert SWAP.action not in shown
    allowed = text.render(diff(BPE, SWAPPED, Verdict.INCOMPATIBLE))
    assert allowed.count("Passed: new has a breaking change from old, which --allow accepts.") == 1


def test_the_terminal_shows_the_flow_when_it_decides_or_on_request(tmp_path):
    tiny.write(tmp_path / "old", BPE)
    tiny.write(tmp_path / "new", SWAPPED)
    assert "EMEP" not in tokcompat("diff", "old", "new", cwd=tmp_path, status=1).stdout
    asked = tokcompat("diff", "old", "new", "--flow", cwd=tmp_path, status=1).stdout
    assert "The EMEP flow says COMPATIBLE" in asked
    assert "does not look at ordinary tokens' IDs" in asked
    deciding = text.render(diff(BPE, tiny.appended(BPE, "<a>"), profile="emep"))
    assert "The EMEP flow says CONDITIONALLY_COMPATIBLE" in deciding


def test_the_summary_folds_the_flow_away_and_never_calls_a_changed_part_the_same():
    report = diff(BPE, edited(BPE, ("pre_tokenizer", "add_prefix_space", True)))
    in_view, _, folded = reports.render(report, "markdown").partition("<summary>The EMEP flow, for reference only")
    assert "pre-tokenizer-changed" in in_view
    assert "EMEP" not in in_view
    assert "It does not look at" in folded
    assert "| Pre-tokenizer | ByteLevel | ByteLevel | same kind |" in folded


def test_new_tokens_for_a_language_say_that_its_text_is_cut_differently():
    shown = text.render(diff(BPE, tiny.appended(BPE, "ा", special=False)))
    assert "Any text that holds it can now be cut differently." in shown
    assert "Among them is every text in Hindi." in shown
    assert "no gain" not in shown


def test_fewer_tokens_are_no_gain_when_text_turns_unknown():
    shown = text.render(diff(LLAMA, edited(LLAMA, ("model", "byte_fallback", False))))
    assert "fewer tokens. Fewer tokens are no gain here: text turns into the unknown token (0% → " in shown
    assert "other IDs under tokenizers," in shown


def test_figures_that_only_a_class_shows_say_so():
    shown = text.render(diff(LLAMA_FOLDER, RECLASSED))
    assert "other IDs under transformers (modelled)," in shown
    assert "decoding no longer gives back" in shown


def test_what_was_found_is_not_listed_as_not_compared():
    old, new = (gguf(gguf_keys(BPE) | {"pre": name}) for name in ("gpt-2", "llama-bpe"))
    assert any("pre-tokenizer" in gap for gap in compared(old, old).not_compared)
    comparison = compared(old, new)
    assert "pre-tokenizer-changed" in rules(comparison)
    assert not any("pre-tokenizer" in gap for gap in comparison.not_compared)


def test_an_edit_to_the_class_is_named_before_its_effects():
    report = diff(LLAMA_FOLDER, RECLASSED)
    cause = 'One edit causes 4 findings: tokenizer_class went from "LlamaTokenizer" to "GPT2Tokenizer".'
    shown = text.render(report)
    assert shown.startswith(f"{cause}\n\nCONDITIONALLY_COMPATIBLE  class-changed")
    assert "Restore the pre-tokenizer" not in shown
    assert cause in next(github.all_annotations(report))
    assert json.loads(reports.render(report, "json"))["tokenizers"][0]["comparisons"][0]["cause"] == cause


def test_a_move_to_the_generic_class_says_how_to_compare_with_transformers_4():
    generic = LLAMA_FOLDER | {CONFIG: LLAMA_FOLDER[CONFIG] | {"tokenizer_class": "PreTrainedTokenizerFast"}}
    advice = "--old-runtime transformers==4.57.6"
    assert advice in text.render(diff(LLAMA_FOLDER, generic))
    assert advice not in text.render(diff(generic, LLAMA_FOLDER))


def test_the_class_is_not_blamed_for_another_edit_beside_it():
    shown = text.render(diff(LLAMA_FOLDER, {**RECLASSED, JSON: tiny.swapped(LLAMA, "▁cat", "▁dog")}))
    assert "One edit" not in shown
    assert "Restore the IDs" in shown


@pytest.mark.parametrize(("name", "keeps_a_role"), [("<|endoftext|>", True), ("<|start|>", False)])
def test_only_a_token_with_a_new_meaning_needs_training(name, keeps_a_role):
    new = edited(CHAT, (JSON, renamed(BPE, name, "<|x|>")), (CONFIG, lambda old: _with_new_name(old, name)))
    finding = only(compared(CHAT, new)) if keeps_a_role else compared(CHAT, new).findings[0]
    assert finding.rule == "slot-renamed"
    assert ("train" not in (finding.message + finding.action).lower()) == keeps_a_role


def _with_new_name(config, name):
    return json.loads(json.dumps(config).replace(name, "<|x|>"))


def test_a_blocked_diff_ends_with_the_next_step():
    *_, step, snippet, decision = text.render(diff(BPE, SWAPPED)).splitlines()
    assert decision == "Blocked: new has a breaking change from old."
    assert step.startswith("Next step: Restore the IDs")
    assert snippet.strip() == "--allow INCOMPATIBLE"


def test_a_crash_is_shown_once():
    crashing = tiny.CHAT_TEMPLATE.replace(
        "message['content']", "message['content'] + (1 if message.role == 'system' else '')"
    )
    assert text.render(diff(CHAT, tiny.chat_folder(crashing))).count("An input above shows this too.") == 1


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_rule_has_a_before_an_after_and_a_fix(rule):
    assert len({"", rule.before, rule.after, rule.action}) == 4
    assert f"Before: {rule.before}\nAfter:  {rule.after}" in reference.section(rule)


def test_explain_shows_the_example(tmp_path):
    shown = tokcompat("explain", "token-moved", cwd=tmp_path).stdout
    assert re.search(r"Before: .*3797.*\n  After: .*3290.*Fix: Restore", shown, re.DOTALL)


def test_no_sentence_in_the_source_holds_a_private_word():
    found = []
    for path in (ROOT / "tokcompat").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        strings = (node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in docstrings)
        found += [(path.name, each) for each in strings if " " in str(each) and PRIVATE.search(str(each))]
    assert not found


def test_names_of_parts_are_printed_in_plain_words(tmp_path):
    tiny.write(tmp_path / "json", LLAMA)
    tiny.write(tmp_path / "model", {"tokenizer.model": tiny.sentencepiece()})
    for arguments in (("inspect", "json"), ("inspect", "model"), ("diff", "model", "model")):
        shown = tokcompat(*arguments, cwd=tmp_path).stdout
        assert "post-processing" in shown.lower()
        assert not PRIVATE.search(shown)
