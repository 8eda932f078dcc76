"""One layer's pool of cached keys and values on one device, and attention over it in plain XLA.

A sequence's table lists its pages in order. Queries come with their scale already applied.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cooper_jax.nn.attention import MASKED, Softmax
from cooper_jax.parallel import Placement, cpu

BLOCK_TOKENS, BLOCK_BYTES = 256, 2**26  # Of keys that an accelerator gathers at once: of one sequence, and in all.


class Pages(NamedTuple):
    """Wherever a page in use holds no token, it holds zeros: a weight of 0 would not hide a NaN."""

    keys: Float[Array, "kv_heads pages page width"]
    values: Float[Array, "kv_heads pages page width"]

    def with_tokens(self, places: Int[Array, " rows"], new: tuple[Array, Array]) -> "Pages":
        """`new` is [rows, kv_heads, width]. A place counts tokens from the start of the pool; page 0 is not written."""
        kv_heads, count, page, width = self.keys.shape
        lines = jnp.where(places < page, kv_heads * count * page, places + count * page * jnp.arange(kv_heads)[:, None])

        def put(pool: Array, new: Array) -> Array:
            # As whole lines of a matrix, so that no compiler changes the layout.
            flat = pool.reshape(-1, width).at[lines].set(new.swapaxes(0, 1), mode="drop")
            return flat.reshape(pool.shape)

        return Pages(*map(put, self, new))

    def with_pages(self, targets: Int[Array, " count"], new: tuple[Array, Array]) -> "Pages":
        """`new` is [kv_heads, count, page, width]. Page 0 is not written."""
        kv_heads, count, *page = self.keys.shape
        lines = jnp.where(targets == 0, kv_heads * count, targets + count * jnp.arange(kv_heads)[:, None])

        def put(pool: Array, new: Array) -> Array:
            return pool.reshape(-1, *page).at[lines].set(new, mode="drop").reshape(pool.shape)

        return Pages(*map(put, self, new))

    def at(self, numbers: Int[Array, "..."]) -> tuple[Array, Array]:
        """Keys and values as [kv_heads, ..., page, width]."""
        kv_heads, count, *page = self.keys.shape
        lines = numbers + count * jnp.arange(kv_heads).reshape(-1, *[1] * numbers.ndim)
        keys, values = (pool.reshape(-1, *page).at[lines].get(mode="promise_in_bounds") for pool in self)
        return keys, values


class Reads(NamedTuple):
    """A list of blocks of keys to attend to, made once for all layers.

    A cell is a run of one table's pages, which each of its lanes reads up to its own length. An item is one block for
    each of a chunk of neighbouring cells, and a chunk has as many items as its longest run needs.
    """

    total: Int[Array, ""]  # The items after these are not read.
    starts: Int[Array, " items"]  # The chunk's first cell.
    pages: Int[Array, "items chunk columns"]
    visible: Int[Array, "items chunk lanes"]  # Of the block's first tokens.
    expired: Any = None  # Like `visible`: those of them that a sliding window has left behind.


class Sharing(NamedTuple):
    """A decode step's attention in two parts: prompts, each read once for its neighbouring rows, and the rest."""

    own: Reads
    prompts: Reads | None = None
    members: Any = None  # [cells, lanes]: the rows of each of those cells.
    places: Any = None  # [rows]: where each row is, counting lanes through all cells.


def list_reads(
    tables: Int[Array, "cells table"],
    first: Int[Array, " cells"],
    lengths: Int[Array, "cells lanes"],
    most: int,
    like: Pages,
    placement: Placement,
) -> Reads:
    """Each run is from column `first` to a lane's length. A chunk has up to `most` cells."""
    (cells, table), (kv_heads, _, page, width) = tables.shape, like.keys.shape
    tokens, limit = cpu.CACHE_BLOCK if placement.platform == "cpu" else (BLOCK_TOKENS, BLOCK_BYTES)
    columns = max(tokens // page, 1)
    block = columns * page
    fitting = max(limit // (kv_heads * block * width * like.keys.dtype.itemsize), 1)
    size = max(size for size in range(1, min(most, fitting, cells) + 1) if cells % size == 0)

    unread = lengths - page * first[:, None]
    blocks = -(-unread.reshape(cells // size, -1).max(axis=1) // block)
    before, items = jnp.cumsum(blocks) - blocks, jnp.arange(len(blocks) * -(-table // columns))
    chunks = jnp.sum(before <= items[:, None], axis=1) - 1
    members, index = size * chunks[:, None] + jnp.arange(size), (items - before[chunks])[:, None, None]
    visible = unread[members] - index * block
    pages = tables[members[..., None], first[members, None] + index * columns + jnp.arange(columns)]
    is_read = page * jnp.arange(columns) < visible.max(axis=2, keepdims=True)  # Later pages may not be written yet.
    return Reads(blocks.sum(), size * chunks, jnp.where(is_read, pages, 0), visible)


def list_windows(
    tables: Int[Array, "cells table"],
    lengths: Int[Array, "cells lanes"],
    window: int,
    most: int,
    like: Pages,
    placement: Placement,
) -> Reads:
    """Each lane reads its last `window` tokens, or all for 0. A cell's first lane is the shortest that reads any."""
    if not window:
        return list_reads(tables, jnp.zeros_like(lengths[:, 0]), lengths, most, like, placement)
    first = jnp.maximum(lengths[:, 0] - window, 0) // like.keys.shape[2]
    reads = list_reads(tables, first, lengths, most, like, placement)
    return reads._replace(expired=reads.visible - window)


def share(
    tables: Int[Array, "rows table"],
    lengths: Array,
    prompt_pages: Int[Array, " rows"],
    lanes: int,
    like: Pages,
    placement: Placement,
    window: int = 0,
) -> Sharing:
    """Up to `lanes` rows read a prompt together, unless each sees only its own window."""
    rows, page, numbers = len(tables), like.keys.shape[2], jnp.arange(len(tables))
    if (lanes := min(lanes, rows)) == 1 or window:
        return Sharing(list_windows(tables, lengths[:, None], window, rows, like, placement))
    # A page is known by all that comes before it, so rows that have one page in common have the same earlier tokens.
    last = jnp.where(prompt_pages > 0, tables[numbers, prompt_pages - 1], -1 - numbers)
    follows = (last == jnp.roll(last, 1)) & (numbers > 0)
    lane = (numbers - jax.lax.cummax(jnp.where(follows, 0, numbers))) % lanes
    is_shared = (lane > 0) | jnp.roll(follows, -1)
    cells = max(rows // 2, 1)  # A lone row has no cell, and a run of 9 has two.
    places = jnp.where(is_shared, (jnp.cumsum(is_shared & (lane == 0)) - 1) * lanes + lane, cells * lanes)
    members = jnp.full(cells * lanes, rows).at[places].set(numbers, mode="drop").reshape(cells, lanes)
    shared = jnp.where(is_shared, prompt_pages, 0)
    together = (shared * page).at[members].get(mode="fill", fill_value=0)
    prompts = list_reads(tables[members[:, 0]], jnp.zeros(cells, int), together, -(-rows // lanes), like, placement)
    return Sharing(list_reads(tables, shared, lengths[:, None], rows, like, placement), prompts, members, places)


def decode_attention(
    queries: Float[Array, "rows heads width"], pages: Pages, sharing: Sharing, placement: Placement
) -> Float[Array, "rows heads width"]:
    kv_heads, (rows, heads, width) = len(pages.keys), queries.shape
    grouped = queries.reshape(rows, kv_heads, -1, width).swapaxes(0, 1)

    def by_row(part: Array, otherwise: float) -> Array:
        by_lane = part.reshape(kv_heads, -1, heads // kv_heads, part.shape[-1])
        return by_lane.at[:, sharing.places].get(mode="fill", fill_value=otherwise)

    softmax = Softmax.empty(grouped.shape)
    if sharing.prompts is not None:
        together = grouped[:, sharing.members].reshape(kv_heads, len(sharing.members), -1, width)
        prompts = _attend(together, pages, sharing.prompts, Softmax.empty(together.shape), placement)
        softmax = Softmax(*map(by_row, prompts, (MASKED, 0, 0)))
    whole = _attend(grouped, pages, sharing.own, softmax, placement)
    return whole.mean().swapaxes(0, 1).reshape(queries.shape).astype(queries.dtype)


def prefill_attention(
    queries: Float[Array, "cells lanes heads width"], pages: Pages, reads: Reads, placement: Placement
) -> Float[Array, "cells lanes heads width"]:
    kv_heads, (cells, lanes, _, width) = len(pages.keys), queries.shape
    grouped = jnp.moveaxis(queries.reshape(cells, lanes, kv_heads, -1), 2, 0).reshape(kv_heads, cells, -1, width)
    attended = _attend(grouped, pages, reads, Softmax.empty(grouped.shape), placement).mean()
    return jnp.moveaxis(attended.reshape(kv_heads, cells, lanes, -1), 0, 2).reshape(queries.shape).astype(queries.dtype)


def _attend(
    queries: Float[Array, "kv_heads cells lanes_by_group width"],
    pages: Pages,
    reads: Reads,
    softmax: Softmax,
    placement: Placement,
) -> Softmax:
    (kv_heads, _, height, width), (_, size, lanes) = queries.shape, reads.visible.shape

    def add_item(item: Array, softmax: Softmax) -> Softmax:
        own = jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, item, keepdims=False), reads[1:])
        start, numbers, visible, expired = own
        of_chunk = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size, axis=1)
        keys, values = (x.reshape(kv_heads, size, -1, width) for x in pages.at(numbers))
        scores = placement.matmul("kcqd,kctd->kcqt", of_chunk(queries), keys, jnp.float32)
        seen = jnp.arange(keys.shape[2]) < jnp.repeat(visible, height // lanes, axis=1)[..., None]
        if expired is not None:
            seen &= jnp.arange(keys.shape[2]) >= jnp.repeat(expired, height // lanes, axis=1)[..., None]
        added = Softmax(*map(of_chunk, softmax)).add(scores, seen, values, placement)
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, start, 1), softmax, added
        )

    return jax.lax.fori_loop(0, reads.total, add_item, softmax)
