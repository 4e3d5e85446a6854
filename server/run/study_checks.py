"""Checking a study before it is written, deployed or run."""

from collections.abc import Mapping

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.model.trial import task_unless_known, try_model
from fedtally.common.privacy.turned_off import check_settings
from fedtally.common.study.study import Study
from fedtally.common.study.task_file import TASK_FILE
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.server.run.data_notes import log_notes
from fedtally.server.run.judge_checks import check_judge
from fedtally.server.run.manifest import TEST_SET
from fedtally.server.valuation.registry import check_method


def check_study(
    study: Study, sample: Examples | None = None, known: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Try the model and read the coordinator's data once, and return a hash of each.

    Without a validation set, the model and the loss are tried on any `sample`. Notes aren't
    repeated for data whose hash is `known`.
    """
    check_settings(study.settings)
    check_method(study.settings)
    check_judge(study)
    task_unless_known(study)  # first, so that no fault of the model is put down to a budget
    try_model(study)
    digests = {TASK_FILE: study.task_digest}
    if study.has_validation:
        sample = study.validation_set()
        digests["the validation set"] = sample.digest()
    if sample is not None:
        try_model(study, sample)
    if study.settings.model.loss:
        from fedtally.common.model.losses import check_own_loss  # which imports torch

        check_own_loss(study, sample)
    if sample is not None:
        _check_own_metric(study, sample)
    if test := study.check_test_set():
        test.passed()
        digests[TEST_SET] = test.digest
        if test.digest != (known or {}).get(TEST_SET):
            log_notes({"The test set": test})
    return digests


def _check_own_metric(study: Study, validation: Examples) -> None:
    """Try the study's own metric on a constant answer, so that it fails before anyone trains."""
    metric = study.metric
    if isinstance(metric, UserFunction) and validation.labelled:
        targets = metric.task.kept_targets(validation.labels)
        metric.constant_scores(targets, np.ones((len(targets), 1)))
