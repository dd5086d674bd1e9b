"""Runs in the child: one program with several folders open, since importing it can take longer than all the rest."""

from __future__ import annotations

import pkgutil
import sys
import traceback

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
        return attempt(self._open, folder, file)

    def _open(self, folder: str, file: str) -> None:
        try:
            self.opened[folder] = self.runner(folder, file, self.program)
        except Exception as error:
            # Libraries import most of their modules late. A failure there is no fault of the files.
            if cause := _failed_import(error):
                kind = "missing package" if "install" in str(cause) else "broken module"
                raise ValueError(f"{kind}: {' '.join(str(cause).split())}") from None
            raise

    def each(self, inputs: list[Json], folder: str, method: str, *arguments: Json) -> Json:
        call = getattr(self.opened[folder], method, None)
        return call(inputs, *arguments) if call else [{"error": "the program has no such call"}] * len(inputs)

    def describe(self, folder: str) -> Json:
        return self.opened[folder].describe()


def _failed_import(error: BaseException | None) -> BaseException | None:
    """The error, or the one that it was raised for, if that came from importing a module."""
    while error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, ImportError) or any(frame.name in ("<module>", "import_module") for frame in frames):
            return error
        error = error.__cause__
    return None
