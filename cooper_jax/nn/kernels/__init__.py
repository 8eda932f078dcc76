"""Attention over packed rows, by whichever kernel suits the device and the shape.

Each takes scaled queries, and all but cuDNN skip the tiles in which no query sees a key.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.attention import Layout, Window, dense_attention, visible
from cooper_jax.nn.kernels.splash import splash_attention
from cooper_jax.nn.kernels.tiled import tiled_attention
from cooper_jax.nn.kernels.triton import triton_attention
from cooper_jax.parallel import Placement

MAX_DENSE_LENGTH = 256  # Such a row has too few tiles to skip any.
MAX_CUDNN_LENGTH = 4096  # It takes the whole mask, and computes that mask's gradient.


def attention(
    queries: Float[Array, "rows length heads width"],
    keys: Float[Array, "rows length kv_heads width"],
    values: Float[Array, "rows length kv_heads width"],
    layout: Layout,
    placement: Placement,
    window_size: int = 0,
) -> Float[Array, "rows length heads width"]:
    """Only plain XLA takes a sliding window."""
    rows, length, _, width = queries.shape
    inputs = queries * width**-0.5, keys, values, layout.ends
    window = {"window": Window(layout.positions, layout.positions + window_size)} if window_size else {}
    kernel = _kernel_for(length, width, dataclasses.replace(placement, attention="xla") if window else placement)
    if kernel is dense_attention:
        return dense_attention(*inputs, placement, window.get("window"))

    def on_device(inputs: tuple[Array, ...], window: dict[str, Window]) -> Array:
        return kernel(*inputs, placement, **window)

    # XLA cannot partition a kernel, and each device has its own tiles to skip.
    by_head = placement.sharding(("batch", None, "heads"), keys.shape[:3]).spec
    by_row = placement.sharding(("batch",), (rows,)).spec
    specs = (by_head, by_head, by_head, by_row), by_row
    on_each = jax.shard_map(on_device, mesh=placement.mesh, in_specs=specs, out_specs=by_head, check_vma=False)
    return on_each(inputs, window)


def _kernel_for(length: int, width: int, placement: Placement) -> Callable[..., Array]:
    """The placement's, or plain XLA for a shape or precision that it does not take."""
    is_half = placement.dtype == jnp.bfloat16
    if length % 128 == 0:  # cuDNN too: with a mask, other lengths are reported to give NaN gradients.
        if placement.attention == "splash" and width % 64 == 0:
            return splash_attention
        if placement.attention == "triton" and is_half and width in (16, 32, 64, 128):
            return triton_attention
        if (
            placement.attention == "cudnn"
            and is_half
            and width % 8 == 0
            and width <= 128
            and length <= MAX_CUDNN_LENGTH
        ):
            return _cudnn
    return dense_attention if length <= MAX_DENSE_LENGTH else tiled_attention


def _cudnn(queries: Array, keys: Array, values: Array, ends: Array, placement: Placement) -> Array:
    attend = functools.partial(jax.nn.dot_product_attention, scale=1.0, is_causal=True, implementation="cudnn")
    return jax.lax.map(lambda row: attend(*row[1:], mask=visible(row[0])[None]), (ends, queries, keys, values))


def both_ways(architecture: Architecture, placement: Placement) -> tuple[Array, Array]:
    """The kernel's output and gradients, and the plain path's in float32, on a random row with this model's heads."""
    rng, length, width = np.random.default_rng(0), 1536, architecture.head_width
    # Two groups and some padding. No boundary is on the edge of a tile.
    ends = np.repeat([1300, 700, 1300, 1500, 1450, 1500], [150, 550, 600, 70, 80, 50])
    ends = np.append(ends, np.arange(len(ends), length) + 1).astype(np.int32)[None]
    heads = architecture.heads, architecture.kv_heads, architecture.kv_heads, architecture.heads
    scales = width**-0.5, 1, 1, 1
    arrays = [
        rng.normal(0, s, (1, length, n, width)).astype(placement.dtype) for n, s in zip(heads, scales, strict=True)
    ]

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def run(kernel: Callable[..., Array], placement: Placement, arrays: list[Array], ends: Array) -> Array:
        arrays = [array.astype(placement.dtype) for array in arrays]
        outputs, backward = jax.vjp(lambda *inputs: kernel(*inputs, ends, placement), *arrays[:3])
        to_queries, *others = backward(arrays[3])
        return jnp.concatenate([outputs, to_queries * width**-0.5, *others], axis=2)

    inputs = jax.device_put((arrays, ends), placement.mesh.local_devices[0])
    exact = dataclasses.replace(placement, dtype=jnp.dtype(jnp.float32))
    return run(_kernel_for(length, width, placement), placement, *inputs), run(dense_attention, exact, *inputs)
