"""What is paid, from what was scored: Clip and Delta (arXiv 2410.15115), and DAPO's length penalty."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

Shaping = Literal["raw", "clip", "delta", "clip-delta"]


def clip(scores: np.ndarray, level: float) -> np.ndarray:
    """min(p - level, 0). No step earns anything, so more steps cannot earn more."""
    return np.minimum(scores - level, 0.0)


def delta(scores: np.ndarray) -> np.ndarray:
    """Each score less the next, with the last taken as 0. The return from any step but the last is then its score."""
    return -np.diff(np.concatenate([scores[:-1], [0.0, 0.0]]))


def shape_steps(scores: Sequence[np.ndarray], groups: Sequence[int] | np.ndarray, shaping: Shaping) -> list[np.ndarray]:
    """Each solution's step rewards. Clip's level is the mean score over every step of its group."""
    rewards = list(scores)
    if shaping in ("clip", "clip-delta"):
        for group in np.unique(groups):
            members = np.flatnonzero(np.equal(groups, group)).tolist()
            level = np.ma.masked_invalid(np.concatenate([scores[row] for row in members])).mean()
            for row in members:
                rewards[row] = clip(scores[row], float(np.ma.filled(level, np.nan)))
    return list(map(delta, rewards)) if shaping in ("delta", "clip-delta") else rewards


def overlong_penalty(lengths: np.ndarray, limit: int, buffer: int) -> np.ndarray:
    """0 until the last `buffer` tokens before the limit, then falling evenly to -1."""
    return -np.clip((lengths - (limit - buffer)) / buffer, 0.0, 1.0)
