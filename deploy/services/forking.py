"""What a member's main process does once, so that the fork for each message need not.

It keeps clear of CUDA, since its forks could then not use the GPU.
"""

import gc
import multiprocessing
import sys
from collections.abc import Callable
from contextlib import suppress

import torch

from fedtally.client.site import Site
from fedtally.common.errors import InputError
from fedtally.common.model.compute import cpu_threads
from fedtally.common.model.device import best_device, hide_gpus
from fedtally.common.model.task import load_task
from fedtally.common.study.settings import PRESETS
from fedtally.common.study.study import Study
from fedtally.common.util.progress import log


def checked_without_cuda(site: Site, check: Callable[[Site], Site]) -> Site:
    """Return `check(site)`, or if that would start CUDA, check in a fork and keep nothing."""
    if not (_has_a_working_gpu() and site.study.settings.data.loader and _starts_cuda(site)):
        return check(site)
    _holds_in_a_fork(lambda: bool(check(site)))
    log.info("The study's loader uses the GPU, so the data is read anew for each request.")
    return site


def prepare_for_forks(study: Study) -> None:
    """Build and check a preset model on the CPU, which with its imports can take seconds.

    A study's own model is left to the forks: it may crash, hang or start threads.
    """
    if study.settings.model.name in PRESETS and not torch.cuda.is_available():
        # Each request reports any error. torch's pool of threads would hang after a fork.
        with suppress(InputError), cpu_threads(1):
            load_task(study).model({})
    gc.freeze()  # a collection in a fork would copy every page that holds an object


def _has_a_working_gpu() -> bool:
    """Try any GPU in a fork, and hide one that fails, or that the user has turned off."""
    if not torch.cuda.is_available():
        return False
    works = _holds_in_a_fork(lambda: best_device().type == "cuda")
    if not works:
        hide_gpus()
    return works


def _starts_cuda(site: Site) -> bool:
    def leaves_cuda_alone() -> bool:
        site.checked()
        return not torch.cuda.is_initialized()

    return not _holds_in_a_fork(leaves_cuda_alone)


def _holds_in_a_fork(condition: Callable[[], bool]) -> bool:
    """Tell whether the condition is true in a forked process. A crash there counts as false."""
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not condition()))
    process.start()
    process.join()
    return process.exitcode == 0
