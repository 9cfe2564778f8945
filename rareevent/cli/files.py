"""Reading a problem from the user's Python file."""

import runpy
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar


class Script:
    """The names that a user's Python file defines. Reading it runs it."""

    files_read: ClassVar[set[str]] = set()  # for pointing at the user's line in an error

    def __init__(self, path: Path) -> None:
        if path.suffix != ".py":
            raise ValueError(f"{path} is not a Python file; its name must end in .py")
        self._path, file = path, path.resolve()
        self.files_read.add(str(file))
        sys.path.append(str(file.parent))  # it may import its neighbours
        # Numba's cache needs a real import, which a file with a taken name (queue.py) cannot have.
        spec = None if "." in file.stem else find_spec(file.stem)
        if spec is not None and spec.origin == str(file):
            self._names = vars(import_module(file.stem))
        else:
            self._names = runpy.run_path(str(file))

    def required(self, name: str) -> Any:
        if name not in self._names:
            raise ValueError(f"{self._path} must define `{name}`")
        return self._names[name]

    def optional(self, *names: str, **overrides: Any) -> dict[str, Any]:
        """Those of the names and overrides that it defines. An override wins unless it is None."""
        found = {name: self._names[name] for name in (*names, *overrides) if name in self._names}
        return found | {name: value for name, value in overrides.items() if value is not None}
