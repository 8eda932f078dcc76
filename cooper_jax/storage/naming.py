"""A run folder as the name of a model: RUN for its newest checkpoint, RUN@STEP or RUN@best for a kept one."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from cooper_jax.errors import require
from cooper_jax.storage.folder import RunFolder


def folder_of(source: str | os.PathLike[str]) -> RunFolder:
    """The folder that a model's name refers to, which need not exist."""
    return _split(os.fspath(source))[0]


def step_of(source: str) -> int | None:
    """None if the name chooses no checkpoint."""
    folder, choice = _split(source)
    if choice is None:
        return None
    folder.check_past_stage()
    from cooper_jax.storage.checkpoints import saved_steps  # Orbax takes a second to import.

    require(choice == "best" or choice.isdecimal(), f"Write RUN@STEP with a step's number, or RUN@best, not {source}.")
    step = best_step(folder.metrics()) if choice == "best" else int(choice)
    require(step is not None, f"{folder.path} has no evaluation after a step, so no checkpoint is its best.")
    kept = saved_steps(folder.checkpoints)
    remedy = "Run.keep_best = True keeps the best" if choice == "best" else "Run.keep_checkpoints keeps more"
    require(
        step in kept,
        f"{source} is step {step}, which has no checkpoint. It has: {', '.join(map(str, kept)) or 'none'}. "
        f"While a run trains, {remedy}.",
    )
    return step


def best_step(metrics: Iterable[Mapping[str, Any]]) -> int | None:
    """The first with the highest held-out score. The evaluation before training belongs to no checkpoint."""
    scores = {
        row["step"]: row["eval/score"] for row in metrics if row.get("eval/step") and row.get("eval/score") is not None
    }
    return max(scores, key=scores.__getitem__, default=None)


def _split(source: str) -> tuple[RunFolder, str | None]:
    """A folder's own name may have an @ in it, and so may a hub model's."""
    whole, (run, _, choice) = RunFolder(source), source.rstrip("/").rpartition("@")
    may_be_choice = run and "/" not in choice and not whole.path.exists()
    is_choice = may_be_choice and (RunFolder(run).exists() or RunFolder(run).is_before_training())
    return (RunFolder(run), choice) if is_choice else (whole, None)
