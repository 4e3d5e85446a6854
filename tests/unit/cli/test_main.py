"""The `fedtally` command's help, and `fedtally simulate`."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

from tests.support.consortium import Consortium, assert_same_weights, blobs, fedtally
from tests.unit.cli.refusals import assert_refused


def test_help_imports_neither_torch_nor_flower():
    code = "import sys, fedtally.cli.main, fedtally.cli.flower_simulation; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "flwr", "sklearn"} & set(imported)
    assert "simulate" in fedtally("--help").output


@pytest.mark.parametrize("words", [["run"], ["simulate", "study"]])
def test_a_missing_argument_is_named(words):
    """Some pairs of typer's and click's releases pass None to the command instead."""
    result = fedtally(*words)
    assert (result.exit_code, "Missing" in result.output) == (2, True)


def test_one_seed_gives_one_result_and_another_seed_another(consortium):
    first, second = consortium.run(), consortium.run(out="again")
    assert first.report == second.report
    assert_same_weights(first.model(), second.model())
    assert consortium.run(out="other", settings={"seed": 1}).shares != first.shares


@pytest.mark.slow
def test_class_folders_and_an_archive_of_the_same_images_give_the_same_run(tmp_path):
    rng, runs = np.random.default_rng(0), []
    labels = np.repeat(["cat", "dog"], 8)
    brightness = np.repeat([0, 100], 8)[:, None, None, None]
    data = {
        name: (rng.integers(150, size=(16, 9, 9, 3)) + brightness).astype(np.uint8)
        for name in ("validation", "sites/a", "sites/b")
    }
    for form in ("", ".npz"):
        made = Consortium(tmp_path / f"as{form}")
        made.sites.mkdir(parents=True)
        for name, images in data.items():
            if form:
                np.savez(made.root / name, images=images, labels=labels)
                continue
            for row, (image, label) in enumerate(zip(images, labels, strict=True)):
                (made.root / name / label).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(made.root / name / label / f"{row:02}.png")
        assert (
            fedtally("init", made.study, "--validation", made.root / f"validation{form}").exit_code
            == 0
        )
        runs.append(made.run())
    hashes = dict.fromkeys(["study_hash", "rules", "evidence"])  # they cover the files' bytes
    assert runs[0].report | hashes == runs[1].report | hashes
    assert runs[0].report["training"]["measured_on"] == "validation"
    starter = runpy.run_path(made.study / "task.py")["model"]()
    starter.load_state_dict(load_file(runs[0].path / "models/all.safetensors"))


@pytest.mark.parametrize("runtime", ["inline", "flower"])
@pytest.mark.parametrize(
    ("spoil", "settings", "message"),
    [
        (None, {"training.rounds": -1}, "training.rounds can't be -1"),
        (None, {"federation.quorum": 4}, "with 3 members"),
        (lambda c: (c.study / "study.toml").unlink(), {}, "fedtally init"),
        (
            lambda c: (c.sites / "notes.pdf").touch(),
            {},
            "notes.pdf: data is a folder, or a file that ends in",
        ),
        (
            lambda c: c.add("bad", features=np.ones((2, 6)), labels=[1, 7]),
            {},
            "bad.npz: the label '7'",
        ),
        (lambda c: np.savez(c.root / "validation", **blobs(9, 0, (0, 2))), {}, "no example of '1'"),
        (lambda c: c.write_task("import missing_module"), {}, "task.py, line 1"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(
    consortium, runtime, spoil, settings, message
):
    if spoil:
        spoil(consortium)
    assert_refused(consortium.attempt(settings=settings, runtime=runtime), message)
    assert not (consortium.root / "run").exists()


def test_all_faulty_sites_are_named_at_once(consortium):
    (consortium.sites / "empty").mkdir()
    (consortium.sites / "torn.npz").write_text("x")
    result = consortium.attempt()
    assert_refused(result, "empty: ")
    assert "torn.npz: " in result.output


def test_a_single_member_has_the_whole_share(consortium):
    for name in ("beech", "cherry"):
        (consortium.sites / f"{name}.npz").unlink()
    assert consortium.run(settings={"training.selection": "clustered-update"}).shares == {"ash": 1}


@pytest.mark.slow
def test_thirty_members_are_sampled_through_a_hierarchy(consortium):
    for number in range(26):
        consortium.add(f"member {number}", **blobs(30, 10 + number))
    consortium.add("wrong", **blobs(30, 6, wrong=0.9))
    settings = {"valuation.prune-below": 1e-6, "amalgamation.group-size": 16}
    run = consortium.run("--report-only", settings=settings)
    assert run.report["scoring"]["sampled"] >= 1000
    assert run.members["wrong"]["value"] < -3 * run.members["wrong"]["value_error"] < 0
    assert not (run.path / "coalitions.csv").exists()
