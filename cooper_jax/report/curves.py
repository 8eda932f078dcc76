"""A metric against the step, and how a noisy or very long one is made readable."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

MOST_POINTS = 240  # About one for each pixel of a chart.
FEWEST_TO_SMOOTH = 30


@dataclass(frozen=True, eq=False)
class Curve:
    steps: np.ndarray
    values: np.ndarray

    @classmethod
    def through(cls, points: Mapping[float, float]) -> Self:
        steps = sorted(points)
        return cls(np.array(steps, float), np.array([points[step] for step in steps], float))

    @property
    def last(self) -> float:
        return float(self.values[-1])

    @property
    def is_noisy(self) -> bool:
        """Whether it travels much farther than its range. A clean rise and fall is drawn as it is."""
        travel = np.abs(np.diff(self.values)).sum()
        return len(self.values) >= FEWEST_TO_SMOOTH and bool(travel > 4 * np.ptp(self.values))

    def smoothed(self) -> "Curve":
        """A moving average over a twentieth of the run. It is centred, so that no change appears late."""
        count = len(self.values)
        reach, rows = max(count // 40, 2), np.arange(count)
        starts, ends = np.maximum(rows - reach, 0), np.minimum(rows + reach + 1, count)
        totals = np.concatenate([[0.0], np.cumsum(self.values)])
        return Curve(self.steps, (totals[ends] - totals[starts]) / (ends - starts))

    def thinned(self) -> "Curve":
        """The ends, and the lowest and highest point of each stretch, so that no spike is lost."""
        count = len(self.values)
        if count <= MOST_POINTS:
            return self
        stretches = np.array_split(np.arange(count), MOST_POINTS // 2 - 1)
        extremes = [rows[pick(self.values[rows])] for rows in stretches for pick in (np.argmin, np.argmax)]
        kept = np.unique([0, *extremes, count - 1])
        return Curve(self.steps[kept], self.values[kept])
