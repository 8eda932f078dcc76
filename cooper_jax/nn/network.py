"""One decoder for every family, with a vocabulary head, a scalar head, or both."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.attention import ATTENDED, Layout
from cooper_jax.nn.kernels import attention
from cooper_jax.nn.layers import Layer
from cooper_jax.nn.leading import SoftmaxSettings, leading_log_probs, of_written_tokens
from cooper_jax.nn.lora import Lora, kept_rank
from cooper_jax.nn.parts import RMSNorm
from cooper_jax.nn.rope import Rotation
from cooper_jax.nn.vision import Tower
from cooper_jax.nn.weights import Source, Weights, WeightSpec, param
from cooper_jax.parallel import Placement, cpu

EMBEDDING = "model.embed_tokens.weight"
VOCABULARY_HEAD = "lm_head.weight"
SCALAR_HEAD = "score.weight"

LOGITS_PER_CHUNK = 2**27  # 512 MiB in float32 on each accelerator, which keeps its matrix units busy.

# Without remat only attention and the products with weights are kept. The rest is far larger, and cheap to redo.
_COSTLY = jax.checkpoint_policies.save_from_both_policies(
    jax.checkpoint_policies.dots_with_no_batch_dims_saveable, jax.checkpoint_policies.save_only_these_names(ATTENDED)
)


@dataclass(frozen=True)
class Heads:
    vocabulary: bool = True
    scalar: bool = False


class Network(nnx.Module):
    """`token_count` is the tokenizer's size. Checkpoints pad the vocabulary beyond it, and those ids never occur."""

    def __init__(
        self,
        source: Source,
        architecture: Architecture,
        heads: Heads,
        token_count: int,
        placement: Placement,
        lora: Lora = Lora(),  # noqa: B008
        kept_rank: int = 0,
    ) -> None:
        self.architecture, self.heads, self.token_count, self.placement = architecture, heads, token_count, placement
        self.lora = lora
        width, table = architecture.width, (architecture.vocab_size, architecture.width)
        self.embedding = param(source, WeightSpec(EMBEDDING, table, ("vocab", "embed")))
        self.layers = Layer(source, architecture, lora, kept_rank)
        self.norm = RMSNorm(source, "model.norm", (width,), architecture)
        untied = heads.vocabulary and not architecture.tied_embeddings
        self.unembedding = param(source, WeightSpec(VOCABULARY_HEAD, table, ("vocab", "embed"))) if untied else None
        scalar = WeightSpec(SCALAR_HEAD, (1, width), (None, None), "zeros")
        self.scalar_head = param(source, scalar) if heads.scalar else None
        self.tower = Tower(source, architecture.vision, width) if architecture.vision else None
        self.placeholder = architecture.vision and architecture.vision.placeholder

    def rebuilt(self, weights: Weights, placement: Placement, lora: Lora) -> "Network":
        sizes = self.architecture, self.heads, self.token_count
        return Network(lambda spec: weights[spec.name], *sizes, placement, lora, kept_rank(weights))

    def embed(
        self, tokens: Int[Array, "rows length"], images: Array | None = None
    ) -> Float[Array, "rows length width"]:
        """A negative token is part of an image, and takes its vector from `images`."""
        placement, scale = self.placement, self.architecture.embedding_scale
        table = cpu.as_bits(placement, self.embedding[...])
        ids = tokens if images is None else jnp.maximum(tokens, 0)
        vectors = cpu.from_bits(table[placement.constrain(ids, "batch_at_vocab")]).astype(placement.dtype)
        vectors = placement.constrain(placement.constrain(vectors, "batch_at_vocab"), "batch")
        vectors = vectors if scale == 1 else vectors * scale
        return vectors if images is None else jnp.where(tokens[..., None] < 0, images.astype(vectors.dtype), vectors)

    def __call__(self, layout: Layout) -> Float[Array, "rows length width"]:
        kinds, length = self.architecture.kinds, layout.tokens.shape[1]
        ropes, rope_of = _distinct([kind.rope for kind in kinds])
        windows, window_of = _distinct([kind.window if kind.window < length else 0 for kind in kinds])
        rotations = [Rotation.at(layout.positions, rope) for rope in ropes]
        attentions = [partial(attention, layout=layout, placement=self.placement, window_size=n) for n in windows]
        layers, whole = cpu.scanned(self.placement, self.layers)

        def apply(x: Array, own: tuple[Layer, Any, Any]) -> tuple[Array, None]:
            layer, rope, window = own

            def attend(*heads: Array) -> tuple[Array, None]:
                return attentions[0](*heads) if window is None else jax.lax.switch(window, attentions, *heads), None

            rotation = rotations[0] if rope is None else jax.tree.map(partial(jax.lax.select_n, rope), *rotations)
            return whole(layer)(x, rotation, attend, self.placement)

        shallow = self.architecture.layers <= 4  # Unrolling saves copies, but more layers would compile too slowly.
        kept = None if self.placement.remat else _COSTLY
        step = jax.checkpoint(apply, prevent_cse=False, policy=kept) if self.placement.remat or not shallow else apply
        embedded = self.embed(layout.tokens, self._images(layout))
        return self.norm(jax.lax.scan(step, embedded, (layers, rope_of, window_of), unroll=shallow)[0])

    def _images(self, layout: Layout) -> Array | None:
        if layout.pixels is None or self.tower is None:
            return layout.images
        vectors = self.tower(layout.pixels.reshape(-1, *layout.pixels.shape[2:]), self.placement)
        by_row = vectors.reshape(len(layout.tokens), -1, vectors.shape[-1])
        return jax.vmap(lambda row, places: row[places])(by_row, jnp.maximum(~layout.tokens, 0))

    def scalars(self, hidden: Float[Array, "... width"]) -> Float[Array, "..."]:
        assert self.scalar_head is not None, "This network has no scalar head."
        return jnp.sum(hidden.astype(jnp.float32) * self.scalar_head[...][0], axis=-1)

    @property
    def table(self) -> Float[Array, "vocab width"]:
        return (self.embedding if self.unembedding is None else self.unembedding)[...]

    def logits(self, hidden: Float[Array, "rows length width"]) -> Float[Array, "rows length vocab"]:
        logits = self.placement.project(self.placement.constrain(hidden, "batch_at_vocab"), self.table, jnp.float32)
        logits = of_written_tokens(logits, self.token_count, self.placeholder)
        return self.placement.constrain(logits, "batch_at_vocab", None, "vocab")

    def log_probs(
        self,
        hidden: Float[Array, "rows length width"],
        targets: Int[Array, "rows length"],
        wanted: Bool[Array, "rows length"],
        temperature: float = 1.0,
    ) -> Float[Array, "rows length"]:
        """log p(target | hidden) where `wanted`, and 0 elsewhere.

        Logits are the largest array of a step, so they exist for one chunk of positions at a time, in the backward
        pass too, unless one CPU has room for the row's. The wanted positions move to the front, so that prompt and
        padding can be skipped.
        """
        rows, length = targets.shape

        def of_chunk(hidden: Array, targets: Array) -> Array:
            logits = self.logits(hidden) / temperature
            is_target = jnp.arange(logits.shape[-1]) == targets[..., None]  # Unlike a gather, this shards by vocab.
            return jnp.sum(jnp.where(is_target, logits, 0.0), axis=-1) - jax.nn.logsumexp(logits, axis=-1)

        size = logit_chunk(rows, length, self.architecture.vocab_size, self.placement)
        if size == length:
            return jnp.where(wanted, of_chunk(hidden, targets), 0.0)

        # A stable sort by counting, which compiles seconds faster than argsort.
        seen = jnp.cumsum(wanted, axis=1)
        place = jnp.where(wanted, seen - 1, seen[:, -1:] + jnp.arange(length) - seen)
        order = jax.vmap(lambda place: jnp.zeros_like(place).at[place].set(jnp.arange(length), unique_indices=True))(
            place
        )

        if cpu.keeps_logits(self.placement, rows, length * self.architecture.vocab_size):
            softmax = SoftmaxSettings(self.placement, self.token_count, self.placeholder, temperature)
            leading = leading_log_probs(softmax, hidden[0, order[0]], self.table, targets[0, order[0]], seen[0, -1])
            return jnp.where(wanted, leading[place], 0.0)

        def chunks(array: Array) -> Array:
            ordered = jax.vmap(lambda row, index: row[index])(array, order)
            return ordered.reshape(rows, -1, size, *array.shape[2:]).swapaxes(0, 1)

        def unless_empty(chunk: tuple[Array, Array, Array]) -> Array:
            hidden, targets, wanted = chunk
            return jax.lax.cond(wanted.any(), of_chunk, lambda *_: jnp.zeros((rows, size)), hidden, targets)

        pieces = chunks(hidden), chunks(targets), chunks(wanted)
        if length <= 2 * size and not self.placement.remat:  # Keeping two chunks is cheaper than redoing them.
            ordered = jnp.stack([unless_empty(piece) for piece in zip(*pieces, strict=True)])
        else:
            ordered = jax.lax.map(jax.checkpoint(unless_empty), pieces)
        restored = jnp.take_along_axis(ordered.swapaxes(0, 1).reshape(rows, length), place, axis=1)
        return jnp.where(wanted, restored, 0.0)


def _distinct(of_layers: list[Any]) -> tuple[list[Any], np.ndarray | None]:
    """The distinct values and, if there are several, which of them each layer has."""
    values = list(dict.fromkeys(of_layers))
    return values, np.array(list(map(values.index, of_layers)), np.int32) if len(values) > 1 else None


def logit_chunk(rows: int, length: int, vocab_size: int, placement: Placement) -> int:
    """The number of positions of each row that have logits at once. It divides the length."""
    logits = cpu.LOGITS_PER_CHUNK if placement.platform == "cpu" else LOGITS_PER_CHUNK
    limit = max(logits // (max(rows // placement.batch_shards, 1) * vocab_size), 1)
    return max(size for size in range(1, min(limit, length) + 1) if length % size == 0)
