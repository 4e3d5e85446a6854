"""Building blocks with which a check states what it saw. docs/findings.md lists the codes."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal

from fedtally.server.findings.messages import message_of
from fedtally.server.results.schema import Finding, Observation

_NEARLY_ALL: Final = 0.925
# Rounding a larger number could overflow.
_LARGEST: Final = 1e308


def observe(code: str, **parameters: Any) -> Observation:
    """Return an observation. Its parameters are JSON values, rounded as a message shows them."""
    return Observation(code=code, parameters=parameters)


def compared_with(against: Literal["members", "sample"], seen: Observation) -> Observation:
    """Mark an observation whose usual values come from elsewhere than the validation set."""
    return observe(seen.code, **seen.parameters, against=against)


def finding_of(kind: str, classes: Iterable[str], observations: Sequence[Observation]) -> Finding:
    """Return the finding that these observations make, with its message."""
    return Finding.model_validate(
        {
            "kind": kind,
            "classes": tuple(classes),
            "message": message_of(observations),
            "observations": tuple(observations),
        }
    )


def to_nearest_percent(fraction: float) -> float:
    """Round a fraction to a multiple of 0.01."""
    return round(100 * fraction) / 100


def to_nearest_five_percent(fraction: float) -> float:
    """Round an estimated fraction to a multiple of 0.05, or to 1 if it is nearly all."""
    return 1.0 if fraction >= _NEARLY_ALL else round(20 * fraction) / 20


def to_two_digits(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{min(max(value, -_LARGEST), _LARGEST):.2g}")
