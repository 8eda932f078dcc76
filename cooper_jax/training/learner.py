"""One optimiser step on any loss: accumulate gradients over micro-batches, then apply an Optax transformation."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding

from cooper_jax.errors import RunError
from cooper_jax.nn.network import Network
from cooper_jax.nn.vision import is_in_tower
from cooper_jax.nn.weights import Weights, specs_of, weights_of, with_weights
from cooper_jax.parallel import cpu
from cooper_jax.parallel.placement import bytes_per_device
from cooper_jax.records import Metrics
from cooper_jax.training.budget import Budget, budget
from cooper_jax.training.losses import Loss, Sums
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Batch

MAX_SKIPS_IN_A_ROW = 5

log = logging.getLogger(__name__)


class Update(NamedTuple):
    """All that is static in an optimiser's step."""

    optimizer: Optimizer
    state_shardings: tuple[NamedSharding, ...]  # Of each leaf.


class Learner:
    def __init__(self, network: Network, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.names = tuple(filter(optimizer.trains, specs_of(network)))
        self.counts = {"updates": 0, "skipped": 0, "skipped_in_a_row": 0}
        self._shapes = _state_shapes(network, self.names, optimizer)
        self.static = Update(optimizer, tuple(leaf.sharding for leaf in jax.tree.leaves(self._shapes)))
        self._state: Any = None  # Made on first use, so that setting up a run compiles and allocates nothing.

    def trained(self, network: Network) -> Weights:
        return {name: weight for name, weight in weights_of(network).items() if name in self.names}

    @property
    def state_shapes(self) -> dict[str, Any]:
        return _by_path(self._shapes)

    def state(self, network: Network) -> dict[str, jax.Array]:
        """The optimiser's arrays, each under its path."""
        if self._state is None:
            self._state = _first_state(self.trained(network), self.static)
        return _by_path(self._state)

    def restore(self, state: Mapping[str, jax.Array], counts: dict[str, int]) -> None:
        self._state = jax.tree.unflatten(jax.tree.structure(self._shapes), [state[path] for path in self.state_shapes])
        self.counts = counts

    def lower(self, network: Network, weight: Any) -> jax.stages.Lowered:
        """The program that applies a gradient, from shapes alone."""
        trained = self.trained(network)
        return apply.lower(trained, self._shapes, trained, weight, self.static)

    def budget(self, network: Network, free: int) -> Budget:
        return budget(network, bytes_per_device(self.trained(network)), free)

    def update(self, network: Network, loss: Loss, batches: Sequence[Batch], budget: Budget) -> tuple[Network, Metrics]:
        """The network after one step. The old network's buffers are reused, so it must not be used again."""
        gradient_sums, sums = gradients(network, self.names, loss, batches, budget) if batches else ({}, None)
        if sums is None or sums.weight == 0:  # Nothing to learn from; momentum and decay must not move the weights.
            return network, {"loss": 0.0, "grad_norm": 0.0, "skipped": self.counts["skipped"]}
        self.state(network)
        weight = network.placement.put(np.float32(sums.weight))
        weights, self._state, norm = apply(self.trained(network), self._state, gradient_sums, weight, self.static)
        means = {name: total / sums.weight for name, total in {"loss": sums.loss, **sums.metrics}.items()}
        self._count(bool(np.isfinite(float(norm))))
        metrics = {name: float(value) for name, value in {**means, "grad_norm": norm}.items()}
        return with_weights(network, weights), metrics | {"skipped": self.counts["skipped"]}

    def _count(self, applied: bool) -> None:
        self.counts["updates" if applied else "skipped"] += 1
        self.counts["skipped_in_a_row"] = 0 if applied else self.counts["skipped_in_a_row"] + 1
        if not applied:
            log.warning("The gradient is not finite, so this update was skipped.")
        if self.counts["skipped_in_a_row"] >= MAX_SKIPS_IN_A_ROW:
            raise RunError(
                f"{MAX_SKIPS_IN_A_ROW} gradients in a row were not finite. Start a new run with a lower "
                "Optimizer.learning_rate or with Hardware.dtype = 'float32'; --model may name this one."
            )


def gradients(
    network: Network, names: tuple[str, ...], loss: Loss, batches: Sequence[Batch], budget: Budget
) -> tuple[Weights, Any]:
    """The gradient of the summed loss, and its `Sums` as NumPy numbers."""
    total, parts, trains_tower = zeros_like(network, names), [], any(map(is_in_tower, names))
    for batch in batches:
        remat = budget.recomputes(batch, network.placement)
        total, sums = accumulate(total, network, batch.placed(network, trains_tower), loss, remat)
        parts.append(cpu.in_turn(network.placement, sums))
    return total, jax.tree.map(lambda *values: np.sum(values, dtype=np.float64), *jax.device_get(parts))


@functools.partial(jax.jit, static_argnames="names", keep_unused=True)
def zeros_like(network: Network, names: tuple[str, ...]) -> Weights:
    specs = specs_of(network)
    return {name: network.placement.constrain(jnp.zeros(specs[name].shape), *specs[name].axes) for name in names}


@functools.partial(jax.jit, static_argnames=("loss", "remat"), donate_argnames="total")
def accumulate(total: Weights, network: Network, batch: Batch, loss: Loss, remat: bool) -> tuple[Weights, Sums]:
    network = network.rebuilt(weights_of(network), dataclasses.replace(network.placement, remat=remat), network.lora)

    def summed_loss(weights: Weights) -> tuple[jax.Array, Sums]:
        sums = loss(with_weights(network, weights), batch)
        return sums.loss, sums

    weights, specs, placement = weights_of(network), specs_of(network), network.placement
    trained = {name: weights[name].astype(total[name].dtype) for name in total}
    _, backward, sums = jax.vjp(summed_loss, trained, has_aux=True)
    total = cpu.add_gradient(placement, total, backward, jnp.ones_like(sums.loss))
    total = {name: placement.constrain(array, *specs[name].axes) for name, array in total.items()}
    return total, jax.tree.map(placement.constrain, sums)


@functools.partial(jax.jit, static_argnames="static", donate_argnames=("weights", "state"))
def apply(
    weights: Weights, state: Any, gradient_sums: Weights, weight: jax.Array, static: Update
) -> tuple[Weights, Any, jax.Array]:
    """With the norm of the mean gradient. One that is not finite changes nothing."""
    gradient = optax.tree.scale(1 / weight, gradient_sums)
    norm = optax.tree.norm(gradient)
    updates, next_state = static.optimizer.transformation().update(gradient, state, weights)
    after = optax.apply_updates(weights, updates), next_state
    weights, state = optax.tree.where(jnp.isfinite(norm), after, (weights, state))
    return weights, _placed(state, static), norm


@functools.partial(jax.jit, static_argnames="static", keep_unused=True)
def _first_state(weights: Weights, static: Update) -> Any:
    return _placed(static.optimizer.transformation().init(weights), static)


def _placed(state: Any, static: Update) -> Any:
    leaves, structure = jax.tree.flatten(state)
    return jax.tree.unflatten(structure, map(jax.lax.with_sharding_constraint, leaves, static.state_shardings))


def _state_shapes(network: Network, names: tuple[str, ...], optimizer: Optimizer) -> Any:
    """An array with a weight's name and shape is sharded like that weight. Any other is replicated."""
    specs = specs_of(network)

    def placed(path: Sequence[Any], leaf: Any) -> jax.ShapeDtypeStruct:
        spec = specs.get(getattr(path[-1], "key", ""))
        axes = (spec.axes, spec.shape) if spec and spec.shape == leaf.shape else ()
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=network.placement.sharding(*axes))

    weights = {name: jax.ShapeDtypeStruct(specs[name].shape, jnp.float32) for name in names}
    return jax.tree.map_with_path(placed, jax.eval_shape(optimizer.transformation().init, weights))


def _by_path(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}
