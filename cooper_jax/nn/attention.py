"""Rotary positions, and attention over packed rows in which several sequences share one prefix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cooper_jax.nn.architecture import Architecture
from cooper_jax.parallel import Placement

MASKED = -1e30  # Finite, so that a fully masked block gives zeros and not NaN.


class Layout(NamedTuple):
    """A row holds groups; a group is a prefix followed by branches that each continue it.

    tokens     a b c x y z p q  d e r  . .
    positions  0 1 2 3 4 5 3 4  0 1 2  0 0
    groups     1 1 1 1 1 1 1 1  2 2 2  0 0     0 is padding
    branches   0 0 0 1 1 1 2 2  0 0 1  0 0     0 is the prefix
    """

    tokens: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]
    groups: Int[Array, "rows length"] | None
    branches: Int[Array, "rows length"] | None

    @classmethod
    def unpacked(cls, tokens: Int[Array, "rows length"]) -> "Layout":
        """One sequence a row. Padding on the right needs no mask, since attention is causal."""
        positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        return cls(tokens, positions, None, None)

    @property
    def is_unpacked(self) -> bool:
        return self.groups is None

    def visible(self, start: int, stop: int) -> Bool[Array, "rows queries keys"]:
        """Which of the first `stop` tokens each token from `start` to `stop` may attend to."""
        causal = jnp.arange(stop) <= jnp.arange(start, stop)[:, None]
        if self.groups is None or self.branches is None:
            return causal[None]
        same_group = self.groups[:, start:stop, None] == self.groups[:, None, :stop]
        key_branch = self.branches[:, None, :stop]
        return causal & same_group & ((key_branch == 0) | (key_branch == self.branches[:, start:stop, None]))


def rope_frequencies(architecture: Architecture) -> np.ndarray:
    width = architecture.head_width
    frequencies = 1.0 / architecture.rope_theta ** (np.arange(0, width, 2) / width)
    if scaling := architecture.llama3_rope:
        # Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends those between.
        turns = scaling.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.clip((turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor), 0, 1)
        frequencies = frequencies * (kept + (1 - kept) / scaling.factor)
    return frequencies.astype(np.float32)


class Rotation(NamedTuple):
    cos: Float[Array, "rows length 1 half"]
    sin: Float[Array, "rows length 1 half"]

    @classmethod
    def at(cls, positions: Int[Array, "rows length"], architecture: Architecture) -> "Rotation":
        angles = positions[:, :, None, None].astype(jnp.float32) * rope_frequencies(architecture)
        # Without the barrier, XLA fuses the sines into each use and computes them again for every head and layer.
        return cls(*jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles))))

    def apply(self, x: Float[Array, "rows length heads width"]) -> Float[Array, "rows length heads width"]:
        first, second = jnp.split(x, 2, axis=-1)
        halves = [first * self.cos - second * self.sin, second * self.cos + first * self.sin]
        return jnp.concatenate(halves, axis=-1).astype(x.dtype)


def plain_attention(
    queries: Float[Array, "rows length heads width"],
    keys: Float[Array, "rows length kv_heads width"],
    values: Float[Array, "rows length kv_heads width"],
    layout: Layout,
    placement: Placement,
) -> Float[Array, "rows length heads width"]:
    rows, length, heads, width = queries.shape
    kv_heads = keys.shape[2]
    # With heads leading, and the queries that share a key folded together, the large scores are never transposed.
    grouped = (queries * width**-0.5).reshape(rows, length, kv_heads, -1).swapaxes(1, 2)
    keys, values = keys.swapaxes(1, 2), values.swapaxes(1, 2)
    block = max(128, length // 8)
    outputs = []
    for start in range(0, length, block):  # A block of queries needs no later keys, which saves nearly half the work.
        stop = min(start + block, length)
        visible = jnp.repeat(layout.visible(start, stop), heads // kv_heads, axis=1)[:, None]
        block_queries = grouped[:, :, start:stop].reshape(rows, kv_heads, -1, width)
        scores = placement.matmul("rhqd,rhkd->rhqk", block_queries, keys[:, :, :stop], jnp.float32)
        weights = jax.nn.softmax(jnp.where(visible, scores, MASKED))
        outputs.append(placement.matmul("rhqk,rhkd->rhqd", weights, values[:, :, :stop]))
    return jnp.concatenate(outputs, axis=2).reshape(rows, kv_heads, length, -1).swapaxes(1, 2).reshape(queries.shape)
