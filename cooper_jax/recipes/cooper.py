"""Cooper (arXiv 2508.05613): GRPO on a reward model's scores, while pairs that the rule confirms train that model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from cooper_jax.records import Metrics, Problem
from cooper_jax.roles import Model
from cooper_jax.runs.actor import Actor, PolicyGradient
from cooper_jax.runs.reward import REWARD_MODEL, Reward
from cooper_jax.runs.settings import Setup, derive_seed, prefixed
from cooper_jax.scoring.negatives import Negatives, NegativeWriter, pick_positives
from cooper_jax.training.learner import Optimizer
from cooper_jax.training.losses import RewardLoss


@dataclass(frozen=True)
class Cooper:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"

    reward: str | Mapping[str, float] = REWARD_MODEL
    threshold: float | None = None  # Pay 1 for a score above this, and otherwise 0.
    policy: PolicyGradient = field(default_factory=PolicyGradient)
    reward_model: Optimizer = field(default_factory=Optimizer)
    negatives: Negatives = field(default_factory=Negatives)

    def start(self, setup: Setup) -> "CooperRecipe":
        return CooperRecipe(self, setup)


class CooperRecipe:
    def __init__(self, config: Cooper, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.reward = Reward(config.reward, config.threshold, setup, config.reward_model)
        assert self.reward.model is not None
        self.reward_model = self.reward.model
        self.writer = NegativeWriter(config.negatives, setup.rule, setup.placement)
        self.actor = Actor(config.policy, setup)
        self.models: Mapping[str, Model] = {"policy": self.actor.policy, "reward": self.reward_model}
        self.state: dict[str, Any] = {"steps_without_negatives": 0}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        rollouts = self.actor.sample(problems, seed)
        attempts = [rollout.attempt for rollout in rollouts]
        judgements = self.setup.rule.submit(attempts)  # Runs on the host while the device scores and updates.
        scores = self.reward.score(attempts, judgements)
        metrics = self.actor.improve(rollouts, self.reward.paid(scores))
        metrics |= self.setup.watcher.observe(rollouts, scores, judgements.result())

        positives = pick_positives(rollouts, judgements.result(), derive_seed(seed, "positives"))
        pairs = self.writer.pairs(positives, derive_seed(seed, "negatives"))
        streak = self.state["steps_without_negatives"]
        self.state["steps_without_negatives"] = self.writer.count_failures(streak, len(positives), len(pairs))
        update = self.reward_model.update(RewardLoss(pairwise=1.0), self.reward_model.pairs(pairs))
        return metrics | prefixed("rm", update | {"positives": len(positives), "pairs": len(pairs)})

    def evaluate(self) -> Metrics:
        return self.setup.evaluator.evaluate(self.actor.policy, self.config.policy.sampling, self.reward_model)
