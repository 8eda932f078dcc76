"""Log-probs of a row's leading positions, for one CPU, where the logits of a whole row are small enough to keep.

How many positions are wanted is known only when the program runs, so it holds a branch for each of a few sizes.
The derivative is written out, since JAX's own would fill the residuals of every branch not taken with zeros.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cooper_jax.nn.attention import MASKED
from cooper_jax.parallel import Placement

BRANCHES = 6


class SoftmaxSettings(NamedTuple):
    placement: Placement
    token_count: int
    placeholder: int | None
    temperature: float


def of_written_tokens(logits: Float[Array, "... vocab"], token_count: int, placeholder: int | None) -> Array:
    """Without the ids that pad the vocabulary, or the one that stands for an image."""
    ids = jnp.arange(logits.shape[-1])
    logits = logits if placeholder is None else jnp.where(ids == placeholder, MASKED, logits)
    return jnp.where(ids < token_count, logits, MASKED) if token_count < len(ids) else logits


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def leading_log_probs(
    softmax: SoftmaxSettings,
    hidden: Float[Array, "length width"],
    table: Float[Array, "vocab width"],
    targets: Int[Array, " length"],
    count: Int[Array, ""],
) -> Float[Array, " length"]:
    """log p(target | hidden) at the first `count` positions. The caller must ignore the rest."""
    return _forward(softmax, hidden, table, targets, count)[0]


def _forward(softmax: SoftmaxSettings, hidden: Array, table: Array, targets: Array, count: Array) -> tuple[Array, Any]:
    def of_first(size: int) -> tuple[Array, Array]:
        ids = jnp.arange(len(table))
        logits = softmax.placement.matmul("ti,vi->tv", hidden[:size], table, jnp.float32) / softmax.temperature
        logits = of_written_tokens(logits, softmax.token_count, softmax.placeholder)
        log_total = jax.nn.logsumexp(logits, axis=1, keepdims=True)
        log_probs = jnp.take_along_axis(logits, targets[:size, None], axis=1) - log_total
        slopes = (ids == targets[:size, None]) - jnp.exp(logits - log_total)
        return _padded(log_probs, len(hidden))[:, 0], _padded(slopes.astype(softmax.placement.dtype), len(hidden))

    log_probs, slopes = _covering(count, len(hidden), of_first)
    return log_probs, (hidden, table, slopes, count)


def _backward(softmax: SoftmaxSettings, kept: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    hidden, table, slopes, count = kept
    matmul = functools.partial(softmax.placement.matmul, dtype=jnp.float32)

    def of_first(size: int) -> tuple[Array, Array]:
        scale = gradient[:size, None] / softmax.temperature
        to_hidden = scale * matmul("tv,vi->ti", slopes[:size], table)
        # The fast product needs one operand transposed. The barriers keep XLA from undoing that, or from
        # transposing the slopes instead.
        flipped = jax.lax.optimization_barrier((scale * hidden[:size]).T[None])[0]
        to_table = jax.lax.optimization_barrier(matmul("it,tv->iv", flipped, slopes[:size])).T
        return _padded(to_hidden.astype(hidden.dtype), len(hidden)), to_table.astype(table.dtype)

    return *_covering(count, len(hidden), of_first), None, None


leading_log_probs.defvjp(_forward, _backward)


def _covering(count: Array, length: int, of_first: Callable[[int], tuple[Array, Array]]) -> tuple[Array, Array]:
    """`of_first(size)`, for the least of a few sizes that is at least `count`."""
    step = -(-length // BRANCHES)
    branches = [functools.partial(of_first, min(size, length)) for size in range(step, length + step, step)]
    return jax.lax.switch((count - 1) // step, branches)


def _padded(array: Array, length: int) -> Array:
    return jnp.pad(array, ((0, length - len(array)), (0, 0)))
