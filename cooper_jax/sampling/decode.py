"""The sampler's device programs: lay out the weights, make the pool, prefill pages, copy pages, and decode.

Only the pool lives on the device between them. Every other array has a leading axis of batch shards, and numbers its
shard's pages from 0.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int, UInt32

from cooper_jax.nn.architecture import LayerKind
from cooper_jax.nn.layers import Layer
from cooper_jax.nn.network import Network
from cooper_jax.nn.rope import Rotation
from cooper_jax.nn.weights import specs_of, weights_of
from cooper_jax.parallel import Placement, cpu
from cooper_jax.sampling.choice import Choice, choose
from cooper_jax.sampling.kernels import fused_attention
from cooper_jax.sampling.paged import Pages, Reads, Sharing, decode_attention, list_windows, prefill_attention, share
from cooper_jax.sampling.sizes import Sizes, decoding_placement, stored_width

Pool: TypeAlias = list[Pages]  # One for each layer.
# For a size of window: `attend(pages, [queries, keys, values], *inputs)`, and those inputs.
Reader: TypeAlias = Callable[[int], tuple[Callable[..., tuple[Array, Pages]], tuple[Any, ...]]]
POOL_AXES = ("cached_heads", "cached_batch")


class Decoder(NamedTuple):
    """A network laid out for decoding. Its layers are separate arrays: slicing a stack would copy them every token."""

    ends: Network  # The embedding, the last norm and the head; its own stack of layers is empty.
    layers: list[Layer]


class Prompts(NamedTuple):
    """Pages to fill. Each comes after the earlier pages of its table, in this call or an earlier one."""

    tokens: Int[Array, "shards cells page"]
    tables: Int[Array, "shards cells table"]
    columns: Int[Array, "shards cells"]  # Which page of its table each one is.
    counts: Int[Array, "shards cells"]  # Of tokens. 0 for an idle cell.
    images: Float[Array, "shards cells page width"] | None = None  # As a `Layout`'s.


class Slots(NamedTuple):
    """Sequences in the order in which they get rows."""

    tables: Int[Array, "shards slots table"]
    addresses: UInt32[Array, "shards slots 4"]  # The seed's two words, the problem and the sample.
    tokens: Int[Array, "shards slots"]  # The last one, which is not yet in the cache.
    positions: Int[Array, "shards slots"]  # Of that token.
    counts: Int[Array, "shards slots"]  # Tokens written before this visit.
    states: Int[Array, "shards slots"]  # In the stop table.
    budgets: Int[Array, "shards slots"]  # The most tokens to write in this visit. 0 for an empty slot.


class Until(NamedTuple):
    """When to go back to the host early, by the number of unfinished slots in each shard."""

    any_below: Int[Array, " shards"]  # The host has more requests for it.
    all_within: Int[Array, " shards"]  # A narrower program would do, or all is done.


class Written(NamedTuple):
    tokens: Int[Array, "shards slots visit"]
    log_probs: Float[Array, "shards slots visit"]
    lengths: Int[Array, "shards slots"]
    states: Int[Array, "shards slots"]  # Negative once finished.
    steps: Int[Array, ""]


@jax.jit
def lay_out(network: Network) -> Decoder:
    """Cast and gather the weights once for all samples."""
    placement, sizes, specs = decoding_placement(network), network.architecture, specs_of(network)
    weights = {
        name: placement.constrain(weight.astype(placement.dtype), *specs[name].axes)
        for name, weight in weights_of(network).items()
    }
    cast = network.rebuilt(weights, placement, network.lora)
    layers = [jax.tree.map(lambda stack, i=i: stack[i], cast.layers) for i in range(sizes.layers)]
    cast.layers, cast.tower = jax.tree.map(lambda stack: stack[:0], cast.layers), None
    return Decoder(cast, layers)


@functools.partial(jax.jit, static_argnames=("pages", "page"), keep_unused=True)
def empty_pool(decoder: Decoder, pages: int, page: int) -> Pool:
    """Apart from `lay_out`, whose scratch space would not fit beside it."""
    placement, sizes = decoder.ends.placement, decoder.ends.architecture
    shape = sizes.kv_heads, placement.batch_shards * pages, page, stored_width(sizes.head_width, placement)
    blank = placement.constrain(jnp.zeros(shape, cpu.cache_dtype(placement)), *POOL_AXES)
    return [Pages(blank, blank)] * sizes.layers


@functools.partial(jax.jit, donate_argnames="pool")
def prefill(decoder: Decoder, pool: Pool, prompts: Prompts) -> Pool:
    placement, (shards, count, page) = decoder.ends.placement, prompts.tokens.shape
    positions = prompts.columns[..., None] * page + jnp.arange(page)
    lengths = jnp.where(jnp.arange(page) < prompts.counts[..., None], positions + 1, 0)
    targets = jnp.take_along_axis(prompts.tables, prompts.columns[..., None], axis=2)[..., 0]

    def attend(pages: Pages, heads: list[Array], reads: Reads, lengths: Array, targets: Array) -> tuple[Array, Pages]:
        queries, *new = (x.reshape(count, page, *x.shape[1:]) for x in heads)
        keys, values = (jnp.moveaxis(jnp.where(lengths[..., None, None] > 0, x, 0), 2, 0) for x in new)
        pages = pages.with_pages(targets, (keys, values))
        return prefill_attention(queries, pages, reads, placement).reshape(heads[0].shape), pages

    def reader(window: int) -> Any:
        listing = functools.partial(list_windows, window=window, most=count, like=pool[0], placement=placement)
        return attend, (jax.vmap(listing)(prompts.tables, lengths), lengths, targets)

    tokens = prompts.tokens.reshape(shards, -1)
    images = None if prompts.images is None else prompts.images.reshape(*tokens.shape, -1)
    return _forward(decoder, pool, tokens, positions.reshape(shards, -1), reader, prompts.tables.shape[2], images)[1]


@functools.partial(jax.jit, static_argnames="placement", donate_argnames="pool")
def copy_pages(pool: Pool, sources: Int[Array, "shards count"], targets: Array, placement: Placement) -> Pool:
    def on_shard(pool: Pool, sources: Array, targets: Array) -> Pool:
        return [pages.with_pages(targets[0], pages.at(sources[0])) for pages in pool]

    by_page, _, by_shard = _specs(pool[0], placement)
    return _on_each_device(on_shard, placement, (by_page, by_shard, by_shard), by_page)(pool, sources, targets)


@functools.partial(jax.jit, static_argnames=("rows", "sizes"), donate_argnames="pool")
def decode(
    decoder: Decoder,
    pool: Pool,
    slots: Slots,
    until: Until,
    choice: Choice,
    stop_table: Int[Array, "states vocab"],
    rows: int,
    sizes: Sizes,
) -> tuple[Pool, Written]:
    """Each step takes the first `rows` unfinished slots of each shard, so a finished row is refilled at once."""
    network, placement = decoder.ends, decoder.ends.placement
    shape, page, visit = slots.tokens.shape, sizes.page, sizes.visit
    keys = jax.vmap(jax.vmap(_key_at))(slots.addresses)
    prompt_pages = (slots.positions - slots.counts) // page

    def is_unfinished(written: Written) -> Array:
        return (written.states >= 0) & (written.lengths < slots.budgets)

    def goes_on(carried: tuple[Pool, Written, Array]) -> Array:
        written = carried[1]
        left = is_unfinished(written).sum(axis=1)
        return (written.steps < visit) & (left >= until.any_below).all() & (left > until.all_within).any()

    def step(carried: tuple[Pool, Written, Array]) -> tuple[Pool, Written, Array]:
        pool, written, last_tokens = carried
        # The slot of each row. An idle row's is past the end: it reads zeros, and what it writes is dropped.
        chosen = jnp.sum(jnp.cumsum(is_unfinished(written), axis=1)[:, None] <= jnp.arange(rows)[:, None], axis=2)

        def take(array: Array) -> Array:
            return jax.vmap(lambda array, at: array.at[at].get(mode="fill", fill_value=0))(array, chosen)

        def put(array: Array, values: Array, *columns: Array) -> Array:
            put_in_shard = jax.vmap(lambda array, values, *at: array.at[at].set(values, mode="drop"))
            return placement.constrain(put_in_shard(array, values, chosen, *columns), "cached_batch")

        done = take(written.lengths)
        lengths = jnp.where(chosen < shape[1], take(slots.positions) + done + 1, 0)
        hidden, pool = _next_hidden(
            decoder, pool, take(last_tokens), take(slots.tables), lengths, take(prompt_pages), sizes.lanes
        )

        def choose_for_row(logits: Array, key: Array, count: Array) -> tuple[Array, Array]:
            return choose(logits, jax.random.fold_in(_as_key(key), count), choice)

        logits = placement.constrain(network.logits(hidden), "cached_batch", None, "cached_heads")
        tokens, log_probs = jax.vmap(jax.vmap(choose_for_row))(logits, take(keys), take(slots.counts) + done)
        written = Written(
            tokens=put(written.tokens, tokens, done),
            log_probs=put(written.log_probs, log_probs, done),
            lengths=put(written.lengths, done + 1),
            states=put(written.states, stop_table[take(written.states), tokens]),
            steps=written.steps + 1,
        )
        return pool, written, put(last_tokens, tokens)

    tokens, log_probs = (jnp.zeros((*shape, visit), dtype) for dtype in (jnp.int32, jnp.float32))
    nothing = Written(tokens, log_probs, jnp.zeros(shape, jnp.int32), slots.states, jnp.int32(0))
    pool, written, _ = jax.lax.while_loop(goes_on, step, (pool, nothing, slots.tokens))
    pool = jax.tree.map(lambda array: placement.constrain(array, *POOL_AXES), pool)
    return pool, jax.tree.map(placement.constrain, written)  # Every host reads it.


def empty_slots(shards: int, sizes: Sizes) -> Any:
    """`Slots` in NumPy, for the host to fill."""
    shape = shards, sizes.slots
    tables, addresses = np.zeros((*shape, sizes.table), np.int32), np.zeros((*shape, 4), np.uint32)
    return Slots._make((tables, addresses, *np.zeros((5, *shape), np.int32)))


def empty_prompts(shards: int, sizes: Sizes) -> Any:
    shape = shards, sizes.prefill_pages
    arrays: Any = [np.zeros((*shape, *more), np.int32) for more in ((sizes.page,), (sizes.table,), (), ())]
    return Prompts(*arrays)


def _next_hidden(
    decoder: Decoder, pool: Pool, tokens: Array, tables: Array, lengths: Array, prompt_pages: Array, lanes: int
) -> tuple[Array, Pool]:
    """Each row's token is the last of `lengths`."""
    placement, page, positions = decoder.ends.placement, pool[0].keys.shape[2], jnp.maximum(lengths - 1, 0)
    places = jnp.take_along_axis(tables, positions[..., None] // page, axis=2)[..., 0] * page + positions % page

    def by_kernel(pages: Pages, heads: list[Array], places: Array, *rows: Array) -> tuple[Array, Pages]:
        pages = pages.with_tokens(places, (heads[1], heads[2]))
        return fused_attention(heads[0], pages, rows[0], rows[1], placement), pages

    def plainly(pages: Pages, heads: list[Array], places: Array, sharing: Sharing) -> tuple[Array, Pages]:
        pages = pages.with_tokens(places, (heads[1], heads[2]))
        return decode_attention(heads[0], pages, sharing, placement), pages

    def reader(window: int) -> Any:
        if placement.paged_attention and not window:
            return by_kernel, (places, tables, lengths)
        sharing = functools.partial(share, lanes=lanes, like=pool[0], placement=placement, window=window)
        return plainly, (places, jax.vmap(sharing)(tables, lengths, prompt_pages))

    return _forward(decoder, pool, tokens, positions, reader, tables.shape[2])


def _forward(
    decoder: Decoder,
    pool: Pool,
    tokens: Int[Array, "shards tokens"],
    positions: Int[Array, "shards tokens"],
    reader: Reader,
    table: int,
    images: Array | None = None,
) -> tuple[Float[Array, "shards tokens width"], Pool]:
    """The reader's `attend` sees one device's part of each array, with no axis of shards."""
    network, placement, width = decoder.ends, decoder.ends.placement, decoder.ends.architecture.head_width
    padding, longest = ((0, 0), (0, 0), (0, pool[0].keys.shape[-1] - width)), table * pool[0].keys.shape[2]
    by_page, by_head, by_shard = _specs(pool[0], placement)

    @functools.cache  # Traced once for all layers of a kind.
    def layer_of(kind: LayerKind) -> Callable[..., tuple[Array, Pages]]:
        attend, inputs = reader(kind.window if kind.window < longest else 0)

        def on_shard(pages: Pages, heads: list[Array], inputs: tuple[Any, ...]) -> tuple[Array, Pages]:
            (queries, keys, values), inputs = jax.tree.map(lambda array: array[0], (heads, inputs))
            padded = [jnp.pad(x, padding) for x in (queries * width**-0.5, keys, values)]
            attended, pages = attend(pages, padded, *inputs)
            return attended[None, ..., :width], pages

        on_each = _on_each_device(on_shard, placement, (by_page, by_head, by_shard), (by_head, by_page))

        @jax.jit
        def apply(rotation: Rotation, inputs: Any, layer: Layer, x: Array, pages: Pages) -> tuple[Array, Pages]:
            return layer(x, rotation, lambda *heads: on_each(pages, list(heads), inputs), placement)

        return functools.partial(
            apply, *cpu.computed_once(placement, (Rotation.at(positions, kind.rope), inputs), positions)
        )

    x, after = network.embed(tokens, images), []
    for kind, layer, pages in zip(network.architecture.kinds, decoder.layers, pool, strict=True):
        x, pages = layer_of(kind)(layer, x, pages)
        after.append(pages)
    return network.norm(x), after


def _specs(pages: Pages, placement: Placement) -> tuple[PartitionSpec, PartitionSpec, PartitionSpec]:
    """Of the pool; of queries, keys and values; and of any other array."""
    shards, kv_heads = placement.batch_shards, len(pages.keys)
    return (
        placement.sharding(POOL_AXES, (kv_heads, shards)).spec,
        placement.sharding(("cached_batch", None, "cached_heads"), (shards, 1, kv_heads)).spec,
        placement.sharding(("cached_batch",), (shards,)).spec,
    )


def _on_each_device(function: Callable[..., Any], placement: Placement, inputs: Any, outputs: Any) -> Any:
    """A page never leaves its device, and XLA cannot partition a kernel."""
    return jax.shard_map(function, mesh=placement.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def _key_at(address: UInt32[Array, " 4"]) -> UInt32[Array, " 2"]:
    return jax.random.key_data(functools.reduce(jax.random.fold_in, address[2:], _as_key(address[:2])))


def _as_key(data: UInt32[Array, " 2"]) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")
