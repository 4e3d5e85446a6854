"""Release 0.2.0's runs verify, settle and resume, with the formats and formulas that it added."""

import shutil
from pathlib import Path

import pytest

from tests.compat.frozen import read_json, receipts_of, succeed
from tests.support.consortium import Run
from tests.support.tampering import verify

pytestmark = pytest.mark.slow

ARCHIVE = Path(__file__).parent / "release-0.2.0/studies.tar.xz"
SETTLED = ["rare-outcome", "holdouts"]
REPORTED = ["survival", "multi-label", "segmentation", "private"]


@pytest.fixture
def folder(name, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path / name


def verify_in_full(folder):
    run = folder / "run"
    from_kits = [f"--receipt={path}" for path in folder.glob("receipts/*")]
    said = verify(run, *receipts_of(run), *from_kits, "--study", folder / "study")
    assert said.count("used exactly what") == 3


@pytest.mark.parametrize("name", SETTLED)
def test_a_finished_run_verifies_and_settles_to_the_same_money(folder):
    verify_in_full(folder)
    run = folder / "run"
    settlement = read_json(run / "settlement.json")
    succeed("settle", run, "--pool", 1000, "--cost", 90)
    assert read_json(run / "settlement.json") == settlement


@pytest.mark.parametrize("name", ["signed"])  # whose key was not kept, so it can't be settled again
def test_a_signed_run_verifies(folder):
    verify_in_full(folder)


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_run_verifies_and_resumes_with_its_forecast(folder):
    verify_in_full(folder)
    run = Run(folder / "run")
    forecast = {name: member["forecast_share"] for name, member in run.members.items()}
    where = ("--sites", folder / "sites", "--out", run.path)
    succeed("simulate", folder / "study", *where, "--runtime", "inline", "--resume")
    assert len(run.history) >= 3
    resumed = {name: member["forecast_share"] for name, member in run.members.items()}
    assert resumed == pytest.approx(forecast)
    verify_in_full(folder)
