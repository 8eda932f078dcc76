"""How well scores agree with labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

CALIBRATION_BINS = 10


def quality(scores: ArrayLike, labels: ArrayLike, threshold: float = 0.5) -> dict[str, float]:
    """Classification and calibration figures, where a score above `threshold` accepts.

    A missing score (NaN) is not accepted, and counts as a probability of 0. A ratio with nothing to count is 0, and
    balanced accuracy averages over the classes that occur, so no figure is ever NaN.
    """
    values, right = np.asarray(scores, dtype=float), np.asarray(labels, dtype=bool)
    if values.ndim != 1 or values.shape != right.shape:
        raise ValueError(f"Expected one score for each label, got shapes {values.shape} and {right.shape}.")
    accepted = values > threshold
    hits = int((accepted & right).sum())
    class_recalls = [float((accepted == right)[members].mean()) for members in (right, ~right) if members.any()]

    probabilities = np.clip(np.nan_to_num(values), 0.0, 1.0)
    bins = np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=probabilities - right, minlength=CALIBRATION_BINS)
    return {
        "accuracy": _ratio((accepted == right).sum(), len(right)),
        "balanced_accuracy": _ratio(sum(class_recalls), len(class_recalls)),
        "precision": _ratio(hits, accepted.sum()),
        "recall": _ratio(hits, right.sum()),
        "f1": _ratio(2 * hits, accepted.sum() + right.sum()),
        "ece": _ratio(np.abs(gaps).sum(), len(right)),
        "brier": _ratio(np.square(probabilities - right).sum(), len(right)),
    }


def quality_by_group(
    scores: ArrayLike, labels: ArrayLike, groups: Sequence[str | None], threshold: float = 0.5
) -> dict[str, dict[str, float]]:
    """`quality` and the number of `rows` for each group. Rows whose group is None are left out."""
    values, right, names = np.asarray(scores, dtype=float), np.asarray(labels, dtype=bool), np.array(groups, object)
    report = {}
    for name in sorted({group for group in groups if group is not None}):
        members = names == name
        report[name] = {"rows": int(members.sum()), **quality(values[members], right[members], threshold)}
    return report


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
