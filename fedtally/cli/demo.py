"""The demo's files: scikit-learn's copy of the UCI handwritten digits, dealt out to six members."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from fedtally.cli.init import Choices, create_study
from fedtally.common.data.listing import list_sites
from fedtally.common.errors import InputError
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Integers
from fedtally.common.util.console import show, stderr
from fedtally.common.util.files import write_atomically
from fedtally.deploy.bundle.deployment import Deployment
from fedtally.deploy.bundle.records import Registry
from fedtally.server.run.folder import RunFolder

SOUND = ("Alder Hospital", "Birch Clinic", "Cedar Institute", "Dogwood Lab")
MISLABELLED = "Elm Registry"
SPECIALIST = "Fir Centre"
# An epoch of a member's 200 examples is only seven steps.
_SETTINGS = {"training.local-epochs": 5, "training.weights": "static"}

_HELD_OUT_EXAMPLES = 300
_SPECIALIST_EXAMPLES = 150


def write_demo(out: Path) -> tuple[Path, Path]:
    """Write a study and its sites under `out`, as a user would hold them, and return both."""
    inputs = out / "inputs"
    if RunFolder(out).holds_a_run() or inputs.exists() or out.is_file():
        raise InputError(f"{out}: this already holds a run or other files. Choose another --out.")
    digits = load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)
    labels = digits.target.copy()

    def write(name: str, rows: Integers) -> Path:
        archive = io.BytesIO()
        np.savez(archive, images=images[rows], labels=labels[rows])
        write_atomically(inputs / f"{name}.npz", archive.getvalue())
        return inputs / f"{name}.npz"

    rng = np.random.default_rng(0)
    validation, test, rest = np.split(
        rng.permutation(len(labels)), [_HELD_OUT_EXAMPLES, 2 * _HELD_OUT_EXAMPLES]
    )
    specialist = rest[labels[rest] < 3][:_SPECIALIST_EXAMPLES]
    others = rng.permutation(np.setdiff1d(rest, specialist))
    *sound, mislabelled = np.array_split(others, len(SOUND) + 1)
    wrong = rng.choice(mislabelled, int(0.6 * len(mislabelled)), replace=False)
    labels[wrong] = (labels[wrong] + rng.integers(1, 10, len(wrong))) % 10

    members = zip((*SOUND, MISLABELLED, SPECIALIST), (*sound, mislabelled, specialist), strict=True)
    for name, rows in members:
        write(f"sites/{name}", rows)
    create_study(
        inputs / "study",
        write("validation", validation),
        write("test", test),
        Choices("mlp", settings={"name": "Handwritten digits"} | _SETTINGS),
    )
    show(
        f"Six members hold handwritten digits. {MISLABELLED} has 60% of its labels wrong, and "
        f"{SPECIALIST} has only 0, 1 and 2. The coordinator is told neither.",
        stderr,
    )
    return inputs / "study", inputs / "sites"


def deploy_demo(coordinator: Path, kits: Path) -> None:
    """Fill the Compose demo's volumes, unless an earlier start has. The CA's key is not kept."""
    if (coordinator / Registry.file).exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        study, sites = write_demo(Path(scratch))
        deployment = Deployment.create(Path(scratch, "out"), Study.load(study), [], "proxy", False)
        for number, (name, data) in enumerate(list_sites(sites).items(), start=1):
            kit = deployment.add_member(name, own_key=False)
            shutil.copyfile(data, kit / "data.npz")
            (kit / "records").mkdir()
            shutil.copytree(kit, kits / str(number), dirs_exist_ok=True)
        # Its runs are not signed: a key in a volume would be out of `fedtally settle`'s reach.
        unsigned = deployment.registry.model_copy(update={"coordinator_keys": ()})
        unsigned.write(deployment.coordinator)
        for folder in ("study", "tls", "public"):  # the registry last: it marks the rest complete
            shutil.copytree(
                deployment.coordinator / folder, coordinator / folder, dirs_exist_ok=True
            )
