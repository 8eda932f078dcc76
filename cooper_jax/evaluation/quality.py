"""How well scores agree with labels."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cooper_jax.records import Attempt, Metrics
from cooper_jax.rewards.scorers import Scorer, StepScorer

CALIBRATION_BINS = 10
THRESHOLD_ROWS = 256

log = logging.getLogger(__name__)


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


def logged_balance(scores: ArrayLike, labels: ArrayLike, threshold: float = 0.5) -> float:
    """Balanced accuracy, or NaN with one class alone, on which a verifier that ignores its input would be perfect."""
    if len(np.unique(labels)) < 2:
        log.warning("The held-out completions are all right or all wrong, so they cannot measure a verifier.")
        return np.nan
    return quality(scores, labels, threshold)["balanced_accuracy"]


def best_threshold(scorer: Scorer, attempts: Sequence[Attempt]) -> float:
    """The one with the best balanced accuracy on a sample of these. A loss on pairs alone fixes no threshold."""
    labelled = [attempt for attempt in attempts if attempt.label is not None]
    sample = labelled if len(labelled) <= THRESHOLD_ROWS else random.Random(0).sample(labelled, THRESHOLD_ROWS)
    scores, labels = scorer.score(sample), [bool(attempt.label) for attempt in sample]
    levels = np.unique(scores[np.isfinite(scores)])
    between = ((levels[1:] + levels[:-1]) / 2).tolist()
    return max(between, key=lambda level: quality(scores, labels, level)["balanced_accuracy"], default=0.5)


@dataclass(frozen=True)
class Calibrated:
    """1 above the threshold, and otherwise 0."""

    scorer: Scorer
    threshold: float

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return thresholded(self.scorer.score(attempts), self.threshold)


def thresholded(scores: np.ndarray, threshold: float) -> np.ndarray:
    return np.where(np.isfinite(scores), scores > threshold, np.nan)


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


def first_error_quality(
    step_scores: Sequence[np.ndarray], attempts: Sequence[Attempt], threshold: float = 0.5
) -> dict[str, float]:
    """ProcessBench's figures: how often the first step that is not accepted is the first wrong one, or both are none.

    Its F1 is the harmonic mean of that accuracy on solutions with a wrong step and on those without.
    """
    found: dict[bool, list[bool]] = {True: [], False: []}
    for scores, attempt in zip(step_scores, attempts, strict=True):
        labels = np.array(attempt.step_labels, float)
        wrong, flagged = np.flatnonzero(labels < 0.5)[:1], np.flatnonzero(~(scores > threshold))[:1]
        found[bool(len(wrong))].append(np.array_equal(wrong, flagged))
    faulty, sound = (_ratio(sum(found[has_error]), len(found[has_error])) for has_error in (True, False))
    return {"error_accuracy": faulty, "correct_accuracy": sound, "step_f1": _ratio(2 * faulty * sound, faulty + sound)}


def step_auc(step_scores: Sequence[np.ndarray], attempts: Sequence[Attempt]) -> float:
    """The chance that a right step outscores a wrong one, where a tie counts half. NaN without both kinds.

    Wrong steps are rare, so a weak model scores every step above 0.5, and its F1 is 0 whatever it has learnt.
    """
    scores = np.nan_to_num(np.concatenate([np.zeros(0), *step_scores]))
    labels = np.array([label for attempt in attempts for label in attempt.step_labels], float)
    right, wrong = scores[labels >= 0.5], np.sort(scores[labels < 0.5])
    if not (len(right) and len(wrong)):
        return np.nan
    outscored = np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")
    return float(outscored.mean() / (2 * len(wrong)))


def verifier_metrics(scores: np.ndarray, attempts: Sequence[Attempt]) -> Metrics:
    """What a run logs of a verifier, from the attempts that have a label."""
    rows = [row for row, attempt in enumerate(attempts) if attempt.label is not None]
    labels = [bool(attempts[row].label) for row in rows]
    types = [attempts[row].extra.get("answer_type") for row in rows]
    report = quality(scores[rows], labels)
    del report["balanced_accuracy"]
    report |= {"score": report.pop("accuracy"), "verifier": logged_balance(scores[rows], labels)}
    by_type = quality_by_group(scores[rows], labels, types)
    return {f"eval/{name}": value for name, value in report.items()} | {
        f"eval_by_type/{name}": figures["accuracy"] for name, figures in by_type.items()
    }


def step_verifier_metrics(model: StepScorer, attempts: Sequence[Attempt]) -> Metrics:
    """`verifier_metrics`. Where steps are labelled, the main figure is ProcessBench's F1."""
    step_scores = model.step_scores(attempts)
    metrics = verifier_metrics(np.array([model.solution_score(scores) for scores in step_scores]), attempts)
    if has_step_labels(step_scores, attempts):
        found = first_error_quality(step_scores, attempts) | {"step_auc": step_auc(step_scores, attempts)}
        metrics |= {f"eval/{name}": value for name, value in found.items()} | {"eval/score": found["step_f1"]}
    return metrics


def has_step_labels(step_scores: Sequence[np.ndarray], attempts: Sequence[Attempt]) -> bool:
    """Whether each score has a label beside it. An outcome model has one score, however many steps there are."""
    return all(len(scores) == len(row.step_labels) for scores, row in zip(step_scores, attempts, strict=True))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
