"""MoDoMoDo (arXiv 2505.24871): fit pilot runs' scores as a quadratic of their data's weights, and find its best."""

import ast
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import minimize

from cooper_jax.errors import require
from cooper_jax.report.reading import RunLog

RIDGES = (1e-8, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_MAY_DIFFER = (
    "Run.data",
    "Run.seed",
    "Run.checkpoint_every",
    "Run.keep_",
    "Run.eval_every",
    "Run.trackers",
    "Hardware.",
)


def pilots(count: int) -> np.ndarray:
    """Each file alone, each left out, and all alike."""
    weights = np.unique(np.vstack([np.eye(count), 1 - np.eye(count), np.ones(count)]), axis=0)[::-1]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def features(weights: np.ndarray) -> np.ndarray:
    """Each weight and each product of two. As the weights sum to 1, a constant and the squares add nothing."""
    products = [weights[..., a] * weights[..., b] for a, b in combinations(range(weights.shape[-1]), 2)]
    return np.concatenate([weights, np.stack(products, axis=-1)], axis=-1)


def fit(weights: np.ndarray, scores: np.ndarray, ridge: float) -> np.ndarray:
    """Least squares, with the scores' mean as the value that the ridge pulls towards."""
    x, mean = features(weights), scores.mean()
    terms = np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ (scores - mean))
    return np.asarray(terms + mean * (np.arange(len(terms)) < weights.shape[1]))


def left_out_error(weights: np.ndarray, scores: np.ndarray, ridge: float) -> float:
    """The root mean square error on each pilot, of a fit to the others."""
    fits = (fit(np.delete(weights, row, 0), np.delete(scores, row), ridge) for row in range(len(scores)))
    return float(
        np.sqrt(np.mean([(x @ each - y) ** 2 for x, y, each in zip(features(weights), scores, fits, strict=True)]))
    )


def best(terms: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights with the highest predicted score, and that score."""
    limits: dict[str, Any] = {"bounds": [(0, 1)] * starts.shape[1], "tol": 1e-12}
    limits["constraints"] = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    found = min(
        (minimize(lambda w: -features(w) @ terms, start, **limits) for start in starts), key=lambda each: each.fun
    )
    return found.x.clip(0), float(-found.fun)


def propose(runs: Sequence[RunLog]) -> dict[str, Any]:
    _check_alike(runs)
    mixtures = list(map(_mixture, runs))
    files = list(dict.fromkeys(file for mixture in mixtures for file in mixture))
    weights = np.array([[mixture.get(file, 0.0) / sum(mixture.values()) for file in files] for mixture in mixtures])
    scores, distinct = np.array([run.curves["eval/score"].last for run in runs]), len(np.unique(weights, axis=0))
    require(
        distinct > len(files) > 1,
        f"{distinct} mixtures of {len(files)} files are too few. `cooper mix --pilots FILE...` lists those to run.",
    )
    # With no more pilots than a plain fit has terms for its files alone, leaving one out says nothing.
    candidates = RIDGES if distinct > len(files) + 1 else RIDGES[:1]
    ridge = min(candidates, key=lambda each: left_out_error(weights, scores, each))
    proposed, predicted = best(fit(weights, scores, ridge), weights)
    return {
        "weights": dict(zip(files, proposed.round(3).tolist(), strict=True)),
        "predicted": predicted,
        "left_out_error": left_out_error(weights, scores, ridge),
        "best_pilot": {"run": runs[int(scores.argmax())].name, "score": float(scores.max())},
        "spread_of_pilots": float(scores.std()),
    }


def _mixture(run: RunLog) -> dict[str, float]:
    data = ast.literal_eval(run.settings["Run.data"])
    require(isinstance(data, str | dict), f"{run.name} joins its files with no weights. Write --data '1*a' '1*b'.")
    return {data: 1.0} if isinstance(data, str) else data


def _check_alike(runs: Sequence[RunLog]) -> None:
    first = runs[0]
    for run in runs:
        score = run.curves.get("eval/score")
        is_done = score is not None and str(int(score.steps[-1])) == run.settings.get("Run.steps")
        require(is_done, f"{run.name} has not finished with a held-out score.")
        names = [name for name in run.settings if not name.startswith(_MAY_DIFFER)]
        other = [name for name in names if run.settings[name] != first.settings.get(name)]
        require(not other, f"{run.name} differs from {first.name} in more than its data: {', '.join(other[:5])}.")
        held_out = {each.folder.describe()["fingerprints"]["held-out data"] for each in (first, run)}
        require(len(held_out) == 1, f"{run.name} was evaluated on other questions. Give all the same Run.eval_data.")
