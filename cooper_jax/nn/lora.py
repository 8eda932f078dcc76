"""LoRA: a frozen kernel W becomes W + (alpha / rank) B A, and only A and B are trained."""

import zlib
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from cooper_jax.errors import require
from cooper_jax.nn.weights import Weights, WeightSpec

DOWN, UP = ".lora_A", ".lora_B"  # After the name of the kernel that they adapt.


@dataclass(frozen=True)
class Lora:
    rank: int = 0  # 0 trains every weight.
    alpha: float = 32.0

    def __post_init__(self) -> None:
        require(self.rank >= 0, "Lora.rank must not be negative.")
        require(self.alpha > 0, "Lora.alpha must be positive.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.rank else 0.0


def is_adapter(name: str) -> bool:
    return name.endswith((DOWN, UP))


def initial_value(spec: WeightSpec) -> np.ndarray:
    """A is random and B is zero, so training starts from the base model. Every host draws the same."""
    if spec.initial == "zeros":
        return np.zeros(spec.shape, np.float32)
    bound = spec.shape[-1] ** -0.5
    return np.random.default_rng(zlib.crc32(spec.name.encode())).uniform(-bound, bound, spec.shape).astype(np.float32)


def merge(weights: Weights, lora: Lora) -> Weights:
    """The weights of a plain model that computes the same. Merged kernels are float32."""
    return {
        name: _merged(weight, weights[name + DOWN], weights[name + UP], lora.scale) if name + UP in weights else weight
        for name, weight in weights.items()
        if not is_adapter(name)
    }


def _merged(kernel: jax.Array, down: jax.Array, up: jax.Array, scale: float) -> jax.Array:
    return jax.jit(_add_product, static_argnums=3, out_shardings=kernel.sharding)(kernel, down, up, scale)


def _add_product(kernel: jax.Array, down: jax.Array, up: jax.Array, scale: float) -> jax.Array:
    return kernel.astype(jnp.float32) + scale * jnp.matmul(up, down, precision="highest")
