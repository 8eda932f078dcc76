"""SmolVLM's vision tower: a square tile of an image becomes a few vectors that stand in the place of tokens."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cooper_jax.nn.architecture import Vision
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.parts import ACTIVATIONS, Linear
from cooper_jax.nn.weights import Source, WeightSpec, param
from cooper_jax.parallel import Placement, cpu
from cooper_jax.parallel.rules import Axes

_ENCODER, _CONNECTOR = "model.vision_model.", "model.connector."


def is_in_tower(name: str) -> bool:
    return name.startswith((_ENCODER, _CONNECTOR))


class LayerNorm(nnx.Module):
    def __init__(self, source: Source, name: str, shape: tuple[int, ...], epsilon: float) -> None:
        self.scale = param(source, WeightSpec(f"{name}.weight", shape, (None,) * len(shape), "ones"))
        self.bias = param(source, WeightSpec(f"{name}.bias", shape, (None,) * len(shape), "zeros"))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        exact = x.astype(jnp.float32)
        normalised = jax.nn.standardize(exact, variance=exact.var(axis=-1, keepdims=True), epsilon=self.epsilon)
        return (normalised * self.scale[...] + self.bias[...]).astype(x.dtype)


class Block(nnx.Module):
    def __init__(self, source: Source, v: Vision) -> None:
        name, self.heads = f"{_ENCODER}encoder.layers.N.", v.heads

        def linear(own: str, out: int, into: int, axes: Axes) -> Linear:
            return Linear(source, name + own, (v.layers, out, into), axes, True, Lora(), 0)

        self.attention_norm, self.mlp_norm = (
            LayerNorm(source, f"{name}layer_norm{n}", (v.layers, v.width), v.norm_epsilon) for n in (1, 2)
        )
        self.query, self.key, self.value = (
            linear(f"self_attn.{letter}_proj", v.width, v.width, ("heads", "embed")) for letter in "qkv"
        )
        self.output = linear("self_attn.out_proj", v.width, v.width, ("embed", "heads"))
        self.up = linear("mlp.fc1", v.mlp_width, v.width, ("mlp", "embed"))
        self.down = linear("mlp.fc2", v.width, v.mlp_width, ("embed", "mlp"))

    def __call__(self, x: Float[Array, "tiles patches width"], placement: Placement) -> Array:
        normed = self.attention_norm(x)
        queries, keys, values = (
            each(normed, placement).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)
            for each in (self.query, self.key, self.value)
        )
        scores = placement.matmul("thqd,thkd->thqk", queries, keys, jnp.float32) * queries.shape[-1] ** -0.5
        attended = placement.matmul("thqk,thkd->thqd", jax.nn.softmax(scores), values)
        x = x + self.output(attended.swapaxes(1, 2).reshape(x.shape), placement)
        hidden = ACTIVATIONS["gelu"](self.up(self.mlp_norm(x), placement))
        return placement.constrain(x + self.down(hidden, placement), "batch")


class Tower(nnx.Module):
    def __init__(self, source: Source, v: Vision, decoder_width: int) -> None:
        def weight(name: str, *shape: int) -> nnx.Param:
            return param(source, WeightSpec(name, shape, (None,) * len(shape)))

        self.sizes = v
        self.patch_kernel = weight(f"{_ENCODER}embeddings.patch_embedding.weight", v.width, 3, v.patch, v.patch)
        self.patch_bias = weight(f"{_ENCODER}embeddings.patch_embedding.bias", v.width)
        self.positions = weight(f"{_ENCODER}embeddings.position_embedding.weight", v.patches, v.width)
        self.blocks = Block(source, v)
        self.norm = LayerNorm(source, f"{_ENCODER}post_layernorm", (v.width,), v.norm_epsilon)
        self.connector = weight(f"{_CONNECTOR}modality_projection.proj.weight", decoder_width, v.width * v.merged**2)

    def __call__(self, pixels: Float[Array, "tiles 3 side side"], placement: Placement) -> Array:
        """[tiles, tokens, the decoder's width]."""
        v, count = self.sizes, len(pixels)
        side = v.tile // v.patch
        cut = pixels[:, :, : side * v.patch, : side * v.patch].reshape(count, 3, side, v.patch, side, v.patch)
        patches = cut.transpose(0, 2, 4, 1, 3, 5).reshape(count, v.patches, -1)
        x = placement.project(patches, self.patch_kernel[...].reshape(v.width, -1), jnp.float32)
        x = placement.constrain((x + self.patch_bias[...] + self.positions[...]).astype(placement.dtype), "batch")

        blocks, whole = cpu.scanned(placement, self.blocks)
        step = jax.checkpoint(lambda x, block: (whole(block)(x, placement), None), prevent_cse=False)
        x = self.norm(jax.lax.scan(step, x, blocks)[0])
        squares = x.reshape(count, side // v.merged, v.merged, side // v.merged, -1).swapaxes(2, 3)
        return placement.project(squares.reshape(count, v.tokens, -1), self.connector[...])
