"""Runs in the child: one program with several folders open, since importing it can take longer than all the rest."""

from __future__ import annotations

import pkgutil
import sys

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.worker import attempt


class FolderRunner:
    """The program's own runner is made from `(folder, file, program)`, and raises if it cannot read them."""

    def __init__(self, program: JsonObject) -> None:
        self.program = program
        sys.modules.update(dict.fromkeys(program["hidden"]))
        self.runner = pkgutil.resolve_name(program["runner"])
        self.opened: dict[str, Json] = {}

    def open(self, folder: str, file: str) -> Json:
        """None, or the program's refusal."""
        return attempt(lambda: self.opened.update({folder: self.runner(folder, file, self.program)}))

    def each(self, inputs: list[Json], folder: str, method: str, *arguments: Json) -> Json:
        call = getattr(self.opened[folder], method, None)
        return call(inputs, *arguments) if call else [{"error": "the program has no such call"}] * len(inputs)

    def describe(self, folder: str) -> Json:
        return self.opened[folder].describe()
