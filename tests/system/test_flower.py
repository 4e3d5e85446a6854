"""Flower's own simulation engine, with a real SuperLink and Ray."""

import re
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.support.consortium import FAULTY_TASK, QUICK, SCRIPTS, Run, assert_same_weights, blobs
from tests.support.machine import program, wait_for
from tests.support.task_studies import task_consortium

pytestmark = pytest.mark.slow


def processes_marked(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").resolve() == mark:
                found.append(process.name)
        except OSError:
            continue
    return found


@pytest.mark.alone
def test_both_runtimes_agree_with_faulty_members_and_stay_on_this_machine(consortium):
    consortium.write_task(FAULTY_TASK)
    consortium.add("St. Mary's <Zürich> $(x)", **blobs(50, 6, wrong=0.9))
    for name, marker in (("raises", 1001), ("hangs", 1002), ("hangs too", 1002), ("nan", 1003)):
        consortium.add_marked(name, marker)
    settings = {"federation.deadline": 4, "training.weights": "dynamic"}
    config = " ".join(f"{key}={value}" for key, value in (QUICK | settings).items())
    trace = consortium.root / "connections.txt"
    tracing = [
        program("strace"),
        "-fqq",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto",
        "-o",
        trace,
    ]
    flags = ["--app", "study", "--num-supernodes", "8", "--run-config", config]
    subprocess.run(
        [*tracing, SCRIPTS / "flower-simulation", *flags], cwd=consortium.root, check=True
    )

    flower, inline = Run(consortium.root / "run"), consortium.run(out="inline", settings=settings)
    assert flower.report == inline.report
    assert_same_weights(flower.model(), inline.model())
    statuses = [flower.members[name]["status"] for name in ("ash", "raises", "hangs", "nan")]
    assert statuses == ["scored", "absent", "absent", "rejected"]
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert {address.removeprefix("::ffff:") for address in addresses} - {"::1"} == {"127.0.0.1"}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_command_leaves_no_process_and_resumes_to_the_same_model(consortium, how):
    settings = {"training.rounds": 8, "training.selection": "clustered-update"}
    words = consortium.words(runtime="flower", settings=settings)
    # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [SCRIPTS / "fedtally", *words], cwd=consortium.root, preexec_fn=heed_ctrl_c
    ) as command:
        try:
            wait_for(
                lambda: command.poll() is not None or (consortium.root / "run/history.csv").exists()
            )
            assert len(processes_marked(consortium.root)) > 4
        finally:
            command.send_signal(how)
    assert command.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[how]
    wait_for(lambda: not processes_marked(consortium.root), seconds=60)
    assert Run(consortium.root / "run").report["training"] is None

    runtime = "flower" if how == signal.SIGKILL else "inline"
    resumed = consortium.run("--resume", settings=settings, runtime=runtime)
    assert_same_weights(resumed.model(), consortium.run(out="whole", settings=settings).model())


@pytest.mark.alone
def test_both_runtimes_measure_the_same_shares_of_a_task_without_classes(tmp_path):
    made = task_consortium(tmp_path, "survival", "--model", "linear")
    recipe = {"training.optimizer": "adamw", "training.server-optimizer": "yogi"}
    settings = recipe | {"valuation.retrain": "all"}
    words = made.words(runtime="flower", settings=settings)
    subprocess.run([SCRIPTS / "fedtally", *words], check=True)

    flower, inline = Run(tmp_path / "run"), made.run(out="inline", settings=settings)
    assert flower.report == inline.report
    assert_same_weights(flower.model(), inline.model())
    assert flower.retrained_models == inline.retrained_models
    assert len(flower.retrained_models) > 3
