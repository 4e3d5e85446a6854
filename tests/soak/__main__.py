"""The soak: a long run on real processes, under random faults, that must neither stall nor stray.

    python -m tests.soak --seed 1

The seed fixes the faults and the rounds that they follow, but not where in an exchange they land.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from fedtally.deploy.quiet import keep_quiet
from tests.soak.faults import draw_faults
from tests.support.consortium import Consortium, blobs, fedtally
from tests.support.loopback import deployed_on_loopback, missed

NAMES = ("ash", "beech", "cherry")
GRACE_SECONDS = 45
# The longer of the two heartbeats' time-outs, which is the run's. A member's is half of it.
HEARTBEAT_SECONDS = 60
STALL_LIMIT_SECONDS = HEARTBEAT_SECONDS + GRACE_SECONDS
MAX_RESUMES_WITHOUT_A_ROUND = 3
MODEL = "models/all.safetensors"
# Each array costs several calls to the SuperLink, so this has only two.
TASK = """\
from torch import nn

def net():
    return nn.Sequential(nn.Linear(6, 8, bias=False), nn.ReLU(), nn.Linear(8, 3, bias=False))
"""


class SoakFailedError(Exception):
    pass


class Soak:
    """A run that is resumed whenever it stops, and the faults that strike it."""

    def __init__(self, deployed, settings, faults):
        self.deployed, self._settings = deployed, settings
        self.out = deployed.consortium.root / "run"
        self.command = None
        self.resumes, self.stalls, self.struck = 0, [], []
        self._faults = list(faults)
        self._striking, self._struck_at = [], -1
        self._rounds = self._fruitless_resumes = 0
        self._started = self._moved = time.monotonic()

    def drive(self):
        """Return once the run has finished, or raise `SoakFailedError`."""
        self._start()
        with ThreadPoolExecutor() as pool:
            while self.command.is_running or self._resume():
                self._note_progress()
                if self._is_calm():
                    self._strike(pool)
                time.sleep(0.1)

    def say(self, text):
        print(f"{time.monotonic() - self._started:6.0f} s  round {self._rounds:3}  {text}")

    def _start(self):
        flags = ["--resume"] if (self.out / "run.json").exists() else []
        self.command = self.deployed.run(self.out, *flags, settings=self._settings)
        self._moved = time.monotonic()

    def _resume(self):
        """Start the run again once its faults are over, and tell whether it needed that."""
        self._end_stall()
        if self.command.wait() == 0:
            return False
        cause = " ".join(self.command.output.partition("Error: ")[2].split())[:100] or "a signal"
        self.say(f"the run ended with {self.command.wait()}: {cause}")
        if "Traceback" in self.command.output and "KeyboardInterrupt" not in self.command.output:
            raise SoakFailedError("The run ended in a traceback.")
        self.resumes += 1
        self._fruitless_resumes += 1
        if self._fruitless_resumes > MAX_RESUMES_WITHOUT_A_ROUND:
            raise SoakFailedError("Resuming the run doesn't help.")
        while not self._is_calm():
            time.sleep(0.1)
        self.deployed.wait_until_listening()
        self._start()
        return True

    def _note_progress(self):
        rounds = len(missed(self.out))
        if rounds > self._rounds:
            self._end_stall()
            self._rounds, self._fruitless_resumes = rounds, 0
        elif time.monotonic() - self._moved > 3 * STALL_LIMIT_SECONDS:
            raise SoakFailedError("The run hangs.")

    def _end_stall(self):
        """Record how long the run has gone without finishing a round or stopping."""
        now = time.monotonic()
        self.stalls.append(now - self._moved)
        self._moved = now
        if self.stalls[-1] > 15:
            self.say(f"stalled for {self.stalls[-1]:.0f} s")

    def _is_calm(self):
        """Tell whether every fault is over. Then every part must be running."""
        if not all(each.done() for each in self._striking):
            return False
        for each in self._striking:
            each.result()
        parts = {"The SuperLink": self.deployed.superlink} | self.deployed.members
        if ended := [name for name, program in parts.items() if not program.is_running]:
            raise SoakFailedError(f"{ended[0]} ended by itself.")
        return True

    def _strike(self, pool):
        """Begin the faults that are due, if the run has finished a round since the last ones."""
        due = [fault for fault in self._faults if fault.round == self._faults[0].round]
        if due and due[0].round <= self._rounds and self._rounds > self._struck_at:
            del self._faults[: len(due)]
            self._struck_at = self._rounds
            self.struck += due
            self.say(" and ".join(map(str, due)))
            self._striking = [pool.submit(fault.strike, self) for fault in due]


def table_study(root):
    """Write three members' tables and a study for them."""
    made = Consortium(root)
    made.sites.mkdir()
    made.study.mkdir()
    made.write_task(TASK)
    paths = [root / "validation.csv", *(made.sites / f"{name}.csv" for name in NAMES)]
    for seed, path in enumerate(paths):
        data = blobs(60 + 15 * seed, seed)
        table = pd.DataFrame(data["features"], columns=list("abcdef"))
        table.assign(label=data["labels"]).to_csv(path, index=False)
    result = fedtally("init", made.study, "--validation", paths[0], "--model", "task:net")
    assert result.exit_code == 0, result.output
    return made


def soak(root, seed, rounds, fault_count):
    """Run the soak in an empty folder, print its figures, and tell whether it passed."""
    consortium = table_study(root)
    settings = {
        "training.rounds": rounds,
        "federation.quorum": len(NAMES),
        "federation.grace": GRACE_SECONDS,
    }
    undisturbed = (consortium.run(out="undisturbed", settings=settings).path / MODEL).read_bytes()
    faults = draw_faults(seed, fault_count, rounds, NAMES)
    with deployed_on_loopback(consortium) as deployed:
        started = time.monotonic()
        run = Soak(deployed, settings, faults)
        run.drive()
        minutes = (time.monotonic() - started) / 60

    logs = "".join(path.read_text() for path in root.glob("loopback/logs/*-superlink.log"))
    parts = Counter(fault.part for fault in run.struck)
    checks = {
        f"No stall over {STALL_LIMIT_SECONDS} s": max(run.stalls) <= STALL_LIMIT_SECONDS,
        "No member missed a round": missed(run.out) == [0] * rounds,
        "The model is the undisturbed one": (run.out / MODEL).read_bytes() == undisturbed,
        "The run verifies": fedtally("verify", run.out).exit_code == 0,
    }
    print(f"Seed {seed}: {rounds} rounds of {len(NAMES)} members in {minutes:.1f} minutes")
    print(f"Faults: {parts.total()} ({', '.join(f'{p} {n}' for p, n in parts.most_common())})")
    print(f"Requests sent again: {logs.count('lost a request')}. Resumes: {run.resumes}")
    longest = ", ".join(f"{seconds:.0f}" for seconds in sorted(run.stalls, reverse=True)[:5])
    print(f"Longest stalls: {longest} s. Median round: {pd.Series(run.stalls).median():.1f} s")
    for claim, holds in checks.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return all(checks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--faults", type=int, default=40, help="at most the rounds less two")
    options = parser.parse_args()
    keep_quiet()
    sys.stdout.reconfigure(line_buffering=True)
    root = Path(tempfile.mkdtemp(prefix="fedtally-soak-"))
    try:
        if not soak(root, options.seed, options.rounds, options.faults):
            raise SoakFailedError("The soak failed.")
    except SoakFailedError as failure:
        sys.exit(f"{failure} Its logs are in {root / 'loopback/logs'}")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
