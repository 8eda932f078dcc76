"""Rewards that know nothing of the right answer. A gain that survives them is spurious (arXiv 2506.10947)."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cooper_jax.records import Attempt
from cooper_jax.rewards.selection import pool_answers, winners
from cooper_jax.rules import RulePool


class CoinScorer:
    """A fair coin for each attempt. The whole batch seeds them, so a run repeats, yet no text is reliably paid."""

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        coins = random.Random(ascii([(attempt.question, attempt.completion) for attempt in attempts]))
        return np.array([coins.getrandbits(1) for _ in attempts], float)


@dataclass(frozen=True)
class MajorityScorer:
    """1 for the commonest answer among the attempts at a question, or for each that ties with it."""

    rule: RulePool

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        judgements = self.rule.check([replace(attempt, reference_answer="0") for attempt in attempts])
        rows_of: dict[tuple[str, object], list[int]] = defaultdict(list)
        for row, attempt in enumerate(attempts):
            rows_of[attempt.question, attempt.images].append(row)
        answers = [[judgements[row].answer for row in rows] for rows in rows_of.values()]
        scores = np.zeros(len(attempts))
        questions = [question for question, _ in rows_of]
        for rows, pools in zip(rows_of.values(), pool_answers(questions, answers, self.rule), strict=True):
            scores[[rows[sample] for pool in winners(pools) for sample in pool]] = 1.0
        return scores
