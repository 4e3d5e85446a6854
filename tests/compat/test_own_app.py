"""A member with release 0.1.0 can take part in a user's own Flower app of today."""

import pytest
from torch import nn

from fedtally.flower.envelope import StudyEnvelope
from fedtally.flower.study import own_apps_study
from tests.compat.frozen import python_with
from tests.support.task_studies import rare_outcomes


@pytest.mark.slow
def test_an_old_member_reads_a_default_study_and_gets_its_hash(old_source):
    """The classes are two and lopsided, for which `init` would set keys that 0.1.0 refuses."""
    study = own_apps_study(tuple(rare_outcomes(300, 1).values()), None, nn.Linear(6, 2), {})
    envelope = StudyEnvelope(
        settings=study.settings,
        task_digest=study.task_digest,
        validation_digest=study.validation_digest,
        message_type="train",
        arrays_key="arrays",
    )
    script = """
import sys
from fedtally.common.study import Study
from fedtally.flower.enclosure import Enclosure

told = Enclosure.model_validate_json(sys.argv[1])
print(Study.holding(None, told.settings, told.task_digest, told.validation_digest).digest)
"""
    assert python_with(old_source, script, envelope.model_dump_json()) == f"{study.digest}\n"
