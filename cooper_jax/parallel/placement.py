"""Where arrays live and how work is cut up. One device is just the smallest mesh."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from cooper_jax.cache import cache_folder
from cooper_jax.errors import require
from cooper_jax.parallel.rules import DECODING_RULES, MESH_AXES, RULES, Axes, partition

Tree = TypeVar("Tree")


@dataclass(frozen=True)
class Hardware:
    """How a run uses its devices. 0 and "auto" choose by platform. Only `dtype` changes results beyond rounding."""

    data: int = 1  # Mesh axis: copies of the weights.
    fsdp: int = 0  # Mesh axis: shards of the weights and the batch. 0 takes every device that is left.
    tensor: int = 1  # Mesh axis: shards of the heads, the MLP and the vocabulary.
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"  # Of the arithmetic. Trained weights stay in float32.
    remat: bool | Literal["auto"] = "auto"  # Recompute each layer in the backward pass, to save memory.
    row_length: int = 0  # Tokens in a packed training row. It grows to hold a longer sequence.
    micro_batch_rows: int = 0  # Packed rows in one forward and backward pass, over all devices.
    decode_rows: int = 0  # Sequences decoded at once, over all devices.

    def __post_init__(self) -> None:
        for name in ("data", "tensor"):
            require(getattr(self, name) >= 1, f"Hardware.{name} must be at least 1.")
        for name in ("fsdp", "row_length", "micro_batch_rows", "decode_rows"):
            require(getattr(self, name) >= 0, f"Hardware.{name} must be positive, or 0 to choose it automatically.")

    def place(self, devices: Sequence[Any] | None = None) -> "Placement":
        """Settle every automatic choice for these devices (by default, all of them)."""
        _keep_compiled_programs()
        devices = list(jax.devices() if devices is None else devices)
        on_cpu = devices[0].platform == "cpu"
        shape = (self.data, self.fsdp or max(len(devices) // (self.data * self.tensor), 1), self.tensor)
        used = int(np.prod(shape))
        require(
            used == len(devices) or (self.fsdp and used < len(devices) and jax.process_count() == 1),
            f"A mesh of data={shape[0]}, fsdp={shape[1]}, tensor={shape[2]} takes {used} devices, and there are "
            f"{len(devices)}. Change Hardware.data, Hardware.fsdp or Hardware.tensor.",
        )
        shards = shape[0] * shape[1]
        for name in ("micro_batch_rows", "decode_rows"):
            require(
                getattr(self, name) % shards == 0,
                f"Hardware.{name} = {getattr(self, name)} does not fit the mesh: it must be a multiple of "
                f"data x fsdp = {shards}.",
            )
        row_length = self.row_length or (512 if on_cpu else 4096)
        return Placement(
            mesh=Mesh(np.reshape(devices[:used], shape), MESH_AXES),
            dtype=jnp.dtype(("float32" if on_cpu else "bfloat16") if self.dtype == "auto" else self.dtype),
            remat=not on_cpu if self.remat == "auto" else self.remat,
            row_length=row_length,
            micro_batch_rows=self.micro_batch_rows or shards * (max(512 // row_length, 1) if on_cpu else 1),
            decode_rows=self.decode_rows or 64 * shards,
        )


@dataclass(frozen=True)
class Placement:
    """`Hardware` on real devices. It is hashable, and every network carries one as a static attribute."""

    mesh: Mesh
    dtype: np.dtype
    remat: bool
    row_length: int
    micro_batch_rows: int
    decode_rows: int
    decoding: bool = False

    @property
    def platform(self) -> str:
        return self.mesh.devices.flat[0].platform

    @property
    def batch_shards(self) -> int:
        return self.mesh.shape["data"] * self.mesh.shape["fsdp"]

    def for_decoding(self) -> "Placement":
        return dataclasses.replace(self, decoding=True)

    def sharding(self, axes: Axes = (), shape: Sequence[int] = ()) -> NamedSharding:
        """The sharding of an array with these logical axes. With no arguments, full replication."""
        rules = DECODING_RULES if self.decoding else RULES
        return NamedSharding(self.mesh, partition(axes, shape, self.mesh.shape, rules))

    def constrain(self, array: jax.Array, *axes: str | None) -> jax.Array:
        """Inside jit: lay `array` out by its leading logical axes. With none, replicate it."""
        return jax.lax.with_sharding_constraint(array, self.sharding(axes, array.shape[: len(axes)]))

    def put(self, tree: Tree, *axes: str | None) -> Tree:
        """Move NumPy arrays, which every host holds alike, onto the mesh."""

        def put_one(value: Any) -> jax.Array:
            array = np.asarray(value)
            sharding = self.sharding(axes, array.shape[: len(axes)])
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(put_one, tree)

    def matmul(self, equation: str, left: jax.Array, right: jax.Array, dtype: Any = None) -> jax.Array:
        """An einsum in the compute precision, accumulated in float32, and returned as `dtype`."""
        dtype = dtype or self.dtype
        return jnp.einsum(
            equation,
            left.astype(self.dtype),
            right.astype(self.dtype),
            # Accelerators round float32 inputs unless told not to. CPUs have fast bfloat16 only with a float32 result.
            precision="highest" if self.dtype == jnp.float32 else None,
            preferred_element_type=jnp.float32 if self.platform == "cpu" else dtype,
        ).astype(dtype)

    def project(self, x: jax.Array, kernel: jax.Array, dtype: Any = None) -> jax.Array:
        """x [..., in] times kernel [out, in]."""
        rows = x.size // x.shape[-1]
        if not (self.decoding and self.platform == "cpu" and rows <= 64 < kernel.shape[1]):
            return self.matmul("...i,oi->...o", x, kernel, dtype)
        # A CPU repacks the right operand on every call, so with few rows the kernel goes on the left.
        flat = x.reshape(rows, -1).astype(self.dtype)
        flipped = jax.lax.dot_general(kernel, flat, (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32)
        return jax.lax.optimization_barrier(flipped).T.reshape(*x.shape[:-1], -1).astype(dtype or self.dtype)


def bucket(size: int, multiple: int = 1) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, ... times `multiple` that holds `size`: few shapes, so few compilations."""
    units = max(-(-size // multiple), 1)
    power = 1 << (units - 1).bit_length()
    return multiple * (power * 3 // 4 if power >= 4 and units <= power * 3 // 4 else power)


def _keep_compiled_programs() -> None:
    """Turn on JAX's compilation cache, unless the user has already chosen a folder for it."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
