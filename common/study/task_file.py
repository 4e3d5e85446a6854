"""Running a study's task.py, and saying where in it something went wrong."""

import hashlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Final, Self

from fedtally.common.data.examples import Data, InMemoryData
from fedtally.common.errors import InputError, suggest

TASK_FILE: Final = "task.py"


@dataclass(frozen=True)
class TaskFile:
    """A study's task.py: its path, and the bytes that were hashed."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's task.py. A missing one counts as empty."""
        path = folder.resolve() / TASK_FILE
        return cls(path, path.read_bytes() if path.is_file() else b"")

    def call(self, name: str, *arguments: object) -> Any:
        """Call `task:FUNCTION` in the study's folder, so that it finds its files in any runtime."""
        function = name.removeprefix("task:")
        if not self.source:
            raise InputError(f"{self.path}: missing or empty. Write {function}() there.")
        with chdir(self.path.parent):
            module = _module(self)
            found: Callable[..., Any] | None = getattr(module, function, None)
            if not callable(found):
                hint = suggest(function, dir(module))
                raise InputError(f"{self.path}: it has no function {function!r}.{hint}")
            return found(*arguments)

    def loaded(self, loader: str, data: Data) -> Data:
        """Pass a path through the study's own loader, if it has one."""
        if not (loader and isinstance(data, Path)):
            return data
        with self.reporting_errors(f"{loader} can't load {data}"):
            return InMemoryData(str(data), self.call(loader, data.absolute()))

    @contextmanager
    def reporting_errors(self, failure: str, source: object = None) -> Iterator[None]:
        """Turn whatever the user's code raises into one message."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {f.lineno}" for f in frames if f.filename == str(self.path)]
            where = f"{self.path}{lines[-1]}" if lines else source or self.path
            hint = (
                ". Keep a model's files in the study's folder, and list them in model.files."
                if isinstance(error, FileNotFoundError) and source is not None
                else ""
            )
            raise InputError(
                f"{where}: {failure}: {type(error).__name__}: {error}{hint}"
            ) from error


@lru_cache(maxsize=1)
def _module(task: TaskFile) -> ModuleType:
    module = ModuleType(f"fedtally_task_{hashlib.sha256(task.source).hexdigest()[:16]}")
    module.__file__ = str(task.path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(task.source, task.path, "exec"), vars(module))  # the very bytes that were hashed
    return module
