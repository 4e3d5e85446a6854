"""Settings and fixtures for every test."""

import os

import pytest
from hypothesis import HealthCheck, settings

from fedtally.deploy.quiet import keep_quiet
from tests.support.consortium import Consortium

keep_quiet()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime, which only tests run
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def consortium(tmp_path):
    """Three small members and their study, on disk."""
    return Consortium.create(tmp_path)
