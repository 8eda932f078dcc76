"""FlashAttention (Dao et al., 2022) in plain XLA: one loop over the tiles in which some query sees some key."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from cooper_jax.nn.attention import ATTENDED, Softmax, Window, last_reader
from cooper_jax.parallel import Placement, cpu

TILE = 512

Carried = TypeVar("Carried")
Mask: TypeAlias = tuple[Int[Array, "tiles tile"], Window | None]  # The ends, and any window, by tile.


def tiled_attention(
    queries: Float[Array, "rows length heads width"],
    keys: Array,
    values: Array,
    ends: Array,
    placement: Placement,
    window: Window | None = None,
) -> Array:
    (rows, length, _, width), kv_heads = queries.shape, keys.shape[2]
    tile = cpu.ATTENTION_TILE if placement.platform == "cpu" else TILE
    extra = -length % tile

    def tiles(x: Array) -> Array:  # With the queries that share a key folded together, scores are never transposed.
        padded = jnp.pad(x, ((0, 0), (0, extra), (0, 0), (0, 0))).reshape(
            -1, tile, kv_heads, x.shape[2] // kv_heads, width
        )
        return padded.swapaxes(1, 2).reshape(len(padded), kv_heads, -1, width)

    # The rows become one, since no key is read past the end of its own.
    ends = jnp.concatenate([ends, jnp.broadcast_to(length + 1 + jnp.arange(extra), (rows, extra))], axis=1)
    ends = (ends + (length + extra) * jnp.arange(rows)[:, None]).reshape(-1, tile)
    window = jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (0, extra)), "edge").reshape(-1, tile), window)
    attended = _attend(placement, tiles(queries), tiles(keys), tiles(values), (ends, window))
    by_token = attended.reshape(len(ends), kv_heads, tile, -1).swapaxes(1, 2)
    return by_token.reshape(rows, -1, *queries.shape[2:])[:, :length]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    placement: Placement,
    queries: Float[Array, "tiles kv_heads tile_by_group width"],
    keys: Float[Array, "tiles kv_heads tile width"],
    values: Float[Array, "tiles kv_heads tile width"],
    mask: Mask,
) -> Array:
    return _forward(placement, queries, keys, values, mask)[0]


def _forward(placement: Placement, queries: Array, keys: Array, values: Array, mask: Mask) -> tuple[Array, Any]:
    def add(softmax: Softmax, q: Array, k: Array, seen: Array) -> Softmax:
        scores = placement.matmul("hqd,hkd->hqk", _at(queries, q), _at(keys, k), jnp.float32)
        added = Softmax(*(_at(part, q) for part in softmax)).add(scores, seen, _at(values, k), placement)
        return jax.tree.map(lambda whole, part: jax.lax.dynamic_update_index_in_dim(whole, part, q, 0), softmax, added)

    softmax = _over_tiles(add, Softmax.empty(queries.shape), mask, queries.shape[2])
    results = softmax.mean().astype(queries.dtype), softmax.peak + jnp.log(softmax.total)
    attended, log_totals = (checkpoint_name(result, ATTENDED) for result in results)
    return attended, (queries, keys, values, mask, attended, log_totals)


def _backward(placement: Placement, kept: tuple[Any, ...], gradient: Array) -> tuple[Array | None, ...]:
    queries, keys, values, mask, attended, log_totals = kept
    matmul = functools.partial(placement.matmul, dtype=jnp.float32)
    baselines = jnp.sum(gradient.astype(jnp.float32) * attended, axis=-1, keepdims=True)

    def add(totals: list[Array], q: Array, k: Array, seen: Array) -> list[Array]:
        scores = matmul("hqd,hkd->hqk", _at(queries, q), _at(keys, k))
        weights = jnp.where(seen, jnp.exp(scores - _at(log_totals, q)), 0.0)
        to_scores = weights * (matmul("hqd,hkd->hqk", _at(gradient, q), _at(values, k)) - _at(baselines, q))
        parts = (
            matmul("hqk,hkd->hqd", to_scores, _at(keys, k)),
            matmul("hdq,hqk->hdk", _at(flipped[0], q), to_scores),
            matmul("hdq,hqk->hdk", _at(flipped[1], q), weights),
        )
        rows = zip(totals, parts, (q, k, k), strict=True)
        return [jax.lax.dynamic_update_index_in_dim(total, _at(total, at) + part, at, 0) for total, part, at in rows]

    flipped = queries.mT, gradient.mT  # Once, in place of the far larger scores in every tile.
    zeros = [jnp.zeros(x.shape, jnp.float32) for x in (queries, keys.mT, values.mT)]
    to_queries, to_keys, to_values = (x.astype(queries.dtype) for x in _over_tiles(add, zeros, mask, queries.shape[2]))
    return to_queries, to_keys.mT, to_values.mT, None


_attend.defvjp(_forward, _backward)


def _over_tiles(add: Callable[..., Carried], carried: Carried, mask: Mask, height: int) -> Carried:
    """`add(carried, tile of queries, tile of keys, which pairs are visible)` for each pair of tiles that has any."""
    ends, window = mask
    tile, numbers = ends.shape[1], jnp.arange(len(ends))
    readers = last_reader(ends) - numbers + 1
    if window:
        is_near = window.positions.min(axis=1) < window.expiries.max(axis=1, keepdims=True)  # [keys, queries]
        so_far = jnp.cumsum(is_near & (numbers >= numbers[:, None]) & (numbers <= last_reader(ends)[:, None]), axis=1)
        readers = so_far[:, -1]
    before = jnp.cumsum(readers) - readers

    def add_pair(number: Array, carried: Carried) -> Carried:
        k = jnp.sum(before <= number) - 1
        q = jnp.sum(_at(so_far, k) <= number - before[k]) if window else k + number - before[k]
        at_query, at_key = q * tile + jnp.arange(height)[:, None] // (height // tile), k * tile + jnp.arange(tile)
        seen = (at_key <= at_query) & (at_query < _at(ends, k))
        if window:
            seen &= jnp.repeat(_at(window.positions, q), height // tile)[:, None] < _at(window.expiries, k)
        return add(carried, q, k, seen)

    return jax.lax.fori_loop(0, readers.sum(), add_pair, carried)


def _at(tiles: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(tiles, index, keepdims=False)
