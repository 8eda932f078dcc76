"""Where a CPU is treated otherwise than an accelerator."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from cooper_jax.allocator import release_spare_memory

if TYPE_CHECKING:
    from cooper_jax.parallel.placement import Placement

LOGITS_PER_CHUNK = 2**24  # 64 MiB in float32, for the caches.
DECODING = {"rows": 64, "narrowest": 8, "page": 16, "prefill_tokens": 128}
CACHE_BLOCK = 32, 2**19  # Keys that attention gathers at once: tokens of one sequence, and bytes in all.
ATTENTION_TILE = 128
LARGE_STACK = 2**24
ACTIVATION_BYTES = 2**32  # A pass that would keep more recomputes its layers.
PROCESS_BYTES = 2**30  # Python, the libraries and the compiler share the memory with the arrays.


def machine_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def defaults(parameters: int, row_length: int) -> dict[str, Any]:
    """The automatic choices of `Hardware`, for a policy of this size. `row_length` is 0 unless it was chosen."""
    # A longer row repeats fewer prompts and has less padding, but more attention, which rules a tiny model's time.
    row_length = row_length or (768 if parameters >= 10**8 else 512)
    return {
        "row_length": row_length,
        "rows_per_shard": max(512 // row_length, 1),
        "background_saves": False,  # The copy would take the memory, and the writing the cores, that the step needs.
    }


def cache_tokens(rows: int, new_tokens: int, context: int, token_bytes: int, weight_bytes: int) -> int:
    """The size of the sampler's pool. Clearing memory takes time here, so it is no larger than is usually needed."""
    return min(max(rows * (new_tokens + 64), 4 * context), max(weight_bytes, 2**30) // token_bytes)


def make_room(placement: "Placement") -> None:
    """Before a phase with other needs. A CPU's arrays come from the process's own heap."""
    if placement.platform == "cpu":
        release_spare_memory()


def computed_once(placement: "Placement", arrays: Any, positions: jax.Array) -> Any:
    """A CPU's compiler looks through `optimization_barrier`, and would compute `arrays` again inside each use.

    It cannot look through a branch, and does not know that positions are never negative.
    """
    if placement.platform != "cpu":
        return arrays
    return jax.lax.cond(positions.min() >= 0, lambda: arrays, lambda: jax.tree.map(jnp.zeros_like, arrays))


def as_bits(placement: "Placement", weights: Any) -> Any:
    """To take part of a bfloat16 array, a CPU's compiler first copies all of it in float32. Integers it leaves alone.

    Such weights are frozen, so they need no gradient.
    """
    return _recast(weights, jnp.bfloat16, jnp.uint16) if placement.platform == "cpu" else weights


def from_bits(weights: Any) -> Any:
    return _recast(weights, jnp.uint16, jnp.bfloat16)


def _recast(arrays: Any, old: Any, new: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.bitcast_convert_type(x, new) if x.dtype == old else x, arrays)


def scanned(placement: "Placement", stacks: Any) -> tuple[Any, Callable[[Any], Any]]:
    """What to scan over, and how to make one slice of that into the slice of `stacks`.

    Even as bits a bfloat16 stack would be copied, before the loop. Inside a branch, only the slice is.
    """

    def is_indexed(stack: jax.Array) -> bool:
        return placement.platform == "cpu" and stack.dtype == jnp.bfloat16

    def whole(piece: Any) -> Any:
        return jax.tree.map(lambda stack, own: _taken(stack, own) if is_indexed(stack) else own, stacks, piece)

    return jax.tree.map(lambda stack: jnp.arange(len(stack)) if is_indexed(stack) else stack, stacks), whole


def slice_of(placement: "Placement", stack: jax.Array, index: jax.Array) -> jax.Array:
    """`stack[index]`, inside a loop."""
    if placement.platform == "cpu" and stack.dtype == jnp.bfloat16:
        return _taken(stack, index)
    return jax.lax.dynamic_index_in_dim(stack, index, keepdims=False)


def _taken(stack: jax.Array, index: jax.Array) -> jax.Array:
    def take() -> jax.Array:
        bits = _recast(stack, jnp.bfloat16, jnp.uint16)
        return from_bits(jax.lax.dynamic_index_in_dim(bits, index, keepdims=False))

    return jax.lax.cond(index >= 0, take, lambda: jnp.zeros(stack.shape[1:], stack.dtype))


def by_layer(total: Callable[[jax.Array], Any], array: jax.Array) -> Any:
    """`total(array)`, for integer sums. A CPU would first hold every term, so a large stack goes a layer at a time."""
    if jax.default_backend() != "cpu" or array.ndim < 3 or array.size < LARGE_STACK:
        return total(array)
    totals = jax.lax.map(lambda index: total(_taken(array, index)), jnp.arange(len(array)))
    return jax.tree.map(lambda each: each.sum(dtype=each.dtype), totals)


def in_turn(placement: "Placement", result: Any) -> Any:
    """A CPU allocates a program's scratch space when it is queued, so a queue of them would hold it all at once."""
    return jax.block_until_ready(result) if placement.platform == "cpu" else result


def cache_dtype(placement: "Placement") -> Any:
    """For the same reason, a bfloat16 cache would be copied at every step."""
    return jnp.dtype(jnp.float32) if placement.platform == "cpu" and not placement.paged_attention else placement.dtype


def keeps_logits(placement: "Placement", rows: int, logits_per_row: int) -> bool:
    """Whether a row's logits are kept for the backward pass, and not made again a chunk at a time."""
    return _is_alone(placement) and rows == 1 and not placement.remat and logits_per_row <= 4 * LOGITS_PER_CHUNK


def add_gradient(placement: "Placement", total: Any, backward: Callable[..., Any], cotangent: jax.Array) -> Any:
    """On one CPU each layer adds straight into the total, which spares a second copy of all gradients."""
    if not _is_alone(placement):
        return jax.tree.map(jnp.add, total, *backward(cotangent))
    refs = jax.tree.map(jax.new_ref, total)
    backward.with_refs(refs)(cotangent)  # type: ignore[attr-defined]
    return jax.tree.map(jax.freeze, refs)


def project(placement: "Placement", x: jax.Array, kernel: jax.Array, dtype: Any) -> jax.Array:
    """`Placement.project`, with its operands in the order that is fast for their shapes."""
    rows = x.size // x.shape[-1]
    if not placement.decoding and 64 < kernel.shape[1] < kernel.shape[0] <= 8 * rows:
        return _widen(placement, x.astype(placement.dtype), kernel.astype(placement.dtype)).astype(dtype)
    if placement.decoding and kernel.shape[1] <= 64 and placement.dtype != jnp.float32:
        # An adapter's input comes transposed, and XLA has no bfloat16 product for that. These are the same values.
        x, kernel = (each.astype(placement.dtype).astype(jnp.float32) for each in (x, kernel))
        return jnp.einsum("...i,oi->...o", *jax.lax.optimization_barrier((x, kernel))).astype(dtype)
    if not (placement.decoding and rows <= 64 < kernel.shape[1]):
        return placement.matmul("...i,oi->...o", x, kernel, dtype)
    # The right operand is repacked on every call, so with few rows the kernel goes on the left.
    flat = x.reshape(rows, -1).astype(placement.dtype)
    flipped = jax.lax.dot_general(kernel, flat, (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32)
    return jax.lax.optimization_barrier(flipped).T.reshape(*x.shape[:-1], -1).astype(dtype)


def _is_alone(placement: "Placement") -> bool:
    return placement.platform == "cpu" and placement.mesh.size == 1


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _widen(placement: "Placement", x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`project` into a wider space, where the kernel's gradient needs one of its operands transposed.

    XLA would choose the wide one, and compute the activation's derivative again inside that slow, strided copy.
    """
    return placement.matmul("...i,oi->...o", x, kernel, jnp.float32)


def _widen_backward(placement: "Placement", inputs: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[Any, ...]:
    x, kernel = inputs
    flipped = jax.lax.optimization_barrier(placement.matmul("...i,...o->io", x, gradient))
    return placement.matmul("...o,oi->...i", gradient, kernel), flipped.T


_widen.defvjp(lambda placement, *inputs: (_widen.fun(placement, *inputs), inputs), _widen_backward)
