"""The one table from logical axes to mesh axes."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from jax.sharding import PartitionSpec

Axes: TypeAlias = tuple[str | None, ...]

MESH_AXES = ("data", "fsdp", "tensor")

RULES: Mapping[str, tuple[str, ...]] = {
    "batch": ("data", "fsdp"),
    "embed": ("fsdp",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
}

# Decoding reads every weight for every token, so it keeps them whole along fsdp instead of gathering them each time.
DECODING_RULES: Mapping[str, tuple[str, ...]] = {**RULES, "embed": ()}


def partition(
    axes: Axes, shape: Sequence[int], mesh_shape: Mapping[str, int], rules: Mapping[str, tuple[str, ...]]
) -> PartitionSpec:
    """The layout of one array. A dimension that its mesh axes do not divide is replicated."""
    parts: list[tuple[str, ...] | None] = []
    for axis, size in zip(axes, shape, strict=True):
        over = tuple(name for name in rules[axis] if mesh_shape[name] > 1) if axis else ()
        parts.append(over if over and size % math.prod(mesh_shape[name] for name in over) == 0 else None)
    while parts and parts[-1] is None:  # jit drops these from its outputs; matching it avoids a second compilation.
        parts.pop()
    return PartitionSpec(*parts)
