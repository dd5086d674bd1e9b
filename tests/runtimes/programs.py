"""The real programs that these tests run. One that cannot be had skips its tests, unless the run demands them all."""

import os
import sys

import pytest

from tokcompat.core.errors import Unavailable
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.runtimes.environments import provide

V4, V5 = "transformers==4.57.6", "transformers==5.27.1"


def runtime(name):
    """Takes a RuntimeSpec too."""
    spec = parse_runtime(name) if isinstance(name, str) else name
    if str(spec) == V5 and sys.version_info < (3, 11):
        pytest.skip(f"{name} needs Python 3.11")
    try:
        if spec.is_real:
            provide(spec)
    except Unavailable as error:
        if os.environ.get("TOKCOMPAT_REQUIRE_REAL"):
            raise
        pytest.skip(str(error))
    return spec
