"""Make the stored files again: `python -m tests.support.stored [NAME]...`, by default all."""

import argparse
import shutil
import tempfile
from pathlib import Path

from fedtally.deploy.quiet import keep_quiet
from tests.support.consortium import fedtally
from tests.support.stored import EVIDENCE_DIR, RUNS_DIR, TRUTH_DIR
from tests.support.stored.retrained import FEDERATIONS, RETRAININGS, ROUNDS
from tests.support.stored.scenarios import EVIDENCE, WHOLE_RUNS

_MODELS = shutil.ignore_patterns("teachers", "student.safetensors", "probe.safetensors")
_LOGS_AND_VIEWS = shutil.ignore_patterns("logs", "statements", "*.html", "*.csv", ".*")


def store_evidence(name, root):
    """Run a scenario's round one, and keep its evidence without the models."""
    run = _simulate(EVIDENCE[name], root)
    _replace(EVIDENCE_DIR / name / "evidence", run / "evidence", _MODELS)


def store_run(name, root):
    """Run a scenario, and keep its study and all of its run but the logs, pages and tables."""
    run = _simulate(WHOLE_RUNS[name], root)
    _replace(RUNS_DIR / name / "run", run, _LOGS_AND_VIEWS)
    shutil.copy(root / "study/study.toml", RUNS_DIR / name)
    shutil.copy(root / "validation.npz", RUNS_DIR / name)


def store_truth(name, root):
    """Run `bench methods` on a federation, and keep its evidence and retrained.csv."""
    made, out = FEDERATIONS[name](root), root / "bench"
    where = (made.study, "--sites", made.sites, "--out", out)
    how = ("--method=forecast", f"--retrainings={RETRAININGS}", f"--set=training.rounds={ROUNDS}")
    result = fedtally("bench", "methods", *where, *how, "--workers=1")
    if result.exit_code:
        raise SystemExit(result.output)
    print(result.stdout)
    [evidence] = out.glob("evidence/*/evidence")
    _replace(TRUTH_DIR / name / "evidence", evidence, _MODELS)
    shutil.copy(out / "retrained.csv", TRUTH_DIR / name)


def _simulate(scenario, root):
    flags = ["--report-only"] if scenario.report_only else []
    return scenario.consortium(root).run(*flags, settings=scenario.settings).path


def _replace(target, source, ignore):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=ignore)


def main():
    """Make the stored files that the command line names."""
    makers = dict.fromkeys(EVIDENCE, store_evidence)
    makers |= dict.fromkeys(WHOLE_RUNS, store_run)
    makers |= dict.fromkeys(FEDERATIONS, store_truth)
    parser = argparse.ArgumentParser("python -m tests.support.stored", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(makers))
    names = parser.parse_args().names or list(makers)
    if unknown := [name for name in names if name not in makers]:
        parser.error(f"nothing is stored as {', '.join(unknown)}")
    keep_quiet()
    for name in names:
        print(f"Making {name}", flush=True)
        with tempfile.TemporaryDirectory() as root:
            makers[name](name, Path(root))


if __name__ == "__main__":
    main()
