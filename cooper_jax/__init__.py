"""Reinforcement learning for language models, with a reward model trained alongside the policy.

These names are the public API. They load on first use, so that rule workers and `cooper --help` never import JAX.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cooper_jax.config import load_config
    from cooper_jax.data import read_attempts, read_problems
    from cooper_jax.errors import InputError, RunError
    from cooper_jax.launch import train
    from cooper_jax.records import Attempt, Problem, Verdict
    from cooper_jax.roles import GenRM, Policy, ProcessRM, VerifyRM
    from cooper_jax.rules import RulePool
    from cooper_jax.sampling import Sampling

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub's client reads this when it is first imported.

__all__ = [
    "Attempt",
    "GenRM",
    "InputError",
    "Policy",
    "Problem",
    "ProcessRM",
    "RulePool",
    "RunError",
    "Sampling",
    "Verdict",
    "VerifyRM",
    "load_config",
    "read_attempts",
    "read_problems",
    "train",
]

_HOMES = {
    "config": ("load_config",),
    "data": ("read_attempts", "read_problems"),
    "errors": ("InputError", "RunError"),
    "launch": ("train",),
    "records": ("Attempt", "Problem", "Verdict"),
    "roles": ("GenRM", "Policy", "ProcessRM", "VerifyRM"),
    "rules": ("RulePool",),
    "sampling": ("Sampling",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
