"""Saying which optional extra a feature needs."""

from importlib.util import find_spec

from fedtally.common.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Raise an `InputError` unless these modules, which the extra brings, are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"This needs {' and '.join(missing)}. Install fedtally with its {extra} extra."
        )
