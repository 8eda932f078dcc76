"""A checker is precise but partial: it calls an attempt right or wrong, or says that it cannot tell.

The maths rule is one. A user's function is another, and so are some scorers that read their own columns, like `code`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from cooper_jax.errors import require
from cooper_jax.excerpts import without_thinking
from cooper_jax.records import Attempt, Domain, Problem, Verdict
from cooper_jax.rewards.functions import FunctionScorer, Result, alone
from cooper_jax.rules import Judgement
from cooper_jax.text.thinking import is_thinking

if TYPE_CHECKING:
    from cooper_jax.rewards.scorers import Scorer

_SCORES = {Verdict.CORRECT: 1.0, Verdict.INCORRECT: 0.0, Verdict.UNDECIDED: 0.5}
_VERDICTS = {score: verdict for verdict, score in _SCORES.items()}


class Checker(Protocol):
    domain: Domain
    reads_reference: bool
    works_in_threads: bool

    def check(self, attempts: Sequence[Attempt]) -> list[Judgement]: ...

    def submit(self, attempts: Sequence[Attempt]) -> Future[list[Judgement]]:
        """It may check in the background."""

    def unreadable_references(self, references: Sequence[str]) -> list[str]: ...


class FunctionChecker:
    """The function is called as a reward function is, but sees only the reply, and returns True, False or None."""

    domain: Domain = "text"
    works_in_threads = False  # Only the main thread can be interrupted at a deadline.

    def __init__(self, function: Callable[..., Any], name: str, divide: Callable[..., list[Result]] = alone) -> None:
        self._calls = _Verdicts(function, name, divide)
        self.reads_reference = self._calls.signature.reads_reference
        require(
            "completion_ids" not in self._calls.signature.names,
            f"The checker {name} cannot take completion_ids, since it also judges edited text, which has no tokens.",
        )

    def check(self, attempts: Sequence[Attempt]) -> list[Judgement]:
        # A source that another reward pays may have no references.
        lacking = np.array([self.reads_reference and not attempt.reference_answer for attempt in attempts], bool)
        replied = ~lacking & np.array([not is_thinking(attempt.completion) for attempt in attempts], bool)
        replies = [without_thinking(attempt) for attempt, has_reply in zip(attempts, replied, strict=True) if has_reply]
        scores = np.full(len(attempts), _SCORES[Verdict.UNDECIDED])
        # Made-up hacks come with a label. A function that fails on all of those is not broken.
        are_made_up = all(attempt.label is not None for attempt in replies)
        scores[replied] = self._calls.score_regardless(replies) if are_made_up else self._calls.score(replies)
        verdicts = (_VERDICTS.get(score, Verdict.ERROR) for score in scores.tolist())
        rows = zip(verdicts, lacking.tolist(), strict=True)
        return [Judgement(verdict, None, f"by {self._calls.name}", is_lacking) for verdict, is_lacking in rows]

    def submit(self, attempts: Sequence[Attempt]) -> Future[list[Judgement]]:
        return finished(self.check(attempts))

    def unreadable_references(self, references: Sequence[str]) -> list[str]:
        return []

    def try_on(self, problem: Problem) -> None:
        self._calls.try_on(problem)


class ScorerChecker:
    """A score of 1 is `correct`, 0 is `incorrect`, none is an `error`, and any other is `undecided`."""

    domain: Domain = "text"
    reads_reference = False
    works_in_threads = True

    def __init__(self, score: Callable[[Sequence[Attempt]], np.ndarray], spec: str) -> None:
        self._score, self.spec = score, spec

    def check(self, attempts: Sequence[Attempt]) -> list[Judgement]:
        def verdict(attempt: Attempt, score: float) -> Verdict:
            if math.isnan(score):
                return Verdict.ERROR
            return Verdict.UNDECIDED if is_thinking(attempt.completion) else _VERDICTS.get(score, Verdict.UNDECIDED)

        verdicts = map(verdict, attempts, self._score(attempts).tolist())
        return [Judgement(each, None, f"by {self.spec}") for each in verdicts]

    def submit(self, attempts: Sequence[Attempt]) -> Future[list[Judgement]]:
        return finished(self.check(attempts))

    def unreadable_references(self, references: Sequence[str]) -> list[str]:
        return []


def finished(judgements: list[Judgement]) -> Future[list[Judgement]]:
    future: Future[list[Judgement]] = Future()
    future.set_result(judgements)
    return future


class RewardOrChecker(FunctionScorer):
    """A function that may be either. Its None is no failure, and among aliases ranks between right and wrong."""

    def read(self, output: Any) -> Result:
        return Result(_SCORES[Verdict.UNDECIDED], undecided=True) if _said(output) is None else super().read(output)


class Abstaining(RewardOrChecker):
    """Its None is no score, and adds to `undecided`."""

    undecided = 0

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        results = self.results(attempts)
        self.undecided += sum(result.undecided for result in results)
        return np.array([math.nan if result.undecided else result.score for result in results], float)


def allowing_none(scorer: "Scorer") -> "Scorer":
    """For a command that cannot know whether a user's function is a reward or a checker."""
    return Abstaining(scorer.function, scorer.name, scorer.divide) if isinstance(scorer, FunctionScorer) else scorer


class _Verdicts(RewardOrChecker):
    RETURNS = "True for a right answer, False for a wrong one, or None if it cannot tell,"

    def read(self, output: Any) -> Result:
        if isinstance(said := _said(output), str) and said in _SCORES:
            return Result(_SCORES[Verdict(said)])
        result = super().read(output)
        is_graded = not (result.failure or result.undecided or result.score in (0, 1))
        return Result(failure="it returned a graded score") if is_graded else result


def _said(output: Any) -> Any:
    return output.get("score", math.nan) if isinstance(output, Mapping) else output
