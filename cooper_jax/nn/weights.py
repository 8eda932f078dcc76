"""Weights by name. A network asks a `Source` for each one, so the same code builds it from a file, from nothing, or
as shapes alone; and optimisers, checkpoints and exports see a flat dictionary that does not depend on Flax."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import jax
import numpy as np
from flax import nnx

from cooper_jax.parallel.rules import Axes

Module = TypeVar("Module")
Weights: TypeAlias = dict[str, jax.Array]

_EVERY = re.compile(r"\.[NE]\.")


@dataclass(frozen=True)
class WeightSpec:
    # As in a Hugging Face checkpoint. ".N." stands for every layer and ".E." for every expert, on the first axes.
    name: str
    shape: tuple[int, ...]
    axes: Axes
    initial: Literal["normal", "zeros", "ones"] = "normal"

    @property
    def stacked(self) -> int:
        """The number of those axes."""
        return len(_EVERY.findall(self.name))

    def names_on_disk(self) -> list[str]:
        return [_EVERY.sub(".{}.", self.name).format(*at) for at in np.ndindex(self.shape[: self.stacked])]

    def pieces(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """The weight's value as a checkpoint holds it."""
        return dict(zip(self.names_on_disk(), array.reshape(-1, *self.shape[self.stacked :]), strict=True))


Source: TypeAlias = Callable[[WeightSpec], Any]


def param(source: Source, spec: WeightSpec) -> nnx.Param:
    return nnx.Param(source(spec), spec=spec)


def _is_param(node: Any) -> bool:
    return isinstance(node, nnx.Param)


def specs_of(module: Any) -> dict[str, WeightSpec]:
    return {leaf.spec.name: leaf.spec for leaf in jax.tree.leaves(module, is_leaf=_is_param)}


def weights_of(module: Any) -> Weights:
    return {leaf.spec.name: leaf.get_value() for leaf in jax.tree.leaves(module, is_leaf=_is_param)}


def with_weights(module: Module, weights: Mapping[str, Any]) -> Module:
    """A new module in which the named weights are replaced."""

    def replace(leaf: nnx.Param) -> nnx.Param:
        return jax.tree.map(lambda value: weights.get(leaf.spec.name, value), leaf)

    return jax.tree.map(replace, module, is_leaf=_is_param)
