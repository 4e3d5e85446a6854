import pytest

from fedtally.common.study.settings import ValuationSettings
from fedtally.server.valuation.registry import METHODS


@pytest.mark.parametrize(
    ("name", "utility", "exact_up_to"),
    [("forecast", "linear", 15), ("space", "logistic", 20), ("space-avg", "logistic", 20)],
)
def test_unset_settings_take_the_methods_defaults(name, utility, exact_up_to):
    settings = METHODS[name].with_defaults(ValuationSettings(method=name))
    assert (settings.utility, settings.exact_up_to) == (utility, exact_up_to)


def test_the_studys_utility_is_only_for_the_method_that_it_pays_by():
    settings = ValuationSettings(method="forecast", utility="linear")
    assert METHODS["space"].with_defaults(settings).utility == "logistic"
    settings = ValuationSettings(method="space", utility="linear")
    assert METHODS["space"].with_defaults(settings).utility == "linear"


@pytest.mark.parametrize("name", METHODS)
def test_a_study_can_have_every_method_sample(name):
    assert METHODS[name].with_defaults(ValuationSettings(exact_up_to=0)).exact_up_to == 0
