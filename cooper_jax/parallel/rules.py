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
    # The vocabulary's table stays where it is and the rows come to it, since they are far smaller.
    "vocab": ("fsdp", "tensor"),
    "batch_at_vocab": ("data",),
    # So do the experts.
    "experts": ("fsdp", "tensor"),
    "batch_at_experts": ("data",),
    # The sampler's cache lies so, however the weights that decode are laid out.
    "cached_batch": ("data", "fsdp"),
    "cached_heads": ("tensor",),
}

# Decoding reads every weight for every token, so it keeps them whole along fsdp instead of gathering them each time.
DECODING_RULES: Mapping[str, tuple[str, ...]] = {
    **RULES,
    "embed": (),
    "vocab": ("tensor",),
    "batch_at_vocab": RULES["batch"],
    "experts": ("tensor",),
    "batch_at_experts": RULES["batch"],
}

# Weights that are too large for that are split along fsdp as they are along tensor, and the rows come to them.
SPREAD_RULES: Mapping[str, tuple[str, ...]] = {
    **RULES,
    "embed": (),
    "batch": ("data",),
    "heads": ("fsdp", "tensor"),
    "mlp": ("fsdp", "tensor"),
}


def partition(
    axes: Axes, shape: Sequence[int], mesh_shape: Mapping[str, int], rules: Mapping[str, tuple[str, ...]]
) -> PartitionSpec:
    """The layout of one array. A mesh axis goes to the first dimension that asks for it and that it divides."""
    parts: list[tuple[str, ...] | None] = []
    free = {name for name, size in mesh_shape.items() if size > 1}
    for axis, size in zip(axes, shape, strict=True):
        over = tuple(name for name in rules[axis] if name in free) if axis else ()
        parts.append(over if over and size % math.prod(mesh_shape[name] for name in over) == 0 else None)
        free -= set(parts[-1] or ())
    while parts and parts[-1] is None:  # jit drops these from its outputs; matching it avoids a second compilation.
        parts.pop()
    return PartitionSpec(*parts)
