"""Saving and restoring everything that a step changes."""

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cooper_jax.data import Batches
from cooper_jax.errors import RunError, first_line
from cooper_jax.parallel import cpu, hosts
from cooper_jax.runs.settings import Recipe, Setup
from cooper_jax.storage import checkpoints
from cooper_jax.storage.folder import RunFolder
from cooper_jax.storage.migration import FORMAT_VERSION, current_state
from cooper_jax.storage.naming import best_step


def has_checkpoint(folder: RunFolder) -> bool:
    return folder.exists() and bool(checkpoints.saved_steps(folder.checkpoints))


class Saver:
    def __init__(self, folder: RunFolder, setup: Setup, recipe: Recipe, batches: Batches) -> None:
        self.folder, self.setup, self.recipe, self.batches = folder, setup, recipe, batches
        self._unfinished: tuple[int, Callable[[], None]] | None = None

    def state(self) -> dict[str, Any]:
        recipe = self.recipe
        return copy.deepcopy(
            {
                "format_version": FORMAT_VERSION,
                "data": self.batches.get_state(),
                "recipe": recipe.state,
                "monitor": self.setup.watcher.state,
                "evaluation": self.setup.evaluator.state,
                "learners": {name: model.learner.counts for name, model in recipe.models.items() if model.learner},
            }
        )

    @contextlib.contextmanager
    def keeping(self, step: int, flush: Callable[[], None]) -> Iterator[None]:
        """If what follows `step` cannot go on, and has moved no weight, save that step first."""
        models, state = self.recipe.models.values(), self.state()
        before = [weakref.ref(model.network) for model in models]
        try:
            yield
        except RunError as error:
            self.finish()
            is_untouched = all(model.network is network() for model, network in zip(models, before, strict=True))
            is_donated = any(array.is_deleted() for model in models for array in model.weights.values())
            if not (step and is_untouched) or is_donated or step in checkpoints.saved_steps(self.folder.checkpoints):
                raise
            flush()
            self.start(step, state)
            self.finish()
            raise RunError(f"{error} The run is saved at step {step}, and the same command resumes it.") from error

    def start(self, step: int, state: dict[str, Any] | None = None) -> None:
        recipe, background, state = self.recipe, self.setup.placement.background_saves, state or self.state()
        cpu.make_room(self.setup.placement)
        with self._explaining(step):
            keep = self.setup.run.keep_checkpoints
            best = self.setup.run.keep_best and hosts.on_first(lambda: best_step(self.folder.metrics()))
            trees, frozen = _trees(recipe)
            wait = checkpoints.save(
                self.folder.checkpoints, step, trees, state, keep, background, frozen, [best] if best else []
            )
        self._unfinished = step, wait
        if not background:
            self.finish()

    def finish(self) -> None:
        if self._unfinished:
            (step, wait), self._unfinished = self._unfinished, None
            with self._explaining(step):
                wait()

    @contextlib.contextmanager
    def _explaining(self, step: int) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise RunError(
                f"Could not save step {step} in {self.folder.checkpoints}: {first_line(error)} Earlier checkpoints "
                "are untouched: once there is room, the same command resumes from the last."
            ) from error


def restore(folder: RunFolder, setup: Setup, recipe: Recipe, batches: Batches) -> int:
    """Go to the newest checkpoint that can be read, and return its step."""
    like: dict[str, Any] = {name: model.weights for name, model in recipe.models.items()}
    like |= {f"{name}_optimizer": model.learner.state_shapes for name, model in recipe.models.items() if model.learner}
    step, trees, state = checkpoints.restore_newest(folder.checkpoints, like)
    state = current_state(state)
    for name, model in recipe.models.items():
        # Weights that are not trained stay as they are, since the KL reference may share them.
        model.weights = {key: trees[name][key] for key in model.learner.names} if model.learner else trees[name]
        if model.learner:
            model.learner.restore(trees[f"{name}_optimizer"], state["learners"][name])
    recipe.state.clear()  # In place, since a recipe may share it with its parts.
    recipe.state.update(state["recipe"])
    setup.watcher.state |= state["monitor"]  # A figure that the checkpoint did not follow starts afresh.
    setup.evaluator.state = state["evaluation"]
    batches.set_state(state["data"])
    for later in checkpoints.saved_steps(folder.checkpoints):
        if later > step:  # Only a single process ever goes back to an earlier checkpoint.
            checkpoints.set_aside(folder.checkpoints, later)
    return step


def _trees(recipe: Recipe) -> tuple[dict[str, Any], dict[str, Any]]:
    """(what training changes, the other weights)."""
    trees: dict[str, Any] = {}
    frozen: dict[str, Any] = {}
    for name, model in recipe.models.items():
        rest = dict(model.weights)
        if model.learner:
            trees[name] = {key: rest.pop(key) for key in model.learner.names}
            trees[f"{name}_optimizer"] = model.learner.state(model.network)
        frozen |= {name: rest} if rest else {}
    return {name: tree for name, tree in trees.items() if tree}, frozen  # An optimiser may have no state.
