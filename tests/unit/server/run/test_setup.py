import pytest

from tests.support.stored import stored_run
from tests.support.stored.scenarios import WHOLE_RUNS
from tests.support.tampering import zero_the_end


@pytest.mark.parametrize("name", ["student.safetensors", "arrays.safetensors"])
def test_a_run_whose_evidence_is_damaged_is_not_resumed(tmp_path, name):
    made = stored_run("verify", tmp_path)
    zero_the_end(tmp_path / "run/evidence" / name, 64)
    result = made.attempt("--resume", settings=WHOLE_RUNS["verify"].settings)
    assert (result.exit_code, f"{name}: this is missing, damaged" in result.output) == (2, True)


@pytest.mark.parametrize("choice", ["training.weights=fitted", "groups.benefit=forecast"])
def test_a_setting_that_needs_the_forecast_is_refused_without_one(consortium, choice):
    result = consortium.attempt(f"--set={choice}", "--set=valuation.method=space-avg")
    assert (result.exit_code, "needs the forecast" in result.output) == (2, True)
    assert not (consortium.root / "run").exists()
