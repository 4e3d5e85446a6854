import runpy
import subprocess
import sys
import tomllib
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from typer.testing import CliRunner

from fedtally.cli import flower_simulation, summary
from fedtally.cli.demo import MISLABELLED, SOUND, SPECIALIST
from fedtally.deploy.simulation import runtimes
from tests.support.consortium import Consortium, Run, assert_same_weights, blobs, fedtally


def assert_refused(result, message):
    assert result.exit_code == 2
    assert message in result.output
    assert [line[:6] for line in result.output.splitlines()].count("Error:") == 1


def test_help_imports_neither_torch_nor_flower():
    code = "import sys, fedtally.cli.main, fedtally.cli.flower_simulation; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "flwr", "sklearn"} & set(imported)
    assert "simulate" in fedtally("--help").output


@pytest.mark.slow
def test_the_demo_finds_its_two_faulty_members(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fedtally-demo").mkdir()
    result = fedtally("demo", "--runtime", "inline")
    run = Run(tmp_path / "fedtally-demo-2")
    assert result.exit_code == 0
    assert all(name in result.stdout for name in run.members)
    assert run.shares[MISLABELLED] + run.shares[SPECIALIST] < min(run.shares[n] for n in SOUND)
    assert run.findings == {MISLABELLED: ["label-noise"], SPECIALIST: ["missing-classes"]}
    assert run.report["groups"][-1]["members"] == [MISLABELLED]
    assert run.history[-1]["accuracy"] > 0.85
    assert_refused(fedtally("demo", "--out", run.path), "already holds a run")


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


def test_init_keeps_what_is_there_and_a_study_can_move_with_its_data(consortium, tmp_path):
    written = tomllib.loads((consortium.study / "study.toml").read_text())
    assert {key: value for key, value in written["data"].items() if value} == {
        "classes": ["0", "1", "2"],
        "input": "features",
        "shape": [6],
        "validation": "../validation.npz",
        "validation-labels": True,
        "test": "../test.npz",
    }
    init = ("init", consortium.study, "--validation", tmp_path / "validation.npz")
    assert_refused(fedtally(*init), "it exists")
    task = (consortium.study / "task.py").read_text()
    (consortium.study / "study.toml").unlink()
    assert fedtally(*init).exit_code == 0
    assert (consortium.study / "task.py").read_text() == task


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ((1,), [], "needs 2 to 1,000 classes"),
        ((0, 1), ["--model", "cnn"], "takes images"),
        ((0, 1), ["--model", "vgg"], "--model: model.name can't be"),
        ((0, 1), ["--model", "task:net"], "task.py: missing"),
        ((0, 1), ["--test", "nowhere.npz"], "no such file"),
    ],
)
def test_a_refused_init_writes_nothing(tmp_path, classes, options, message):
    np.savez(tmp_path / "v.npz", **blobs(9, 0, classes))
    assert_refused(
        fedtally("init", tmp_path / "s", "--validation", tmp_path / "v.npz", *options), message
    )
    assert not (tmp_path / "s").exists()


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


def test_flower_simulation_maps_its_flags(consortium, monkeypatch):
    calls = []
    monkeypatch.setattr(runtimes, "simulate", lambda *words: calls.append(words))
    monkeypatch.setattr(summary, "showing_run", nullcontext)

    def run(nodes, config):
        words = ["--app", str(consortium.study), "--num-supernodes", nodes, "--run-config", config]
        return CliRunner().invoke(flower_simulation.app, words)

    result = run("2", "out='my run' report-only=true training.weights=\"static\" seed=3")
    [(_, sites, runtime, options)] = calls
    assert "leaves out cherry" in result.output
    assert (list(sites), str(options.out), runtime) == (["ash", "beech"], "my run", "flower")
    assert options.overrides == {"training.weights": "static", "seed": 3}
    assert (options.report_only, options.resume) == (True, False)
    assert_refused(run("4", ""), "there are 3 sites")
    assert_refused(run("3", "resume=true"), "name the run to resume with out=RUN")
    assert_refused(run("3", "rounds=3"), "--run-config rounds: no such setting")
