"""GRPO with a fixed reward: the rule, a frozen reward model, a judge, your own function, or a weighted sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from cooper_jax.records import Metrics, Problem
from cooper_jax.roles import Model
from cooper_jax.runs.actor import Actor, PolicyGradient
from cooper_jax.runs.reward import Reward
from cooper_jax.runs.settings import Setup


@dataclass(frozen=True)
class Grpo:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"

    reward: str | Mapping[str, float] = "rule"
    threshold: float | None = None  # Pay 1 for a score above this, and otherwise 0.
    veto: bool = False  # Never pay for what the rule calls `incorrect`.
    policy: PolicyGradient = field(default_factory=PolicyGradient)

    def start(self, setup: Setup) -> "GrpoRecipe":
        return GrpoRecipe(self, setup)


class GrpoRecipe:
    def __init__(self, config: Grpo, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.reward = Reward(config.reward, config.threshold, setup)
        self.actor = Actor(config.policy, setup)
        self.models: Mapping[str, Model] = {"policy": self.actor.policy} | self.reward.models
        self.state: dict[str, Any] = {}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        rollouts = self.actor.sample(problems, seed)
        attempts = [rollout.attempt for rollout in rollouts]
        judgements = self.setup.rule.submit(attempts)  # Runs on the host while the device scores and updates.
        scores = self.reward.score(attempts, judgements)
        metrics = self.actor.improve(rollouts, self.reward.paid(scores, judgements, self.config.veto))
        return metrics | self.setup.watcher.observe(rollouts, scores, judgements.result())

    def evaluate(self) -> Metrics:
        return self.setup.evaluator.evaluate(self.actor.policy, self.actor.config.sampling, self.reward.scorer)
