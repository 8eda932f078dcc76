"""An optimiser's settings, as an Optax transformation."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import optax

from cooper_jax.errors import InputError, first_line, require, suggest
from cooper_jax.nn.lora import Lora, is_adapter
from cooper_jax.nn.network import EMBEDDING, SCALAR_HEAD
from cooper_jax.nn.vision import is_in_tower
from cooper_jax.user_code import function_named, import_function


@dataclass(frozen=True)
class Optimizer:
    """The schedule counts updates and does not depend on `Run.steps`, so a run can be extended."""

    learning_rate: float = 1e-6
    warmup_steps: int = 0
    decay_steps: int = 0  # The rate falls linearly to a tenth by this update, and stays there. 0 keeps it constant.
    decay_start: int | None = None  # The update from which it falls. None is the last of the warm-up.
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    beta2: float = 0.999
    train_embeddings: bool = True
    lora: Lora = field(default_factory=Lora)
    algorithm: str = "adamw"  # Another of Optax's by name, or python:FILE:NAME. It is given the rate alone.
    train_vision: bool = False  # The vision tower and its connector, in a model that has them.

    def __post_init__(self) -> None:
        for name in ("learning_rate", "warmup_steps", "decay_steps", "weight_decay"):
            require(getattr(self, name) >= 0, f"Optimizer.{name} must not be negative.")
        require((self.decay_start or 0) >= 0, "Optimizer.decay_start must not be negative.")
        require(self.clip_norm > 0, "Optimizer.clip_norm must be positive.")
        require(0 < self.beta2 < 1, "Optimizer.beta2 must be between 0 and 1.")
        require(not (self.train_vision and self.lora.rank), "Optimizer.train_vision needs Lora.rank = 0.")
        if self.algorithm != "adamw":
            require(
                (self.weight_decay, self.beta2) == (Optimizer.weight_decay, Optimizer.beta2),
                f"Optimizer.weight_decay and Optimizer.beta2 are AdamW's, and {self.algorithm} would ignore them. "
                "Leave them at their defaults, and set its options in a function: python:FILE:NAME.",
            )
            _check_works(self)

    def rate(self, update: Any) -> Any:
        """The learning rate of an update, counting from 0."""
        warm_up = max(self.warmup_steps, 1)
        start = warm_up - 1 if self.decay_start is None else self.decay_start
        rising = optax.linear_schedule(1 / warm_up, 1.0, max(warm_up - 1, 1))
        falling = optax.linear_schedule(1.0, 0.1 if self.decay_steps else 1.0, max(self.decay_steps - start, 1), start)
        return self.learning_rate * rising(update) * falling(update)

    def transformation(self) -> optax.GradientTransformation:
        options = {"b2": self.beta2, "weight_decay": self.weight_decay} if self.algorithm == "adamw" else {}
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), _maker(self.algorithm)(self.rate, **options))

    def trains(self, name: str) -> bool:
        if self.lora.rank:
            return is_adapter(name) or name == SCALAR_HEAD
        return self.train_vision if is_in_tower(name) else self.train_embeddings or name != EMBEDDING


def _maker(algorithm: str) -> Callable[..., optax.GradientTransformation]:
    if function := function_named(algorithm):
        return import_function(*function)
    known = _optax_optimizers()
    require(algorithm in known, f"Optax has no optimiser {algorithm}. {suggest(algorithm, known)}")
    return known[algorithm]


@functools.cache
def _optax_optimizers() -> dict[str, Callable[..., optax.GradientTransformation]]:
    functions = dict(inspect.getmembers(optax, inspect.isfunction))
    return {name: make for name, make in functions.items() if make.__module__ == optax.adamw.__module__}


def _check_works(optimizer: Optimizer) -> None:
    """Trace one update, before any model loads."""

    def update(weights: Any) -> Any:
        transformation = optimizer.transformation()
        return transformation.update(weights, transformation.init(weights), weights)

    try:
        jax.eval_shape(update, {"weight": np.ones((2, 2), np.float32)})
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Optimizer.algorithm = {optimizer.algorithm!r} does not work: {first_line(error)} It must take a schedule "
            "of the learning rate, and return an Optax transformation that needs only gradients and weights."
        ) from error
