"""Names for parsed JSON, whose shape nothing has checked yet. It is the only data here that has no type."""

from collections.abc import Mapping
from typing import Any

Json = Any
JsonObject = Mapping[str, Json]
