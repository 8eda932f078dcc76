"""Any trained verifier, by the kind that was saved with it."""

import os
from typing import TypeAlias

from cooper_jax.parallel import Placement
from cooper_jax.roles.engine import engine_of
from cooper_jax.roles.gen_rm import GenRM
from cooper_jax.roles.likelihood_rm import LikelihoodRM
from cooper_jax.roles.process_rm import ProcessRM
from cooper_jax.roles.reviewer import Reviewer
from cooper_jax.roles.verify_rm import VerifyRM

TrainedVerifier: TypeAlias = VerifyRM | ProcessRM | GenRM | Reviewer | LikelihoodRM


def load_verifier(source: str | os.PathLike[str], placement: Placement | None = None) -> TrainedVerifier:
    """From a hub name, a Hugging Face folder or a run folder."""
    match engine_of(placement).open(source, ["reward"]).kind:
        case "ProcessRM":
            return ProcessRM.load(source, placement)
        case "GenRM":
            return GenRM.load(source, placement)
        case "Reviewer":
            return Reviewer.load(source, placement)
        case "LikelihoodRM":
            return LikelihoodRM.load(source, placement, role="reward")
    return VerifyRM.load(source, placement)
