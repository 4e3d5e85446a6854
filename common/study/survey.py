"""What a new study keeps of its own data to check sites by, and what looks wrong with it."""

from typing import Any

from fedtally.common.data.examples import Examples
from fedtally.common.data.images.appearance import image_settings
from fedtally.common.data.record_comparison import notes_on_judges
from fedtally.common.study.study import Study


def survey_data(study: Study, examples: Examples) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that the validation set or sample fixes for checks, and notes on it."""
    settings, notes = image_settings(examples)
    if study.has_validation:
        notes += notes_on_judges(examples, study.test_set())
    # A member with release 0.1.0 would refuse the setting.
    return (settings if study.settings.versions.of("findings") >= 2 else {}), notes
