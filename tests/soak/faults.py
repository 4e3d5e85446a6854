"""The faults of the soak. Each disturbs one part of a deployment, and then puts it back."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

# A member that is away for this long outlasts its heartbeat and the grace, so the run stops.
LONG_OUTAGE_SECONDS = 90


def _pause(program, seconds):
    program.signal(signal.SIGSTOP)
    time.sleep(seconds)
    program.signal(signal.SIGCONT)


def kill_member(soak, name, seconds):
    soak.deployed.members[name].kill()
    time.sleep(seconds)
    soak.deployed.start_member(name)


def restart_member(soak, name, seconds):
    soak.deployed.members[name].stop()
    time.sleep(seconds)
    soak.deployed.start_member(name)


def pause_member(soak, name, seconds):
    _pause(soak.deployed.members[name], seconds)


def kill_supernode(soak, name, _seconds):
    soak.deployed.members[name].signal(signal.SIGKILL, "supernode_patch")


def hang_supernode(soak, name, _seconds):
    """Nothing wakes it, so the member itself must notice."""
    soak.deployed.members[name].signal(signal.SIGSTOP, "supernode_patch")


def cut_line(soak, name, seconds):
    soak.deployed.relays[name].cut()
    time.sleep(seconds)
    soak.deployed.relays[name].mend()


def freeze_line(soak, name, seconds):
    soak.deployed.relays[name].is_frozen = True
    time.sleep(seconds)
    soak.deployed.relays[name].mend()


def lose_answers(soak, name, seconds):
    """The SuperLink does what the member asks, but the member never hears so."""
    soak.deployed.relays[name].drop_answer_after = 700  # more than a handshake sends
    time.sleep(seconds)
    soak.deployed.relays[name].mend()


def restart_proxy(soak, _name, seconds):
    for relay in soak.deployed.relays.values():
        relay.cut()
    time.sleep(seconds)
    for relay in soak.deployed.relays.values():
        relay.mend()


def kill_superlink(soak, _name, seconds):
    soak.deployed.superlink.kill()
    time.sleep(seconds)
    soak.deployed.start_superlink()


def restart_superlink(soak, _name, seconds):
    soak.deployed.superlink.stop()
    time.sleep(seconds)
    soak.deployed.start_superlink()


def pause_superlink(soak, _name, seconds):
    _pause(soak.deployed.superlink, seconds)


def kill_serverapp(soak, _name, _seconds):
    soak.command.kill()


def stop_serverapp(soak, _name, _seconds):
    soak.command.signal(signal.SIGTERM, "fedtally.cli.services")


def pause_serverapp(soak, _name, seconds):
    _pause(soak.command, seconds)


KINDS_BY_PART = {
    "member": (kill_member, restart_member, pause_member, kill_supernode, hang_supernode),
    "line": (cut_line, freeze_line, lose_answers, restart_proxy),
    "SuperLink": (kill_superlink, restart_superlink, pause_superlink),
    "ServerApp": (kill_serverapp, stop_serverapp, pause_serverapp),
}


@dataclass(frozen=True)
class Fault:
    """One fault, which begins `delay` seconds after the run has finished `round` rounds."""

    round: int
    delay: float
    part: str
    kind: Callable
    member: str
    seconds: float

    def strike(self, soak):
        time.sleep(self.delay)
        self.kind(soak, self.member, self.seconds)

    def __str__(self):
        whose = f" of {self.member}" if self.part in ("member", "line") else ""
        return f"{self.kind.__name__}{whose} ({self.seconds:.0f} s)"


def draw_faults(seed, count, rounds, names):
    """Return `count` faults by round: one long outage, and otherwise each kind in turn.

    About one in five comes together with the one before, if that is in another part.
    """
    rng = random.Random(seed)
    kinds = [(part, kind) for part, of_part in KINDS_BY_PART.items() for kind in of_part]
    drawn = [each for _ in range(count) for each in rng.sample(kinds, len(kinds))][: count - 1]
    long_outage = rng.randrange(count)
    drawn.insert(long_outage, ("member", kill_member))
    faults = []
    for index, at in enumerate(sorted(rng.sample(range(1, rounds - 1), count))):
        part, kind = drawn[index]
        struck = {fault.part for fault in faults if fault.round == faults[-1].round}
        is_joint = bool(struck) and part not in struck and rng.random() < 0.2
        seconds = LONG_OUTAGE_SECONDS if index == long_outage else 40 * rng.random() ** 3 + 0.5
        when = faults[-1].round if is_joint else at
        faults.append(Fault(when, rng.uniform(0, 1.5), part, kind, rng.choice(names), seconds))
    return faults
