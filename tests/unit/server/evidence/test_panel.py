"""Choosing the judges whose holdouts are merged."""

import numpy as np
import pytest

from fedtally.server.evidence.judgements import Answer, Judgements, Subject
from fedtally.server.evidence.panel import Panel

NAMES = ("a", "b", "c")
FIRST = [Subject(kind="start"), *map(Subject.teacher, NAMES)]
TRAINED = [Subject(kind="trained", members=NAMES, repeat=repeat) for repeat in range(10)]


def answer(subjects, holdout):
    return Answer(tuple(subjects), {}, {"holdout": np.full(len(subjects), holdout)})


def panel_with(*answers_of_c):
    whole = (answer(FIRST, 100), answer(TRAINED, 100))
    return Panel.of_everyone(Judgements({"a": whole, "b": whole, "c": answers_of_c}), NAMES)


@pytest.mark.parametrize(
    ("holdout", "judged", "judges", "trainings"),
    [
        (100, 10, NAMES, 10),
        (100, 7, NAMES, 7),  # 300 examples x 7 trainings are more than 200 x 10
        (100, 6, NAMES[:2], 10),
        (1000, 2, NAMES, 2),
    ],
)
def test_a_judge_that_missed_some_costs_those_or_its_holdout(holdout, judged, judges, trainings):
    panel = panel_with(answer(FIRST, holdout), answer(TRAINED[:judged], holdout))
    assert (panel.judges, len(panel.judged(TRAINED))) == (judges, trainings)


def test_a_judge_must_have_judged_every_teacher_on_one_holdout():
    assert panel_with(answer(FIRST[:-1], 1000), answer(TRAINED, 1000)).judges == NAMES[:2]
    assert panel_with(answer(FIRST[:1], 1000), answer(FIRST[1:], 999)).judges == NAMES[:2]
    assert panel_with(answer(FIRST, 0)).examples == 200
