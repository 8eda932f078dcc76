"""Tiny runs on the CPU, one process to a core: a model that small is slower on two cores than on one."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from cooper_jax.allocator import keep_freed_memory
from cooper_jax.cores import usable_cores

_HANDLER = logging.StreamHandler()


class Job(NamedTuple):
    out: Path
    config: str
    bindings: Sequence[str]


def train_side_by_side(jobs: Sequence[Job]) -> None:
    _in_workers(_train, jobs)


def make_starting_models(sources: Sequence[str]) -> None:
    """Fill the cache from another process. In this one, once it has joined other hosts, training would need them."""
    if to_make := [source for source in sources if source.startswith(("trained:", "random:"))]:
        _in_workers(_resolve, to_make)


def _in_workers(work: Callable[[Any], None], jobs: Sequence[Any]) -> None:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(
        min(usable_cores(), len(jobs)), multiprocessing.get_context("spawn"), _start_worker
    ) as pool:
        try:
            list(pool.map(work, jobs))
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()  # A run resumes from wherever it is killed.
            raise


def _start_worker() -> None:
    os.environ.update(JAX_PLATFORMS="cpu", PJRT_NPROC="1", TOKENIZERS_PARALLELISM="false", TQDM_DISABLE="1")
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business.
    log = logging.getLogger("cooper_jax")
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _resolve(source: str) -> None:
    from cooper_jax.launch import resolve

    resolve(source)


def _train(job: Job) -> None:
    from cooper_jax.config import load_config
    from cooper_jax.launch import train

    _HANDLER.setFormatter(logging.Formatter("[%(run)s] %(message)s", defaults={"run": job.out.name}))
    train(load_config(job.config, job.bindings), job.out)
