"""Attention over packed rows in which several sequences share one prefix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cooper_jax.parallel import Placement

MASKED = -1e30  # Finite, so that a fully masked block gives zeros and not NaN.
ATTENDED = "attended"  # Names a kernel's results, so that the backward pass can keep them.


class Layout(NamedTuple):
    """A row holds groups; a group is a prefix followed by branches that each continue it.

    A token is seen by itself and by those after it, up to its end: that of its branch, or for a prefix of its group.

    tokens     a b c x y z p q  d  e  r   .  .
    positions  0 1 2 3 4 5 3 4  0  1  2   0  0
    ends       8 8 8 6 6 6 8 8  11 11 11  12 13     padding sees only itself
    """

    tokens: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]
    ends: Int[Array, "rows length"]
    images: Float[Array, "rows length width"] | None = None  # What stands at each token that is part of an image.
    # Or else what the tower makes those from. Then ~token counts through the vectors of the row's tiles.
    pixels: Float[Array, "rows tiles 3 side side"] | None = None


class Window(NamedTuple):
    """A sliding window. Branches lie one after another in a row, so it is by position and not by place."""

    positions: Int[Array, "... length"]
    expiries: Int[Array, "... length"]  # The first position that no longer sees this token.


def visible(ends: Int[Array, "... length"], window: Window | None = None) -> Bool[Array, "... queries keys"]:
    places = jnp.arange(ends.shape[-1])
    seen = (places <= places[:, None]) & (places[:, None] < ends[..., None, :])
    return seen if window is None else seen & (window.positions[..., None] < window.expiries[..., None, :])


def last_reader(ends: Int[Array, "... tiles tile"]) -> Int[Array, "... tiles"]:
    """For each tile of keys, the last tile of queries that sees one. So does every tile from its own to that."""
    return (ends.max(axis=-1) - 1) // ends.shape[-1]


class Softmax(NamedTuple):
    """A softmax-weighted mean of values, taken a block of keys at a time."""

    peak: Float[Array, "... queries 1"]
    total: Float[Array, "... queries 1"]
    weighted: Float[Array, "... queries width"]

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Softmax":
        return cls(jnp.full((*shape[:-1], 1), MASKED, jnp.float32), jnp.zeros((*shape[:-1], 1)), jnp.zeros(shape))

    def add(self, scores: Array, visible: Array, values: Array, placement: Placement) -> "Softmax":
        """What a query took from blocks in which it saw nothing fades to 0 with the first key that it sees."""
        scores = jnp.where(visible, scores, MASKED)
        peak = jnp.maximum(self.peak, scores.max(axis=-1, keepdims=True))
        weights, decay = jnp.exp(scores - peak), jnp.exp(self.peak - peak)
        weighted = self.weighted * decay + placement.matmul("...qk,...kd->...qd", weights, values, jnp.float32)
        return Softmax(peak, self.total * decay + weights.sum(axis=-1, keepdims=True), weighted)

    def mean(self) -> Float[Array, "... queries width"]:
        return self.weighted / jnp.maximum(self.total, 1.0)  # The peak's own weight is 1, if there was any key.


def dense_attention(
    queries: Float[Array, "rows length heads width"],
    keys: Float[Array, "rows length kv_heads width"],
    values: Float[Array, "rows length kv_heads width"],
    ends: Int[Array, "rows length"],
    placement: Placement,
    window: Window | None = None,
) -> Float[Array, "rows length heads width"]:
    """Every pair at once, for short rows, and as the reference for the kernels. Queries are already scaled."""
    (rows, length, heads, width), kv_heads = queries.shape, keys.shape[2]
    # With heads leading, and the queries that share a key folded together, the large scores are never transposed.
    grouped = queries.reshape(rows, length, kv_heads, -1).swapaxes(1, 2).reshape(rows, kv_heads, -1, width)
    scores = placement.matmul("rhqd,rhkd->rhqk", grouped, keys.swapaxes(1, 2), jnp.float32)
    seen = jnp.repeat(visible(ends, window), heads // kv_heads, axis=1)
    weights = jax.nn.softmax(jnp.where(seen[:, None], scores, MASKED))
    attended = placement.matmul("rhqk,rhkd->rhqd", weights, values.swapaxes(1, 2))
    return attended.reshape(rows, kv_heads, length, -1).swapaxes(1, 2).reshape(queries.shape)
