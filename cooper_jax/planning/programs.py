"""The jitted functions that training calls, lowered from shapes."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from cooper_jax.nn.gallery import encode, tiles_at_once
from cooper_jax.nn.network import Network
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.nn.weights import specs_of, weights_of, with_weights
from cooper_jax.parallel import Placement
from cooper_jax.parallel.placement import bytes_per_device
from cooper_jax.roles.engine import Readout, read_batch
from cooper_jax.sampling import Sampling
from cooper_jax.sampling.decode import (
    POOL_AXES,
    Decoder,
    Until,
    copy_pages,
    decode,
    empty_pool,
    empty_prompts,
    empty_slots,
    lay_out,
    prefill,
)
from cooper_jax.sampling.sizes import choose_sizes
from cooper_jax.sampling.stops import stop_table
from cooper_jax.training.learner import Learner, accumulate
from cooper_jax.training.losses import Loss
from cooper_jax.training.packing import Example, pack


class Program(NamedTuple):
    name: str
    shape: str  # In words.
    lowered: jax.stages.Lowered
    held: int  # Bytes of its arguments that are counted with the models.
    waiting: int = 0  # Bytes that it does not take, but that a later program will.


def sampling(network: Network, tokenizer: Tokenizer, longest: int, settings: Sampling, free: int) -> list[Program]:
    """With the widest decode program. The narrower ones need less, and so does making the pool."""
    sizes = choose_sizes(network, settings.max_new_tokens, longest, free)
    laying_out = lay_out.lower(network)
    decoder = _placed_decoder(laying_out.out_info)
    placement, shards = decoder.ends.placement, network.placement.batch_shards
    pool = _on(placement, empty_pool.eval_shape(decoder, sizes.pages, sizes.page), *POOL_AXES)
    pairs = np.zeros((shards, sizes.rows), np.int32)
    inputs = empty_prompts(shards, sizes), empty_slots(shards, sizes), Until(*np.zeros((2, shards), np.int32)), pairs
    prompts, slots, until, pairs = _on(placement, inputs, "cached_batch")
    table = stop_table(tokenizer, settings.stop, network.architecture.vocab_size)
    decoding = decode.lower(decoder, pool, slots, until, *_on(placement, (settings.choice, table)), sizes.rows, sizes)
    cache = f"a cache of {shards * sizes.pages * sizes.page} tokens"
    return [
        *_encoding(network),
        Program("lay out", "", laying_out, bytes_per_device(network)),
        Program("prefill", f"{prompts.tokens.size} tokens", prefill.lower(decoder, pool, prompts), 0),
        Program("copy", "", copy_pages.lower(pool, pairs, pairs, placement), 0, bytes_per_device(decoder)),
        Program("decode", f"{shards * sizes.rows} rows, {cache}", decoding, 0),
    ]


def _encoding(network: Network) -> list[Program]:
    if (tower := network.tower) is None:
        return []
    count, side = tiles_at_once(tower, network.placement), tower.sizes.tile
    pixels = _on(network.placement, jax.ShapeDtypeStruct((count, 3, side, side), np.float32), "batch")
    return [Program("see", f"{count} tiles", encode.lower(tower, pixels, network.placement), bytes_per_device(tower))]


def reading(network: Network, readout: Readout, longest: Example) -> list[Program]:
    batch, shape = batch_of(longest, network.placement)
    return [Program("score", shape, read_batch.lower(network, batch, readout), bytes_per_device(network))]


def updating(network: Network, learner: Learner, loss: Loss, longest: Example, free: int) -> list[Program]:
    placement, trained, budget = network.placement, learner.trained(network), learner.budget(network, free)
    programs = []
    for batch, shape in gradient_batches(longest, placement, budget.rows):
        lowered = accumulate.lower(trained, network, batch, loss, budget.recomputes(batch, placement))
        programs.append(Program("gradient", shape, lowered, bytes_per_device(network)))
    applying = learner.lower(network, _on(placement, np.float32(1)))
    return [*programs, Program("optimizer", "", applying, bytes_per_device([trained, learner.state_shapes]))]


def gradient_batches(longest: Example, placement: Placement, rows_per_shard: int) -> list[tuple[Any, str]]:
    """A full micro-batch of the usual rows may need more than the longest row, which may be recomputed."""
    short = dataclasses.replace(longest, prefix=longest.prefix[:0], tokens=longest.tokens[:1])
    is_long = len(longest.prefix) + longest.size > placement.row_length
    return [batch_of(short, placement, rows_per_shard), *[batch_of(longest, placement)] * is_long]


def batch_of(longest: Example, placement: Placement, rows_per_shard: int = 0) -> tuple[Any, str]:
    (batch,) = pack([longest], placement, trim=False).batches
    batch = jax.tree.map(lambda array: np.repeat(array, rows_per_shard or 1, axis=0), batch)
    return _on(placement, batch, "batch"), "{} rows of {} tokens".format(*batch.last.shape)


def _on(placement: Placement, tree: Any, *axes: str | None) -> Any:
    """The shapes that `Placement.put` or `Placement.constrain` would give."""

    def shape(array: Any) -> jax.ShapeDtypeStruct:
        sharding = placement.sharding(axes, array.shape[: len(axes)])
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    return jax.tree.map(shape, tree)


def _placed_decoder(decoder: Decoder) -> Decoder:
    placement = decoder.ends.placement

    def placed(module: Any, skip: int) -> Any:
        weights = weights_of(module)
        axes = {name: spec.axes[skip:] for name, spec in specs_of(module).items()}
        return with_weights(module, {name: _on(placement, weights[name], *axes[name]) for name in weights})

    return Decoder(placed(decoder.ends, 0), [placed(layer, 1) for layer in decoder.layers])
