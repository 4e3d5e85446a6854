"""A deployment in the image that members really get, with nothing borrowed.

Building it takes minutes, so only `make test-image` runs this.
"""

import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version

import pytest

from fedtally.common.data.listing import list_sites
from fedtally.deploy.processes import free_port
from tests.support.consortium import QUICK, Consortium, Run, assert_same_weights, fedtally
from tests.support.containers import RECIPE, Project, base_image, docker

pytestmark = [
    pytest.mark.slow,
    pytest.mark.alone,
    pytest.mark.skipif(not os.environ.get("FEDTALLY_TEST_IMAGE"), reason="see `make test-image`"),
]

# timm asks for torch, and so would bring NVIDIA's libraries back if anything could.
TASK = """\
from timm.layers import Mlp
from torch import nn

def net():
    return nn.Sequential(
        nn.Unflatten(1, (1, 2, 3)),
        nn.Conv2d(1, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.Flatten(),
        Mlp(24, 16, 3),
    )
"""
# What a model might do besides. On a CPU, none of it may reach the placeholder.
OTHER_WORK = """\
import opacus, pandas, pyarrow.parquet, pyreadstat, scipy.stats, sklearn.metrics, torch, torchvision
from torch import nn

def train(model, inputs):
    outputs = model(inputs)
    (outputs[0] if isinstance(outputs, tuple) else outputs).sum().backward()
    torch.optim.AdamW(model.parameters()).step()

train(torchvision.models.resnet18(), torch.randn(2, 3, 32, 32))
train(nn.Sequential(nn.ConvTranspose3d(1, 2, 3), nn.InstanceNorm3d(2)), torch.randn(2, 1, 4, 4, 4))
train(nn.LSTM(4, 4), torch.randn(3, 2, 4))
train(nn.TransformerEncoderLayer(8, 2), torch.randn(3, 2, 8))
train(opacus.GradSampleModule(nn.Linear(4, 2)), torch.randn(3, 4))
torch.linalg.svd(torch.fft.fft2(torch.randn(4, 4)))
torchvision.io.decode_image(torchvision.io.encode_png(torch.zeros(3, 4, 4, dtype=torch.uint8)))
torch.export.export(nn.Linear(4, 2), (torch.randn(3, 4),))
print(torch.__version__, torch.backends.cudnn.version())
"""


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    return Consortium.create(tmp_path_factory.mktemp("image"), TASK)


@pytest.fixture(scope="module")
def coordinator(consortium):
    """The coordinator's project, with every member connected from its kit."""
    base_image()
    base = subprocess.check_output(["sh", RECIPE.with_name("whole_base_image.sh")], text=True)
    sites, folder = list_sites(consortium.sites), consortium.root / "deployment"
    words = ["--members", ",".join(sites), "--address", "coordinator.test", "--out", folder]
    assert fedtally("deploy", consortium.study, *words).exit_code == 0
    between = {"external": True, "name": f"fedtally-test-{secrets.token_hex(3)}"}
    coordinator = Project(folder / "coordinator")
    networks = {"control": {}, "outside": {}, "between": {"aliases": ["coordinator.test"]}}
    coordinator.override(
        services={
            "proxy": {"networks": networks},
            "serverapp": {"environment": ["OMP_NUM_THREADS=1"]},
        },
        networks={"between": between},
    )
    with (coordinator.folder / ".env").open("a") as settings:
        settings.write(f"FEDTALLY_PUBLISH=127.0.0.1:{free_port()}\nFEDTALLY_BASE_IMAGE={base}")

    with ExitStack() as started:
        docker("network", "create", "--internal", between["name"])
        started.callback(docker, "network", "rm", between["name"])
        started.callback(coordinator.down)
        coordinator("up", "-d")
        starts = []
        for name, data in sites.items():
            kit = Project(folder / "kits" / name)
            kit.override(networks={"default": between})
            (kit.folder / ".env").write_text("FEDTALLY_THREADS=1\nFEDTALLY_ALLOW_CHANGES=1\n")
            started.callback(kit.down)
            starts.append(["sh", kit.folder / "start.sh", data])
        with ThreadPoolExecutor() as pool:
            list(pool.map(subprocess.check_call, starts))
        yield coordinator


@pytest.fixture
def image(coordinator):
    return coordinator.inspect("superlink")["Image"]


def test_it_takes_at_most_two_and_a_half_gigabytes_with_a_studys_own_package(image):
    layers = docker("history", "--human=false", "--format={{.Size}}", image)
    size = sum(map(int, layers.split()))
    print(f"{size / 1e9:.2f} GB")
    assert size <= 2.5e9
    listed = docker("run", "--rm", "--network=none", image, "pip", "freeze").split()
    assert f"timm=={version('timm')}" in listed


def test_a_member_checks_its_data_in_it(consortium, coordinator):
    kit = Project(consortium.root / "deployment/kits/ash")
    command = 'fedtally check /kit "$FEDTALLY_SITE"'
    assert "passed its check" in docker("exec", kit.container("member"), "sh", "-c", command)


def test_it_trains_the_model_that_a_whole_torch_does_to_the_last_bit(consortium, coordinator):
    out = consortium.root / "deployed"
    sets = [f"--set={key}={value}" for key, value in QUICK.items()]
    done = fedtally("run", coordinator.folder.parent, "--out", out, *sets)
    assert done.exit_code == 0, done.output
    simulated = consortium.run()
    assert Run(out).shares == pytest.approx(simulated.shares)
    assert_same_weights(Run(out).model(), simulated.model())
    assert fedtally("verify", out).exit_code == 0


def test_other_layers_and_libraries_work_in_it(image):
    import torch

    output = docker("run", "--rm", "--network=none", image, "python", "-c", OTHER_WORK)
    assert output.splitlines()[-1] == f"{torch.__version__} {torch.backends.cudnn.version()}"
