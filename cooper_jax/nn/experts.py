"""A mixture of experts in place of a layer's MLP.

Each device keeps its own experts, and sorts the tokens that chose them into blocks. One loop then visits only the
blocks that have tokens. So no token is dropped, none depends on another, and one costs only the experts that it uses.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from cooper_jax.nn.architecture import Architecture, Routing
from cooper_jax.nn.parts import ACTIVATIONS
from cooper_jax.nn.weights import Source, WeightSpec, param
from cooper_jax.parallel import Placement, cpu

SMALLEST_BLOCK, LARGEST_BLOCK = 8, 512  # Tokens.

Carried = TypeVar("Carried")


def route(logits: Float[Array, "... experts"], routing: Routing) -> tuple[Float[Array, "... k"], Int[Array, "... k"]]:
    """The weights of each token's experts, and which they are."""
    probs = jax.nn.softmax(logits)
    _, chosen = jax.lax.top_k(jax.lax.stop_gradient(probs), routing.per_token)
    shares = jnp.take_along_axis(probs, chosen, axis=-1)
    return shares / shares.sum(axis=-1, keepdims=True) if routing.normalised else shares, chosen


class Experts(nnx.Module):
    def __init__(self, source: Source, a: Architecture, routing: Routing) -> None:
        def kernel(name: str, *shape: int) -> nnx.Param:
            name = f"model.layers.N.mlp.experts.E.{name}.weight"
            return param(source, WeightSpec(name, (a.layers, routing.experts, *shape), (None, "experts", None, None)))

        self.routing, self.activation = routing, a.activation
        router = WeightSpec("model.layers.N.mlp.gate.weight", (a.layers, routing.experts, a.width), (None,) * 3)
        self.router = param(source, router)
        self.gate, self.up = kernel("gate_proj", a.mlp_width, a.width), kernel("up_proj", a.mlp_width, a.width)
        self.down = kernel("down_proj", a.width, a.mlp_width)

    def __call__(self, x: Float[Array, "rows length width"], placement: Placement) -> Float[Array, "rows length width"]:
        # Logits that were rounded to bfloat16 would often tie, and the sampler and the trainer would part more often.
        shares, chosen = route(placement.project(x, self.router[...], jnp.float32), self.routing)
        (by_expert,) = placement.sharding(("experts",), (self.routing.experts,)).spec or (None,)
        (by_row,) = placement.sharding(("batch_at_experts",), x.shape[:1]).spec or (None,)

        def on_device(kernels: tuple[Array, ...], numbers: Array, x: Array, shares: Array, chosen: Array) -> Array:
            tokens = x.reshape(-1, x.shape[-1])
            usual = pow(2, (chosen.size // self.routing.experts).bit_length())
            mlp = _Mlp(placement, self.activation, min(max(usual, SMALLEST_BLOCK), LARGEST_BLOCK))
            own = (chosen - numbers[0]).reshape(len(tokens), -1)
            return _mixed(mlp, kernels, tokens, shares.reshape(own.shape), own).reshape(1, *x.shape)

        specs = (PartitionSpec(by_expert),) * 2 + (PartitionSpec(by_row),) * 3
        parts = jax.shard_map(
            on_device, mesh=placement.mesh, in_specs=specs, out_specs=PartitionSpec(by_expert, by_row), check_vma=False
        )((self.gate[...], self.up[...], self.down[...]), jnp.arange(self.routing.experts), x, shares, chosen)
        return placement.constrain(parts.sum(axis=0), "batch").astype(x.dtype)


class _Mlp(NamedTuple):
    placement: Placement
    activation: str
    block: int

    def __call__(self, kernels: list[Array], x: Float[Array, "block width"], shares: Float[Array, " block"]) -> Array:
        gate, up, down = kernels
        project = functools.partial(self.placement.matmul, "ti,oi->to")
        hidden = ACTIVATIONS[self.activation](project(x, gate)) * project(x, up)
        return shares[:, None] * project(hidden, down, jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mixed(
    mlp: _Mlp,
    kernels: tuple[Array, ...],
    tokens: Float[Array, "tokens width"],
    shares: Float[Array, "tokens k"],
    chosen: Int[Array, "tokens k"],
) -> Float[Array, "tokens width"]:
    """The weighted outputs of these experts. A choice that is not one of them adds nothing."""

    def add(total: Array, inputs: tuple[Any, ...], expert: Array, rows: Array, places: Array) -> Array:
        return total.at[rows].add(mlp(*inputs), mode="drop")

    return _over_blocks(add, jnp.zeros(tokens.shape, jnp.float32), mlp, kernels, tokens, shares, chosen)


def _backward(mlp: _Mlp, kept: tuple[Any, ...], gradient: Array) -> tuple[Any, ...]:
    """Each block is computed again, so nothing is kept for each choice of an expert."""

    def add(totals: tuple[Any, ...], inputs: tuple[Any, ...], expert: Array, rows: Array, places: Array) -> Any:
        to_kernels, to_tokens, to_shares = jax.vjp(mlp.__call__, *inputs)[1](_rows(gradient, rows))
        return (
            tuple(total.at[expert].add(part) for total, part in zip(totals[0], to_kernels, strict=True)),
            totals[1].at[rows].add(to_tokens, mode="drop"),
            totals[2].at[places].add(to_shares, mode="drop"),
        )

    kernels, tokens, shares, _ = kept
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), (kernels, tokens, shares.ravel()))
    totals = _over_blocks(add, zeros, mlp, *kept)
    return *jax.tree.map(lambda total, x: total.reshape(x.shape).astype(x.dtype), totals, kept[:3]), None


_mixed.defvjp(lambda mlp, *inputs: (_mixed.fun(mlp, *inputs), inputs), _backward)


def _over_blocks(add: Callable[..., Carried], carried: Carried, mlp: _Mlp, *inputs: Any) -> Carried:
    """`add(carried, the MLP's inputs, its expert, the block's tokens, their places among all choices)`.

    The rest of a block that is partly filled lies past the end of both: it reads zeros, and what it writes is dropped.
    """
    kernels, tokens, shares, chosen = inputs
    count, choices = len(kernels[0]), chosen.ravel()
    choices = jnp.where((choices >= 0) & (choices < count), choices, count)
    order, sizes = jnp.argsort(choices), jnp.bincount(choices, length=count + 1)[:count]
    blocks = -(-sizes // mlp.block)
    starts, before = jnp.cumsum(sizes) - sizes, jnp.cumsum(blocks) - blocks

    def add_block(number: Array, carried: Carried) -> Carried:
        expert = jnp.sum(before <= number) - 1
        within = (number - before[expert]) * mlp.block + jnp.arange(mlp.block)
        places = jnp.where(within < sizes[expert], _rows(order, starts[expert] + within), choices.size)
        rows, own = places // chosen.shape[1], [cpu.slice_of(mlp.placement, stack, expert) for stack in kernels]
        return add(carried, (own, _rows(tokens, rows), _rows(shares.ravel(), places)), expert, rows, places)

    return jax.lax.fori_loop(0, blocks.sum(), add_block, carried)


def _rows(array: Array, rows: Array) -> Array:
    return array.at[rows].get(mode="fill", fill_value=0)
