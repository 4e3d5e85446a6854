"""Findings for tasks without classes. Teachers here are linear fits, so nothing trains."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.spec import Column, DataSettings
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings, ValuationSettings
from fedtally.common.study.versions import VersionSettings
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.review import can_check_labels, review_members
from fedtally.server.findings.signals import SIGNAL_METERS
from tests.support.stored import EVIDENCE_DIR, load_evidence
from tests.support.task_studies import DRAWS, shuffled

TASKS = ["regression", "multi-label", "survival", "segmentation"]
CLASSES = {"multi-label": ("liver", "heart", "skin"), "segmentation": ("0", "1")}
METADATA = load_evidence(EVIDENCE_DIR / "too-few-to-check-labels").metadata


def fitted(inputs, targets, at):
    """Return a least-squares fit's predictions at other inputs."""
    known = ~np.isnan(targets)
    return (
        np.c_[at, np.ones(len(at))]
        @ (
            np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))][known], targets[known], rcond=None)[
                0
            ]
        )
    )


def predictions_of(task, data, validation):
    labels = data["labels"].astype(np.float64)
    if task == "segmentation":
        inputs, at = (each["images"].reshape(-1, 1) for each in (data, validation))
        marked = fitted(inputs, labels.ravel(), at).reshape(validation["labels"].shape)
        return np.stack([1 - marked, marked], axis=1)
    if task == "survival":  # an event counts for more the earlier it is
        labels = labels[:, 1] - labels[:, 0].argsort().argsort() / len(labels)
    columns = labels.reshape(len(labels), -1).T
    outputs = np.column_stack(
        [fitted(data["features"], y, validation["features"]) for y in columns]
    )
    return expit(4 * outputs - 2) if task == "multi-label" else outputs


def evidence_of(task, odd=None, version=2, validation_size=200, metric=None):
    """Return the evidence of three sound members, and of `odd` if its data is given."""
    validation = DRAWS[task](validation_size, 1)
    members = {name: DRAWS[task](300, seed) for seed, name in enumerate("abc", 3)}
    members |= {"odd": odd} if odd else {}
    shape = {"input": "images", "shape": (1, 12, 12)} if task == "segmentation" else {}
    data = {"task": task, "classes": CLASSES.get(task, ()), "input": "features", "shape": (6,)}
    settings = Settings(
        data=DataSettings(**data | shape),
        valuation=ValuationSettings(metric=metric or TASK_TYPES[task].metrics[0]),
        versions=VersionSettings(findings=version),
    )
    task_type = settings.data.task_type
    profiles = {
        name: Profile(
            examples=len(each["labels"]),
            counts=(),
            summary=tuple(task_type.summary(each["labels"], 5).tolist()),
        )
        for name, each in members.items()
    }
    update = {
        "rules": settings.agreed(),
        "profiles": profiles,
        "teacher_hashes": {name: name for name in members},
        "teacher_travel": dict.fromkeys(members, 1.0),
        "validation_counts": (),
    }
    return Evidence(
        metadata=METADATA.model_copy(update=update),
        targets=validation["labels"],
        predictions=np.stack([predictions_of(task, m, validation) for m in members.values()]),
    )


def with_metadata(evidence, **changes):
    """Return the evidence with these entries of the member `odd` changed."""
    update = {key: getattr(evidence.metadata, key) | {"odd": new} for key, new in changes.items()}
    return replace(evidence, metadata=evidence.metadata.model_copy(update=update))


def findings_in(evidence, settings=None):
    reviews = review_members(evidence, settings or evidence.metadata.settings)
    pairs = zip(evidence.names, reviews, strict=True)
    return {name: review.findings for name, review in pairs if review.findings}


def kinds_in(evidence):
    return {name: [f.kind for f in found] for name, found in findings_in(evidence).items()}


def relabelled(task, change, count=300):
    data = DRAWS[task](count, 9)
    return data | {"labels": change(data["labels"])}


@pytest.mark.parametrize("task", TASKS)
def test_sound_members_are_checked_and_get_no_finding(task):
    evidence = evidence_of(task, DRAWS[task](60, 9))
    assert can_check_labels(evidence)
    assert kinds_in(evidence) == {}


@pytest.mark.parametrize("task", TASKS)
def test_shuffled_targets_are_found_without_the_studys_own_metric(task):
    evidence = evidence_of(task, shuffled(DRAWS[task](300, 9)), metric="task:score")
    assert kinds_in(evidence) == {"odd": ["label-noise"]}


@pytest.mark.parametrize(
    ("task", "invert"),
    [
        ("regression", lambda values: 100 - values),
        ("multi-label", lambda flags: 1 - flags),
        ("survival", lambda both: np.c_[both[:, 0], 1 - both[:, 1]]),
        ("segmentation", lambda masks: 1 - masks),
    ],
)
def test_inverted_targets_are_found(task, invert):
    assert kinds_in(evidence_of(task, relabelled(task, invert))) == {"odd": ["swapped-classes"]}


def test_each_faulty_label_is_named():
    def spoil(flags):
        return np.c_[
            1 - flags[:, 0], flags[:, 1], np.random.default_rng(0).permutation(flags[:, 2])
        ]

    found = findings_in(evidence_of("multi-label", relabelled("multi-label", spoil)))["odd"]
    assert [(finding.kind, finding.classes) for finding in found] == [
        ("swapped-classes", ("liver",)),
        ("label-noise", ("skin",)),
    ]


@pytest.mark.parametrize("task", TASKS)
def test_nobody_is_accused_where_nobody_learns(task):
    evidence = evidence_of(task, shuffled(DRAWS[task](300, 9)))
    unrelated = np.random.default_rng(0).permuted(evidence.predictions)
    assert kinds_in(replace(evidence, predictions=unrelated)) == {}


def test_a_teacher_that_falls_far_behind_a_good_start_is_found():
    evidence = evidence_of("regression", DRAWS["regression"](100, 9))
    start = evidence.predictions[:1].copy()
    evidence.predictions[3] = 50 + 0.4 * (start[0] - 50)  # it ranks as well as ever
    assert kinds_in(evidence) == {}
    assert kinds_in(replace(evidence, start_predictions=start)) == {"odd": ["label-noise"]}


@pytest.mark.parametrize(
    ("change", "code", "parameters"),
    [
        (lambda grams: 1000 * grams, "target-scale", {"factor": 1000, "is_larger": True}),
        (lambda grams: grams / 1000, "target-scale", {"factor": 1000, "is_larger": False}),
        (lambda kilos: 2.2 * kilos, "target-scale", {"factor": 2.2, "is_larger": True}),
        (lambda celsius: celsius + 273, "target-offset", {"mean": 320, "validation_mean": 50}),
    ],
)
def test_a_quantity_in_another_unit_is_found_with_its_factor(change, code, parameters):
    found = findings_in(evidence_of("regression", relabelled("regression", change)))
    assert list(found) == ["odd"]
    [finding] = found["odd"]
    [seen] = finding.observations
    assert (finding.kind, seen.code) == ("other-unit", code)
    assert seen.parameters == pytest.approx(parameters, rel=0.05)


def test_a_flipped_sign_is_not_called_a_factor():
    found = findings_in(evidence_of("regression", relabelled("regression", np.negative)))["odd"]
    assert [finding.observations[0].code for finding in found] == [
        "inverted-targets",
        "target-offset",
    ]


def test_members_in_another_unit_do_not_make_the_sound_ones_look_shuffled():
    evidence = evidence_of("regression")
    profiles = dict(evidence.metadata.profiles)
    summary = tuple(1000 * value for value in profiles["c"].summary)
    profiles["c"] = profiles["c"].model_copy(update={"summary": summary})
    evidence = replace(
        evidence,
        metadata=evidence.metadata.model_copy(update={"profiles": profiles}),
        predictions=evidence.predictions * np.array([1, 1, 1000])[:, None, None],
    )
    reviews = review_members(evidence, evidence.metadata.settings)
    assert [[f.kind for f in review.findings] for review in reviews] == [[], [], ["other-unit"]]


def test_times_in_another_unit_are_noted_and_not_called_wrong_labels():
    evidence = evidence_of("survival", relabelled("survival", lambda both: both / [30, 1]))
    [finding] = findings_in(evidence)["odd"]
    assert (finding.kind, finding.is_about_labels) == ("other-unit", False)
    assert finding.observations[0].parameters["factor"] == pytest.approx(30, rel=0.25)


@pytest.mark.parametrize("summary", [(0.0, 0.0), (1.7e308, 1.7e308), (-1.0, 5e-324), (9.0, -1.0)])
@pytest.mark.parametrize("task", ["regression", "survival", "segmentation"])
def test_no_summary_stops_the_report_or_gets_another_member_accused(task, summary):
    profile = Profile(examples=300, counts=(), summary=summary)
    evidence = with_metadata(evidence_of(task, DRAWS[task](300, 9)), profiles=profile)
    assert set(kinds_in(evidence)) <= {"odd"}


@pytest.mark.parametrize("task", TASKS)
def test_the_checks_that_need_no_classes_run_for_every_task(task):
    evidence = evidence_of(task, DRAWS[task](300, 9))
    assert kinds_in(with_metadata(evidence, teacher_travel=0)) == {"odd": ["inconsistent"]}
    twice = with_metadata(evidence, teacher_hashes="a")
    assert kinds_in(twice) == {"a": ["duplicate"], "odd": ["duplicate"]}
    assert kinds_in(evidence_of(task, DRAWS[task](9, 9))) == {"odd": ["few-examples"]}


def test_an_odd_column_is_found_in_a_regression():
    evidence = evidence_of("regression")
    settings = evidence.metadata.settings
    data = settings.data.model_copy(update={"columns": (Column(name="age"),)})
    for name, profile in evidence.metadata.profiles.items():
        anomaly = ColumnAnomaly.MISSING if name == "b" else ColumnAnomaly.NONE
        evidence.metadata.profiles[name] = profile.model_copy(update={"oddities": (anomaly,)})
    [(name, [finding])] = findings_in(evidence, settings.model_copy(update={"data": data})).items()
    assert (name, finding.kind, finding.observations[0].code) == ("b", "shift", "odd-column")


def test_a_site_with_no_event_is_not_called_inconsistent():
    evidence = evidence_of("survival", relabelled("survival", lambda both: both * [1, 0]))
    assert kinds_in(with_metadata(evidence, teacher_travel=0)) == {"odd": ["few-examples"]}


@pytest.mark.parametrize("options", [{"version": 1}, {"validation_size": 9}])
@pytest.mark.parametrize("task", TASKS)
def test_an_old_study_or_a_tiny_validation_set_leaves_targets_unchecked(task, options):
    evidence = evidence_of(task, shuffled(DRAWS[task](300, 9)), **options)
    assert not can_check_labels(evidence)
    assert kinds_in(evidence) == {}


def test_every_task_without_classes_has_a_meter():
    assert set(SIGNAL_METERS) == {task for task in TASK_TYPES.values() if not task.has_classes}


def test_a_survival_signal_is_the_gradient_of_coxs_loss():
    import torch

    evidence = evidence_of("survival")
    task = evidence.metadata.settings.data.task_type
    risks = torch.zeros(len(evidence.targets), 1, dtype=torch.float64, requires_grad=True)
    task.loss(risks, torch.tensor(evidence.targets)).backward()
    residuals = -len(risks) * risks.grad[:, 0].numpy()
    slopes = [np.polyfit(residuals, each[:, 0], 1)[0] for each in evidence.predictions]
    signals = SIGNAL_METERS[type(task)](task, evidence.targets).signals(evidence.predictions)
    assert signals.values[:, 0] == pytest.approx(slopes)
