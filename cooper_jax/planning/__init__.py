"""Compile a run for a TPU that is not there, and count its memory."""

from cooper_jax.planning.plan import Plan, make_plan

__all__ = ["Plan", "make_plan"]
