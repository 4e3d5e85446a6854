import pytest

from fedtally.server.report.label_check import wrong_labels
from fedtally.server.results.schema import Labels


@pytest.mark.parametrize(
    ("wrong", "error", "shown"),
    [
        (0, 0.24, "can't tell"),
        (0.19, 0.12, "can't tell"),
        (1, 2.3, "can't tell"),
        (0, 0.05, "0% ± 10%"),
        (0.73, 0.21, "73% ± 42%"),
    ],
)
def test_an_estimate_that_tells_nothing_is_not_shown(wrong, error, shown):
    assert wrong_labels(Labels(wrong=wrong, error=error, confusion={})) == shown
