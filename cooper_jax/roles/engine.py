"""All that a model asks of its devices. `cooper plan` stands another engine in, which compiles and does not run."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from cooper_jax.allocator import release_spare_memory
from cooper_jax.nn.network import Network
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.nn.weights import weights_of, with_weights
from cooper_jax.parallel import Placement
from cooper_jax.records import Metrics
from cooper_jax.roles.origin import Origin
from cooper_jax.sampling import Sample, Sampling, generate
from cooper_jax.training.learner import Learner
from cooper_jax.training.losses import Loss
from cooper_jax.training.packing import Batch, Example, pack, without_repeats

Readout: TypeAlias = Callable[[Network, Batch], jax.Array]  # One value per token. Hashable, like a loss.


class Engine:
    def open(self, source: Any, roles: Sequence[str]) -> Origin:
        return Origin(source, roles)

    def hold(self, model: Any) -> None:
        """Hear of a model that stays on the devices."""

    def copy(self, network: Network, dtypes: Mapping[str, Any]) -> Network:
        """A network with its own copy of the named weights, which shares the others."""
        weights = weights_of(network)
        return with_weights(network, {name: jnp.array(weights[name], dtype) for name, dtype in dtypes.items()})

    def generate(
        self,
        network: Network,
        tokenizer: Tokenizer,
        prompts: Sequence[np.ndarray],
        samples: int,
        sampling: Sampling,
        seed: int,
        first_index: int = 0,
    ) -> list[list[Sample]]:
        _make_room(network)
        return generate(network, tokenizer, prompts, samples, sampling, seed, first_index)

    def read(self, network: Network, readout: Readout, examples: Sequence[Example]) -> list[np.ndarray]:
        _make_room(network)
        distinct, copy_of = without_repeats(examples)
        packed = pack(distinct, network.placement)
        outputs = [read_batch(network, network.placement.put(batch, "batch"), readout) for batch in packed.batches]
        values = packed.unpack(jax.device_get(outputs))
        return [values[number] for number in copy_of]

    def update(
        self, network: Network, learner: Learner, loss: Loss, examples: Sequence[Example]
    ) -> tuple[Network, Metrics]:
        _make_room(network)
        return learner.update(network, loss, examples)


def engine_of(placement: Placement | None) -> Engine:
    return (placement and placement.engine) or Engine()


def _make_room(network: Network) -> None:
    if network.placement.platform == "cpu":
        release_spare_memory()


@functools.partial(jax.jit, static_argnames="readout")
def read_batch(network: Network, batch: Batch, readout: Readout) -> jax.Array:
    return network.placement.constrain(readout(network, batch))
