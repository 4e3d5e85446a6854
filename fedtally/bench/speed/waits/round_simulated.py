"""The wait for a later round on Flower's simulation engine, beside a plain Flower app's."""

from collections.abc import Iterator

from fedtally.bench.speed.waits.federation import DigitsStudy
from fedtally.bench.speed.waits.later_rounds import programs, write_plain_app, write_study
from fedtally.bench.speed.waits.timing import THIS_PROGRAM, Measurement, Setup
from fedtally.common.study.settings import Settings
from fedtally.common.util.cpus import usable_cpus
from fedtally.deploy.simulation.engine import CONNECTION, start_superlink


def measure(setup: Setup) -> Iterator[Measurement]:
    """Time the rounds of `simulate` on Ray, and then the plain app's with as many workers."""
    study, settings = write_study(setup, members=10, rounds=11)
    ours, plain = _ours(study, settings), _plain(study, settings)
    yield Measurement(f"A later round, simulated, {study}", "s", ours, "plain Flower", plain)


def _ours(study: DigitsStudy, settings: Settings) -> float:
    out = study.folder / "run"
    words = ("simulate", study.folder / "study", "--sites", study.folder / "sites", "--out", out)
    with programs(study.folder / "ours.log") as running:
        run = running.group.start(*map(str, (THIS_PROGRAM, *words, "--runtime", "flower")))
        seconds = running.seconds_a_round(run, out / "history.csv", settings.training.rounds)
        run.wait()  # for its Ray to end before the next starts
    return seconds


def _plain(study: DigitsStudy, settings: Settings) -> float:
    app, history = write_plain_app(study, settings)
    workers = max(1, min(len(study.sites), usable_cpus() // settings.simulation.threads))
    resources = (
        f"num-supernodes={len(study.sites)} client-resources-num-cpus=1 "
        f"init-args-num-cpus={workers}"
    )
    with programs(study.folder / "plain.log") as running:
        start_superlink(running.group, running.home)
        words = ("run", str(app), CONNECTION, "--stream", "--federation-config", resources)
        run = running.group.start("flwr", *words)
        return running.seconds_a_round(run, history, settings.training.rounds)
