"""One function says what is wrong with a side, and the gate's new flaws are its answers subtracted."""

import pytest

from tests import tiny
from tests.rules.pairs import CHAT, FLAWS
from tokcompat.analysis.flaws import FLAW_RULES, as_drafts, flaws_of
from tokcompat.rules import id_flaws, prompt_flaws
from tokcompat.rules.rule import new_flaws
from tokcompat.runtimes.pool import Pool
from tokcompat.sources.folder import from_path


@pytest.mark.parametrize(("old", "new", "reported"), [pytest.param(*flaw[1:], id=flaw[0]) for flaw in FLAWS])
def test_the_new_sides_flaws_less_the_old_sides_are_what_a_comparison_reports(tmp_path, old, new, reported):
    with Pool() as pool:
        old, new = (
            pool.load(from_path(tiny.write(tmp_path / name, files))) for name, files in (("a", old), ("b", new))
        )
        fresh = new_flaws(flaws_of(old, pool, FLAW_RULES), flaws_of(new, pool, FLAW_RULES))
        found = {draft.rule.id for draft in as_drafts(new, fresh)}
        assert found >= reported.keys() & {rule.id for rule in FLAW_RULES}
        # A comparison tries both templates on the same samples, and folds a prompt's flaw into its cause.
        assert found - reported.keys() <= {rule.id for rule in prompt_flaws.RULES}
        assert all(flaw.words.endswith(".") and flaw.spot.file in new.source.files for flaw in fresh)
        assert new_flaws(flaws_of(new, pool, FLAW_RULES), flaws_of(new, pool, FLAW_RULES)) == []


def test_the_old_side_is_not_examined_unless_the_new_one_has_a_flaw():
    assert new_flaws(map(pytest.fail, ["the old side was examined"]), []) == []


def test_asking_for_flaws_in_the_ids_needs_no_runtime(tmp_path):
    with Pool() as pool:
        side = pool.load(from_path(tiny.write(tmp_path, CHAT)))
    assert list(flaws_of(side, None, id_flaws.RULES)) == []
