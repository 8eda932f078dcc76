"""A user's function as a scorer."""

import asyncio
import inspect
import logging
import math
import os
import re
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from cooper_jax.errors import InputError, RunError, require
from cooper_jax.records import Attempt, Metrics, Problem
from cooper_jax.rewards.signatures import ACCEPTED, Signature
from cooper_jax.user_code import Hung, deadline, event_loop, printing_to_stderr

DEADLINE_VARIABLE, DEADLINE_S = "COOPER_REWARD_DEADLINE_S", 60.0
ROWS_PER_DEADLINE = 64  # A function that takes a batch gets one deadline for each so many rows.
CONCURRENT_CALLS = 32
FAILURES_IN_A_ROW, HANGS_IN_A_ROW = 64, 2
QUESTIONS_TO_FAIL = 4  # Of a whole batch. With fewer, the fault may lie in those rows.
_HUNG = "it did not return in time"

log = logging.getLogger(__name__)


class Result(NamedTuple):
    score: float = math.nan
    parts: Mapping[str, float] = {}
    failure: str = ""
    undecided: bool = False  # It returned None, as a checker may.
    place: str = ""  # Where in the user's file it raised.

    @property
    def fault(self) -> str:
        return f"{self.failure} at {self.place}" if self.place else self.failure


def alone(work: Callable[[Sequence[Attempt]], list[Result]], attempts: Sequence[Attempt]) -> list[Result]:
    return work(attempts)


class FunctionScorer:
    """A row on which it raises, hangs or gives no finite number gets NaN, and adds to `failures`."""

    RETURNS = 'a number, or a dictionary with a "score",'

    def __init__(
        self,
        function: Callable[..., Any],
        name: str = "The reward function",
        divide: Callable[..., list[Result]] = alone,
        abstention: float = math.nan,
    ) -> None:
        """`divide` shares the rows between hosts. `abstention` is what None counts as, in TRL's form."""
        self.function, self.name, self.signature = function, name, Signature.of(function, name)
        self.divide, self.abstention = divide, abstention
        self.calls = self.failures = self._streak = 0
        self.parts: Metrics = {}  # The means of what else it gave for the last batch.
        given = os.environ.get(DEADLINE_VARIABLE, str(DEADLINE_S))
        require(given.replace(".", "", 1).isdecimal() and float(given), f"{DEADLINE_VARIABLE} must be above 0.")
        self._deadline_s = float(given)

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return np.array([result.score for result in self.results(attempts)], float)

    def results(self, attempts: Sequence[Attempt]) -> list[Result]:
        """Failures are counted, and too many of them raise `RunError`."""
        results, parts = self.divide(self._results, attempts), defaultdict(list)
        for result in results:
            self.calls += 1
            self._streak = self._streak + 1 if result.failure else 0
            self.failures += bool(result.failure)
            if result.failure and self.failures == 1:
                log.warning("%s failed: %s. Such rows get no score; only this one is logged.", self.name, result.fault)
            for name, value in result.parts.items():
                parts[name].append(value)
        self.parts = {f"{self.name.rpartition(':')[2]}/{name}": float(np.mean(row)) for name, row in parts.items()}
        questions = {(attempt.question, attempt.images) for attempt in attempts}
        is_down = self._streak >= len(results) and len(questions) >= QUESTIONS_TO_FAIL
        if results and (is_down or self._streak >= min(self.calls, FAILURES_IN_A_ROW)):
            which = "all" if self._streak == self.calls else "the last"
            raise RunError(f"{self.name} failed on {which} {self._streak} completions, last with {results[-1].fault}.")
        return results

    def score_regardless(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """Failures are neither counted nor logged."""
        return np.array([result.score for result in self.divide(self._results, attempts)], float)

    def try_on(self, problem: Problem) -> None:
        """Refuse a function that cannot work, as opposed to one that needs an answer in some format."""
        answer, failures = problem.reference_answer or "1", set()
        for text in (problem.solution or answer, f"#### {answer}", f"<answer>\\boxed{{{answer}}}</answer>", "{}"):
            (result,) = self._results([problem.attempt(text, tokens=np.ones(1, np.int32))])
            if not result.failure:
                return
            failures.add(result.failure)
        is_a_failed_search = re.search("None|IndexError|ValueError|DecodeError|AssertionError", result.failure)
        require(
            len(failures) > 1 or is_a_failed_search,
            f"{self.name} fails on the first row whatever the completion is: {result.fault}. {ACCEPTED} It returns "
            f"{self.RETURNS} for each completion.",
        )

    def _results(self, attempts: Sequence[Attempt]) -> list[Result]:
        with printing_to_stderr():
            if self.signature.takes_a_batch:
                return self._of_batch(attempts) if attempts else []
            variants = [_under_each_alias(each) if self.signature.reads_reference else [each] for each in attempts]
            outputs: list[Any] = []
            for attempt in chain.from_iterable(variants):
                outputs.append(self._call([attempt], self._deadline_s))
                self._stop_if_hung(outputs[-HANGS_IN_A_ROW:], HANGS_IN_A_ROW)
            outputs = _awaited(outputs, self._deadline_s)
            self._stop_if_hung(outputs, max(len(outputs), HANGS_IN_A_ROW))
            results = map(self.read, outputs)
            return [max(islice(results, len(own)), key=lambda each: (not each.failure, each.score)) for own in variants]

    def _of_batch(self, attempts: Sequence[Attempt]) -> list[Result]:
        logged: Metrics = {}
        hooks = {"log_metric": logged.__setitem__, "log_extra": lambda *_: None} if self.signature.form == "trl" else {}
        seconds = self._deadline_s * math.ceil(len(attempts) / ROWS_PER_DEADLINE)
        (output,) = _awaited([self._call(attempts, seconds, **hooks)], seconds)
        self._stop_if_hung([output], 1)
        rows = output.tolist() if hasattr(output, "tolist") else output
        if not isinstance(output, BaseException) and not (
            isinstance(rows, list | tuple) and len(rows) == len(attempts)
        ):
            output = TypeError(f"it returned {rows!r:.80} for {len(attempts)} completions")
        if isinstance(output, BaseException):
            return [self.read(output)] * len(attempts)
        return [result._replace(parts={**_numbers(logged), **result.parts}) for result in map(self.read, rows)]

    def _call(self, attempts: Sequence[Attempt], seconds: float, **hooks: Any) -> Any:
        """Its result, or what it raised. Functions that run a completion's code meet exit() too."""
        try:
            with deadline(seconds):
                return self.signature.call(self.function, attempts, **hooks)
        except InputError:
            raise
        except (Exception, SystemExit, Hung) as error:
            return error

    def _stop_if_hung(self, outputs: Sequence[Any], limit: int) -> None:
        if sum(isinstance(output, Hung) for output in outputs) >= limit:
            raise RunError(
                f"{self.name} hangs: it did not return within its deadline of {self._deadline_s:g} s. If it only needs "
                f"longer, set {DEADLINE_VARIABLE}."
            )

    def read(self, output: Any) -> Result:
        if isinstance(output, BaseException):
            return Result(
                failure=_HUNG if isinstance(output, Hung) else repr(output), place=_place(output, self.function)
            )
        if output is None and self.signature.form == "trl":
            return Result(self.abstention)
        figures = _numbers(output if isinstance(output, Mapping) else {"score": output})
        if "score" not in figures:
            return Result(failure=f"it returned {output!r:.80}")
        return Result(figures.pop("score"), figures)


def _place(error: BaseException, function: Callable[..., Any]) -> str:
    """The last line that ran in the function's own file, though a library that it called may have raised."""
    file = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", "")
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    return f"line {lines[-1]} of {os.path.basename(file)}" if lines else ""


def _under_each_alias(attempt: Attempt) -> list[Attempt]:
    return [attempt, *(replace(attempt, reference_answer=alias) for alias in attempt.aliases)]


def _numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    def number(value: Any) -> float:
        is_scalar = hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1
        if not is_scalar or isinstance(value, str):
            return math.nan
        return float(value.item() if hasattr(value, "item") else value)

    return {str(name): figure for name, value in values.items() if math.isfinite(figure := number(value))}


def _awaited(outputs: list[Any], seconds: float) -> list[Any]:
    """With each coroutine replaced by its result, or by what it raised."""

    async def finish(pending: Awaitable[Any], room: asyncio.Semaphore) -> Any:
        async with room:
            try:
                async with asyncio.timeout(seconds) as limit:
                    return await pending
            except (Exception, SystemExit) as error:
                return Hung() if limit.expired() else error

    room = asyncio.Semaphore(CONCURRENT_CALLS)
    rows = [row for row, output in enumerate(outputs) if inspect.isawaitable(output)]
    futures = {row: asyncio.run_coroutine_threadsafe(finish(outputs[row], room), event_loop()) for row in rows}
    results = list(outputs)
    for number, (row, future) in enumerate(futures.items()):
        try:
            results[row] = future.result(2 * seconds)
        except TimeoutError:  # It blocks the loop itself, so no other will return either.
            return [Hung()] * len(outputs)
        if number >= HANGS_IN_A_ROW and all(isinstance(results[each], Hung) for each in rows[: number + 1]):
            return [Hung()] * len(outputs)
    return results
