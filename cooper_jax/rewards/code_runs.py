"""Many small programs in the sandbox, for recipes that need what each prints. The same job is not run twice."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from cooper_jax.envs.built_in import sandbox
from cooper_jax.parallel import hosts
from cooper_jax.roles.engine import is_planning
from cooper_jax.sandbox import Ending, Limits, SandboxError

T = TypeVar("T")
REMEMBERED_JOBS = 2**15


class Job(NamedTuple):
    program: str
    stdin: str
    limits: Limits


def check_sandbox() -> None:
    """Raises `SandboxError` where code cannot be isolated."""
    if not is_planning():
        hosts.together(lambda: sandbox().workers)


def printed(jobs: Sequence[Job], keep: Callable[[str], T]) -> list[T | None]:
    """`keep` of each job's output, or None if it crashed or exceeded a limit.

    What `keep` returns is remembered and sent between hosts, so it should be small. A sandbox that fails twice on one
    job raises `SandboxError`, since that says nothing about the program.
    """

    def run_all(share: Sequence[Job]) -> list[T | None]:
        with ThreadPoolExecutor(sandbox().workers) as threads:
            return list(threads.map(lambda job: _run(job, keep), share))

    distinct = list(dict.fromkeys(jobs))
    outputs = dict(zip(distinct, hosts.divide(run_all, distinct), strict=True))
    return [outputs[job] for job in jobs]


class _TimedOut(Exception):
    """Raised past the cache, since on a machine that is less busy the job may finish."""


def _run(job: Job, keep: Callable[[str], Any]) -> Any:
    try:
        return _remembered(job, keep)
    except _TimedOut:
        return None


@functools.lru_cache(REMEMBERED_JOBS)
def _remembered(job: Job, keep: Callable[[str], Any]) -> Any:
    try:
        result = sandbox().run(*job).result()
    except SandboxError:  # The worker that failed is gone, and another takes its place.
        result = sandbox().run(*job).result()
    if result.ending is Ending.OUT_OF_TIME:
        raise _TimedOut
    return keep(result.stdout) if result.ok else None
