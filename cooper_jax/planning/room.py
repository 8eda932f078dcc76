"""Refuse a run before it fetches any weights, if its models alone cannot fit. No estimate enters into that."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from cooper_jax.errors import InputError, require
from cooper_jax.parallel import Placement, cpu, hosts
from cooper_jax.planning.outline import Outline
from cooper_jax.planning.plan import make_plan, resident_models, with_likely_reward_model
from cooper_jax.planning.rehearsal import Rehearsal
from cooper_jax.roles.origin import ANY_ROLE, Origin
from cooper_jax.runs import ingredients
from cooper_jax.runs.course import set_up
from cooper_jax.runs.inputs import Data
from cooper_jax.runs.memory import advice
from cooper_jax.runs.settings import Run, Setup

MOST_BYTES_PER_WEIGHT = 40  # Two trained copies with their optimisers, and two frozen ones.

log = logging.getLogger(__name__)


class _OfRealModels(Rehearsal):
    def __init__(self, origins: dict[str, Origin]) -> None:
        super().__init__(prompt_tokens=1)
        self._origins = origins

    def free_memory(self, placement: Placement) -> int:
        return placement.memory  # Asking the other hosts would leave them waiting if this one then failed.

    def open(self, source: Any, roles: Sequence[str]) -> Outline:
        origin = self._origins.get(str(source))
        return Outline(str(origin.folder), roles[0], origin.tokenizer) if origin else super().open(source, roles)


def check_models_fit(setup: Setup) -> None:
    run, placement = setup.run, setup.placement
    memory = placement.memory or cpu.machine_memory() // len(placement.mesh.local_devices)

    def count() -> dict[str, int]:
        origins = {name: Origin(name, ANY_ROLE) for name in filter(None, ingredients.models(run))}
        weights = sum(origin.architecture.parameters for origin in origins.values())
        if weights * MOST_BYTES_PER_WEIGHT < memory:
            return {}
        rehearsal, likely = _OfRealModels(origins), with_likely_reward_model(run, 0)
        with rehearsal.in_use():
            trial, _ = set_up(likely, placement, setup.rule, Data(setup.records, setup.held_out))
            recipe = run.recipe.start(dataclasses.replace(trial, reward_records=setup.reward_records))
        return {name: model["bytes"] for name, model in resident_models(recipe, rehearsal).items()}

    def unless_mistaken() -> dict[str, int]:
        try:
            return count()
        except InputError:  # The run itself will say so, if it is one.
            return {}

    sizes = hosts.together(unless_mistaken)
    listed = ", ".join(f"{name} {size / 2**30:.1f}" for name, size in sizes.items())
    require(
        not any(hosts.gather(lambda: sum(sizes.values()) > memory)),
        f"This run cannot fit. Its models and optimisers alone need {sum(sizes.values()) / 2**30:.1f} GiB on each "
        f"device ({listed}), which has {memory / 2**30:.1f} GiB."
        + "".join(f"\n  - {remedy}" for remedy in advice(run, placement, "loading")),
    )


def check_slice(run: Run, tpu: str) -> None:
    """The same for a slice that is not yet rented. If only the estimate is too large, the user decides."""
    run = dataclasses.replace(run, reward_model="") if "://" in run.reward_model else run  # It asks no bucket.
    try:
        plan = make_plan(run, tpu, estimate=True)
    except InputError as error:
        log.info("Could not tell whether the run fits: %s", error)
        return
    verdict = (
        f"{plan.peak_bytes_per_chip / 2**30:.1f} of {plan.bytes_per_chip / 2**30:.1f} GiB on each chip of a {tpu}."
    )
    verdict += "".join(f"\n  - {remedy}" for remedy in plan.advice)
    require(plan.programs, f"The run cannot fit. Its models and optimisers alone need {verdict}")
    if not plan.fits:
        log.warning("The run may not fit. By an estimate it needs %s", verdict)
