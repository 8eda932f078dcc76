"""One decoder layer. Its weights are stacked over all layers, so that compile time does not grow with depth."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.experts import Experts
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.parts import ACTIVATIONS, Linear, RMSNorm
from cooper_jax.nn.rope import Rotation
from cooper_jax.nn.weights import Source
from cooper_jax.parallel import Placement
from cooper_jax.parallel.rules import Axes

Extra = TypeVar("Extra")

# Their names in a checkpoint: before attention, after it, before the MLP and after it.
_NORMS = {
    "before": ("input", "", "post_attention", ""),
    "after": ("", "post_attention", "", "post_feedforward"),
    "around": ("input", "post_attention", "pre_feedforward", "post_feedforward"),
}


class Projections(nnx.Module):
    """Several of one input, by a kernel each, or by one that holds them all."""

    def __init__(self, linear: Callable[[str, int], Linear], widths: dict[str, int], fused_as: str) -> None:
        self.widths = tuple(widths.values())
        kernels = {fused_as: sum(self.widths)} if fused_as else widths
        self.linears = nnx.List([linear(name, width) for name, width in kernels.items()])

    def __call__(self, x: Float[Array, "... in"], placement: Placement) -> list[Array]:
        outputs = [linear(x, placement) for linear in self.linears]
        cuts = [sum(self.widths[:count]) for count in range(1, len(self.widths))]
        return outputs if len(outputs) == len(self.widths) else jnp.split(outputs[0], cuts, axis=-1)


class Mlp(nnx.Module):
    def __init__(self, linear: Callable[..., Linear], a: Architecture) -> None:
        self.activation = a.activation
        self.inputs = Projections(
            lambda name, out: linear(f"mlp.{name}", out, a.width, ("mlp", "embed"), a.mlp_bias),
            {"gate_proj": a.mlp_width, "up_proj": a.mlp_width},
            "gate_up_proj" * a.fused,
        )
        self.down = linear("mlp.down_proj", a.width, a.mlp_width, ("embed", "mlp"), a.mlp_bias)

    def __call__(self, x: Float[Array, "rows length width"], placement: Placement) -> Float[Array, "rows length width"]:
        gate, up = self.inputs(x, placement)
        return self.down(placement.constrain(ACTIVATIONS[self.activation](gate) * up, "batch", None, "mlp"), placement)


class Layer(nnx.Module):
    def __init__(self, source: Source, architecture: Architecture, lora: Lora, kept_rank: int) -> None:
        a = architecture
        query_width, kv_width = a.heads * a.head_width, a.kv_heads * a.head_width

        def linear(name: str, out: int, into: int, axes: Axes, bias: bool) -> Linear:
            return Linear(source, f"model.layers.N.{name}", (a.layers, out, into), axes, bias, lora, kept_rank)

        def norm(name: str, width: int) -> RMSNorm:
            return RMSNorm(source, f"model.layers.N.{name}", (a.layers, width), a)

        self.head_width, self.query_scale = a.head_width, a.query_scale
        self.inputs = Projections(
            lambda name, out: linear(f"self_attn.{name}", out, a.width, ("heads", "embed"), a.qkv_bias),
            {"q_proj": query_width, "k_proj": kv_width, "v_proj": kv_width},
            "qkv_proj" * a.fused,
        )
        self.output = linear("self_attn.o_proj", a.width, query_width, ("embed", "heads"), a.output_bias)
        normed = (query_width, kv_width) if a.qk_norm == "whole" else (a.head_width, a.head_width)
        self.query_norm = norm("self_attn.q_norm", normed[0]) if a.qk_norm else None
        self.key_norm = norm("self_attn.k_norm", normed[1]) if a.qk_norm else None
        self.mlp = Experts(source, a, a.routing) if a.routing else Mlp(linear, a)
        self.before_attention, self.after_attention, self.before_mlp, self.after_mlp = (
            norm(f"{name}_layernorm", a.width) if name else None for name in _NORMS[a.norms]
        )

    def __call__(
        self,
        x: Float[Array, "rows length width"],
        rotation: Rotation,
        attend: Callable[[Array, Array, Array], tuple[Array, Extra]],
        placement: Placement,
    ) -> tuple[Float[Array, "rows length width"], Extra]:
        """Apply one slice of the stack. `attend(queries, keys, values)` is all that training and decoding vary."""
        queries, keys, values = (
            placement.constrain(each.reshape(*x.shape[:2], -1, self.head_width), "batch", None, "heads")
            for each in self.inputs(_normed(x, self.before_attention), placement)
        )
        queries, keys = _normed(queries, self.query_norm), _normed(keys, self.key_norm)
        queries = queries if self.query_scale == 1 else queries * self.query_scale
        attended, extra = attend(rotation.apply(queries), rotation.apply(keys), values)
        attended = placement.constrain(attended.reshape(*x.shape[:2], -1), "batch", None, "heads")
        x = placement.constrain(x + _normed(self.output(attended, placement), self.after_attention), "batch")
        added = _normed(self.mlp(_normed(x, self.before_mlp), placement), self.after_mlp)
        return placement.constrain(x + added, "batch"), extra


def _normed(x: Array, norm: RMSNorm | None) -> Array:
    """A norm that is wider than a head spans all of them."""
    if norm is None:
        return x
    return norm(x if x.shape[-1] == norm.scale.shape[-1] else x.reshape(*x.shape[:2], -1)).reshape(x.shape)
