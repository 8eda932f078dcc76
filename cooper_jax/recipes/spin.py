"""SPIN (arXiv 2401.01335): DPO that prefers the data's solutions to those of the model as it was a round ago."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.reward import Success
from cooper_jax.errors import require
from cooper_jax.records import Metrics, Problem
from cooper_jax.roles import Model, Policy
from cooper_jax.runs.settings import Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.training.losses import Preference
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example


@dataclass(frozen=True)
class Spin:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    round_steps: int = 100
    replay: bool = True  # Train on the previous round's pairs too.
    sampling: Sampling = field(default_factory=Sampling)
    policy: Optimizer = field(default_factory=Optimizer)
    preference: Preference = field(default_factory=Preference)

    def __post_init__(self) -> None:
        require(self.round_steps > 0, "Spin.round_steps must be positive.")

    def start(self, setup: Setup) -> "SpinRecipe":
        return SpinRecipe(self, setup)


class SpinRecipe:
    def __init__(self, config: Spin, setup: Setup) -> None:
        self.config, self.setup, run = config, setup, setup.run
        setup.require_solutions()
        self.policy = Policy.load(run.model, setup.placement, optimizer=config.policy, prompt=run.prompt)
        self.opponent = self.policy.snapshot()  # It is the reference too.
        setup.schedule.arrange([("round", config.round_steps)])
        self.models: Mapping[str, Model] = {"policy": self.policy, "opponent": self.opponent}
        self.state: dict[str, Any] = {"pairs": {}}  # For each step of a round, its last [prompt, better, worse] ids.

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, phase = self.config, self.setup.schedule.phase
        if phase.step == 0:
            # The policy is now its own opponent, so the expected gradient is that of fine-tuning, scaled.
            self.opponent.reset(self.policy)
            self.policy.restart_optimizer()
        rollouts = self.opponent.sample(problems, 1, config.sampling, seed)
        given = [self.policy.demonstration(problem, problem.solution or "") for problem in problems]
        rows = [[r.prompt.tolist(), g.tokens.tolist(), r.tokens.tolist()] for g, r in zip(given, rollouts, strict=True)]
        earlier = self.state["pairs"].get(str(phase.step), [])
        if config.replay:
            self.state["pairs"][str(phase.step)] = rows
        pairs = [[Example(_ids(prompt), _ids(tokens)) for tokens in both] for prompt, *both in rows + earlier]
        metrics = prefixed("policy", self.policy.update(config.preference, self.opponent.preferences(pairs)))
        return metrics | Success("rule", self.setup).observe(rollouts)[1]  # The rule only informs the monitor.

    def evaluate(self) -> Metrics:
        return self.setup.evaluator.evaluate(self.policy, self.config.sampling)


def _ids(tokens: Sequence[int]) -> np.ndarray:
    return np.array(tokens, np.int32)
