"""What `programs.py` finds from a compiler, by the arithmetic from which a run chooses its own sizes."""

from typing import NamedTuple

from cooper_jax.nn.gallery import tiles_at_once
from cooper_jax.nn.network import LOGITS_PER_CHUNK, Network
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.parallel.placement import bytes_per_device
from cooper_jax.planning.programs import batch_of, gradient_batches
from cooper_jax.roles.engine import Readout
from cooper_jax.sampling import Sampling, sizes
from cooper_jax.training import budget
from cooper_jax.training.learner import Learner
from cooper_jax.training.losses import Loss
from cooper_jax.training.packing import Example


class Estimate(NamedTuple):
    name: str
    shape: str  # In words.
    bytes: float  # On each chip, besides the models.


def sampling(network: Network, tokenizer: Tokenizer, longest: int, settings: Sampling, free: int) -> list[Estimate]:
    chosen, shards = sizes.choose_sizes(network, settings.max_new_tokens, longest, free), network.placement.batch_shards
    (weights, scratch, per_token), tokens = sizes.footprint(network, chosen.rows), chosen.pages * chosen.page
    shape = f"{shards * chosen.rows} rows, a cache of {shards * tokens} tokens"
    # Each stack of layers is whole for a moment, beside its slices. The largest is about a third of the weights.
    decoding = weights + scratch + tokens * per_token
    return [Estimate("lay out", "", 1.35 * weights), Estimate("decode", shape, decoding), *_seeing(network, decoding)]


def _seeing(network: Network, held: float) -> list[Estimate]:
    """The sampler encodes images while it holds its cache."""
    if (tower := network.tower) is None:
        return []
    count, own = tiles_at_once(tower, network.placement), tower.sizes
    per_patch = 4 * (3 * own.heads * own.patches + 2 * own.mlp_width + 6 * own.width)  # Scores, and one layer's work.
    return [Estimate("see", f"{count} tiles", held + count / network.placement.batch_shards * own.patches * per_patch)]


def reading(network: Network, readout: Readout, longest: Example) -> list[Estimate]:
    batch, shape = batch_of(longest, network.placement)
    tokens = batch.last.size / network.placement.batch_shards
    return [Estimate("score", shape, 8 * LOGITS_PER_CHUNK + tokens * budget.footprint(network, 0)[1] / 2)]


def updating(network: Network, learner: Learner, loss: Loss, longest: Example, free: int) -> list[Estimate]:
    placement, chosen = network.placement, learner.budget(network, free)
    fixed, recomputing, keeping = budget.footprint(network, bytes_per_device(learner.trained(network)))
    estimates = []
    for batch, shape in gradient_batches(longest, placement, chosen.rows):
        per_token = recomputing if chosen.recomputes(batch, placement) else keeping
        estimates.append(Estimate("gradient", shape, fixed + per_token * batch.last.size / placement.batch_shards))
    return estimates
