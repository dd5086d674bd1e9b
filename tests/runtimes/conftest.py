import pytest

from tests.comparing import compared
from tests.runtimes.programs import runtime
from tokcompat.runtimes.child import Children


@pytest.fixture
def forked_children():
    """How a child starts is under test here, so none is forked."""


@pytest.fixture(scope="session")
def programs():
    with Children() as shared:
        yield shared


@pytest.fixture
def under(programs):
    """`under(runtime)(old, new)` compares two tokenizers. A second runtime is the new side's."""

    def comparer(old_runtime, new_runtime=None):
        specs = {"old_runtime": runtime(old_runtime), "new_runtime": runtime(new_runtime or old_runtime)}
        return lambda old, new, **options: compared(old, new, programs=programs, **specs, **options)

    return comparer
