import pytest
import torch

from fedtally.common import task

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("cache_megabytes", [0, 64])
def test_the_gpu_gives_the_cpus_shares(consortium, monkeypatch, cache_megabytes):
    settings = {"amalgamation.cache-megabytes": cache_megabytes}
    gpu = consortium.run(settings=settings)
    with monkeypatch.context() as patch:
        patch.setattr(task, "best_device", lambda: torch.device("cpu"))
        task.load_task.cache_clear()
        cpu = consortium.run(out="cpu", settings=settings)
    assert (gpu.report["device"], cpu.report["device"]) == ("cuda", "cpu")
    assert gpu.shares == pytest.approx(cpu.shares, abs=0.01)
