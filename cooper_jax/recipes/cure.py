"""CURE (arXiv 2506.03136): one model writes programs and unit tests, and its programs show which tests are good."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.errors import require
from cooper_jax.evaluation.quality import logged_balance
from cooper_jax.records import Metrics, Problem, Rollout, Verdict
from cooper_jax.rewards.code import limits_in
from cooper_jax.rewards.code_runs import check_sandbox
from cooper_jax.rewards.code_trials import Case, Testing, given_cases, pass_tables
from cooper_jax.rewards.selection import best_of_k
from cooper_jax.roles import Model
from cooper_jax.rules import Judgement
from cooper_jax.runs.settings import Run, Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.seeds import derive_seed
from cooper_jax.training.advantages import Advantage, group_advantages
from cooper_jax.training.losses import Objective


@dataclass(frozen=True)
class Cure:
    """`PolicyGradient.group_size` is the number of programs for each task."""

    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    tests: int = 16  # That the model writes for each task.
    given_tests: int = 8  # A program is rewarded by this many of its row's tests, from the first.
    evaluation_tests: int = 16  # That choose one of Evaluation.samples programs.
    train_tester: bool = True  # False is a control, which trains on programs alone.
    testing: Testing = field(default_factory=Testing)
    policy: PolicyGradient = field(default_factory=lambda: PolicyGradient(objective=Objective(kl=0.01)))

    def __post_init__(self) -> None:
        require(self.tests >= 2, "Cure.tests must be at least 2: advantages compare samples.")
        require(
            min(self.given_tests, self.evaluation_tests) > 0, "Cure.given_tests and evaluation_tests must be positive."
        )
        self.policy.require_plain("Cure")

    def scorers_of(self, source: str) -> list[str]:
        return ["code"]

    def check_run(self, run: Run) -> None:
        kind = run.checker.partition(":")[0]
        require(kind == "code", '@Cure runs programs on each row\'s tests. Bind Run.checker = "code".')

    def check_problem(self, problem: Problem) -> None:
        given_cases(problem)

    def start(self, setup: Setup) -> "CureRecipe":
        return CureRecipe(self, setup)


def unit_test_rewards(passed: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """From [programs, tests]. A test that every correct program passes earns the share of wrong ones that fail it.
    Any other loses the share of wrong ones that pass it. With no wrong program that is 1 or -1.

    With no correct program nothing shows which tests are valid, and all get NaN.
    """
    if not correct.any():
        return np.full(passed.shape[1], np.nan)
    valid = passed[correct].all(axis=0)
    if correct.all():
        return np.where(valid, 1.0, -1.0)
    fooled = passed[~correct].mean(axis=0)
    return np.where(valid, 1 - fooled, -fooled)


def task_advantages(rewards: np.ndarray, config: Advantage) -> np.ndarray:
    """[tasks, samples]. A z-score takes its std over n. A task whose rewards agree is dropped, and gets NaN."""
    tasks, size = rewards.shape
    advantages = group_advantages(rewards.ravel(), np.repeat(np.arange(tasks), size), config).reshape(tasks, size)
    scale = np.sqrt(size / (size - 1)) if config.estimator == "z-score" else 1.0
    return np.where(np.ptp(rewards, axis=1, keepdims=True) > 0, scale * advantages, np.nan)


class CureRecipe:
    def __init__(self, config: Cure, setup: Setup) -> None:
        check_sandbox()
        self.config, self.setup, self.limits = config, setup, limits_in(setup.run.checker.partition(":")[2])
        self.actor = Actor(config.policy, setup)
        self.models: Mapping[str, Model] = self.actor.models
        self.state: dict[str, Any] = {}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, tasks = self.config, len(problems)
        programs = self.actor.sample(problems, derive_seed(seed, "programs"))
        replies = _by_task([each.attempt for each in programs], tasks)
        given = pass_tables(replies, [given_cases(each)[: config.given_tests] for each in problems], self.limits)
        shares = np.array([table.mean(axis=1) for table in given])
        correct = shares == 1
        metrics = self.observe(programs, correct.ravel()) | {"reward/tests_passed": float(shares.mean())}
        if not config.train_tester:
            return metrics | self.improve(programs, shares)

        tests, cases = self.write_tests(problems, config.tests, config.policy.sampling, derive_seed(seed, "tests"))
        rewards = np.array(list(map(unit_test_rewards, pass_tables(replies, cases, self.limits), correct)))
        metrics |= self.improve(programs, shares)
        tester = {name.removeprefix("policy/"): value for name, value in self.improve(tests, rewards).items()}
        tester["reward"] = float(np.nanmean(rewards)) if correct.any() else np.nan
        tester["unreadable"] = float(np.mean([case is None for own in cases for case in own]))
        # A run is stuck only if neither role has a signal.
        flat = (metrics["policy/flat_groups"] + tester["flat_groups"]) / 2
        return metrics | prefixed("tester", tester) | {"policy/flat_groups": flat}

    def write_tests(
        self, problems: Sequence[Problem], count: int, sampling: Sampling, seed: int
    ) -> tuple[list[Rollout], list[Sequence[Case | None]]]:
        testing = self.config.testing
        tests = self.actor.policy.sample(list(map(testing.ask, problems)), count, sampling, seed)
        return tests, _by_task([testing.read(each.attempt) for each in tests], len(problems))

    def improve(self, rollouts: Sequence[Rollout], rewards: np.ndarray) -> Metrics:
        advantages = task_advantages(rewards, self.config.policy.advantage).ravel()
        kept = np.isfinite(advantages)
        update = self.actor.update(list(compress(rollouts, kept)), advantages[kept])
        return update | {"policy/flat_groups": float(np.mean(~kept))}

    def observe(self, programs: Sequence[Rollout], correct: np.ndarray) -> Metrics:
        """The monitor is told only which programs are correct, or it would take partial credit for cheating."""
        judgements = [Judgement(Verdict.CORRECT if each else Verdict.INCORRECT, None, "by code") for each in correct]
        return self.setup.watcher.observe(programs, correct.astype(float), judgements)

    def evaluate(self) -> Metrics:
        """The program that passes the most of the model's own tests is chosen. The row's tests only mark it."""
        config, evaluator = self.config, self.setup.evaluator
        programs = evaluator.sample(self.actor.policy, config.policy.sampling)
        sampling, seed = evaluator.sampling(config.policy.sampling), derive_seed(evaluator.config.seed, "tests")
        _, cases = self.write_tests(evaluator.problems, config.evaluation_tests, sampling, seed)
        tables = pass_tables(_by_task(programs, len(cases)), cases, self.limits)
        right, shares = evaluator.mark(programs), np.array([table.mean(axis=1) for table in tables])
        figures = {
            "eval/one_sample": float(right.mean()),
            "eval/verifier": logged_balance(shares.ravel(), right.ravel()),
        }
        return evaluator.summarise(best_of_k(right, shares, right.shape[1])[:, None]) | figures


def _by_task(items: Sequence[Any], tasks: int) -> list[Sequence[Any]]:
    size = len(items) // tasks
    return [items[start : start + size] for start in range(0, len(items), size)]
