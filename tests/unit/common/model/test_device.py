"""Choosing the device, with stand-ins for a GPU that is present but can't run."""

import os

import pytest
import torch

from fedtally.common.errors import InputError
from fedtally.common.model import compute, device
from fedtally.common.model.task import load_task
from tests.support.consortium import fedtally

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def a_card(monkeypatch):
    """Have torch see a GPU until it is hidden, as the driver's management library would."""
    for name in (
        "CUDA_VISIBLE_DEVICES",
        "PYTORCH_NVML_BASED_CUDA_CHECK",
        "CUBLAS_WORKSPACE_CONFIG",
    ):
        monkeypatch.setenv(name, "0")  # so that it is put back
    monkeypatch.setattr(
        torch.cuda, "is_available", lambda: bool(os.environ["CUDA_VISIBLE_DEVICES"])
    )
    device.best_device.cache_clear()
    load_task.cache_clear()
    yield
    device.best_device.cache_clear()
    load_task.cache_clear()


@pytest.fixture
def an_old_card(a_card, monkeypatch):
    def fail(_device):
        raise RuntimeError(f"{NO_KERNEL}\nCUDA kernel errors might be reported later.")

    monkeypatch.setattr(device, "_run_kernels", fail)


def test_a_card_that_runs_kernels_is_used(a_card, monkeypatch):
    run_kernels = device._run_kernels
    monkeypatch.setattr(device, "_run_kernels", lambda _: run_kernels(torch.device("cpu")))
    assert device.best_device().type == "cuda"


def test_check_warns_of_a_card_that_cannot_run(consortium, an_old_card, caplog):
    assert fedtally("check", consortium.study, consortium.sites / "ash.npz").exit_code == 0
    assert "so the CPU is used" in caplog.text
    assert NO_KERNEL in caplog.text


def test_a_run_beside_such_a_card_trains_on_the_cpu_even_with_adam(consortium, an_old_card):
    run = consortium.run(settings={"training.optimizer": "adam", "training.learning-rate": 0.01})
    assert (run.report["device"], len(run.history)) == ("cpu", 3)
    assert all(run.shares.values())


def test_the_cpu_can_be_forced(a_card, monkeypatch):
    monkeypatch.setenv("FEDTALLY_DEVICE", " CPU")
    assert (device.best_device().type, torch.cuda.is_available()) == ("cpu", False)


def test_an_unknown_device_is_refused(a_card, monkeypatch):
    monkeypatch.setenv("FEDTALLY_DEVICE", "tpu")
    with pytest.raises(InputError, match="FEDTALLY_DEVICE is 'tpu'"):
        device.best_device()


def test_repeatable_kernels_last_only_for_their_block():
    with compute.repeatable_kernels(), compute.repeatable_kernels():
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_threads_stay_within_a_containers_quota(monkeypatch):
    monkeypatch.setattr(compute, "usable_cpus", lambda: 2)
    with compute.cpu_threads(8), compute.cpu_threads(None):
        assert torch.get_num_threads() == 2
