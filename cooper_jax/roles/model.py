"""What every model can do: be read, updated, snapshotted, reset and exported."""

import copy
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.nn.huggingface import write_weights
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.weights import Weights, specs_of, weights_of, with_weights
from cooper_jax.parallel import Hardware, Placement
from cooper_jax.records import Metrics
from cooper_jax.roles.origin import Origin
from cooper_jax.training.learner import Learner, Optimizer
from cooper_jax.training.losses import Loss
from cooper_jax.training.packing import Batch, Example, pack, without_repeats

Readout: TypeAlias = Callable[[Network, Batch], jax.Array]  # One value per token. Hashable, like a loss.


class Model:
    """A network and its tokenizer: in float32 if it has an optimiser, and otherwise frozen in compute precision."""

    def __init__(self, origin: Origin, heads: Heads, placement: Placement | None, optimizer: Optimizer | None) -> None:
        placement = placement or Hardware().place()
        self.origin, self.tokenizer = origin, origin.tokenizer
        self.network = origin.network(heads, placement, jnp.float32 if optimizer else placement.dtype)
        self.learner = Learner(self.network, optimizer) if optimizer else None

    @property
    def weights(self) -> Weights:
        return weights_of(self.network)

    @weights.setter
    def weights(self, weights: Weights) -> None:
        self.network = with_weights(self.network, weights)

    @property
    def settings(self) -> Mapping[str, Any]:
        """How this model reads its input. Saved with it, so that it is used as it was trained."""
        return {}

    def read(self, readout: Readout, examples: Sequence[Example]) -> list[np.ndarray]:
        """The readout at each example's tokens."""
        if not examples:
            return []
        placement = self.network.placement
        distinct, copy_of = without_repeats(examples)
        packed = pack(distinct, placement)
        outputs = [read_batch(self.network, placement.put(batch, "batch"), readout) for batch in packed.batches]
        values = packed.unpack(jax.device_get(outputs))
        return [values[number] for number in copy_of]

    def update(self, loss: Loss, examples: Sequence[Example]) -> Metrics:
        """One optimiser step. With no examples, or none that counts, nothing moves."""
        if self.learner is None:
            raise InputError("This model is frozen. Load it with an optimizer to train it.")
        self.network, metrics = self.learner.update(self.network, loss, examples)
        return metrics

    def snapshot(self, exact: bool = False) -> Self:
        """A frozen copy, in compute precision unless `exact`."""
        frozen = copy.copy(self)
        frozen.network = _copy(self.network, jnp.float32 if exact else self.network.placement.dtype)
        frozen.learner = None
        return frozen

    def reset(self, snapshot: "Model") -> None:
        """Go back to a snapshot's weights, with a fresh optimiser."""
        self.network = _copy(snapshot.network, jnp.float32 if self.learner else self.network.placement.dtype)
        self.learner = self.learner and Learner(self.network, self.learner.optimizer)

    def fingerprint(self) -> str:
        """A checksum of the weights that is the same on any mesh."""
        sums = jax.device_get(_checksums(self.network))
        return hashlib.sha256(b"".join(sums[name].tobytes() for name in sorted(sums))).hexdigest()[:16]

    def write_description(self, folder: Path) -> None:
        self.origin.write_description(folder, self.network.heads, self.settings)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face folder in float32, which appears whole or not at all."""
        target = check_export_folder(folder)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            draft = Path(scratch, "model")
            draft.mkdir()
            self.write_description(draft)
            write_weights(draft, specs_of(self.network), self.weights, np.float32)
            draft.rename(target)


def check_export_folder(folder: str | os.PathLike[str]) -> Path:
    target = Path(folder).expanduser().absolute()
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{folder} already exists. Export to a new or empty folder.",
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    return target


@functools.partial(jax.jit, static_argnames="readout")
def read_batch(network: Network, batch: Batch, readout: Readout) -> jax.Array:
    return network.placement.constrain(readout(network, batch))


def _copy(network: Network, dtype: Any) -> Network:
    return with_weights(network, {name: jnp.array(weight, dtype) for name, weight in weights_of(network).items()})


@jax.jit
def _checksums(network: Network) -> Weights:
    def checksum(weight: jax.Array) -> jax.Array:  # Integer sums wrap around, so their order does not matter.
        bits = jax.lax.bitcast_convert_type(weight.astype(jnp.float32), jnp.uint32)
        return network.placement.constrain(jnp.sum(bits ^ (bits >> 16), dtype=jnp.uint32))

    return {name: checksum(weight) for name, weight in weights_of(network).items()}
