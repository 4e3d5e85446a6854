"""Keeping the scale of a sample's inputs in the study, for a model that standardises them."""

from typing import Final

from fedtally.common.data.examples import Examples
from fedtally.common.study.study import Study

_DIGITS: Final = 7  # about all that float32 holds


def scaling_settings(study: Study, sample: Examples) -> dict[str, list[float]]:
    """Return the settings that stand in for a validation set's mean and deviation, by key.

    There are none if the study scales its inputs already, by its columns or its starting model.
    """
    data = study.settings.data
    if data.columns or data.input_mean or study.settings.model.start:
        return {}

    # Late, so that a table needs no torch.
    from fedtally.common.model.presets import Standardise
    from fedtally.common.model.task import load_task

    if not any(isinstance(each, Standardise) for each in load_task(study).model({}).modules()):
        return {}
    layer = Standardise(data.shape)
    layer.fit(sample)
    return {
        key: [float(f"{value:.{_DIGITS}g}") for value in values.flatten().tolist()]
        for key, values in (
            ("data.input-mean", layer.mean),
            ("data.input-deviation", layer.deviation),
        )
    }
