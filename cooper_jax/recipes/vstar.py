"""V-STaR (arXiv 2402.06457): rounds of self-training, then a verifier by DPO on all that they wrote, for best-of-k."""

import functools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.reward import Success
from cooper_jax.errors import require
from cooper_jax.evaluation.quality import best_threshold, logged_balance
from cooper_jax.records import Attempt, Metrics, Problem, Verdict
from cooper_jax.rewards.selection import best_of_k
from cooper_jax.roles import LikelihoodRM, Model, Policy
from cooper_jax.runs.settings import Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.synthesis.pairs import Pairs
from cooper_jax.training.losses import Preference, token_loss
from cooper_jax.training.optimizers import Optimizer


@dataclass(frozen=True)
class VStar:
    """After the rounds, every further step of the run trains the verifier."""

    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    success: str = "rule"  # Any scorer.
    rounds: int = 3
    sampling_steps: int = 100  # Of each round.
    policy_steps: int = 100
    samples: int = 16  # Of each problem.
    best_of: int = 4  # In evaluation, out of Evaluation.samples.
    sampling: Sampling = field(default_factory=Sampling)
    policy: Optimizer = field(default_factory=Optimizer)
    reward_model: Optimizer = field(default_factory=Optimizer)
    preference: Preference = field(default_factory=Preference)

    def __post_init__(self) -> None:
        for name in ("rounds", "sampling_steps", "policy_steps", "samples", "best_of"):
            require(getattr(self, name) > 0, f"VStar.{name} must be positive.")

    def start(self, setup: Setup) -> "VStarRecipe":
        return VStarRecipe(self, setup)


class VStarRecipe:
    def __init__(self, config: VStar, setup: Setup) -> None:
        self.config, self.setup, run = config, setup, setup.run
        require(config.best_of <= run.evaluation.samples, "VStar.best_of must not exceed Evaluation.samples.")
        require(not any(each.images for each in setup.records), "@VStar keeps its samples as text, so takes no images.")
        self.success, self.problems = Success(config.success, setup), {each.question: each for each in setup.records}
        self.policy = Policy.load(run.model, setup.placement, optimizer=config.policy, prompt=run.prompt)
        self.verifier = LikelihoodRM.load(run.model, setup.placement, optimizer=config.reward_model, prompt=run.prompt)
        self.start = self.policy.snapshot()
        rounds = [("sampling", config.sampling_steps), ("policy", config.policy_steps)] * config.rounds
        setup.schedule.arrange([("verifier", 1)], rounds)
        self.models: Mapping[str, Model] = {"policy": self.policy, "reward": self.verifier}
        self.state: dict[str, Any] = {"solutions": []}  # [question, solution, whether it is right]

    @property
    def buffer(self) -> list[Attempt]:
        return [Attempt(question, "", text, right) for question, text, right in self.state["solutions"]]

    @functools.cached_property
    def pairs(self) -> Pairs:
        """First wanted after the last round, when the buffer is complete."""
        return Pairs(self.buffer)

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        """Steps that train draw a batch's worth from the buffer."""
        phase = self.setup.schedule.phase
        if phase.name == "sampling":
            return self.gather(problems, seed, with_given=phase.round == 0)
        if phase.name == "policy":
            if phase.step == 0:
                self.policy.reset(self.start)
            right = [(self.problems[question], text) for question, text, right in self.state["solutions"] if right]
            lessons = random.Random(seed).choices(right, k=len(problems)) if right else []
            return prefixed("policy", self.policy.update(token_loss, [self.policy.demonstration(*x) for x in lessons]))
        pairs = [self.verifier.examples(pair) for pair in self.pairs.draw(len(problems), seed)]
        update = self.verifier.update(self.config.preference, self.start.preferences(pairs))
        return prefixed("rm", update | {"pairs": len(pairs)})

    def gather(self, problems: Sequence[Problem], seed: int, with_given: bool) -> Metrics:
        rollouts = self.policy.sample(problems, self.config.samples, self.config.sampling, seed)
        outcomes, metrics = self.success.observe(rollouts)
        for attempt, outcome in zip((rollout.attempt for rollout in rollouts), outcomes.tolist(), strict=True):
            if np.isfinite(outcome):
                right = outcome > 0.5 and not attempt.truncated
                self.state["solutions"].append([attempt.question, attempt.completion, right])
        given = [Attempt(p.question, p.reference_answer, p.solution) for p in problems if with_given and p.solution]
        for attempt, judgement in zip(given, self.setup.rule.check(given), strict=True):
            if judgement.verdict is not Verdict.INCORRECT:  # The data's own are right, even if the rule cannot tell.
                self.state["solutions"].append([attempt.question, attempt.completion, True])
        return metrics | {"rm/buffer": len(self.state["solutions"])}

    def evaluate(self) -> Metrics:
        evaluator = self.setup.evaluator
        attempts = evaluator.sample(self.policy, self.config.sampling)
        right, scores = evaluator.mark(attempts), self.verifier.score(attempts)
        chosen = best_of_k(right, scores.reshape(right.shape), self.config.best_of)
        balance = logged_balance(scores, right.ravel(), best_threshold(self.verifier, self.buffer))
        figures = {"eval/one_sample": float(right.mean()), "eval/verifier": balance}
        return evaluator.summarise(chosen[:, None]) | figures
