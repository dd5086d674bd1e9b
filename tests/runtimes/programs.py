"""The real programs that these tests run. One that cannot be had skips its tests, unless the run demands them all."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tokcompat.core.errors import Unavailable
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.runtimes.environments import provide
from tokcompat.witness.texts import PROBES

V4, V5 = "transformers==4.57.6", "transformers==5.27.1"
TEXTS = [*PROBES[:24], "a <s> b</s>c [MASK] <mask> <|end|> <|endoftext|>the <x> <y>z <extra_id_1> the"]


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


def ask(version, **request):
    """Returns what transformers_oracle.py answers under transformers 4 or 5."""
    python = sys.executable if version == 5 else os.environ.get("TOKCOMPAT_TRANSFORMERS4_PYTHON")
    if not python:
        pytest.skip("TOKCOMPAT_TRANSFORMERS4_PYTHON does not name an interpreter with transformers 4")
    script = Path(__file__).with_name("transformers_oracle.py")
    done = subprocess.run(
        [python, "-I", script],
        input=json.dumps({"texts": TEXTS, **request}, default=str),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
