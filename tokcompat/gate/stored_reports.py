"""A report as JSON data, and back. Only the classes of a report can be named, so reading one runs nothing."""

from __future__ import annotations

from dataclasses import is_dataclass

from tokcompat.core import decision, findings, measures
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Bump, Verdict

_RECORDS = {
    name: each
    for module in (decision, findings, measures)
    for name, each in vars(module).items()
    if isinstance(each, type) and (is_dataclass(each) or issubclass(each, tuple))
}
_COLLECTIONS = {"tuple": tuple, "list": list, "frozenset": frozenset}
_ENUMS = {"Verdict": Verdict, "Bump": Bump}


def to_data(value: object) -> Json:
    """All but a scalar becomes its type's name and its parts. Raises TypeError for any other type, such as an error."""
    kind = type(value).__name__
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, (Verdict, Bump)):
        return [kind, int(value)]
    if kind in _COLLECTIONS and isinstance(value, (tuple, list, frozenset)):
        return [kind, *map(to_data, value)]
    if isinstance(value, dict):
        return ["dict", *map(to_data, value.items())]
    if kind in _RECORDS:
        return [kind, *map(to_data, value if isinstance(value, tuple) else vars(value).values())]
    raise TypeError(f"A {kind} cannot be stored.")


def from_data(data: Json) -> Json:
    if not isinstance(data, list):
        return data
    kind, parts = data[0], [from_data(part) for part in data[1:]]
    if kind == "dict":
        return dict(parts)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](parts)
    return _ENUMS[kind](*parts) if kind in _ENUMS else _RECORDS[kind](*parts)
