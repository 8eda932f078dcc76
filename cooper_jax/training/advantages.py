"""Rewards to advantages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cooper_jax.errors import require


@dataclass(frozen=True)
class Advantage:
    # The least that a group's rewards are divided by. At 0, the noise in a reward model's scores of a group of
    # wrong answers is scaled up to full-size advantages. At 1, rewards between 0 and 1 are only centred.
    std_floor: float = 0.0

    def __post_init__(self) -> None:
        require(self.std_floor >= 0, "Advantage.std_floor must not be negative.")


def group_advantages(rewards: np.ndarray, groups: Sequence[int] | np.ndarray, config: Advantage) -> np.ndarray:
    """(r - mean) / (max(std, floor) + 1e-6) in each group, with the std over n - 1.

    A reward that is not finite means "no score": it stays out of its group's statistics and its advantage is NaN.
    """
    rewards, groups = np.asarray(rewards, np.float64), np.asarray(groups)
    advantages = np.full(rewards.shape, np.nan)
    scored = np.isfinite(rewards)
    for group in np.unique(groups[scored]):
        members = scored & (groups == group)
        values = rewards[members] - rewards[members][0]  # Equal rewards become exact zeros, whatever their rounding.
        spread = values.std(ddof=1) if len(values) > 1 else 0.0
        advantages[members] = (values - values.mean()) / (max(spread, config.std_floor) + 1e-6)
    return advantages
