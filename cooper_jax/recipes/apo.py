"""APO (arXiv 2311.08045): in rounds, a reward model learns golden answers over the policy's, then picks its best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.errors import require
from cooper_jax.evaluation.quality import Calibrated, best_threshold, thresholded
from cooper_jax.records import Attempt, Metrics, Problem, Rollout
from cooper_jax.roles import Model, Policy, ProcessRM, Steps
from cooper_jax.runs.settings import Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.seeds import derive_seed
from cooper_jax.synthesis.pairs import Pairs
from cooper_jax.training.losses import RewardLoss, token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example


@dataclass(frozen=True)
class Apo:
    """Each round's reward model starts from `Run.reward_model`, or else from `Run.model`."""

    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_data: ClassVar[bool] = True

    reward_steps: int = 100  # Of each round.
    policy_steps: int = 100
    samples: int = 4  # Of each problem, to pair with its golden answer.
    golden_weight: float = 0.1  # Of those pairs together, beside 1 for the anchor pair that each problem brings.
    best_of: int = 4  # The policy learns the best of this many. 1 ignores the reward model.
    max_tokens: int = 4096  # A longer question and answer has no score.
    sampling: Sampling = field(default_factory=Sampling)
    policy: Optimizer = field(default_factory=Optimizer)
    reward_model: Optimizer = field(default_factory=Optimizer)

    def __post_init__(self) -> None:
        for name in ("reward_steps", "policy_steps", "samples", "best_of", "max_tokens"):
            require(getattr(self, name) > 0, f"Apo.{name} must be positive.")
        require(self.golden_weight >= 0, "Apo.golden_weight must not be negative.")

    def start(self, setup: Setup) -> "ApoRecipe":
        return ApoRecipe(self, setup)


class ApoRecipe:
    def __init__(self, config: Apo, setup: Setup) -> None:
        self.config, self.setup, run = config, setup, setup.run
        setup.require_solutions()
        self.anchors = Pairs(setup.reward_records)
        require(
            self.anchors,
            "APO needs anchor pairs. Pass --reward-data: labelled completions, in which a training question has both "
            "a right and a wrong one.",
        )
        self.policy = Policy.load(run.model, setup.placement, optimizer=config.policy, prompt=run.prompt)
        (start, role), steps = setup.reward_start, Steps(separator="", max_tokens=config.max_tokens)
        self.model = ProcessRM.load(
            start, setup.placement, optimizer=config.reward_model, steps=steps, convert=True, role=role
        )
        self.base = self.model.snapshot()
        setup.schedule.arrange([("reward model", config.reward_steps), ("policy", config.policy_steps)])
        self.models: Mapping[str, Model] = {"policy": self.policy, "reward": self.model}
        self.state: dict[str, Any] = {"threshold": 0.5}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, phase = self.config, self.setup.schedule.phase
        if phase.name == "policy":
            if phase.step == 0:
                self.state["threshold"] = best_threshold(self.model, self.setup.reward_records)
            return self.train_policy(self.policy.sample(problems, config.best_of, config.sampling, seed))
        if phase.step == 0:
            self.model.reset(self.base)
        return self.train_reward_model(self.policy.sample(problems, config.samples, config.sampling, seed), seed)

    def train_reward_model(self, rollouts: Sequence[Rollout], seed: int) -> Metrics:
        config = self.config
        anchors = self.anchors.draw(len(rollouts) // config.samples, derive_seed(seed, "anchors"))
        golden = [(_golden(rollout), rollout.attempt) for rollout in rollouts]
        examples = self.model.pairs(anchors) + self.model.pairs(golden, config.golden_weight / config.samples)
        return prefixed("rm", self.model.update(RewardLoss(pairwise=1.0), examples) | {"pairs": len(examples)})

    def train_policy(self, rollouts: Sequence[Rollout]) -> Metrics:
        attempts, size = [rollout.attempt for rollout in rollouts], self.config.best_of
        judgements = self.setup.rule.submit(attempts)  # Only the monitor sees these.
        scores = self.model.score(attempts)
        # A sample that was cut off would teach the policy never to stop.
        ranks = np.where([attempt.truncated for attempt in attempts], -1.0, np.nan_to_num(scores, nan=-1.0))
        best = ranks.reshape(-1, size).argmax(axis=1) + np.arange(0, len(scores), size)
        examples = [Example(rollouts[row].prompt, rollouts[row].tokens) for row in best if ranks[row] >= 0]
        accepted = thresholded(scores, self.state["threshold"])
        metrics = prefixed("policy", self.policy.update(token_loss, examples))
        return metrics | self.setup.watcher.observe(rollouts, accepted, judgements.result())

    def evaluate(self) -> Metrics:
        verifier = Calibrated(self.model, best_threshold(self.model, self.setup.reward_records))
        return self.setup.evaluator.evaluate(self.policy, self.config.sampling, verifier)


def _golden(rollout: Rollout) -> Attempt:
    return replace(rollout.attempt, completion=rollout.problem.solution or "")
