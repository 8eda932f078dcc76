"""GenRM's training (arXiv 2408.15240): next-token prediction on verdicts, and on the solutions that are right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from cooper_jax.errors import require
from cooper_jax.evaluation.quality import verifier_metrics
from cooper_jax.records import Attempt, Metrics, Problem
from cooper_jax.roles import GenRM, Model, Verification
from cooper_jax.runs.settings import Setup, listed, prefixed
from cooper_jax.training.losses import token_loss
from cooper_jax.training.optimizers import Optimizer


@dataclass(frozen=True)
class Generative:
    reads: ClassVar[Literal["problems", "attempts"]] = "attempts"
    reads_reward_model: ClassVar[bool] = False

    solutions: float = 0.25  # The weight of the loss on right solutions, beside 1 for the loss on verifying.
    reward_model: Optimizer = field(default_factory=Optimizer)
    verification: Verification = field(default_factory=Verification)

    def __post_init__(self) -> None:
        require(self.solutions >= 0, "Generative.solutions must not be negative.")

    def start(self, setup: Setup) -> "GenerativeRecipe":
        return GenerativeRecipe(self, setup)


class GenerativeRecipe:
    def __init__(self, config: Generative, setup: Setup) -> None:
        self.config, self.setup, run = config, setup, setup.run
        require(
            all(row.label is not None for row in setup.records), f"Some solutions in {listed(run.data)} have no label."
        )
        missing = sum(not isinstance(text := row.extra.get("rationale"), str) or not text for row in setup.records)
        require(
            not (missing and config.verification.rationales),
            f"{missing} rows of {listed(run.data)} have no text in a `rationale` column. Add it, or bind "
            "Verification.rationales = 0.",
        )
        self.model = GenRM.load(
            run.model,
            setup.placement,
            optimizer=config.reward_model,
            role="policy",
            convert=True,
            prompt=run.prompt,
            verification=config.verification,
        )
        self.models: Mapping[str, Model] = {"reward": self.model}
        self.state: dict[str, Any] = {}

    def step(self, attempts: Sequence[Attempt], seed: int) -> Metrics:
        examples = self.model.examples(attempts)
        solved = [(Problem(row.question, "", images=row.images), row.completion) for row in attempts if row.label]
        right = [self.model.demonstration(*each) for each in solved]
        right = [example for example in right if example.size <= self.config.verification.max_tokens]
        if right and self.config.solutions:  # Each term is a mean over its own tokens.
            verifying = sum(example.loss_tokens for example in examples)
            weight = self.config.solutions * verifying / sum(example.size for example in right)
            examples += [replace(example, weight=weight) for example in right]
        return prefixed("rm", self.model.update(token_loss, examples))

    def evaluate(self) -> Metrics:
        return verifier_metrics(self.model.score(self.setup.held_out), self.setup.held_out)
