"""Compile a run for a TPU that is not there, and count its memory."""

from cooper_jax.planning.plan import make_plan

__all__ = ["make_plan"]
