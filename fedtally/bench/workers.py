"""Running a benchmark's independent jobs in parallel processes, with one thread each."""

import logging
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from threadpoolctl import threadpool_limits

from fedtally.common.errors import RunError
from fedtally.common.model.compute import cpu_threads
from fedtally.common.model.device import best_device
from fedtally.common.util.cpus import usable_cpus
from fedtally.common.util.progress import log, report_progress

Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """Runs jobs in a pool of processes, or in this process if `pool` is None."""

    pool: Executor | None

    def run(self, jobs: Sequence[Callable[[], Result]], step: str) -> list[Result]:
        """Return the jobs' results in order, and report progress under the name `step`."""
        results: list[Result] = []
        done = self.pool.map(_run_quietly, jobs) if self.pool else map(_run_quietly, jobs)
        if jobs:
            report_progress(step, 0, len(jobs))
        for result in done:
            results.append(result)
            report_progress(step, len(results), len(jobs))
        return results


@contextmanager
def workers(count: int | None) -> Iterator[Workers]:
    """Start `count` workers: by default one for each core, or one in all if there is a GPU."""
    count = count or (1 if best_device().type == "cuda" else usable_cpus())
    if count == 1:
        yield Workers(None)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        yield Workers(pool)
    except BrokenExecutor as error:
        raise RunError("A worker died, perhaps for lack of memory. Lower --workers.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _run_quietly(job: Callable[[], Result]) -> Result:
    """Run a job without its progress log.

    It has one thread, so that results and CPU times don't depend on the number of workers.
    """
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with cpu_threads(1), threadpool_limits(1):
            return job()
    finally:
        log.setLevel(level)
