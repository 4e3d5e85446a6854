"""The plain Flower app that our later rounds are timed beside, and the clock that times both."""

import sys
import tomllib

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict

from fedtally.bench.speed.digits import digits_case
from fedtally.bench.speed.waits import plain_app
from fedtally.bench.speed.waits.federation import DigitsStudy
from fedtally.bench.speed.waits.later_rounds import programs, write_plain_app
from fedtally.common.errors import RunError
from fedtally.common.model.presets import build_preset
from fedtally.common.study.study import Study
from fedtally.deploy.simulation.inline import InlineGrid
from tests.support.consortium import read_csv


@pytest.mark.slow
def test_the_plain_app_follows_the_studys_recipe(tmp_path, monkeypatch):
    """With one batch each and no momentum, FedAvg is gradient descent on the pooled data."""
    case = digits_case(tmp_path, members=2, examples=8, validation=20, overrides={})
    recipe = {"training.rounds": 2, "training.learning-rate": 0.001, "training.momentum": 0}
    settings = Study.load(tmp_path / "study", recipe).settings
    study = DigitsStudy(tmp_path, "linear", [path for _, path in case.sites])
    folder, history = write_plain_app(study, settings)
    config = tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    grid = InlineGrid(plain_app.client_app, 2, config)
    plain_app.server_app(grid, Context(1, 1, {}, RecordDict(), config))

    def loss_on(model, paths):
        files = [np.load(path) for path in paths]
        images, labels = (np.concatenate([f[key] for f in files]) for key in ("images", "labels"))
        logits = model(torch.tensor(images) / 255)
        return torch.nn.functional.cross_entropy(logits, torch.tensor(labels))

    model, expected = build_preset("linear", (3, 32, 32), 10), []
    optimiser = torch.optim.SGD(model.parameters(), 0.001)
    for _ in range(2):
        optimiser.zero_grad()
        loss_on(model, study.sites).backward()
        optimiser.step()
        expected.append(loss_on(model, [tmp_path / "validation.npz"]).item())
    rows = read_csv(history)
    assert [float(row["loss"]) for row in rows] == pytest.approx(expected, rel=1e-5)
    assert [(row["round"], row["missed"]) for row in rows] == [("1", "0"), ("2", "0")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "error"),
    [("1,0\n2,1\n", "missed a round"), ("1,0\n", "its last words"), ("1,0\n2,0\n", "too short")],
)
def test_rounds_that_did_not_happen_as_planned_get_no_time(tmp_path, rows, error):
    history = tmp_path / "history.csv"
    history.write_text(f"round,missed\n{rows}")
    with programs(tmp_path / "log") as running:
        run = running.group.start(sys.executable, "-c", "print('its last words')")
        with pytest.raises(RunError, match=error):
            running.seconds_a_round(run, history, rounds=2)
