"""transformers as a lock file pins it: beside mistral-common, or at an early release."""

import sys
from dataclasses import replace

import pytest

from tests import tiny
from tests.comparing import compared, only, rules
from tests.folders import MISTRAL, MISTRAL_SWAPPED
from tests.runtimes.programs import V4, V5, runtime
from tokcompat.core.runtime_spec import RuntimeSpec, parse_runtime

pytestmark = pytest.mark.programs

BPE = tiny.byte_bpe()


@pytest.mark.parametrize(("release", "mistral_common"), [(V5, "1.13.1"), (V4, "1.8.5")])
def test_beside_mistral_common_it_reads_tekken_json_in_place_of_tokenizer_json(under, release, mistral_common):
    compare = under(replace(parse_runtime(release), companions=(("mistral-common", mistral_common),)))
    finding = only(compare(MISTRAL, MISTRAL_SWAPPED))
    assert (finding.rule, finding.witness.old, finding.witness.new) == ("token-moved", [290], [291])
    assert finding.location.path.endswith("tekken.json")
    assert rules(compare(MISTRAL, MISTRAL | {"tokenizer.json": tiny.swapped(BPE, "a", "b")})) == []


def test_the_arrival_of_mistral_common_changes_only_a_mistral_model(under):
    compare = under(V5, replace(parse_runtime(V5), companions=(("mistral-common", "1.13.1"),)))
    assert "token-moved" in rules(compare(MISTRAL, MISTRAL))
    assert rules(compare(tiny.chat_folder(), tiny.chat_folder())) == []
    assert rules(under(V5)(MISTRAL, MISTRAL_SWAPPED)) == []


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="their tokenizers has no wheels for later Pythons")
@pytest.mark.parametrize(("release", "tokenizers"), [("4.44.2", "0.19.1"), ("4.36", None), ("4.30.2", None)])
def test_an_early_release_is_run(under, release, tokenizers):
    early, folder = (
        RuntimeSpec("transformers", release, (("tokenizers", tokenizers),) if tokenizers else ()),
        tiny.chat_folder(),
    )
    changed = tiny.chat_folder(tiny.CHAT_TEMPLATE + "!") | {"tokenizer.json": tiny.swapped(BPE, "a", "b")}
    assert {"token-moved", "chat-template-changed"} <= set(rules(under(early)(folder, changed)))
    assert "chat-template-changed" not in rules(under(early, V4)(folder, folder))


def test_a_mistral_common_that_is_installed_and_not_pinned_plays_no_part(programs, monkeypatch):
    plain = runtime(V5)
    monkeypatch.syspath_prepend(
        programs.provide(runtime(replace(plain, companions=(("mistral-common", "1.13.1"),)))).packages
    )
    assert rules(compared(MISTRAL, MISTRAL_SWAPPED, old_runtime=plain, new_runtime=plain)) == []
