"""Projections and norms, with their weights stacked over all layers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.lora import DOWN, KEPT_DOWN, KEPT_UP, UP, Lora
from cooper_jax.nn.weights import Source, WeightSpec, param
from cooper_jax.parallel import Placement
from cooper_jax.parallel.rules import Axes

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"silu": jax.nn.silu, "gelu": jax.nn.gelu}  # GELU in its tanh form.


class Adapter(nnx.Module):
    """A low-rank addition to a kernel. Decoding keeps it apart too: in bfloat16, a small change would round away."""

    def __init__(self, source: Source, kernel: WeightSpec, suffixes: tuple[str, str], rank: int, scale: float) -> None:
        (layers, out, into), (_, out_axis, in_axis) = kernel.shape, kernel.axes
        down, up = (kernel.name + suffix for suffix in suffixes)
        self.down = param(source, WeightSpec(down, (layers, rank, into), (None, None, in_axis)))
        self.up = param(source, WeightSpec(up, (layers, out, rank), (None, out_axis, None), "zeros"))
        self.axes, self.scale = (out_axis, in_axis), scale

    def __call__(self, x: Float[Array, "... in"], placement: Placement) -> Float[Array, "... out"]:
        down = placement.gathered(self.down[...], None, self.axes[1])
        up = placement.gathered(self.up[...], self.axes[0], None)
        return placement.project(placement.project(x, down) * self.scale, up)


class Linear(nnx.Module):
    """The kernel is [layers, out, in], as checkpoints store it."""

    def __init__(
        self, source: Source, name: str, shape: tuple[int, int, int], axes: Axes, bias: bool, lora: Lora, kept_rank: int
    ) -> None:
        kernel = WeightSpec(f"{name}.weight", shape, (None, *axes))
        self.kernel, self.axes = param(source, kernel), axes
        self.bias = param(source, WeightSpec(f"{name}.bias", shape[:2], (None, axes[0]), "zeros")) if bias else None
        self.kept = Adapter(source, kernel, (KEPT_DOWN, KEPT_UP), kept_rank, 1.0) if kept_rank else None
        self.lora = Adapter(source, kernel, (DOWN, UP), lora.rank, lora.scale) if lora.rank else None

    def __call__(self, x: Float[Array, "... in"], placement: Placement) -> Float[Array, "... out"]:
        y = placement.project(x, placement.gathered(self.kernel[...], *self.axes))
        for adapter in (self.kept, self.lora):
            y = y if adapter is None else y + adapter(x, placement)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)


class RMSNorm(nnx.Module):
    def __init__(self, source: Source, name: str, shape: tuple[int, ...], architecture: Architecture) -> None:
        self.epsilon, self.offset = architecture.norm_epsilon, architecture.norm_offset
        spec = WeightSpec(f"{name}.weight", shape, (None,) * len(shape), "zeros" if self.offset else "ones")
        self.scale = param(source, spec)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        exact = x.squeeze().astype(jnp.float32)  # With an axis of 1, a CPU sums the gradients 20 times more slowly.
        normalised = exact * jax.lax.rsqrt(jnp.mean(exact * exact, axis=-1, keepdims=True) + self.epsilon)
        scale = self.scale[...].astype(x.dtype)
        scale = scale.astype(jnp.float32) + self.offset if self.offset else scale
        return (normalised * scale).astype(x.dtype).reshape(x.shape)
