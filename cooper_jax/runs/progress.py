"""Saving and restoring everything that a step changes."""

import logging
from typing import Any

from cooper_jax.data import Batches
from cooper_jax.errors import RunError
from cooper_jax.runs.settings import Recipe, Setup
from cooper_jax.storage import checkpoints
from cooper_jax.storage.folder import RunFolder

log = logging.getLogger(__name__)


def save(folder: RunFolder, step: int, setup: Setup, recipe: Recipe, batches: Batches) -> None:
    state = {
        "data": batches.get_state(),
        "recipe": recipe.state,
        "monitor": setup.watcher.state,
        "learners": {name: model.learner.counts for name, model in recipe.models.items() if model.learner},
    }
    try:
        checkpoints.save(folder.checkpoints, step, _trees(recipe), state, setup.run.keep_checkpoints)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise RunError(
            f"Could not save step {step} in {folder.checkpoints}: {_first_line(error)} Earlier checkpoints are "
            "untouched: once there is room, the same command resumes from the last."
        ) from error


def restore(folder: RunFolder, setup: Setup, recipe: Recipe, batches: Batches) -> int:
    """Go to the newest checkpoint that can be read, and return its step; 0 if there is none."""
    damaged = []
    for step in reversed(checkpoints.saved_steps(folder.checkpoints)):
        try:
            trees, state = checkpoints.restore(folder.checkpoints, step, _trees(recipe))
        except Exception as error:  # Orbax raises the base class for unreadable arrays.
            log.warning("The checkpoint of step %d cannot be read: %s", step, _first_line(error))
            damaged.append(step)
            continue
        for name, model in recipe.models.items():
            model.weights = trees[name]
            if model.learner:
                model.learner.restore(trees[f"{name}_optimizer"], state["learners"][name])
        recipe.state, setup.watcher.state = state["recipe"], state["monitor"]
        batches.set_state(state["data"])
        for later in damaged:
            checkpoints.set_aside(folder.checkpoints, later)
        return step
    if damaged:
        raise RunError(f"No checkpoint in {folder.checkpoints} can be read. Move that folder away to start again.")
    return 0


def _trees(recipe: Recipe) -> dict[str, Any]:
    trees: dict[str, Any] = {}
    for name, model in recipe.models.items():
        trees[name] = model.weights
        if model.learner:
            trees[f"{name}_optimizer"] = model.learner.moments(model.network)
    return trees


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
