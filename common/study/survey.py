"""What a new study keeps of its own data to check sites by, and what looks wrong with it."""

from collections.abc import Collection
from typing import Any

from fedtally.common.data.examples import Examples
from fedtally.common.data.features import with_feature_caps
from fedtally.common.data.images.appearance import image_settings
from fedtally.common.data.record_comparison import notes_on_judges
from fedtally.common.study.study import Study


def survey_data(
    study: Study, examples: Examples, fixed: Collection[str]
) -> tuple[Examples, dict[str, Any], list[str]]:
    """Return the settings that the validation set or sample fixes for checks, and notes on it.

    They come after the examples as the study will then read them. The `fixed` keys are the user's.
    """
    settings, notes = image_settings(examples)
    if study.has_validation:
        notes += notes_on_judges(examples, study.test_set())
    # A member with release 0.1.0 would refuse the settings, as it would any missing codes.
    if study.settings.versions.of("findings") < 2:
        settings = {}
        if not study.settings.data.missing:
            return examples, settings, notes
    capped, of_features, feature_notes = with_feature_caps(examples, fixed)
    return capped, settings | of_features, notes + feature_notes
