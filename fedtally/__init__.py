"""What each member's data is worth, and who should train together, after one federated round."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

# fedtally forks, and uses POSIX signals and locks. An exit shows no traceback, as an error would.
if sys.platform == "win32":
    sys.exit("fedtally needs Linux. On Windows, install and run it inside WSL 2.")

if TYPE_CHECKING:
    from fedtally.api.models import TrainedModel, load_model, preset
    from fedtally.api.report import Report
    from fedtally.api.studies import compare, read_report, simulate
    from fedtally.common.errors import InputError, RunError

__all__ = [
    "InputError",
    "Report",
    "RunError",
    "TrainedModel",
    "compare",
    "load_model",
    "preset",
    "read_report",
    "simulate",
]

# Each is imported when it is first used, which keeps torch out of `fedtally --help`.
_LAZY_IMPORTS = {
    "InputError": "common.errors",
    "Report": "api.report",
    "RunError": "common.errors",
    "TrainedModel": "api.models",
    "compare": "api.studies",
    "load_model": "api.models",
    "preset": "api.models",
    "read_report": "api.studies",
    "simulate": "api.studies",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'fedtally' has no attribute {name!r}")
        return getattr(import_module(f"fedtally.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
