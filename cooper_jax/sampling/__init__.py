"""Jitted prefill and decoding, and the host code that schedules them."""

from cooper_jax.sampling.choice import Sampling
from cooper_jax.sampling.scheduler import Sample, generate

__all__ = ["Sample", "Sampling", "generate"]
