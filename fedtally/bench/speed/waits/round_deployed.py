"""The wait for a later round of a deployment, beside a plain Flower app's on stock Flower.

Each is a set of processes on loopback, with the same certificates and keys, and a database.
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

import tomlkit

from fedtally.bench.speed.waits.federation import DigitsStudy
from fedtally.bench.speed.waits.later_rounds import programs, write_plain_app, write_study
from fedtally.bench.speed.waits.timing import THIS_PROGRAM, Measurement, Setup
from fedtally.common.study.settings import Settings
from fedtally.common.util.files import write_atomically
from fedtally.deploy.bundle.records import Registry
from fedtally.deploy.processes import LOOPBACK, command_options, free_port
from fedtally.deploy.services.superlink import SuperLink

_CONNECTED: Final = "SuperNode ID:"


def measure(setup: Setup) -> Iterator[Measurement]:
    """Time the rounds of our services, and then those of Flower's own with the plain app."""
    study, settings = write_study(setup, members=4, rounds=4)
    port = free_port()
    kits = study.deploy(f"localhost:{port}")
    ours, plain = _ours(study, settings, kits, port), _plain(study, settings, kits, free_port())
    yield Measurement(f"A later round, deployed, {study}", "s", ours, "plain Flower", plain)


def _ours(study: DigitsStudy, settings: Settings, kits: Mapping[Path, Path], port: int) -> float:
    out, state = study.folder / "run", study.folder / "state"
    state.mkdir()
    variables = {
        "FEDTALLY_COORDINATOR": str(study.coordinator),
        "FEDTALLY_STATE": str(state),
        "FEDTALLY_SUPERLINK": f"localhost:{port}",
        "FEDTALLY_THREADS": str(settings.simulation.threads),
    }
    service = (sys.executable, "-m", "fedtally.cli.services")
    with programs(study.folder / "ours.log", variables) as running:
        running.group.start(*service, "superlink")
        running.wait_for_log("Registered ", len(kits))
        for kit, site in kits.items():
            running.group.start(str(THIS_PROGRAM), "member", str(kit), "--data", str(site))
        running.wait_for_log(_CONNECTED, len(kits))
        run = running.group.start(*service, "run", "--out", str(out))
        return running.seconds_a_round(run, out / "history.csv", settings.training.rounds)


def _plain(study: DigitsStudy, settings: Settings, kits: Mapping[Path, Path], port: int) -> float:
    app, history = write_plain_app(study, settings)
    address, authority = f"localhost:{port}", study.coordinator / "public/ca.crt"
    superlink = {
        "--isolation": "process",
        "--database": study.folder / "plain.db",
        "--host": "localhost",
        "--port": port,
        "--ssl-ca-certfile": authority,
        "--ssl-certfile": study.coordinator / "tls/server.crt",
        "--ssl-keyfile": study.coordinator / "tls/server.key",
    }
    with programs(study.folder / "plain.log") as running:
        start = running.group.start
        connection = {"address": address, "root-certificates": str(authority)}
        config = {"superlink": {"default": "plain", "plain": connection}}
        write_atomically(running.home / "flwr/config.toml", tomlkit.dumps(config))
        start("flower-superlink", "--enable-supernode-auth", *command_options(superlink))
        running.wait_for_log("Uvicorn running")
        # Started apart, since one that the SuperLink starts would outlive the group.
        superexec = {"--runtime-api-address": address, "--root-certificates": authority}
        start("flower-superexec", *command_options(superexec))
        SuperLink(study.coordinator, address).sync_nodes(Registry.read(study.coordinator))
        for partition, kit in enumerate(kits):
            supernode = {
                "--superlink": address,
                "--root-certificates": authority,
                "--auth-supernode-private-key": kit / "keys/member.key",
                "--node-config": f"partition-id={partition}",
                "--host": LOOPBACK,
                "--port": free_port(),
            }
            start("flower-supernode", *command_options(supernode))
        running.wait_for_log(_CONNECTED, len(kits))
        run = start("flwr", "run", str(app), "plain", "--stream")
        return running.seconds_a_round(run, history, settings.training.rounds)
