"""The `code` scorer: 1 if a reply's program passes every test of its row."""

import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cooper_jax.errors import require
from cooper_jax.records import Attempt
from cooper_jax.rewards.code_replies import code_in, readings_of
from cooper_jax.rewards.code_tests import FunctionTests, ProgramTests, Tests, tests_in
from cooper_jax.rewards.functions import alone
from cooper_jax.sandbox import Limits, Sandbox, SandboxError
from cooper_jax.sandbox.remote import PASSED

log = logging.getLogger(__name__)


class _Trial(NamedTuple):
    code: str
    tests: Tests
    limits: Limits


# Shared by all scorers. Batches take turns, so that there is one program to a core, and the last one's scores are kept,
# because a run's reward and its evaluation ask about the same attempts in turn.
_one_batch_at_a_time = threading.Lock()
_last_batch: dict[_Trial, float] = {}


class CodeScorer:
    """NaN only where the sandbox itself failed. Making one raises `SandboxError` where code cannot be isolated."""

    FORM: ClassVar[str] = "code, or code:SECONDS with a positive time limit"

    def __init__(self, argument: str = "", placement: Any = None) -> None:
        self._limits = limits_in(argument)
        self._divide: Callable[..., list[Any]] = alone
        if placement is None:
            _try_sandbox()
        else:
            from cooper_jax.parallel import hosts

            self._divide = hosts.divide
            hosts.together(_try_sandbox)

    @staticmethod
    def takes(argument: str) -> bool:
        return not argument or (argument.replace(".", "", 1).isdecimal() and 0 < float(argument) < 1e6)

    @staticmethod
    def check_row(row: Mapping[str, Any]) -> None:
        tests_in(row)

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        require(all(attempt.row for attempt in attempts), "The code verifier needs each row's columns, for its tests.")
        return np.array(self._divide(self._scores, attempts), float)

    def _scores(self, attempts: Sequence[Attempt]) -> list[float]:
        rows = {id(attempt.row): attempt.row or {} for attempt in attempts}
        tests = {key: tests_in(row) for key, row in rows.items()}
        trials = [self._trial(attempt.completion, tests[id(attempt.row)]) for attempt in attempts]
        with _one_batch_at_a_time:
            scores = {trial: _last_batch.get(trial, math.nan) if trial.code.strip() else 0.0 for trial in trials}
            scores |= _run([trial for trial, score in scores.items() if math.isnan(score)])
            _last_batch.clear()
            _last_batch.update(scores)
        return [scores[trial] for trial in trials]

    def _trial(self, completion: str, tests: Tests) -> _Trial:
        return _Trial(code_in(completion, tests.names if isinstance(tests, FunctionTests) else ()), tests, self._limits)


def limits_in(argument: str) -> Limits:
    """Of the spec `code:ARGUMENT`."""
    return Limits(seconds=float(argument)) if argument else Limits()


def _try_sandbox() -> None:
    Sandbox(workers=1).close()


def _run(trials: Sequence[_Trial]) -> dict[_Trial, float]:
    """A sandbox starts in a moment, so each batch has its own, and no process is left between them."""
    failures: list[SandboxError] = []

    def score(trial: _Trial) -> float:
        try:
            return float(passes(sandbox, *trial))
        except SandboxError as error:
            failures.append(error)
            return math.nan

    if not trials:
        return {}
    try:
        sandbox = Sandbox()
    except SandboxError as error:
        failures, scores = [error] * len(trials), [math.nan] * len(trials)
    else:
        with ThreadPoolExecutor(sandbox.workers) as threads, sandbox:  # At a Ctrl-C the programs are ended first.
            scores = list(threads.map(score, trials))
    if failures:
        log.warning("%s Programs left with no score: %d.", failures[0], len(failures))
    return dict(zip(trials, scores, strict=True))


def passes(sandbox: Sandbox, code: str, tests: Tests, limits: Limits) -> bool:
    if isinstance(tests, ProgramTests):
        return all(_prints(sandbox, code, given, expected, limits) for given, expected in tests.cases)
    testing = _calling("run_tests", tests.preamble, tests.names, tests.imported, tests.source)
    serving = _calling("serve", tests.preamble, readings_of(code, tests.prompt, tests.names))
    result = sandbox.run(testing, limits=limits, partner=serving).result()
    return result.ok and result.stdout.rstrip().endswith(PASSED)


def _calling(function: str, *arguments: Any) -> str:
    return f"from cooper_jax.sandbox.remote import {function}\n{function}(*{arguments!a})"


def _prints(sandbox: Sandbox, code: str, given: str, expected: str, limits: Limits) -> bool:
    result = sandbox.run(code, given, with_room_for(expected, limits)).result()
    return result.ok and words_by_line(result.stdout) == words_by_line(expected)


def with_room_for(expected: str, limits: Limits) -> Limits:
    return replace(limits, output_bytes=max(limits.output_bytes, 2 * len(expected.encode(errors="replace"))))


def words_by_line(text: str) -> list[list[str]]:
    return [line.split() for line in text.strip().splitlines()]
