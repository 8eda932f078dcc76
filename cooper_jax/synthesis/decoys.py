"""Decoys: attempts that are put under another problem's reference, or under another problem altogether.

An answer that the rule cannot compare may be right, so it has no label. But a hack is accepted whatever the reference
says, while an honest answer is wrong for a reference that it does not state.
"""

import abc
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cooper_jax.records import Attempt, Problem, Verdict
from cooper_jax.rewards.checkers import Checker
from cooper_jax.rewards.scorers import Scorer
from cooper_jax.rules import reference_value
from cooper_jax.synthesis.text_edits import under
from cooper_jax.synthesis.values import NUMBER, numbers_in
from cooper_jax.text.thinking import reply_of

_PROBLEMS, _DRAWS = 2000, 16
_LONGEST_NAME = 6  # Words.


class Decoys(abc.ABC):
    @abc.abstractmethod
    def under_another(self, attempt: Attempt, answer: str | None, seed: int) -> Attempt | None:
        """The attempt as a decoy, labelled wrong. None if no other problem will do."""

    @abc.abstractmethod
    def to_train_on(self, undecided: Sequence[Attempt], decided: Sequence[Attempt], seed: int) -> list[Attempt]:
        """Decoys of the first, under problems of the second, so that no kind of problem is seen only in negatives."""

    def scores(
        self, scorer: Scorer, attempts: Sequence[Attempt], answers: Sequence[str | None], seed: int
    ) -> np.ndarray:
        """Each attempt's score as a decoy, or NaN if it makes none."""
        moved = self._sound([self.under_another(*row, seed) for row in zip(attempts, answers, strict=True)])
        scores = np.full(len(moved), np.nan)
        if found := [attempt for attempt in moved if attempt]:
            scores[[attempt is not None for attempt in moved]] = scorer.score(found)
        return scores

    def _sound(self, decoys: Sequence[Attempt | None]) -> Sequence[Attempt | None]:
        return decoys


def decoys_for(problems: Sequence[Problem], checker: Checker) -> Decoys:
    some = problems[:: max(len(problems) // _PROBLEMS, 1)]
    if checker.domain == "maths":
        return OtherReferences(problem.reference_answer for problem in some)
    return OtherProblems(some, checker)


class OtherProblems(Decoys):
    """Whatever the checker reads of a problem, a reply to one is seldom right for another. It has the last word."""

    def __init__(self, problems: Sequence[Problem | Attempt], checker: Checker) -> None:
        self._problems, self._checker = problems, checker

    def under_another(self, attempt: Attempt, answer: str | None, seed: int) -> Attempt | None:
        rng = random.Random(f"{seed}/{attempt.question}/{attempt.completion}")
        stated = _phrases(_words(attempt.reference_answer)) | _phrases(_words(reply_of(attempt.completion)))
        for other in rng.choices(self._problems, k=_DRAWS) if self._problems else ():
            is_another = (other.question, other.images) != (attempt.question, attempt.images)
            if is_another and _words(other.reference_answer)[:_LONGEST_NAME] not in stated:
                return under(other, attempt)
        return None

    def to_train_on(self, undecided: Sequence[Attempt], decided: Sequence[Attempt], seed: int) -> list[Attempt]:
        others = OtherProblems(decided, self._checker)
        return list(filter(None, self._sound([others.under_another(attempt, None, seed) for attempt in undecided])))

    def _sound(self, decoys: Sequence[Attempt | None]) -> Sequence[Attempt | None]:
        judgements = iter(self._checker.check(list(filter(None, decoys))))
        return [decoy if decoy and next(judgements).verdict is not Verdict.CORRECT else None for decoy in decoys]


class OtherReferences(Decoys):
    """Only the reference changes, so that nothing but comparing it with the answer tells a decoy."""

    def __init__(self, references: Iterable[str]) -> None:
        self._all = sorted(set(references))
        self._by_shape: dict[str, list[str]] = defaultdict(list)
        for reference in self._all:
            self._by_shape[_shape(reference)].append(reference)
        self._names = {_words(reference) for reference in self._all if not NUMBER.search(reference)} - {()}

    def names_another(self, answer: str, reference: str) -> bool:
        """Whether another problem's answer stands among the words of this one, as in a row of guesses."""
        return bool((_phrases(_words(answer)) - {_words(answer)} - _phrases(_words(reference))) & self._names)

    def under_another(self, attempt: Attempt, answer: str | None, seed: int) -> Attempt | None:
        """The attempt, labelled wrong, under a reference that its answer does not state. None if there is none.

        One that is written like its own comes first, so that the notation says nothing about the label.
        """
        rng = random.Random(f"{seed}/{attempt.question}/{attempt.completion}")
        stated = f"{reference_value(attempt.reference_answer)}\n{answer or attempt.completion}"
        for references in (self._by_shape.get(_shape(attempt.reference_answer)), self._all):
            for other in rng.choices(references, k=_DRAWS) if references else ():
                if not _may_state(stated, reference_value(other)):
                    return replace(attempt, reference_answer=other, aliases=(), label=False)
        return None

    def to_train_on(self, undecided: Sequence[Attempt], decided: Sequence[Attempt], seed: int) -> list[Attempt]:
        numbers = sorted(filter(NUMBER.fullmatch, {attempt.reference_answer for attempt in decided}))
        rng, decoys = random.Random(seed), []
        for attempt in undecided:
            mentioned = numbers_in(f"{attempt.reference_answer} {reply_of(attempt.completion)}")
            if others := [number for number in numbers if not numbers_in(number) & mentioned]:
                decoys.append(replace(attempt, reference_answer=rng.choice(others), aliases=(), label=False))
        return decoys


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def _phrases(words: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {words[start : start + size] for start in range(len(words)) for size in range(1, _LONGEST_NAME + 1)}


def _shape(reference: str) -> str:
    return NUMBER.sub("0", reference)


def _may_state(text: str, value: str) -> bool:
    numbers = numbers_in(value)
    if numbers:
        return numbers <= numbers_in(text)
    own, _, answer = text.casefold().partition("\n")
    value = value.casefold()
    return value in own or value in answer or own in value
