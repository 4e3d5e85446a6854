"""What `init` says of a new study's privacy budget."""

from typing import Final

from fedtally.common.study.study import Study

# `init` sees no member's data, so it supposes at least this many records.
_USUAL_RECORDS: Final = 1000
_MOST_EXPOSED: Final = 0.1


def budget_notes(study: Study, examples: int) -> list[str]:
    """Return what a budget means, and what is amiss with it. `init` saw so many `examples`."""
    settings = study.settings
    epsilon, delta = settings.privacy.epsilon, settings.privacy.delta
    if epsilon is None:
        return []

    from fedtally.common.model.private_checks import obstacle_to_opacus  # which imports torch

    unit = "Each row"
    hint = " If a person can have several rows, name them with --identifier-column."
    if column := settings.data.identifier_column:
        unit, hint = f"Each {column!r}, with all its rows,", ""
    notes = [
        f"{unit} has differential privacy, at epsilon {epsilon:g} and delta {delta:g} for the "
        "whole run. Members add noise to all that they send, so a smaller epsilon gives a weaker "
        f"model and wider intervals.{hint if settings.data.columns else ''}"
    ]
    records = max(examples, _USUAL_RECORDS)
    if delta * records >= _MOST_EXPOSED:
        notes.append(
            f"privacy.delta = {delta:g} is large: it would allow one record in {1 / delta:,.0f} to "
            "be published outright. Keep it well under one over the largest member's records."
        )
    if obstacle := obstacle_to_opacus(study):
        notes.append(f"The model will train a record at a time, which is slower, since {obstacle}.")
    return notes
