"""The sandbox as its callers see it: a queue of programs, and a supervisor for each core."""

import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from cooper_jax.cores import usable_cores
from cooper_jax.errors import require
from cooper_jax.sandbox.limits import Limits, Result, SandboxError
from cooper_jax.sandbox.self_check import check_isolation
from cooper_jax.sandbox.syscalls import MACHINE, MACHINES
from cooper_jax.sandbox.worker import Worker

_USUAL = Limits()


class Sandbox:
    """Making one raises `SandboxError` where programs cannot be isolated. Any thread may use it."""

    def __init__(self, workers: int | None = None) -> None:
        """`workers` programs run at once: by default, one for each core."""
        require(workers is None or workers > 0, "A sandbox needs at least one worker.")
        if sys.platform != "linux" or MACHINE not in MACHINES or sys.maxsize < 2**32:
            raise _refusal(f"it needs 64-bit Linux on x86-64 or arm64, and this is {sys.platform} on {MACHINE}")
        self.workers = workers or usable_cores()
        self._threads = ThreadPoolExecutor(self.workers, "sandbox")
        self._lock, self._is_closed = threading.Lock(), False
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        try:
            check_isolation(self._run)
        except BaseException as error:
            self.close()
            if isinstance(error, SandboxError | OSError):
                raise _refusal(error.__cause__ or error) from None
            raise

    def run(self, program: str, stdin: str = "", limits: Limits = _USUAL, partner: str | None = None) -> Future[Result]:
        """The future raises `SandboxError` if the sandbox fails, and never for what a program does.

        A `partner` is a second program, isolated from the first as from all else. Each reads on descriptor 3 what the
        other writes on 4. They share the limit on time, the partner's output is dropped, and it ends with the first.
        """
        with self._lock:
            self._check_open()
            return self._threads.submit(self._run, program, stdin, limits, partner)

    def _run(self, program: str, stdin: str, limits: Limits, partner: str | None = None) -> Result:
        worker = None
        try:
            with self._lock:
                self._check_open()
                worker = self._idle.pop() if self._idle else Worker()
                self._busy.add(worker)
            result = worker.run(program, stdin, limits, partner)
        except BaseException as error:
            if worker:
                with self._lock:
                    self._busy.remove(worker)
                worker.close()
            if isinstance(error, SandboxError | OSError):
                raise SandboxError(f"The sandbox failed: {error}.") from error
            raise
        with self._lock:
            self._busy.remove(worker)
            self._idle.append(worker)
        return result

    def _check_open(self) -> None:
        if self._is_closed:
            raise SandboxError("The sandbox has been closed.")

    def close(self) -> None:
        """Ends the programs that are running, and cancels those that wait."""
        with self._lock:
            self._is_closed = True
            for worker in (*self._busy, *self._idle):
                worker.interrupt()
        self._threads.shutdown(cancel_futures=True)
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _refusal(cause: object) -> SandboxError:
    return SandboxError(f"No code will be run, because the sandbox cannot isolate it on this machine: {cause}.")
