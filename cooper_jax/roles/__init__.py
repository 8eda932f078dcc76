"""Models with their verbs: sample, score, update."""

from cooper_jax.roles.model import Model
from cooper_jax.roles.origin import load_tokenizer
from cooper_jax.roles.policy import Policy
from cooper_jax.roles.verify_rm import VerifierInput, VerifyRM

__all__ = ["Model", "Policy", "VerifierInput", "VerifyRM", "load_tokenizer"]
