"""Models with their verbs: sample, score, update."""

from cooper_jax.roles.gen_rm import GenRM, Verification
from cooper_jax.roles.likelihood_rm import LikelihoodRM
from cooper_jax.roles.model import Model
from cooper_jax.roles.origin import load_tokenizer
from cooper_jax.roles.policy import Policy
from cooper_jax.roles.process_rm import ProcessRM, Steps
from cooper_jax.roles.reviewer import Findings, Review, Reviewer
from cooper_jax.roles.verifiers import TrainedVerifier, load_verifier
from cooper_jax.roles.verify_rm import VerifierInput, VerifyRM

__all__ = [
    "Findings",
    "GenRM",
    "LikelihoodRM",
    "Model",
    "Policy",
    "ProcessRM",
    "Review",
    "Reviewer",
    "Steps",
    "TrainedVerifier",
    "Verification",
    "VerifierInput",
    "VerifyRM",
    "load_tokenizer",
    "load_verifier",
]
