"""The device mesh and the one table of sharding rules."""

from cooper_jax.parallel.placement import Hardware, Placement, bucket

__all__ = ["Hardware", "Placement", "bucket"]
