"""A reward model that needs no reference, and scores each step. With one step to a solution, it scores outcomes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from cooper_jax.errors import require
from cooper_jax.excerpts import count_cuts
from cooper_jax.nn.network import SCALAR_HEAD
from cooper_jax.nn.steps import split_steps
from cooper_jax.nn.weights import weights_of, with_weights
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles.model import Model, probabilities, scalars
from cooper_jax.text.thinking import is_thinking
from cooper_jax.training.packing import Example


@dataclasses.dataclass(frozen=True)
class Steps:
    separator: str = "\n\n"  # "" makes the whole solution one step, and the model an outcome reward model.
    aggregate: Literal["min", "product", "last"] = "min"  # From the steps' scores to the solution's.
    max_tokens: int = 4096  # With the question. A step that ends beyond this is not trained on, and has no score.

    def __post_init__(self) -> None:
        require(self.separator.isascii(), "Steps.separator must be ASCII, or tokens could split its characters.")
        require(self.max_tokens > 0, "Steps.max_tokens must be positive.")

    def solution_score(self, scores: np.ndarray) -> float:
        return float({"min": scores.min(), "product": scores.prod(), "last": scores[-1]}[self.aggregate])


class ProcessRM(Model):
    KIND, HOW_TO_TRAIN = "ProcessRM", "It does not score steps. Train a model that does, with @Prm or @Shepherd."

    def _take_settings(self, saved: Mapping[str, Any], *, steps: Steps | None = None) -> None:
        self.steps = steps or Steps(**saved.get("steps", {}))
        if self.learner:  # A copy, since an update uses up the weights that it is given.
            self._first_head = weights_of(self.engine.copy(self.network, {SCALAR_HEAD: np.float32}))[SCALAR_HEAD]

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"kind": "ProcessRM", "steps": dataclasses.asdict(self.steps)}

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return np.array([self.solution_score(scores) for scores in self.step_scores(attempts)], float)

    def solution_score(self, scores: np.ndarray) -> float:
        return self.steps.solution_score(scores)

    def split(self, attempt: Attempt) -> list[str]:
        """The attempt's own steps if it brings some, since a labelled step may hold the separator."""
        separator = self.steps.separator
        return list(attempt.steps) if attempt.steps and separator else split_steps(attempt.completion, separator)

    def step_scores(self, attempts: Sequence[Attempt]) -> list[np.ndarray]:
        """The probability that each step is right, from one pass. A later step cannot change an earlier score.

        The last step of a thought that never ends gets 0, and so does the solution, however steps are aggregated.
        """
        encoded = list(map(self._encode, attempts))
        logits = iter(self.read(scalars, [example for example, ends in encoded if len(ends)]))
        scores = [np.full(len(self.split(attempt)), np.nan) for attempt in attempts]
        for attempt, row, (_, ends) in zip(attempts, scores, encoded, strict=True):
            if len(ends):
                row[: len(ends)] = probabilities(next(logits)[ends])
            if is_thinking(attempt.completion):
                row[min(len(ends), len(row) - 1) :] = 0.0
        return scores

    def contest(self, pairs: Sequence[tuple[Attempt, Attempt]]) -> list[Example]:
        """`pairs`, which together count as one example, however many they are."""
        examples = self.pairs(pairs)
        share = 1 / max(len(examples), 1)
        halves = ([dataclasses.replace(half, weight=share) for half in each.members] for each in examples)
        return [dataclasses.replace(better, rival=worse) for better, worse in halves]

    def raw_scores(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """The head at each last token, which is what `pairs` train. NaN where that is beyond `Steps.max_tokens`."""
        encoded = list(map(self._encode, attempts))
        whole = [row for row, (_, ends) in enumerate(encoded) if len(ends) == len(self.split(attempts[row]))]
        scores = np.full(len(attempts), np.nan)
        scores[whole] = [values[-1] for values in self.read(scalars, [encoded[row][0] for row in whole])]
        return scores

    def restart_from(self, writer: Model) -> None:
        """Take the trained weights of a language model of the same base, the first head and a fresh optimiser."""
        own, theirs = self.weights, {**writer.weights, SCALAR_HEAD: self._first_head}
        taken = with_weights(self.network, {name: theirs[name] for name in self._trained})
        self.network = self.engine.copy(taken, {name: own[name].dtype for name in self._trained})
        self.restart_optimizer()

    def examples(self, attempts: Sequence[Attempt]) -> list[Example]:
        """For `step_loss`. An attempt with no step labels gives its own label to its last step."""
        examples = []
        for attempt in attempts:
            example, ends = self._encode(attempt)
            outcome = [None] * (len(self.split(attempt)) - 1) + [attempt.label]
            given = attempt.step_labels if attempt.step_labels and self.steps.separator else outcome
            labels = np.full(len(example.tokens), np.nan)
            labels[ends] = np.array(given[: len(ends)], float)
            if (known := np.isfinite(labels)).any():
                used = slice(np.flatnonzero(known)[-1] + 1)  # What follows the last label cannot change the loss.
                shortened = Example(example.prefix, example.tokens[used], mask=known[used])
                examples.append(shortened.given(label=np.nan_to_num(labels[used])))
        return examples

    def pairs(self, pairs: Sequence[tuple[Attempt, Attempt]], weight: float = 1.0) -> list[Example]:
        """For `RewardLoss`: one example for each (better, worse) at one question, unless either is too long."""
        encoded = [[self._encode(attempt)[0].given(pair_weight=weight) for attempt in pair] for pair in pairs]
        return [dataclasses.replace(a, rival=b) for a, b in encoded if a.size and b.size]

    def _encode(self, attempt: Attempt) -> tuple[Example, np.ndarray]:
        """The steps that fit, and where each ends. Each is tokenised alone, so that no token spans two."""
        prompt, separator = self.tokenizer.prompt_ids(Problem(attempt.question, "")), self.steps.separator
        steps = self.tokenizer.encode([step.strip() + separator for step in self.split(attempt)])
        if not separator:
            steps = [np.append(steps[0], self.tokenizer.eos_ids[:1]).astype(np.int32)]
        ends = np.cumsum(list(map(len, steps))) - 1
        ends = ends[len(prompt) + ends < min(self.steps.max_tokens, self.network.architecture.max_positions)]
        count_cuts(len(ends) < len(steps))
        return Example(prompt, np.concatenate(steps)[: ends.max(initial=-1) + 1]), ends
