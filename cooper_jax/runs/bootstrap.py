"""A first VerifyRM from problems alone: sample the policy, label by the rule, add variants, and train."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, ClassVar, Literal

from cooper_jax.assistants.loading import load_assistant
from cooper_jax.data import duplicates, split_by_question
from cooper_jax.errors import RunError, require
from cooper_jax.evaluation.held_out import Evaluation
from cooper_jax.evaluation.quality import verifier_metrics
from cooper_jax.gating.referral import REFERRALS
from cooper_jax.records import Attempt, Metrics, Problem, Verdict
from cooper_jax.rewards.checkers import Checker
from cooper_jax.rewards.judge import JudgeScorer
from cooper_jax.roles import Model, Policy, VerifierInput, VerifyRM
from cooper_jax.roles.verify_rm import balanced
from cooper_jax.rules import Judgement
from cooper_jax.runs.inputs import even_sample
from cooper_jax.runs.settings import Run, Setup, listed, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.sampling.generation import check_room
from cooper_jax.seeds import derive_seed
from cooper_jax.synthesis.augment import Augmentation, augment, restyled
from cooper_jax.synthesis.decoys import decoys_for
from cooper_jax.synthesis.labels import labels
from cooper_jax.training.losses import RewardLoss
from cooper_jax.training.optimizers import Optimizer

FEWEST_QUESTIONS = 16
TEST_QUESTIONS = 64  # At the most. Of the run's training questions, kept from the reward model to measure it.
QUESTIONS_PER_STEP = 32  # At the least. A larger Run.batch_size takes its place.
# Every row gets a twin that differs in the reference alone, so that only comparing the two can lower the loss.
VARIANTS = Augmentation(swapped_references=1.0, edited_answers=0.3, degenerate=0.4)


@dataclass(frozen=True)
class Bootstrap:
    model: str = ""  # The decoder that the reward model starts from. Empty takes the policy.
    judge: str = ""  # A model or an endpoint's URL. A row is then kept only if it and the rule agree.
    questions: int = 2048
    samples: int = 4  # Of each question.
    steps: int = 400
    batch_size: int = 32  # Rows in an update, before their variants.
    learning_rate: float = 2e-5
    restyled: float = 0.8  # The share of rows whose answer is given in another style.
    max_tokens: int = 8192

    def __post_init__(self) -> None:
        for name in ("questions", "samples", "steps", "batch_size", "learning_rate"):
            require(getattr(self, name) > 0, f"Bootstrap.{name} must be positive.")
        require(0 <= self.restyled <= 1, "Bootstrap.restyled must be between 0 and 1.")
        require(self.max_tokens >= 48, "Bootstrap.max_tokens must be at least 48.")

    def sampling_steps(self, batch_size: int) -> int:
        return -(-self.questions // batch_size)


@dataclass(frozen=True)
class FirstRewardModel:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    takes_environment: ClassVar[bool] = True

    plan: Bootstrap = field(default_factory=Bootstrap)
    policy: Sampling = field(default_factory=Sampling)
    reward_model: Optimizer = field(default_factory=Optimizer)

    def start(self, setup: Setup) -> "FirstRewardModelRecipe":
        return FirstRewardModelRecipe(self, setup)


def stage_of(run: Run, config: Bootstrap, sampling: Sampling, optimizer: Optimizer) -> Run:
    """The stage that comes before `run`. Of the run's own optimiser it takes all but the rate and its schedule."""
    batch_size = min(max(run.batch_size, QUESTIONS_PER_STEP), config.questions)
    rate, steps = config.learning_rate, config.steps
    optimizer = replace(optimizer, learning_rate=rate, warmup_steps=steps // 20, decay_steps=steps)
    return replace(
        run,
        recipe=FirstRewardModel(config, sampling, optimizer),
        reward_model=config.model,
        steps=config.sampling_steps(batch_size) + config.steps,
        batch_size=batch_size,
        eval_data="",
        held_out=min(TEST_QUESTIONS, -(-config.questions // 8)),
        eval_every=0,
        evaluation=Evaluation(),
        target_score=None,
        keep_checkpoints=1,
        keep_best=False,
        trackers=(),
        profile=False,
    )


def split_for_stage(problems: Sequence[Problem], stage: Run, rule: Checker) -> tuple[list[Problem], list[Problem]]:
    """A run's training problems, as the stage's own (training, held-out) ones."""
    problems = [problem for problem in problems if problem.reference_answer or not rule.reads_reference]
    count, instead = len(problems) - duplicates(problems), "name a trained one with --reward-model"
    require(
        count >= FEWEST_QUESTIONS,
        f"{listed(stage.data)} leaves {count} different questions for training, and making a reward model takes at "
        f"least {FEWEST_QUESTIONS}; a few hundred is better. Add more, {instead}, or train on the rule alone with "
        "-b 'Run.recipe = @Grpo'.",
    )
    require(
        not all(REFERRALS[rule.domain].blind(even_sample(problems, 200), rule)),
        f"The rule can call no answer wrong against the references of {listed(stage.data)}, such as "
        f"{problems[0].reference_answer[:60]!r}, so it cannot teach a reward model. Add problems whose answers are "
        "numbers, formulas or choices, or let a judge give the reward: -b 'Run.recipe = @Grpo' "
        "-b 'Grpo.reward = \"judge:MODEL\"'.",
    )
    return split_by_question(problems, min(stage.held_out, count // 5), seed=1)


class FirstRewardModelRecipe:
    def __init__(self, config: FirstRewardModel, setup: Setup) -> None:
        self.config, self.setup, plan, placement = config, setup, config.plan, setup.placement
        self.judge = JudgeScorer(load_assistant(plan.judge, placement)) if plan.judge else None
        self.policy = Policy.load(setup.run.model, placement, prompt=setup.run.prompt)
        check_room(self.policy.network, config.policy)
        (start, role), limit = setup.reward_start, VerifierInput(plan.max_tokens)
        self.model = VerifyRM.load(
            start, placement, optimizer=config.reward_model, input=limit, convert=True, role=role
        )
        self.decoys = decoys_for(setup.records, setup.rule)
        self.models: Mapping[str, Model] = {"reward": self.model}
        self.numbers = {id(problem): number for number, problem in enumerate(setup.records)}
        # Each row is a problem's number, a completion, its label, and whether it was cut off.
        self.state: dict[str, Any] = {"rows": [], "right": 0, "sampled": 0, "cut_off": 0, "accepted": 0}
        self.sampling_steps = plan.sampling_steps(setup.run.batch_size)
        setup.schedule.arrange([("train", 1)], [("sample", self.sampling_steps)])
        self._test_rows: list[Attempt] | None = None

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        phase, state = self.setup.schedule.phase, self.state
        if phase.name == "sample":
            self.collect(problems, seed)
            if phase.step == self.sampling_steps - 1 and not state["right"]:
                raise RunError(self.why_nothing_is_right())
            return {"rm/labelled": len(state["rows"]), "rm/positives": state["right"]}

        # However few rows are right, or wrong, their twins are the opposite.
        stored = random.Random(seed).choices(state["rows"], k=self.config.plan.batch_size)
        drawn = [self.setup.records[n].attempt(text, label=label, truncated=cut) for n, text, label, cut in stored]
        rows = self.with_variants(drawn, seed)
        update = self.model.update(RewardLoss(pointwise=1.0), balanced(self.model.examples(rows)))
        return prefixed("rm", update | {"rows": len(rows)})

    def collect(self, problems: Sequence[Problem], seed: int) -> None:
        attempts, state = self.sample(problems, self.config.plan.samples, seed), self.state
        judgements = self.judged(attempts)
        state["sampled"] += len(attempts)
        state["cut_off"] += sum(attempt.truncated for attempt in attempts)
        state["accepted"] += sum(judgement.verdict is Verdict.CORRECT for judgement in judgements)
        numbers = [self.numbers[id(problem)] for problem in problems for _ in range(len(attempts) // len(problems))]
        rows = zip(numbers, attempts, labels(attempts, judgements, self.judge), strict=True)
        for number, row, label in {row: (number, row, label) for number, row, label in rows}.values():
            if label is not None:
                state["rows"].append([number, row.completion, label, row.truncated])
                state["right"] += label

    def sample(self, problems: Sequence[Problem], samples: int, seed: int) -> list[Attempt]:
        rollouts = self.setup.player.sample(self.policy, problems, samples, self.config.policy, seed)
        return [rollout.attempt for rollout in rollouts]

    def judged(self, attempts: Sequence[Attempt]) -> Sequence[Judgement]:
        return REFERRALS[self.setup.rule.domain].trainable(attempts, self.setup.rule.check(attempts))

    def with_variants(self, attempts: Sequence[Attempt], seed: int) -> list[Attempt]:
        rule = self.setup.rule
        rows = restyled(attempts, self.config.plan.restyled, rule, derive_seed(seed, "styles"))
        variants = [variant for own in augment(rows, VARIANTS, rule, derive_seed(seed, "variants")) for variant in own]
        # Where it is blind the rule confirms only right rows, which alone would teach that such rows are all right.
        unseen = [row for row in compress(rows, REFERRALS[rule.domain].blind(rows, rule)) if row.label]
        return [*rows, *variants, *filter(None, (self.decoys.under_another(row, None, seed) for row in unseen))]

    def why_nothing_is_right(self) -> str:
        state, limit = self.state, self.config.policy.max_new_tokens
        if state["accepted"]:
            return (
                f"The judge agreed with none of the {state['accepted']} answers that the rule accepts, so there is no "
                "right answer to learn from. Try it with `cooper verify --verifier judge:MODEL`, or leave out --judge."
            )
        cure = "Use easier problems, a stronger --model, or a warm start with @Sft."
        if self.setup.run.checker != "rule":
            cure = "Check that Run.checker returns True for a right answer. " + cure
        if state["cut_off"] > state["sampled"] / 2:
            cure = f"{state['cut_off']} were cut off at {limit} tokens: raise Sampling.max_new_tokens."
        elif len(state["rows"]) < state["sampled"] / 10 and self.setup.run.checker == "rule":
            cure = "Few of them give a final answer: ask for one in Prompt.template, or show some in Prompt.examples."
        return (
            f"The policy solved none of the problems in {state['sampled']} samples, so neither it nor a reward model "
            f"has anything to learn from. {cure} Then start again with a new --out."
        )

    def evaluate(self) -> Metrics:
        """On questions that the model never trains on, labelled by the rule and with the same kinds of variant."""
        if self._test_rows is None:
            attempts = list(dict.fromkeys(self.sample(self.setup.held_out[: self.setup.run.held_out], 2, seed=0)))
            marked = zip(attempts, labels(attempts, self.judged(attempts), None), strict=True)
            known = [replace(row, label=label) for row, label in marked if label is not None]
            self._test_rows = self.with_variants(known, seed=0)
        return verifier_metrics(self.model.score(self._test_rows), self._test_rows)
