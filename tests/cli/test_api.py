import sys

import pytest

import tokcompat
from tests.scratch import EXAMPLE, run, swapped_copy


def test_importing_the_package_loads_none_of_it():
    listed = run(sys.executable, "-c", "import sys, tokcompat; print(*sys.modules)").stdout.split()
    assert [name for name in listed if "tokcompat." in name] == []


def test_the_public_names_and_no_others():
    assert all(getattr(tokcompat, name) for name in tokcompat.__all__)
    assert not hasattr(tokcompat, "compair")


def test_a_failed_assertion_carries_the_report(tmp_path):
    new = swapped_copy(tmp_path / "new")
    with pytest.raises(AssertionError, match=r"(?s)INCOMPATIBLE.*token-moved.*\" cat\""):
        tokcompat.assert_compatible(EXAMPLE, new, allow="conditional")
    tokcompat.assert_compatible(str(EXAMPLE), new, allow=tokcompat.Verdict.INCOMPATIBLE)
    tokcompat.assert_compatible(EXAMPLE, new, profile="emep")


def test_what_cannot_be_checked_raises_even_if_anything_is_allowed(tmp_path):
    with pytest.raises(tokcompat.TokcompatError, match="no tokenizer"):
        tokcompat.assert_compatible(EXAMPLE, tmp_path, allow="incompatible")


@pytest.mark.parametrize("mistake", [{"profile": "Strict"}, {"rules": {"token-move": "compatible"}}, {"allow": "ok"}])
def test_a_misspelt_option_is_refused(mistake):
    with pytest.raises(ValueError):
        tokcompat.assert_compatible(EXAMPLE, EXAMPLE, **mistake)
