"""A language model that writes completions."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from cooper_jax.errors import require
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.parallel import Placement
from cooper_jax.records import Problem, Rollout
from cooper_jax.roles.engine import engine_of
from cooper_jax.roles.model import Model
from cooper_jax.sampling import Sample, Sampling
from cooper_jax.training.learner import Optimizer
from cooper_jax.training.packing import Batch, Example

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LogProbs:
    temperature: float

    def __call__(self, network: Network, batch: Batch) -> jax.Array:
        return batch.log_probs(network, network(batch.layout), self.temperature)


class Policy(Model):
    prompt: Prompt

    @classmethod
    def load(
        cls,
        source: str | os.PathLike[str],
        placement: Placement | None = None,
        *,
        optimizer: Optimizer | None = None,
        prompt: Prompt | None = None,
        role: str = "policy",
    ) -> Self:
        """From a hub name, a Hugging Face folder or a run folder. `prompt` defaults to the one it was trained with."""
        policy = cls._open(source, placement, optimizer, [role])
        saved = Prompt(**policy.origin.settings.get("prompt", {}))
        policy.prompt = prompt or saved
        if "prompt" in policy.origin.settings and saved.messages("") != policy.prompt.messages(""):
            log.warning("%s was trained with another prompt, which its cooper.json shows. Using this run's.", source)
        return policy

    @classmethod
    def _open(
        cls,
        source: str | os.PathLike[str],
        placement: Placement | None,
        optimizer: Optimizer | None,
        roles: Sequence[str],
    ) -> Self:
        origin = engine_of(placement).open(source, roles)
        require(origin.can_write, f"{source} is a reward model, and cannot write text. Name a language model.")
        return cls(origin, Heads(), placement, optimizer)

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"prompt": dataclasses.asdict(self.prompt)}

    def sample(
        self, problems: Sequence[Problem], samples: int, sampling: Sampling, seed: int, first_index: int = 0
    ) -> list[Rollout]:
        """`samples` rollouts of each problem, in order. `first_index` lets a long list be sampled a piece at a time."""
        prompts = [self.tokenizer.prompt_ids(problem, self.prompt) for problem in problems]
        groups = self.engine.generate(self.network, self.tokenizer, prompts, samples, sampling, seed, first_index)
        return [
            Rollout(problem, first_index + number, prompt, *sample)
            for number, (problem, prompt, group) in enumerate(zip(problems, prompts, groups, strict=True))
            for sample in group
        ]

    def extend(self, prefixes: Sequence[np.ndarray], samples: int, sampling: Sampling, seed: int) -> list[list[Sample]]:
        """Continue any token prefixes, such as half-written completions."""
        return self.engine.generate(self.network, self.tokenizer, prefixes, samples, sampling, seed)

    def log_probs(self, examples: Sequence[Example], temperature: float = 1.0) -> list[np.ndarray]:
        return self.read(LogProbs(temperature), examples)

    def demonstration(self, problem: Problem, completion: str) -> Example:
        """An example that teaches this completion, and stopping after it."""
        tokens = np.append(self.tokenizer.encode([completion])[0], self.tokenizer.eos_ids[:1]).astype(np.int32)
        return Example(self.tokenizer.prompt_ids(problem, self.prompt), tokens)

    def preferences(self, pairs: Sequence[Sequence[Example]]) -> list[Example]:
        """For `Preference`, with this model as the reference: one example for each (better, worse) after one prompt."""
        members = [member for pair in pairs for member in pair]
        rows = zip(members, self.log_probs(members), strict=True)
        read = [dataclasses.replace(member, fields={"reference": values}) for member, values in rows]
        return [dataclasses.replace(better, rival=worse) for better, worse in zip(read[::2], read[1::2], strict=True)]

    def follow_up(self, rollout: Rollout, request: str) -> Problem:
        """The rollout's problem as a chat that goes on: the rollout is the model's turn, and `request` the user's."""
        problem, defuse = rollout.problem, self.tokenizer.defuse
        before = problem.messages or self.prompt.messages(defuse(problem.question))
        turns = {"role": "assistant", "content": defuse(rollout.text)}, {"role": "user", "content": request}
        return dataclasses.replace(problem, messages=(*before, *turns))

    def reply(self, requests: Sequence[str], *, temperature: float, max_new_tokens: int, seed: int) -> list[str | None]:
        """Answer requests in plain words, without the task's prompt."""
        sampling = Sampling(temperature, max_new_tokens=max_new_tokens)
        return [sample.text for (sample,) in self.extend(self._requests(requests), 1, sampling, seed)]

    def choose(self, requests: Sequence[str], words: Sequence[str]) -> np.ndarray:
        """[requests, words]: the probability that the reply opens with each word."""
        openings = self.tokenizer.encode(words)
        examples = [Example(prompt, opening) for prompt in self._requests(requests) for opening in openings]
        return np.exp([values.sum() for values in self.log_probs(examples)]).reshape(len(requests), len(words))

    def _requests(self, requests: Sequence[str]) -> list[np.ndarray]:
        return [self.tokenizer.prompt_ids(Problem(request, "")) for request in requests]
