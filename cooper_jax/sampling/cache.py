"""One layer's key-value cache, and attention over it.

A decoding batch is cells x lanes. A cell holds one prompt, once; each of its lanes writes one completion of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cooper_jax.nn.attention import MASKED
from cooper_jax.parallel import Placement


class Cache(NamedTuple):
    prompt_keys: Float[Array, "cells kv_heads prompt width"]
    prompt_values: Float[Array, "cells kv_heads prompt width"]
    keys: Float[Array, "cells kv_heads lanes capacity width"]
    values: Float[Array, "cells kv_heads lanes capacity width"]

    @classmethod
    def after_prompt(cls, keys: Array, values: Array, lanes: int, new_tokens: int) -> "Cache":
        cells, _, kv_heads, width = keys.shape
        capacity = new_tokens + -new_tokens % block_size(new_tokens)
        empty = jnp.zeros((cells, kv_heads, lanes, capacity, width), keys.dtype)
        return cls(keys.swapaxes(1, 2), values.swapaxes(1, 2), empty, empty)

    def placed(self, placement: Placement) -> "Cache":
        return Cache(*(placement.constrain(array, "batch", "heads") for array in self))

    def write(self, keys: Float[Array, "cells lanes kv_heads width"], values: Array, step: Array) -> "Cache":
        def put(store: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(store, new.swapaxes(1, 2), step, axis=3)

        return self._replace(keys=put(self.keys, keys), values=put(self.values, values))

    def keep(self, cells: Int[Array, " rows"], lanes: Int[Array, " rows"]) -> "Cache":
        """The chosen sequences, each in a cell of its own."""
        own = (store[cells, :, lanes][:, :, None] for store in (self.keys, self.values))
        return Cache(self.prompt_keys[cells], self.prompt_values[cells], *own)


def block_size(new_tokens: int) -> int:
    return min(new_tokens, 32) if new_tokens <= 512 else 256


class _Softmax(NamedTuple):
    """A softmax-weighted sum taken a block of keys at a time."""

    peak: Array
    total: Array
    weighted: Array

    def add(self, scores: Array, values: Array, equation: str, placement: Placement) -> "_Softmax":
        peak = jnp.maximum(self.peak, scores.max(axis=-1, keepdims=True))
        weights, decay = jnp.exp(scores - peak), jnp.exp(self.peak - peak)
        weighted = self.weighted * decay + placement.matmul(equation, weights, values, jnp.float32)
        return _Softmax(peak, self.total * decay + weights.sum(axis=-1, keepdims=True), weighted)


def cached_attention(
    queries: Float[Array, "cells lanes heads width"],
    cache: Cache,
    prompt_lengths: Int[Array, " cells"],
    step: Int[Array, ""],
    placement: Placement,
) -> Float[Array, "cells lanes heads width"]:
    """Attend to the prompt and to the completion up to `step`. Blocks that are still empty are never read."""
    cells, kv_heads, lanes, capacity, width = cache.keys.shape
    grouped = queries.reshape(cells, lanes, kv_heads, -1, width).swapaxes(1, 2)
    scale, size = width**-0.5, block_size(capacity)

    scores = placement.matmul("cklgd,cktd->cklgt", grouped, cache.prompt_keys, jnp.float32) * scale
    in_prompt = jnp.arange(scores.shape[-1]) < prompt_lengths[:, None, None, None, None]
    softmax = _Softmax(jnp.float32(MASKED), jnp.float32(0), jnp.float32(0))
    softmax = softmax.add(jnp.where(in_prompt, scores, MASKED), cache.prompt_values, "cklgt,cktd->cklgd", placement)

    def add_block(block: Array | int, softmax: _Softmax) -> _Softmax:
        keys, values = (jax.lax.dynamic_slice_in_dim(x, block * size, size, axis=3) for x in (cache.keys, cache.values))
        scores = placement.matmul("cklgd,ckltd->cklgt", grouped, keys, jnp.float32) * scale
        written = block * size + jnp.arange(size) <= step
        return softmax.add(jnp.where(written, scores, MASKED), values, "cklgt,ckltd->cklgd", placement)

    softmax = add_block(0, softmax) if size == capacity else jax.lax.fori_loop(0, step // size + 1, add_block, softmax)
    return (softmax.weighted / softmax.total).swapaxes(1, 2).reshape(queries.shape).astype(queries.dtype)
