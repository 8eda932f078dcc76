"""GenRM (arXiv 2408.15240): a language model that verifies by writing Yes or No, with no reference."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cooper_jax.errors import require
from cooper_jax.excerpts import count_cuts, reply_excerpt, score_excerpts, to_train_on
from cooper_jax.nn.tokenizer import Prompt, fill
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles.policy import Policy
from cooper_jax.sampling import Sampling
from cooper_jax.training.packing import Example

YES, NO = "Yes", "No"


@dataclasses.dataclass(frozen=True)
class Verification:
    """The model is given the request, and replies with any rationale, then the cue, then its verdict."""

    request: str = "{question}\n\nSomeone answered:\n{completion}\n\nIs their final answer right? End with Yes or No."
    cue: str = "\nVerdict:\n"
    rationales: int = 0  # Sampled for each score. 0 asks for the verdict at once.
    temperature: float = 0.7
    max_new_tokens: int = 512  # Of a rationale.
    max_tokens: int = 3072  # Of a completion. A longer one keeps its final answer, and what leads up to it.

    def __post_init__(self) -> None:
        for name in ("{question}", "{completion}"):
            require(name in self.request, f"Verification.request must contain {name}.")
        require(self.cue, "Verification.cue must not be empty.")
        require(min(self.rationales, self.temperature) >= 0, "Verification.rationales and temperature must be >= 0.")
        require(min(self.max_new_tokens, self.max_tokens) > 0, "The token limits of Verification must be positive.")


class GenRM(Policy):
    ROLE, KIND, HOW_TO_TRAIN = "reward", "GenRM", "@Generative trains one from a language model."

    def _take_settings(
        self, saved: Mapping[str, Any], *, prompt: Prompt | None = None, verification: Verification | None = None
    ) -> None:
        super()._take_settings(saved, prompt=prompt)
        self.verification = verification or Verification(**saved.get("verification", {}))

    @property
    def settings(self) -> Mapping[str, Any]:
        return {**super().settings, "kind": "GenRM", "verification": dataclasses.asdict(self.verification)}

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """p(Yes) over the whole vocabulary, not against No alone; with rationales, its mean over them."""
        return score_excerpts(attempts, self._excerpt, self._score)

    def _score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        config, requests = self.verification, list(map(self._request, attempts))
        rationales = [[""]] * len(requests)
        if config.rationales:
            sampling = Sampling(config.temperature, max_new_tokens=config.max_new_tokens, stop=(config.cue,))
            written = self.extend(requests, config.rationales, sampling, seed=0)
            rationales = [[sample.text.removesuffix(config.cue) for sample in group] for group in written]
        examples = [
            self._reply(request, rationale, YES, with_rationale=False)
            for request, group in zip(requests, rationales, strict=True)
            for rationale in group
        ]
        yes = np.exp([values.sum(dtype=np.float64) for values in self.log_probs(examples)])
        return yes.reshape(len(attempts), max(config.rationales, 1)).mean(axis=1)

    def examples(self, attempts: Sequence[Attempt]) -> list[Example]:
        """For `token_loss`: each verdict, after the row's own `rationale` if this model writes them."""
        reasons = bool(self.verification.rationales)
        return [
            self._reply(
                self._request(row), row.extra["rationale"] if reasons else "", YES if row.label else NO, reasons
            )
            for row in to_train_on(attempts, self._excerpt)
        ]

    def _excerpt(self, attempt: Attempt) -> Attempt | None:
        return reply_excerpt(attempt, lambda text: self.tokenizer.fits(text.strip(), self.verification.max_tokens))

    def _request(self, attempt: Attempt) -> np.ndarray:
        completion = self.tokenizer.tail(attempt.completion.strip(), self.verification.max_tokens)
        count_cuts(completion != attempt.completion.strip())
        text = fill(self.verification.request, question=attempt.question, completion=completion)
        return self.tokenizer.prompt_ids(Problem(text, ""))

    def _reply(self, request: np.ndarray, rationale: str, verdict: str, with_rationale: bool) -> Example:
        """Only the verdict counts, unless `with_rationale`. Training and scoring tokenise alike."""
        reasoning, cue, word = self.tokenizer.encode([rationale.strip(), self.verification.cue, verdict])
        tokens = np.concatenate([reasoning[: self.verification.max_new_tokens], cue, word])
        return Example(request, tokens, mask=with_rationale | (np.arange(len(tokens)) >= len(tokens) - len(word)))
