"""MEML-GRPO (arXiv 2508.09670): one model answers under several experts' prompts, which learn from one another."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.actors.reward import Success
from cooper_jax.errors import require
from cooper_jax.evaluation.benchmark import sample_attempts
from cooper_jax.records import Finish, Metrics, Problem, Rollout
from cooper_jax.roles import Model
from cooper_jax.runs.settings import Setup
from cooper_jax.text.chat import text_of
from cooper_jax.training.advantages import Advantage, group_advantages
from cooper_jax.training.packing import Example


@dataclass(frozen=True)
class Meml:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    experts: tuple[str, ...] = ("Reason step by step.", "Work it out, then check it.", "Find the shortest way.")
    success: str = "rule"  # Any scorer.
    mutual: float = 0.5  # The weight of the best expert's best answer, under the worst expert's prompt.
    hard: float = 0.5  # The weight of a hard question's worked solution.
    hard_failures: int = 6  # With more failures than this in every expert's group, a question may be kept as hard.
    hard_batch: int = 16  # Once this many are kept, their solutions join an update.
    policy: PolicyGradient = field(default_factory=lambda: PolicyGradient(8, advantage=Advantage("centred")))

    def __post_init__(self) -> None:
        require(len(set(self.experts)) == len(self.experts) > 1, "Meml.experts takes two or more different prompts.")
        require(min(self.mutual, self.hard) >= 0, "Meml.mutual and Meml.hard must not be negative.")
        require(self.hard_batch > 0, "Meml.hard_batch must be positive.")
        require(0 < self.hard_failures < self.policy.group_size, "Meml.hard_failures must be within a group's size.")
        self.policy.require_plain("MEML-GRPO", shuffles=True)

    def scorers_of(self, source: str) -> list[str]:
        return [self.success, "rule"]

    def start(self, setup: Setup) -> "MemlRecipe":
        return MemlRecipe(self, setup)


def lesson(rewards: np.ndarray) -> tuple[int, int, int] | None:
    """From one question's [experts, samples]: the best expert, its best sample, and any worse expert."""
    means = rewards.mean(axis=1)
    best, worst = int(means.argmax()), int(means.argmin())
    return (best, int(rewards[best].argmax()), worst) if means[best] > means[worst] else None


class MemlRecipe:
    def __init__(self, config: Meml, setup: Setup) -> None:
        require(setup.run.prompt.chat, "MEML-GRPO's experts are system prompts of a chat. Bind Prompt.chat = True.")
        if config.hard:
            setup.require_solutions()
        self.config, self.setup, self.success = config, setup, Success(config.success, setup)
        self.actor = Actor(config.policy, setup)
        prompt = setup.run.prompt
        self.actor.policy.prompt = replace(prompt, system=self.system(prompt.system, 0))  # For export.
        self.numbers = {id(problem): number for number, problem in enumerate(setup.records)}
        self.models: Mapping[str, Model] = self.actor.models
        self.state: dict[str, Any] = {"hard": []}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, size, rng = self.config, self.config.policy.group_size, random.Random(seed)
        chats = [self.put_to(expert, problem) for problem in problems for expert in range(len(config.experts))]
        rollouts = self.actor.sample(chats, seed)
        rewards, metrics = self.success.observe(rollouts)
        rewards = self.actor.dealt(rollouts, rewards)
        advantages = np.maximum(
            group_advantages(rewards, [each.group for each in rollouts], config.policy.advantage), 0
        )
        rows = [(each, gain) for each, gain in zip(rollouts, advantages, strict=True) if each.length and gain >= 0]

        taught: list[tuple[Rollout, Example, float]] = []
        by_question = np.nan_to_num(rewards).reshape(len(problems), len(config.experts), size)
        for number, (problem, own) in enumerate(zip(problems, by_question, strict=True)):
            groups = rollouts[number * own.size : (number + 1) * own.size]
            if config.mutual and (found := lesson(own)):
                best, worst = groups[found[0] * size + found[1]], groups[found[2] * size]
                taught.append((worst, Example(worst.prompt, best.tokens), config.mutual))
            is_hard = (own <= 0.5).sum(axis=1).min() > config.hard_failures
            if config.hard and is_hard and rng.random() < config.hard_failures / size:
                self.state["hard"].append(self.numbers[id(problem)])
        hard = []
        if len(self.state["hard"]) >= config.hard_batch:
            hard, self.state["hard"] = self.state["hard"], []
        for problem in (self.setup.records[number] for number in hard):
            chat = self.put_to(rng.randrange(len(config.experts)), problem)
            taught.append((rollouts[0], self.actor.policy.demonstration(chat, problem.solution or ""), config.hard))

        metrics |= {f"reward/expert_{n}": float(mean) for n, mean in enumerate(by_question.mean(axis=(0, 2)), 1)}
        rows += self.as_rollouts(taught)
        return metrics | {"policy/hard": len(hard)} | self.actor.update([r for r, _ in rows], [a for _, a in rows])

    def system(self, own: str, expert: int) -> str:
        return "\n\n".join(filter(None, (own, self.config.experts[expert])))

    def put_to(self, expert: int, problem: Problem) -> Problem:
        """The expert's words follow any system prompt that there is."""
        turns = self.setup.run.prompt.turns(problem)
        has_system = turns[0]["role"] == "system"
        system = self.system(text_of(turns[0]) if has_system else "", expert)
        return replace(problem, messages=(*[{"role": "system", "content": system}] * bool(system), *turns[has_system:]))

    def as_rollouts(self, taught: Sequence[tuple[Rollout, Example, float]]) -> list[tuple[Rollout, float]]:
        """At a ratio of 1, a policy gradient is supervised learning weighted by the advantage, so one update does."""
        scored = self.actor.policy.log_probs([each for _, each, _ in taught], self.config.policy.sampling.temperature)
        return [
            (Rollout(like.problem, like.group, each.prefix, each.tokens, log_probs, Finish.EOS, ""), weight)
            for (like, each, weight), log_probs in zip(taught, scored, strict=True)
        ]

    def evaluate(self) -> Metrics:
        """Under the first expert."""
        evaluator = self.setup.evaluator
        chats, protocol = [self.put_to(0, problem) for problem in evaluator.problems], evaluator.config
        sampling = evaluator.sampling(self.config.policy.sampling)
        attempts = sample_attempts(self.actor.policy, chats, protocol.samples, sampling, protocol.seed)
        return evaluator.summarise(evaluator.mark(attempts))
