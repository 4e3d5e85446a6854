"""Every message of a study that is judged on holdouts, searched for rows and predictions."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from fedtally.client.personalising import PERSONAL_MODEL_FILE
from fedtally.common.model.task import load_task
from fedtally.common.protocol.evaluations import MIXES
from fedtally.common.protocol.messages import arrays_of, fingerprint_in, pack
from fedtally.common.protocol.requests import Evaluate, Name, NameQuery, Personalise
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import layout_of
from tests.support.interception import run_with
from tests.support.task_studies import SIZES, task_consortium

pytestmark = pytest.mark.slow

JUDGING = (Evaluate.message_type, Personalise.message_type)


@dataclass
class Exchange:
    name: str
    kind: str
    sent: dict
    answer: dict


@dataclass
class Recording:
    consortium: object
    run: object
    study: Study
    exchanges: list


@pytest.fixture(
    scope="module",
    params=[
        ("classification", "auroc"),
        ("classification", "accuracy"),
        ("regression", "r2"),
        ("multi-label", "auroc"),
        ("survival", "c-index"),
    ],
    ids="-".join,
)
def recording(request, tmp_path_factory):
    task, metric = request.param
    words = ["--model", "mlp", "--set", f"valuation.metric={metric}"]
    made = task_consortium(tmp_path_factory.mktemp("run"), task, *words, given="--sample")
    exchanges = []

    def record(name, message, answer):
        sent = arrays_of(message.content) if "arrays" in message.content else {}
        reply = answer(message)
        kind = message.metadata.message_type
        if kind == NameQuery.message_type:
            assert reply.content == pack(Name(name=name))
        else:
            # No error, and no text but a well-formed fingerprint.
            records = {key: dict(each) for key, each in reply.content.config_records.items()}
            assert records in ({}, {"data": {"fingerprint": fingerprint_in(reply.content)}})
            assert list(reply.content) == ["arrays", *records]
            exchanges.append(Exchange(name, kind, sent, arrays_of(reply.content)))
        return reply

    run = run_with(made, record, report_only=False, **{"valuation.retrain": 3})
    return Recording(made, run, Study.load(made.study), exchanges)


def has_any(arrays, pairs):
    """Tell whether some array has one of these pairs of float32s side by side, along any axis."""
    for array in arrays.values():
        values = np.atleast_1d(array).astype(np.float32)
        for axis in range(values.ndim):
            along = np.moveaxis(values, axis, -1).ravel()
            if np.isin(along[:-1] + 1j * along[1:], pairs).any():
                return True
    return False


def test_no_message_holds_a_piece_of_a_row(recording):
    """One number may come up by chance among so many weights, and two in a row don't."""
    rows = np.concatenate([np.load(p)["features"] for p in recording.consortium.sites.iterdir()])
    data = recording.study.settings.data
    scaled = (rows - np.float32(data.input_mean)) / np.float32(data.input_deviation)
    both = np.concatenate([rows, scaled])
    pairs = np.concatenate(
        [(both[:, :-1] + 1j * both[:, 1:]).ravel(), both[:-1, 0] + 1j * both[1:, 0]]
    )
    assert has_any({"planted": rows[7]}, pairs)
    assert has_any({"planted": scaled[7:8].T.astype(np.float64)}, pairs)
    for exchange in recording.exchanges:
        assert not has_any(exchange.answer, pairs), exchange.kind
        assert not has_any(exchange.sent, pairs), exchange.kind


def test_no_answer_has_a_shape_that_depends_on_the_holdout(recording):
    judged = [each for each in recording.exchanges if each.kind in JUDGING]
    assert {(each.name, each.kind) for each in judged} == {(n, k) for n in SIZES for k in JUDGING}
    one_row = [layout_of({key: array[0] for key, array in e.answer.items()}) for e in judged]
    assert all(layout == one_row[0] for layout in one_row)
    assert {each.answer["holdout"].max() for each in judged} == {n // 5 for n in SIZES.values()}


def judged_outputs(recording, exchange, holdout):
    """Return what each row of an answer is about, by plain torch: rows x examples x outputs."""
    if exchange.kind == Personalise.message_type:
        models = [load_file(recording.run.path / "members" / exchange.name / PERSONAL_MODEL_FILE)]
    else:
        stacked = {key: array for key, array in exchange.sent.items() if key != MIXES}
        models = [
            dict(zip(stacked, each, strict=True)) for each in zip(*stacked.values(), strict=True)
        ]
    inputs = torch.tensor(holdout.inputs(np.arange(len(holdout))))
    task = load_task(recording.study)
    outputs = torch.stack([task.model(each).cpu()(inputs) for each in models]).detach().double()
    if MIXES not in exchange.sent:
        return outputs
    mixes = torch.tensor(exchange.sent[MIXES])
    return torch.einsum("rm,meo->reo", mixes / mixes.sum(1, keepdim=True), outputs)


def spellings(outputs, holdout):
    """Return one model's predictions in each form that a statistic might hold them in."""
    forms = [outputs, outputs.sigmoid(), outputs.exp()]
    if holdout.spec.task_type.has_classes:
        forms += [outputs.softmax(1), outputs.log_softmax(1), outputs.diff()]
    if holdout.spec.task == "regression":
        targets = torch.tensor(holdout.labels).reshape(outputs.shape)
        forms += [targets, outputs - targets, (outputs - targets) ** 2]
    return np.abs(np.concatenate([form.numpy().ravel() for form in forms]))


def test_no_answer_holds_a_single_prediction(recording):
    """An array that gives predictions away does so for most models, and chance for few."""
    hits = defaultdict(list)
    for name in SIZES:
        holdout = recording.study.read_site(recording.consortium.sites / f"{name}.npz").holdout
        for exchange in recording.exchanges:
            if exchange.name != name or exchange.kind not in JUDGING:
                continue
            for row, outputs in enumerate(judged_outputs(recording, exchange, holdout)):
                predictions = spellings(outputs, holdout)
                planted = {"planted": outputs[3, :1].numpy().astype(np.float32)}
                for key, array in (
                    {k: a[row] for k, a in exchange.answer.items()} | planted
                ).items():
                    numbers = np.abs(array).reshape(-1, 1)
                    is_near = np.isclose(numbers, predictions, rtol=1e-6, atol=0).any()
                    hits[name, key].append(is_near)
    for (name, key), by_model in hits.items():
        assert len(by_model) >= 15
        assert all(by_model) if key == "planted" else np.mean(by_model) < 0.25, (name, key)
