"""One decoder layer. Its weights are stacked over all layers, so that compile time does not grow with depth."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.attention import Rotation
from cooper_jax.nn.lora import DOWN, UP, Lora
from cooper_jax.nn.weights import Source, WeightSpec, param
from cooper_jax.parallel import Placement
from cooper_jax.parallel.rules import Axes

Extra = TypeVar("Extra")


class Linear(nnx.Module):
    """The kernel is [layers, out, in], as checkpoints store it."""

    def __init__(
        self, source: Source, name: str, shape: tuple[int, int, int], axes: Axes, bias: bool, lora: Lora
    ) -> None:
        self.kernel = param(source, WeightSpec(f"{name}.weight", shape, (None, *axes)))
        self.bias = param(source, WeightSpec(f"{name}.bias", shape[:2], (None, axes[0]), "zeros")) if bias else None
        layers, out, into = shape
        down = WeightSpec(f"{name}.weight{DOWN}", (layers, lora.rank, into), (None, None, axes[1]))
        up = WeightSpec(f"{name}.weight{UP}", (layers, out, lora.rank), (None, axes[0], None), "zeros")
        self.lora_down = param(source, down) if lora.rank else None
        self.lora_up = param(source, up) if lora.rank else None
        self.axes, self.lora_scale = axes, lora.scale

    def __call__(self, x: Float[Array, "... in"], placement: Placement) -> Float[Array, "... out"]:
        y = placement.project(x, placement.gathered(self.kernel[...], *self.axes))
        if self.lora_down is not None and self.lora_up is not None:
            # Decoding keeps them apart too: merged into a bfloat16 kernel, most of a small change would round away.
            down = placement.gathered(self.lora_down[...], None, self.axes[1])
            up = placement.gathered(self.lora_up[...], self.axes[0], None)
            y += placement.project(placement.project(x, down) * self.lora_scale, up)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)


class RMSNorm(nnx.Module):
    def __init__(self, source: Source, name: str, shape: tuple[int, ...], epsilon: float) -> None:
        self.scale = param(source, WeightSpec(f"{name}.weight", shape, (None,) * len(shape), "ones"))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        exact = x.astype(jnp.float32)
        normalised = exact * jax.lax.rsqrt(jnp.mean(exact * exact, axis=-1, keepdims=True) + self.epsilon)
        return (normalised * self.scale[...].astype(x.dtype)).astype(x.dtype)


class Layer(nnx.Module):
    def __init__(self, source: Source, architecture: Architecture, lora: Lora) -> None:
        a = architecture
        query_width, kv_width = a.heads * a.head_width, a.kv_heads * a.head_width

        def linear(name: str, out: int, into: int, axes: Axes, bias: bool) -> Linear:
            return Linear(source, f"model.layers.N.{name}", (a.layers, out, into), axes, bias, lora)

        def norm(name: str, width: int) -> RMSNorm:
            return RMSNorm(source, f"model.layers.N.{name}", (a.layers, width), a.norm_epsilon)

        self.head_width = a.head_width
        self.attention_norm = norm("input_layernorm", a.width)
        self.query = linear("self_attn.q_proj", query_width, a.width, ("heads", "embed"), a.qkv_bias)
        self.key = linear("self_attn.k_proj", kv_width, a.width, ("heads", "embed"), a.qkv_bias)
        self.value = linear("self_attn.v_proj", kv_width, a.width, ("heads", "embed"), a.qkv_bias)
        self.output = linear("self_attn.o_proj", a.width, query_width, ("embed", "heads"), a.output_bias)
        self.query_norm = norm("self_attn.q_norm", a.head_width) if a.qk_norm else None
        self.key_norm = norm("self_attn.k_norm", a.head_width) if a.qk_norm else None
        self.mlp_norm = norm("post_attention_layernorm", a.width)
        self.gate = linear("mlp.gate_proj", a.mlp_width, a.width, ("mlp", "embed"), a.mlp_bias)
        self.up = linear("mlp.up_proj", a.mlp_width, a.width, ("mlp", "embed"), a.mlp_bias)
        self.down = linear("mlp.down_proj", a.width, a.mlp_width, ("embed", "mlp"), a.mlp_bias)

    def __call__(
        self,
        x: Float[Array, "rows length width"],
        rotation: Rotation,
        attend: Callable[[Array, Array, Array], tuple[Array, Extra]],
        placement: Placement,
    ) -> tuple[Float[Array, "rows length width"], Extra]:
        """Apply one slice of the stack. `attend(queries, keys, values)` is all that training and decoding vary."""
        normed = self.attention_norm(x)

        def heads(projection: Linear) -> Array:
            split = projection(normed, placement).reshape(*x.shape[:2], -1, self.head_width)
            return placement.constrain(split, "batch", None, "heads")

        queries, keys, values = heads(self.query), heads(self.key), heads(self.value)
        if self.query_norm is not None and self.key_norm is not None:
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        attended, extra = attend(rotation.apply(queries), rotation.apply(keys), values)
        x = placement.constrain(x + self.output(attended.reshape(*x.shape[:2], -1), placement), "batch")

        normed = self.mlp_norm(x)
        hidden = jax.nn.silu(self.gate(normed, placement)) * self.up(normed, placement)
        hidden = placement.constrain(hidden, "batch", None, "mlp")
        return placement.constrain(x + self.down(hidden, placement), "batch"), extra
