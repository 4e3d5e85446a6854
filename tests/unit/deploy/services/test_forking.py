"""Keeping CUDA out of a member's main process, with stand-ins for a GPU."""

import os
from types import SimpleNamespace

import pytest
import torch

from fedtally.client.site import Site
from fedtally.common.study.study import Study
from fedtally.deploy.services import forking
from tests.support.consortium import TASK

LOADER = """
import os
import numpy as np
import torch

def load(path):
    if {starts_cuda}:
        os.environ["CUDA_WAS_STARTED"] = "1"
    arrays = np.load(path)
    return torch.utils.data.TensorDataset(*map(torch.tensor, arrays.values()))
"""


def site_with_a_loader(consortium, starts_cuda):
    consortium.write_task(TASK + LOADER.format(starts_cuda=starts_cuda))
    study = Study.load(consortium.study, {"data.loader": "task:load"})
    return Site("ash", study, study.digest, consortium.sites / "ash.npz")


@pytest.fixture(autouse=True)
def a_card(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "PYTORCH_NVML_BASED_CUDA_CHECK", "CUDA_WAS_STARTED"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: os.environ["CUDA_WAS_STARTED"] == "1")


@pytest.mark.parametrize("starts_cuda", [False, True])
def test_a_loader_that_starts_cuda_runs_only_in_forks(consortium, monkeypatch, starts_cuda):
    monkeypatch.setattr(forking, "best_device", lambda: torch.device("cuda"))
    checked_by = consortium.root / "checked-by"

    def check(site):
        checked_by.write_text(f"{os.getpid()} {len(site.examples)}")
        return site

    forking.checked_without_cuda(site_with_a_loader(consortium, starts_cuda), check)
    process, examples = map(int, checked_by.read_text().split())
    assert (process == os.getpid(), examples) == (not starts_cuda, 60)
    assert not torch.cuda.is_initialized()


def test_a_card_whose_trial_crashes_is_hidden(consortium, monkeypatch):
    monkeypatch.setattr(forking, "best_device", lambda: os._exit(139))
    forking.checked_without_cuda(site_with_a_loader(consortium, False), Site.checked)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize(
    ("model", "has_gpu", "is_built"),
    [("mlp", False, True), ("mlp", True, False), ("task:net", False, False)],
)
def test_only_a_preset_on_the_cpu_is_built_before_the_forks(
    consortium, monkeypatch, model, has_gpu, is_built
):
    built = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(forking.gc, "freeze", lambda: None)
    task = SimpleNamespace(model=lambda _: built.append(torch.get_num_threads()))
    monkeypatch.setattr(forking, "load_task", lambda _: task)
    forking.prepare_for_forks(Study.load(consortium.study, {"model.name": model}))
    assert built == ([1] if is_built else [])
