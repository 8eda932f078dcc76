"""Weights by name. A network asks a `Source` for each one, so the same code builds it from a file, from nothing, or
as shapes alone; and optimisers, checkpoints and exports see a flat dictionary that does not depend on Flax."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import jax
from flax import nnx

from cooper_jax.parallel.rules import Axes

Module = TypeVar("Module")
Weights: TypeAlias = dict[str, jax.Array]


@dataclass(frozen=True)
class WeightSpec:
    name: str  # As in a Hugging Face checkpoint. "model.layers.N." stands for every layer, stacked on the first axis.
    shape: tuple[int, ...]
    axes: Axes
    initial: Literal["normal", "zeros", "ones"] = "normal"

    @property
    def stacked(self) -> bool:
        return ".N." in self.name

    def names_on_disk(self) -> list[str]:
        if not self.stacked:
            return [self.name]
        return [self.name.replace(".N.", f".{layer}.") for layer in range(self.shape[0])]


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
