"""Any trained verifier, by the kind that was saved with it."""

import os

from cooper_jax.parallel import Placement
from cooper_jax.roles.engine import engine_of
from cooper_jax.roles.gen_rm import GenRM
from cooper_jax.roles.process_rm import ProcessRM
from cooper_jax.roles.verify_rm import VerifyRM


def load_verifier(source: str | os.PathLike[str], placement: Placement | None = None) -> VerifyRM | ProcessRM | GenRM:
    kind = engine_of(placement).open(source, ["reward"]).kind
    if kind == "ProcessRM":
        return ProcessRM.load(source, placement)
    return GenRM.load(source, placement) if kind == "GenRM" else VerifyRM.load(source, placement)
