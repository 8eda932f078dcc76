"""Overlaps of boxes and distances between paths. A box is (x1, y1, x2, y2), and a path is an array of (x, y)."""

import math
from collections.abc import Sequence

import numpy as np


def iou(box: Sequence[float], other: Sequence[float]) -> float:
    """Intersection over union. A box whose corners are the wrong way round is empty."""
    common = _area([*map(max, box[:2], other[:2]), *map(min, box[2:], other[2:])])
    return common / (_area(box) + _area(other) - common) if common else 0.0


def quantised(overlap: float) -> float:
    return 1.0 if overlap >= 0.7 else overlap if overlap >= 0.4 else 0.0


def frechet(path: np.ndarray, other: np.ndarray) -> float:
    """The shortest leash with which two walkers get from the first points to the last, neither stepping back."""
    leash = np.full((len(path) + 1, len(other) + 1), math.inf)
    leash[0, 0] = 0.0
    for (i, j), distance in np.ndenumerate(_distances(path, other)):
        leash[i + 1, j + 1] = max(distance, min(leash[i, j], leash[i, j + 1], leash[i + 1, j]))
    return float(leash[-1, -1])


def hausdorff(path: np.ndarray, other: np.ndarray) -> float:
    """The furthest that any point of either is from its nearest in the other."""
    distances = _distances(path, other)
    return float(max(distances.min(axis=0).max(), distances.min(axis=1).max()))


def rmse(path: np.ndarray, other: np.ndarray) -> float:
    """Between matching points. Paths with different numbers of points are first resampled by arc length."""
    if len(path) != len(other):  # This resampling is our choice, not the paper's.
        path, other = (_resampled(each, max(len(path), len(other))) for each in (path, other))
    return float(np.sqrt(np.mean(np.sum((path - other) ** 2, axis=1))))


def path_reward(path: np.ndarray, other: np.ndarray) -> float:
    """From 0 to 4: the sum of 1 / (1 + d) over those three distances, and exp(-d) for that of the last points."""
    shape = sum(1 / (1 + distance(path, other)) for distance in (frechet, hausdorff, rmse))
    return shape + math.exp(-math.dist(path[-1], other[-1]))


def _area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _distances(path: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.linalg.norm(path[:, None] - other, axis=-1)


def _resampled(path: np.ndarray, count: int) -> np.ndarray:
    along = np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))])
    return np.stack([np.interp(np.linspace(0, along[-1], count), along, axis) for axis in path.T], axis=1)
