"""Torch without NVIDIA's large libraries, as the image for CPUs has it."""

import subprocess
import sys
from importlib.metadata import distribution, distributions
from pathlib import Path

import pytest

from fedtally.common.model.packages import package_name
from tests.support.consortium import REPOSITORY
from tests.support.machine import program

pytestmark = pytest.mark.slow

TRAIN = """\
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Linear(6, 2))
model(torch.randn(5, 1, 8, 8)).square().sum().backward()
print(model[0].weight.grad.tolist(), torch.backends.cudnn.version(), flush=True)
"""
CALL_THE_GPU = "import ctypes; ctypes.CDLL('libcublas.so.13').cublasCreate_v2()"


def link_packages_for_cpus(folder):
    """Link this environment's packages into the folder, but for those that only a GPU uses."""
    left_out = (REPOSITORY / "deploy/gpu_packages.txt").read_text().splitlines()
    installed = Path(distribution("torch").locate_file(""))
    if not (installed / "nvidia").exists():
        pytest.skip("needs PyPI's torch, which links to NVIDIA's libraries")
    # Real folders, since the loader finds NVIDIA's libraries by a path from torch's.
    files = [*installed.glob("torch/lib/*"), *installed.glob("torch/*")]
    for package in distributions(path=[str(installed)]):
        name = package_name(package.name)
        if name.startswith("nvidia-") and name not in left_out:
            files += [file.locate() for file in package.files if ".so" in file.suffixes]
    files += [path for path in installed.iterdir() if path.name not in ("nvidia", "cuda", "triton")]
    for file in files:
        link = folder / file.relative_to(installed)
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)


def test_it_computes_the_same_bits_and_a_call_for_a_gpu_says_what_to_do(tmp_path, capsys):
    program("gcc")
    link_packages_for_cpus(tmp_path)
    script = REPOSITORY / "deploy/gpu_placeholder.sh"
    subprocess.check_call(["sh", script, tmp_path / "torch/lib"])
    done = subprocess.run(
        [sys.executable, "-SEc", TRAIN + CALL_THE_GPU], cwd=tmp_path, capture_output=True, text=True
    )
    exec(TRAIN, {})
    assert done.stdout == capsys.readouterr().out, done.stderr
    assert done.returncode == 2
    assert "cublasCreate_v2, and this image has no libraries for a GPU" in done.stderr
