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

MISLABELLED = "Elm Registry"
# Each member's number of examples, and the digits that it has. Those with fewer digits come first,
# so that enough of theirs are left.
MEMBERS = {
    "Fir Centre": (100, range(3)),
    "Dogwood Lab": (130, range(5, 10)),
    "Cedar Institute": (160, range(2, 9)),
    "Birch Clinic": (150, range(10)),
    MISLABELLED: (200, range(10)),
    "Alder Hospital": (400, range(10)),
}
_SETTINGS = {
    "name": "Handwritten digits",
    "data.holdout": 0.25,  # for each member's own gain
    "training.local-epochs": 5,  # an epoch of 150 examples is only five steps
    "training.rounds": 10,
    "training.weights": "static",
}

_VALIDATION_EXAMPLES = 400
_TEST_EXAMPLES = 250
_WRONG_LABELS = 0.6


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
        rng.permutation(len(labels)), np.cumsum([_VALIDATION_EXAMPLES, _TEST_EXAMPLES])
    )
    for name, (size, own_digits) in MEMBERS.items():
        rows = rng.choice(rest[np.isin(labels[rest], own_digits)], size, replace=False)
        rest = np.setdiff1d(rest, rows)
        if name == MISLABELLED:
            wrong = rows[: round(_WRONG_LABELS * size)]
            labels[wrong] = (labels[wrong] + rng.integers(1, 10, len(wrong))) % 10
        write(f"sites/{name}", rows)
    create_study(
        inputs / "study",
        write("validation", validation),
        write("test", test),
        Choices("mlp", settings=_SETTINGS),
    )
    show(
        "Six members hold different amounts of handwritten digits, and three have only some of "
        f"the ten. {MISLABELLED} has {_WRONG_LABELS:.0%} of its labels wrong, which the "
        "coordinator is not told.",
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
