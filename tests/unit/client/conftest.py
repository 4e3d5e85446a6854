"""Sites with a holdout of their own choice, so that a test knows its rows."""

from functools import cache

import numpy as np
import pytest

from fedtally.client.site import Site
from fedtally.common.study.study import Study
from tests.support.task_studies import DRAWS, task_consortium


@pytest.fixture(scope="package")
def study_folder(tmp_path_factory):
    """Return a function from a task to the folder of a study of it."""
    return cache(lambda task: task_consortium(tmp_path_factory.mktemp("study"), task).study)


@pytest.fixture
def site_with(study_folder, tmp_path):
    """Return a function that makes a site of 100 examples to train on, and this holdout."""

    def make(holdout, task="classification", settings=(), **options):
        study = Study.load(study_folder(task), {"data.holdout": 0.2} | dict(settings))
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npz"
        kept_back = {f"val_{name}": array for name, array in holdout.items()}
        np.savez(path, **DRAWS[task](100, 0), **kept_back)
        records = path.with_suffix("")
        records.mkdir()
        return Site("ash", study, study.digest, path, records=records, **options)

    return make
