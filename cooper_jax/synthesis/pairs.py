"""Labelled attempts as preferences: within a question, every right one is better than every wrong one."""

import random
from collections import defaultdict
from collections.abc import Iterable

from cooper_jax.records import Attempt


class Pairs:
    def __init__(self, attempts: Iterable[Attempt]) -> None:
        by_question: dict[object, tuple[list[Attempt], list[Attempt]]] = defaultdict(lambda: ([], []))
        for attempt in attempts:
            if attempt.label is not None:
                by_question[attempt.question, attempt.images][not attempt.label].append(attempt)
        self._questions = list(by_question.values())
        self._counts = [len(right) * len(wrong) for right, wrong in self._questions]

    def __len__(self) -> int:
        return sum(self._counts)

    def draw(self, count: int, seed: int) -> list[tuple[Attempt, Attempt]]:
        """(right, wrong), with replacement, and each pair as likely as any other."""
        rng = random.Random(seed)
        drawn = rng.choices(self._questions, self._counts, k=count) if len(self) else []
        return [(rng.choice(right), rng.choice(wrong)) for right, wrong in drawn]
