"""What the waits for a later round share: their study, the plain app's project, and the clock."""

import csv
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import tomlkit

from fedtally.bench.speed.waits.federation import DigitsStudy
from fedtally.bench.speed.waits.timing import Setup
from fedtally.common.errors import InputError, RunError
from fedtally.common.study.settings import Settings
from fedtally.common.study.study import Study
from fedtally.common.util.files import write_atomically
from fedtally.deploy.processes import ProcessGroup, new_home, process_group

# Round one is not timed, so it is kept short. The later rounds train one model, as FedAvg does.
_SETTINGS: Final = {
    "training.teacher-epochs": 1,
    "amalgamation.epochs": 1,
    "amalgamation.min-steps": 1,
    "valuation.retrain": 0,
}
_PATIENCE_SECONDS: Final = 1800
_POLL_SECONDS: Final = 0.02


def write_study(setup: Setup, members: int, rounds: int) -> tuple[DigitsStudy, Settings]:
    """Write the study, and return it with its settings."""
    study = DigitsStudy.write(setup, "cnn", members, 200, _SETTINGS | {"training.rounds": rounds})
    settings = Study.load(study.folder / "study").settings
    if settings.training.rounds < 2:
        raise InputError("The first round is not timed, so training.rounds must be at least 2.")
    return study, settings


def write_plain_app(study: DigitsStudy, settings: Settings) -> tuple[Path, Path]:
    """Write the project of `plain_app` for this study, and return it with its history's file."""
    folder, history = study.folder / "plain", study.folder / "plain.csv"
    recipe = settings.training
    config = {
        "model": study.model,
        "presets": settings.versions.of("presets"),
        "classes": len(settings.data.classes),
        "rounds": recipe.rounds,
        "local-epochs": recipe.local_epochs,
        "batch-size": recipe.batch_size,
        "learning-rate": recipe.learning_rate,
        "momentum": recipe.momentum,
        "threads": settings.simulation.threads,
        "sites": str(study.folder / "sites"),
        "validation": str(study.folder / "validation.npz"),
        "history": str(history),
    }
    module = f"{__package__}.plain_app"
    components = {"serverapp": f"{module}:server_app", "clientapp": f"{module}:client_app"}
    app = {"publisher": "fedtally", "components": components, "config": config}
    project = {"project": {"name": "plain", "version": "1.0.0"}, "tool": {"flwr": {"app": app}}}
    write_atomically(folder / "pyproject.toml", tomlkit.dumps(project))
    return folder, history


@dataclass(frozen=True)
class Programs:
    """Programs that run side by side, kept quiet, with one log."""

    group: ProcessGroup
    home: Path
    log: Path

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition, unless a program fails or it takes far too long."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if any(each.poll() for each in self.group.started) or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(_POLL_SECONDS)

    def wait_for_log(self, text: str, times: int = 1) -> None:
        """Wait until the log has a text this often."""
        self.wait_until(lambda: self.log.read_bytes().count(text.encode()) >= times)

    def seconds_a_round(self, run: subprocess.Popen[bytes], history: Path, rounds: int) -> float:
        """Return the mean time of a run's rounds after the first, by when its history grows."""

        def wait_for_round(number: int) -> tuple[int, float]:
            self.wait_until(lambda: run.poll() is not None or _rounds_in(history) >= number)
            now, done = time.perf_counter(), _rounds_in(history)
            if done < number:
                raise self._failure()
            return done, now

        first, started = wait_for_round(1)
        last, ended = wait_for_round(rounds)
        if first == last:
            raise RunError("The rounds were too short to time. Raise training.rounds.")
        return (ended - started) / (last - first)

    def _failure(self) -> RunError:
        return RunError(f"A program failed:\n{self.log.read_text(errors='replace')[-2000:]}")


@contextmanager
def programs(log: Path, variables: Mapping[str, str] | None = None) -> Iterator[Programs]:
    """Yield a place to start programs, which end with the block."""
    home = new_home()
    unbuffered = {"PYTHONUNBUFFERED": "1", **(variables or {})}
    with log.open("wb") as output, process_group(home, output, unbuffered) as group:
        yield Programs(group, home, log)


def _rounds_in(history: Path) -> int:
    """Return how many rounds a history has. One that a member missed would be too quick."""
    lines = history.read_text("utf-8-sig").splitlines() if history.exists() else []
    rows = list(csv.DictReader(lines))
    if any(int(row["missed"]) for row in rows):
        raise RunError(
            f"A member missed a round of {history.name}, so its time would mean nothing."
        )
    return len({row["round"] for row in rows})
