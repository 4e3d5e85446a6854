"""The GPU path: on a GPU if there is one, and otherwise as far as stand-ins can show."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedtally.client.training import fit
from fedtally.common.model import task
from fedtally.common.model.compute import torch_backend
from fedtally.common.model.inference import infer
from fedtally.common.protocol.requests import Train
from fedtally.common.study.study import Study
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.forecast.game import Forecast
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.space import PrototypeGame
from fedtally.server.valuation.valuations import Valuations
from tests.support.consortium import TASK, Consortium, blobs

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
META = torch.device("meta")

NO_ROOM_FOR_17 = """
import torch

class Net(nn.Sequential):
    def forward(self, x):
        if self.training and len(x) == 17:
            raise torch.OutOfMemoryError
        return super().forward(x)
"""


@pytest.fixture(scope="module", params=["accuracy", "balanced-accuracy"])
def evidence(request, tmp_path_factory):
    made = Consortium.create(tmp_path_factory.mktemp("gpu"))
    run = made.run("--report-only", settings={"valuation.metric": request.param})
    return RunFolder(run.path).evidence.load()


@needs_a_gpu
@pytest.mark.parametrize("method", ["forecast", "space"])
@pytest.mark.parametrize("cache_megabytes", [0, 64])
def test_the_gpu_gives_the_cpus_shares(consortium, monkeypatch, method, cache_megabytes):
    settings = {"amalgamation.cache-megabytes": cache_megabytes, "valuation.method": method}
    gpu = consortium.run(settings=settings)
    with monkeypatch.context() as patch:
        patch.setattr(task, "best_device", lambda: torch.device("cpu"))
        task.load_task.cache_clear()
        cpu = consortium.run(out="cpu", settings=settings)
    task.load_task.cache_clear()
    assert (gpu.report["device"], cpu.report["device"]) == (torch.cuda.get_device_name(), "cpu")
    # Only SPACE's shares go through the student, which a GPU trains in bfloat16.
    assert gpu.shares == pytest.approx(cpu.shares, abs=0.03 if method == "space" else 0.01)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
def test_torch_scores_coalitions_as_numpy_does(evidence, device):
    by_torch = Valuations.of(evidence, torch_backend(torch.device(device)))
    by_numpy = Valuations.of(evidence)
    forecast, expected = by_torch.forecast, by_numpy.forecast
    assert forecast.valuation.columns == pytest.approx(expected.valuation.columns, abs=1e-12)
    assert forecast.class_accuracy == pytest.approx(expected.class_accuracy, abs=1e-12)
    space, expected = by_torch.space, by_numpy.space
    assert space.valuation.values == pytest.approx(expected.valuation.values, abs=1e-12)


def test_coalitions_are_scored_on_the_device_and_come_back_once(evidence):
    fetched, inside = [], all_coalitions(len(evidence.examples))

    def fetch(tensor):
        fetched.append(tensor.device)
        return np.zeros(tensor.shape)

    backend = replace(torch_backend(META), get=fetch, values_per_batch=20)
    space = PrototypeGame(evidence.prototypes, evidence.validation_means, backend)
    forecast = Forecast(evidence, 0, backend)
    fetched.clear()
    many = np.tile(inside, (10, 1))
    assert [len(space(many)), len(space.table()), len(forecast(many))] == [80, 8, 80]
    assert fetched == [META] * 3


def test_a_members_training_never_waits_for_the_device(consortium):
    study = Study.load(consortium.study)
    loaded = replace(task.load_task(study), device=META)
    model = loaded.model({})
    fit(model, loaded.layers, study.validation_set(), Train.in_round(1, study.settings), seed=0)
    assert {weight.grad.device for weight in model.parameters()} == {META}


def test_a_batch_that_does_not_fit_goes_through_in_parts(consortium):
    loaded = replace(task.load_task(Study.load(consortium.study)), device=torch.device("cpu"))
    model, inputs = loaded.model({}), torch.randn(11, 6)
    whole = infer(loaded, model, inputs)

    def room_for_three(_module, batch):
        if len(batch[0]) > 3:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(room_for_three)
    torch.testing.assert_close(vars(infer(loaded, model, inputs)), vars(whole))


def test_the_report_names_the_setting_for_a_member_that_ran_out_of_memory(consortium):
    (consortium.study / "task.py").write_text(TASK.replace("nn.Sequential", "Net") + NO_ROOM_FOR_17)
    consortium.add("cramped", **blobs(17, 9))
    member = consortium.run("--report-only").members["cramped"]
    assert member["reason"] == "ran out of GPU memory at this training.batch-size"
