import subprocess
import sys
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedtally
from tests.consortium import QUICK, REPOSITORY, Run, assert_same_weights, blobs

SITES = {"ash": (60, 3), "beech": (90, 4), "cherry": (45, 5)}


def net():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(inplace=True), nn.Linear(16, 3))


def arrays(count, seed):
    return tuple(blobs(count, seed).values())


def dataset(count, seed):
    return TensorDataset(*map(torch.tensor, arrays(count, seed)))


def frame(count, seed):
    features, labels = arrays(count, seed)
    table = pd.DataFrame(features * 10 + 100, columns=list("abcdef"))
    table.iloc[::7, 0] = np.nan
    return table.assign(ward=np.resize(["N", "S"], count), kind=np.array(["x", "y", "z"])[labels])


def simulate(form, out, **options):
    sites = {name: form(*size) for name, size in SITES.items()}
    options = {"validation": form(90, 1), "settings": QUICK, "out": out} | options
    return fedtally.simulate(sites, **options)


@pytest.mark.parametrize("form", [arrays, dataset, lambda *size: DataLoader(dataset(*size))])
def test_data_in_memory_gives_what_the_command_gives_on_files(consortium, tmp_path, form):
    report, run = simulate(form, tmp_path / "own", model=net, test=form(150, 2)), consortium.run()
    assert isinstance(report, fedtally.Report)
    assert {member.name: member.share for member in report.members} == run.shares
    assert_same_weights(Run(tmp_path / "own").model(), run.model())
    assert fedtally.read_report(tmp_path / "own") == report


def test_a_study_folder_can_be_run_and_resumed(consortium, tmp_path):
    options = {"validation": None, "study": consortium.study}
    assert simulate(arrays, tmp_path / "own", report_only=True, **options).training is None
    report = simulate(arrays, tmp_path / "own", resume=True, **options)
    assert report.model_dump(mode="json")["training"] == consortium.run().report["training"]


def test_a_module_is_the_starting_point_and_is_left_as_it_was(tmp_path):
    (model := net())[0].requires_grad_(False)
    before = {key: tensor.numpy().copy() for key, tensor in model.state_dict().items()}
    simulate(arrays, tmp_path, model=model, report_only=True)
    with pytest.raises(fedtally.InputError, match=r"task\.py has changed"):
        simulate(arrays, tmp_path, model=net(), resume=True)
    simulate(arrays, tmp_path, model=model, resume=True)
    assert_same_weights(before, {key: tensor.numpy() for key, tensor in model.state_dict().items()})
    np.testing.assert_array_equal(Run(tmp_path).model()["0.weight"], before["0.weight"])

    path = tmp_path / "models/all.safetensors"
    with pytest.raises(fedtally.InputError, match="Give that function as model="):
        fedtally.load_model(path)
    with pytest.raises(fedtally.InputError, match="not the model's state_dict"):
        fedtally.load_model(path, nn.Linear(6, 3))
    assert fedtally.load_model(path, net).probabilities(np.ones((4, 6))).shape == (4, 3)


def test_the_final_model_reads_a_new_table_as_the_study_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = simulate(frame, None, label_column="kind", test=(test := frame(150, 2)))
    model = fedtally.load_model("fedtally-run/models/all.safetensors")
    assert model.classes == ("x", "y", "z")
    predicted = model.predict(test.drop(columns="kind"))
    assert np.mean(predicted == test["kind"]) == report.training.history[-1].accuracy > 0.7

    test[test.columns[::-1]].to_csv("new.csv", sep=";", decimal=",")
    assert (
        fedtally.load_model("fedtally-run/members/ash/model.safetensors").predict("new.csv")
        == predicted
    )
    known = frame(90, 1)["a"]
    filled = known.fillna(known.median())
    blank = model.inputs(test.reindex([-1]))
    assert blank[0, 0] == pytest.approx(
        (known.median() - filled.mean()) / filled.std(ddof=0), abs=1e-4
    )
    assert blank[0, 6:].tolist() == [0, 0]


def test_a_notebook_shows_the_page_in_a_frame_that_runs_nothing(tmp_path):
    shown = simulate(arrays, tmp_path, report_only=True)._repr_html_()
    assert shown.startswith("<iframe sandbox ")
    page = unescape(shown.partition('srcdoc="')[2].partition('"')[0])
    assert page == (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"training.round": 3}}, "Did you mean 'training.rounds'"),
        ({"model": "vgg"}, "use mlp, cnn, resnet18, an nn.Module"),
        ({"model": nn.Linear(5, 3)}, r"model: it can't be built and run on .* \[2, 6\]"),
        ({"validation": None}, "Give either validation=, or study="),
        ({"study": "study"}, "Give either validation=, or study="),
        ({"validation": (np.zeros((3, 6)), [0, 1])}, "validation: 3 examples and 2 labels"),
        ({"validation": (np.zeros((2, 6)), [0, 1])}, "ash: the label '2'"),
        ({"validation": (frame(9, 1), range(9))}, "give one DataFrame"),
        ({"validation": frame(30, 1), "label_column": "kind", "columns": {"a": "text"}}, "'a'"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, options, message):
    with pytest.raises(fedtally.InputError, match=message):
        simulate(arrays, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_public_names_are_documented_and_import_nothing_heavy_until_used():
    page = (REPOSITORY / "docs" / "python.md").read_text()
    assert all(getattr(fedtally, name) and f"`fedtally.{name}" in page for name in fedtally.__all__)
    code = "import sys, fedtally; assert not {'torch', 'flwr', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
