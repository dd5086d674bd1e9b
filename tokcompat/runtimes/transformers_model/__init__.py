"""All that tokcompat imitates of transformers. Nothing outside `runtimes` imports this package."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from tokcompat.core.json_types import JsonObject


@cache
def facts() -> Mapping[str, JsonObject]:
    """What each class of transformers declares, as written by scripts/write_class_facts.py."""
    return dict(json.loads(Path(__file__).with_name("class_facts.json").read_bytes()))
