"""What TensorBoard and MLflow read back of a run."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.consortium import Consortium, blobs, fedtally

pytestmark = pytest.mark.slow

ODD = "St. Mary's <Nord>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    made = Consortium.create(tmp_path_factory.mktemp("tracking"))
    made.add(ODD, **blobs(50, 8))
    return made.run(settings={"valuation.retrain": 4})


def expected_curves(run):
    member = run.members[ODD]
    return {
        "score/all": [(each["round"], each["score"]) for each in run.history],
        "share/St-Mary-s-Nord": [(0, member["forecast_share"]), (1, member["share"])],
    }


def test_tensorboard_has_each_curve_once_though_written_twice(run, tmp_path):
    for _ in range(2):
        assert fedtally("track", run.path, "--tensorboard", tmp_path).exit_code == 0
    [written] = tmp_path.glob("run-*")
    events = EventAccumulator(str(written)).Reload()
    for key, points in expected_curves(run).items():
        read = [(each.step, each.value) for each in events.Scalars(key)]
        assert read == [pytest.approx(point) for point in points]


def test_mlflow_has_one_run_with_its_curves_and_rules(run, tmp_path):
    for _ in range(2):
        assert fedtally("track", run.path, "--mlflow", tmp_path).exit_code == 0
    from mlflow import MlflowClient  # only now, when the command has turned its telemetry off

    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    [logged] = client.search_runs([client.get_experiment_by_name("fedtally").experiment_id])
    assert logged.data.params["training.rounds"] == "3"
    assert logged.data.tags["fedtally.study-hash"] == run.report["study_hash"]
    for key, points in expected_curves(run).items():
        history = client.get_metric_history(logged.info.run_id, key)
        assert sorted((each.step, each.value) for each in history) == points


@pytest.mark.parametrize(
    ("words", "said"), [([], "Give --tensorboard"), (["--mlflow", "http://x"], "name a folder")]
)
def test_a_missing_or_remote_target_is_refused(run, words, said):
    result = fedtally("track", run.path, *words)
    assert (result.exit_code, said in result.output) == (2, True)
