"""The decoder's sizes and switches. `families/` reads them from a Hugging Face `config.json`."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from cooper_jax.nn.rope import Rope


class LayerKind(NamedTuple):
    """All that may differ from one layer to the next."""

    rope: Rope
    window: int = 0  # A token sees this many, counting itself. 0 is all before it.


class Routing(NamedTuple):
    """Of a mixture of experts, each of which is an MLP."""

    experts: int
    per_token: int
    normalised: bool  # The weights of a token's experts are scaled to add up to 1.


class Vision(NamedTuple):
    """A transformer over the patches of a square tile. Each `merged` x `merged` of them become one token."""

    tile: int  # Pixels along a side.
    patch: int
    merged: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    norm_epsilon: float
    placeholder: int  # The token that stands for a part of an image in text.

    @property
    def patches(self) -> int:
        return (self.tile // self.patch) ** 2

    @property
    def tokens(self) -> int:
        return self.patches // self.merged**2


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    norm_epsilon: float
    pattern: tuple[LayerKind, ...]  # Repeated over the layers.
    # With LongRoPE, the length past which it changes its frequencies: that would spoil the keys in the cache.
    max_positions: int
    tied_embeddings: bool
    activation: Literal["silu", "gelu"] = "silu"
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: Literal["", "head", "whole"] = ""  # Queries and keys are normalised head by head, or all heads at once.
    norms: Literal["before", "after", "around"] = "before"  # Where they stand to the attention and to the MLP.
    norm_offset: float = 0.0  # Added to every norm's scale.
    embedding_scale: float = 1.0
    query_scale: float = 1.0  # Beside the usual 1 / sqrt(head_width).
    fused: bool = False  # One kernel makes queries, keys and values, and one the MLP's two inputs.
    routing: Routing | None = None
    vision: Vision | None = None

    @property
    def kinds(self) -> list[LayerKind]:
        """Of each layer."""
        return [self.pattern[layer % len(self.pattern)] for layer in range(self.layers)]

    @property
    def parameters(self) -> int:
        """The number of the decoder's weights, leaving out norms, biases and routers."""
        return self.layers * self.layer_parameters + self.width * self.vocab_size * (1 if self.tied_embeddings else 2)

    @property
    def layer_parameters(self) -> int:
        return self.with_mlps(self.routing.experts if self.routing else 1)

    @property
    def used_layer_parameters(self) -> int:
        """Those that one token is multiplied by."""
        return self.with_mlps(self.routing.per_token if self.routing else 1)

    def with_mlps(self, count: float) -> int:
        """The weights of a layer's attention, and of this many MLPs."""
        return int(self.width * (2 * (self.heads + self.kv_heads) * self.head_width + 3 * count * self.mlp_width))
