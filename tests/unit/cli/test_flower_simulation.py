"""The `flower-simulation` command."""

from contextlib import nullcontext

from typer.testing import CliRunner

from fedtally.cli import flower_simulation, summary
from fedtally.deploy.simulation import runtimes
from tests.unit.cli.refusals import assert_refused


def test_flower_simulation_maps_its_flags(consortium, monkeypatch):
    calls = []
    monkeypatch.setattr(runtimes, "simulate", lambda *words: calls.append(words))
    monkeypatch.setattr(summary, "showing_run", nullcontext)

    def run(nodes, config):
        words = ["--app", str(consortium.study), "--num-supernodes", nodes, "--run-config", config]
        return CliRunner().invoke(flower_simulation.app, words)

    result = run("2", "out='my run' report-only=true training.weights=\"static\" seed=3")
    [(_, sites, runtime, options)] = calls
    assert "leaves out cherry" in result.output
    assert (list(sites), str(options.out), runtime) == (["ash", "beech"], "my run", "flower")
    assert options.overrides == {"training.weights": "static", "seed": 3}
    assert (options.report_only, options.resume) == (True, False)
    assert_refused(run("4", ""), "there are 3 sites")
    assert_refused(run("3", "resume=true"), "name the run to resume with out=RUN")
    assert_refused(run("3", "rounds=3"), "--run-config rounds: no such setting")
