"""Shaping advantages for exploration (arXiv 2508.07534): by a response's perplexity, and by a token's position."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from cooper_jax.errors import require


@dataclass(frozen=True)
class Exploration:
    # How much less a response counts for each deviation of its log-perplexity. The paper: 0.01.
    perplexity: float = 0.0
    position: float = 0.0  # The most that a late token's advantage grows by. The paper: 0.1.
    position_steps: tuple[int, int] = (201, 299)  # The first and the last step with that bonus.
    measured: int = 0  # Rollouts of each step on which to measure policy/branching_factor, in a further pass.

    def __post_init__(self) -> None:
        for name in ("perplexity", "position", "measured"):
            require(getattr(self, name) >= 0, f"Exploration.{name} must not be negative.")

    def shaped(
        self, advantages: Sequence[Any], log_probs: Sequence[np.ndarray], groups: Sequence[int], step: int
    ) -> list[Any]:
        """An advantage is one number, or one for each of its log-probs."""
        shaped = list(advantages)
        for group in set(groups) if self.perplexity else ():
            rows = [row for row, own in enumerate(groups) if own == group]
            weights = perplexity_weights(np.array([-log_probs[row].mean() for row in rows]), self.perplexity)
            for row, weight in zip(rows, weights, strict=True):
                shaped[row] = shaped[row] * weight
        if self.position and self.position_steps[0] <= step <= self.position_steps[1]:
            return [by_position(each, len(row), self.position) for each, row in zip(shaped, log_probs, strict=True)]
        return shaped


def perplexity_weights(surprises: np.ndarray, strength: float) -> np.ndarray:
    """clip(1 - strength z, 0.8, 1.2). The mean and deviation leave out values over 1.5 IQR beyond the quartiles."""
    low, high = np.percentile(surprises, [25, 75])
    usual = surprises[np.abs(surprises - (low + high) / 2) <= 2 * (high - low) + 1e-12]
    return np.clip(1 - strength * (surprises - usual.mean()) / (usual.std() + 1e-6), 0.8, 1.2)


def by_position(advantage: Any, length: int, most: float) -> np.ndarray:
    """A + sign(A) min(most σ(15 (t / T - 1/2)), |A| / 2) for each token t."""  # noqa: RUF002
    bonus = most * expit(15 * (np.arange(length) / length - 0.5))
    return np.asarray(advantage + np.sign(advantage) * np.minimum(bonus, np.abs(advantage) / 2))
