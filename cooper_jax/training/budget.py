"""How many rows a pass takes, and whether it recomputes its layers, from the memory at hand."""

from typing import NamedTuple

from cooper_jax.nn.lora import kept_rank
from cooper_jax.nn.network import LOGITS_PER_CHUNK, Network
from cooper_jax.nn.weights import weights_of
from cooper_jax.parallel import Placement, cpu
from cooper_jax.training.packing import Batch

SAFE_SHARE = 0.7  # The sizes below are estimates, and memory fragments.
MAX_ROWS_PER_SHARD = 4  # Each pass gathers the weights and adds up gradients. By then, that cost is small.


class Budget(NamedTuple):
    """For one batch shard."""

    rows: int  # Of the usual length, in a full micro-batch. 0 if `Hardware.micro_batch_rows` decides.
    kept_tokens: float  # A pass of more tokens recomputes its layers.

    def recomputes(self, batch: Batch, placement: Placement) -> bool:
        return batch.last.size / placement.batch_shards > self.kept_tokens


def footprint(network: Network, gradient_bytes: int) -> tuple[float, float, float]:
    """A pass's bytes on one device: whatever its size, for each token if it recomputes, and for each if it does not."""
    placement, sizes = network.placement, network.architecture
    tensor, heads = placement.mesh.shape["tensor"], (2 * sizes.heads + 2 * sizes.kv_heads) * sizes.head_width
    inside_layer = 2 * sizes.width + (heads + 2 * sizes.mlp_width) / tensor
    fsdp = placement.mesh.shape["fsdp"]  # Experts stay divided along it, and every shard's tokens visit them.
    mlps, visiting = (sizes.routing.experts / fsdp, fsdp * sizes.width) if sizes.routing else (1, 0)
    # Bytes for a token: one layer at work in float32 with its gradients, every layer's input, and all their products.
    recomputing = 16 * (inside_layer + visiting) + sizes.layers * sizes.width * placement.dtype.itemsize
    products = 1 + bool(network.lora.rank) + bool(kept_rank(weights_of(network)))  # Each adapter's is as large again.
    keeping = recomputing + products * sizes.layers * inside_layer * placement.dtype.itemsize
    # The step's total and this pass's gradient; a layer's whole weights, and theirs; a chunk's logits, and theirs.
    fixed = 2 * gradient_bytes + 8 * sizes.with_mlps(mlps) / tensor + 12 * LOGITS_PER_CHUNK
    return fixed, recomputing, keeping


def budget(network: Network, gradient_bytes: int, free: int) -> Budget:
    """`free` is the bytes of a device that no model takes, and `gradient_bytes` those of one gradient there."""
    placement, (fixed, recomputing, keeping) = network.placement, footprint(network, gradient_bytes)
    room = SAFE_SHARE * (free - fixed) if placement.memory else cpu.ACTIVATION_BYTES

    kept_tokens = room / keeping if placement.remat is None else 0 if placement.remat else float("inf")
    if placement.micro_batch_rows:
        return Budget(0, kept_tokens)
    # Recomputing costs a third more arithmetic, which no larger micro-batch wins back.
    fitting = room / (keeping if kept_tokens >= placement.row_length else recomputing) // placement.row_length
    return Budget(min(1 << (max(int(fitting), 1).bit_length() - 1), MAX_ROWS_PER_SHARD), kept_tokens)
