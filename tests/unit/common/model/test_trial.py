"""The models that are vouched for without torch, against the same ones really built."""

import numpy as np
import pytest

from fedtally.common.errors import InputError
from fedtally.common.model import device_choice, trial
from fedtally.common.model.task import check_model_on, load_task
from fedtally.common.model.trial import SentSize, known_size, try_model
from fedtally.common.study.study import Study
from tests.support.consortium import TASK, fedtally

TARGETS = {
    "two classes": ["--label-column=flag"],
    "three classes": ["--label-column=grade"],
    "regression": ["--task=regression", "--label-column=days"],
    "multi-label": ["--task=multi-label", "--label-column=flag", "--label-column=other"],
    "survival": ["--task=survival", "--label-column=flag", "--time-column=days"],
    "text": ["--label-column=flag", "--text-column=note"],
}


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(device_choice, "_DRIVER_FILES", ())


def write_table(path):
    rng = np.random.default_rng(0)
    rows = [
        f"{rng.normal():.3f},{rng.uniform(1, 99):.1f},{row % 2},{row // 2 % 2},{'abc'[row % 3]},"
        f"seen {'well' if row % 2 else 'ill'}"
        for row in range(60)
    ]
    path.write_text("\n".join(["size,days,flag,other,grade,note", *rows]))


def study_of(folder, *options):
    write_table(folder / "v.csv")
    made = fedtally("init", folder / "study", "--validation", folder / "v.csv", *options)
    assert made.exit_code == 0, made.output
    return Study.load(folder / "study")


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize(("preset", "version"), trial._HIDDEN_WIDTHS)
def test_a_known_preset_passes_the_real_trial_and_has_the_size_that_is_claimed(
    tmp_path, preset, version, targets
):
    choice = ("--model", preset, f"--set=versions.presets={version}")
    study = study_of(tmp_path, *TARGETS[targets], *choice)
    check_model_on(study, study.validation_set())
    task = load_task(study)
    assert known_size(study) == SentSize(task.weight_count, task.layers.feature_width)
    assert not task.frozen.names


def test_init_and_check_say_the_same_where_a_gpu_has_the_model_built(tmp_path, monkeypatch):
    def outputs(folder):
        folder.mkdir()
        monkeypatch.chdir(folder)
        write_table(folder / "v.csv")
        init = fedtally(
            "init", "study", "--validation=v.csv", "--label-column=grade", "--set=name=A"
        )
        check = fedtally("check", "study", "v.csv")
        assert (init.exit_code, check.exit_code) == (0, 0)
        return init.output, check.output, (folder / "study/study.toml").read_text()

    known = outputs(tmp_path / "known")
    monkeypatch.delenv("FEDTALLY_DEVICE", raising=False)
    monkeypatch.setattr(device_choice, "_DRIVER_FILES", (str(tmp_path),))
    assert outputs(tmp_path / "built") == known
    assert known_size(Study.load(tmp_path / "built/study")) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.name": "task:net"}, "can't be built and run"),
        ({"model.name": "cnn"}, "takes images"),
        ({"model.taps": ["nowhere"]}, "model.taps names 'nowhere'"),
        ({"model.packages": ["not-installed==1"]}, "not installed here"),
        ({"model.start": "v.safetensors"}, "v.safetensors"),
    ],
)
def test_any_other_model_is_really_tried(tmp_path, settings, message):
    folder = study_of(tmp_path, "--label-column=flag").folder
    (folder / "task.py").write_text(TASK)
    (folder / "v.safetensors").write_text("no weights")
    with pytest.raises(InputError, match=message):
        try_model(Study.load(folder, settings))


def test_a_preset_that_is_too_large_is_not_vouched_for(tmp_path, monkeypatch):
    study = study_of(tmp_path, "--label-column=flag")
    monkeypatch.setattr(trial, "MAX_MODEL_BYTES", 4 * load_task(study).weight_count - 1)
    assert known_size(study) is None


def test_an_unknown_device_is_refused_for_a_known_preset_too(tmp_path, monkeypatch):
    study = study_of(tmp_path, "--label-column=flag")
    monkeypatch.setenv("FEDTALLY_DEVICE", "tpu")
    with pytest.raises(InputError, match="FEDTALLY_DEVICE is 'tpu'"):
        try_model(study)
