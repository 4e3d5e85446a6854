"""`bench speed`, for its bytes, its errors and its arithmetic. Never for its times."""

import numpy as np
import pytest

from fedtally.server.valuation.game import all_coalitions
from tests.support.consortium import fedtally, read_csv
from tests.support.games import averaging_game

pytestmark = pytest.mark.patient

WEIGHTS = 3072 * 128 + 128 + 128 * 64 + 64 + 64 * 10 + 10


@pytest.mark.slow
def test_a_small_run(tmp_path):
    sets = ("amalgamation.min-steps=5", "amalgamation.epochs=1", "training.teacher-epochs=2")
    result = fedtally(
        *("bench", "speed", "--out", tmp_path, "--model", "mlp", "--members", 4),
        *("--examples", 50, "--validation", 50, *(f"--set={each}" for each in sets)),
    )
    assert result.exit_code == 0, result.output
    assert {path.name for path in tmp_path.iterdir()} == {"speed.csv", "ratios.csv", "sampling.csv"}
    laps = {
        row["part"]: {key: float(row[key]) for key in list(row)[3:]}
        for row in read_csv(tmp_path / "speed.csv")
    }
    models = pytest.approx(4 * 4 * WEIGHTS / 1e6, rel=0.01)
    for part in ("Members train their teachers", "One FedAvg round"):
        assert laps[part]["megabytes_to_members"] == models
        assert laps[part]["megabytes_from_members"] == models
    assert laps["Members embed their data"]["megabytes_to_members"] / 2 == models
    assert laps["Round one"]["megabytes_to_members"] / 3 == models
    assert laps["Amalgamating the teachers"]["megabytes_to_members"] == 0
    stages = list(laps.values())[: list(laps).index("Round one")]
    assert len(stages) == 8
    assert laps["Round one"]["peak_megabytes"] == max(lap["peak_megabytes"] for lap in stages) > 100

    ratios = {row["what"]: float(row["ratio"]) for row in read_csv(tmp_path / "ratios.csv")}
    ours, papers = (laps[f"{way}, feature vectors"] for way in ("Amalgamation", "The paper's loop"))
    stated = ratios["The paper's loop / amalgamation, feature vectors"]
    assert stated == pytest.approx(papers["seconds"] / ours["seconds"], rel=1e-3)


@pytest.mark.slow
def test_our_sample_is_closer_than_shapiqs_best():
    from fedtally.bench.speed.estimators import errors_against  # shapiq takes seconds to import

    errors = dict(errors_against(averaging_game(14)(all_coalitions(14)), 700))
    theirs = [error for name, error in errors.items() if name.startswith("shapiq")]
    assert len(theirs) == 8
    assert np.isfinite(theirs).all()
    assert errors["strata"] < min(theirs)


@pytest.mark.parametrize(
    "setting", ["model.name=cnn", "amalgamation.draws=0", "valuation.metric=auroc"]
)
def test_a_bad_setting_is_refused_before_anything_is_timed(tmp_path, setting):
    result = fedtally("bench", "speed", "--out", tmp_path, "--members", 2, "--set", setting)
    assert result.exit_code == 2
    assert setting.partition("=")[0] in result.output
    assert not list(tmp_path.iterdir())
