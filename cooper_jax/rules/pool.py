"""Judges attempts in worker processes, so that no completion can hang or exhaust the caller."""

from __future__ import annotations

import logging
import os
import queue
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from cooper_jax.cores import usable_cores
from cooper_jax.errors import RunError, require
from cooper_jax.records import Attempt, Domain
from cooper_jax.rules.process import WorkerProcess
from cooper_jax.rules.results import Judgement

log = logging.getLogger(__name__)

_MAX_CHUNK = 128  # Attempts in one message to a worker.
_MAX_EXAMPLES = 5


@dataclass(frozen=True)
class Rule:
    workers: int = 0  # 0 takes half of the CPUs, and at most 8.
    deadline_s: float = 5.0  # For one attempt, from when a worker takes it up.
    memory_mb: int = 1024  # Address space of one worker.

    def __post_init__(self) -> None:
        require(
            type(self.workers) is int and self.workers >= 0,
            f"Rule.workers is {self.workers!r}. Give a whole number, or 0 to choose from the CPU count.",
        )
        require(
            type(self.deadline_s) in (int, float) and 0 < self.deadline_s <= 86_400,
            f"Rule.deadline_s is {self.deadline_s!r}. Give a number of seconds above 0 and at most 86400.",
        )
        require(
            type(self.memory_mb) is int and 256 <= self.memory_mb <= 2**30,
            f"Rule.memory_mb is {self.memory_mb!r}. Give a whole number of megabytes, at least 256.",
        )


@dataclass
class _BadReferences:
    count: int = 0
    examples: list[str] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, reference: str) -> None:
        example = str(reference)[:200]
        with self.lock:
            self.count += 1
            if example not in self.examples and len(self.examples) < _MAX_EXAMPLES:
                self.examples.append(example)
                if example:  # A file of prompts has no references at all.
                    log.warning("The rule cannot read the reference %r, so no answer to it can be correct.", example)


class _Batch:
    """One submission. Its chunks may finish in any order, on any thread."""

    def __init__(self, attempts: Sequence[Attempt], bad_references: _BadReferences | None) -> None:
        self.attempts = list(attempts)
        self.future: Future[list[Judgement]] = Future()
        self.future.set_running_or_notify_cancel()
        self._bad_references = bad_references
        self._judgements: dict[int, Judgement] = {}
        self._lock = threading.Lock()
        self.deliver(0, [])  # An empty batch is complete already.

    def deliver(self, start: int, judgements: list[Judgement]) -> None:
        with self._lock:
            for index, judgement in enumerate(judgements, start):
                self._judgements[index] = judgement
                if judgement.bad_reference and self._bad_references:
                    self._bad_references.add(self.attempts[index].reference_answer)
            if len(self._judgements) == len(self.attempts):
                self.future.set_result([self._judgements[index] for index in range(len(self.attempts))])

    def fail(self, error: Exception) -> None:
        with self._lock:
            if not self.future.done():
                self.future.set_exception(error)


_Chunks: TypeAlias = "queue.SimpleQueue[tuple[_Batch, slice] | None]"


def _drive(worker: WorkerProcess, chunks: _Chunks, started: Future[None]) -> None:
    """Feed one worker. Linux kills a worker when the thread that started it ends, so only this thread starts it."""
    try:
        worker.start()
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(None)
    while chunk := chunks.get():
        batch, rows = chunk
        try:
            if not batch.future.done():
                batch.deliver(rows.start, worker.judge(batch.attempts[rows]))
        except Exception as error:  # It reaches the caller through the future.
            batch.fail(error)
    worker.stop()


def _end_after_queue(chunks: _Chunks, threads: int) -> None:
    for _ in range(threads):
        chunks.put(None)


def _default_workers() -> int:
    return max(1, min(8, usable_cores() // 2))


class RulePool:
    """The rule verifier. Every method may be called from any thread.

    Raises `RunError` if a worker cannot start or gets a known answer wrong.
    """

    domain: Domain = "maths"
    reads_reference = works_in_threads = True
    _worker_module = "cooper_jax.rules.worker"

    def __init__(self, config: Rule = Rule()) -> None:
        self._owner = os.getpid()
        self._bad_references = _BadReferences()
        self._chunks: _Chunks = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._workers = [
            WorkerProcess(self._worker_module, config.deadline_s, config.memory_mb)
            for _ in range(config.workers or _default_workers())
        ]
        # The threads hold no reference to the pool, so a pool that is dropped unclosed still ends its workers.
        self._shut_down = weakref.finalize(self, _end_after_queue, self._chunks, len(self._workers))
        starts: list[Future[None]] = [Future() for _ in self._workers]
        self._threads = [
            threading.Thread(target=_drive, args=(worker, self._chunks, started), name="rule-worker", daemon=True)
            for worker, started in zip(self._workers, starts, strict=True)
        ]
        for thread in self._threads:
            thread.start()
        try:
            for started in starts:
                started.result()
        except BaseException:
            self.close()
            raise

    @property
    def bad_reference_count(self) -> int:
        """How many attempts so far came with a reference that cannot be read."""
        return self._bad_references.count

    @property
    def bad_reference_examples(self) -> tuple[str, ...]:
        """The first few of those references."""
        return tuple(self._bad_references.examples)

    def submit(self, attempts: Sequence[Attempt]) -> Future[list[Judgement]]:
        """Start judging and return at once. The result has one judgement for each attempt, in order."""
        return self._enqueue(_Batch(attempts, self._bad_references))

    def check(self, attempts: Sequence[Attempt]) -> list[Judgement]:
        return self.submit(attempts).result()

    def unreadable_references(self, references: Sequence[str]) -> list[str]:
        """Those against which no answer could be correct. They do not add to `bad_reference_count`."""
        judgements = self._enqueue(_Batch([Attempt("", text, "") for text in references], None)).result()
        return [text for text, judgement in zip(references, judgements, strict=True) if judgement.bad_reference]

    def close(self) -> None:
        """End the workers now. Batches that are still unfinished raise `RunError`."""
        if os.getpid() != self._owner:  # A forked child inherits the pool, but the workers are not its own.
            return
        with self._lock:
            self._shut_down()
        for worker in self._workers:
            worker.retire()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _enqueue(self, batch: _Batch) -> Future[list[Judgement]]:
        size = min(_MAX_CHUNK, len(batch.attempts) // len(self._workers) + 1)
        with self._lock:
            if not self._shut_down.alive or os.getpid() != self._owner:
                raise RunError("This rule pool is closed, or belongs to another process. Make a new RulePool.")
            for start in range(0, len(batch.attempts), size):
                self._chunks.put((batch, slice(start, start + size)))
        return batch.future
