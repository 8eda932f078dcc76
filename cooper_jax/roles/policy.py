"""A language model that writes completions."""

import bisect
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from cooper_jax.excerpts import count_cuts
from cooper_jax.nn.network import Heads, Network, logit_chunk
from cooper_jax.nn.tokenizer import Asked, Prompt
from cooper_jax.records import Problem, Rollout
from cooper_jax.roles.model import Model
from cooper_jax.sampling import Sample, Sampling
from cooper_jax.sampling.choice import likeliest
from cooper_jax.text.thinking import THINKING_TOKENS, continuation, reply_of, reply_start
from cooper_jax.training.packing import Batch, Example

_GLIMPSE_TOKENS = 16  # Enough of a reply to see whether it begins with a thought.

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LogProbs:
    temperature: float

    def __call__(self, network: Network, batch: Batch) -> jax.Array:
        return batch.log_probs(network, network(batch.layout), self.temperature)


def branching(network: Network, batch: Batch) -> jax.Array:
    """How many of the likeliest tokens hold 95% of the probability, where each token was chosen."""
    rows, length = batch.last.shape
    size = logit_chunk(rows, length, network.architecture.vocab_size, network.placement)
    before = batch.preceding(network(batch.layout))

    def of_chunk(hidden: jax.Array) -> jax.Array:
        probs = jax.nn.softmax(network.logits(hidden))
        return jax.vmap(jax.vmap(lambda row: likeliest(row, row, 0.95).sum()))(probs)

    counts = jax.lax.map(of_chunk, before.reshape(rows, -1, size, before.shape[-1]).swapaxes(0, 1))
    return counts.swapaxes(0, 1).reshape(rows, length)


class Policy(Model):
    ROLE, HEADS = "policy", Heads()

    def _take_settings(self, saved: Mapping[str, Any], *, prompt: Prompt | None = None) -> None:
        trained = Prompt(**saved.get("prompt", {}))
        self.prompt = prompt or trained
        if "prompt" in saved and trained.messages("") != self.prompt.messages(""):
            log.warning(
                "%s was trained with another prompt, which its cooper.json shows. Using this run's.", self.origin.source
            )

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"prompt": self.prompt.chosen}

    def sample(
        self, problems: Sequence[Problem], samples: int, sampling: Sampling, seed: int, first_index: int = 0
    ) -> list[Rollout]:
        """`samples` rollouts of each problem, in order. `first_index` lets a long list be sampled a piece at a time."""
        asked = [self.tokenizer.ask(problem, self.prompt) for problem in problems]
        prompts = [each.ids for each in asked]
        groups = self.engine.generate(
            self.network, self.tokenizer, prompts, samples, sampling, seed, first_index, self.prompt.max_tokens
        )
        return [
            Rollout(problem, first_index + number, prompt.ids, *sample, opening=prompt.opening)
            for number, (problem, prompt, group) in enumerate(zip(problems, asked, groups, strict=True))
            for sample in group
        ]

    def extend(self, prefixes: Sequence[np.ndarray], samples: int, sampling: Sampling, seed: int) -> list[list[Sample]]:
        """Continue any token prefixes, such as half-written completions."""
        return self.engine.generate(self.network, self.tokenizer, prefixes, samples, sampling, seed)

    def log_probs(self, examples: Sequence[Example], temperature: float = 1.0) -> list[np.ndarray]:
        return self.read(LogProbs(temperature), examples)

    def demonstration(self, problem: Problem, completion: str) -> Example:
        """An example that teaches this completion, and stopping after it, as far as the model's context holds it."""
        whole = self._written(problem, completion)
        room = max(self.network.architecture.max_positions - len(whole.prefix), 1)
        count_cuts(len(whole.tokens) > room)
        return Example(whole.prefix, whole.tokens[:room])

    def _written(self, problem: Problem, completion: str) -> Example:
        asked = self.tokenizer.ask(problem, self.prompt)
        tokens = self.tokenizer.encode_reply(continuation(asked.opening, completion))
        return Example(asked.ids, np.append(tokens, asked.end).astype(np.int32))

    def preferences(self, pairs: Sequence[Sequence[Example]]) -> list[Example]:
        """For `Preference`, with this model as the reference: one example for each (better, worse) after one prompt."""
        members = [member for pair in pairs for member in pair]
        rows = zip(members, self.log_probs(members), strict=True)
        read = [member.given(reference=values) for member, values in rows]
        return [dataclasses.replace(better, rival=worse) for better, worse in zip(read[::2], read[1::2], strict=True)]

    def reply(self, requests: Sequence[str], *, temperature: float, max_new_tokens: int, seed: int) -> list[str | None]:
        """Answer requests in plain words, without the task's prompt."""
        asked = self._requests(requests)
        samples = self._answer(asked, temperature, max_new_tokens, seed)
        rows = zip(asked, samples, strict=True)
        return [each.opening + sample.text if len(sample.tokens) else None for each, sample in rows]

    def choose(self, requests: Sequence[str], words: Sequence[str]) -> np.ndarray:
        """[requests, words]: the probability that the reply opens with each word. A model may think first."""
        asked = self._requests(requests)
        chances = self._chances([(each.ids, "") for each in asked], words)
        unsure = [row for row, each in enumerate(asked) if each.opening or chances[row].sum() < 0.5]
        glimpses = zip(unsure, self._answer([asked[row] for row in unsure], 0.0, _GLIMPSE_TOKENS), strict=True)
        thinking = [row for row, sample in glimpses if reply_start(asked[row].opening + sample.text) != 0]
        thoughts = zip(thinking, self._answer([asked[row] for row in thinking], 0.0, THINKING_TOKENS), strict=True)
        starts = {row: start for row, sample in thoughts if (start := self._before_reply(asked[row], sample))}
        chances[thinking] = np.nan
        chances[list(starts)] = self._chances(list(starts.values()), words)
        return chances

    def _requests(self, requests: Sequence[str]) -> list[Asked]:
        return [self.tokenizer.ask(Problem(request, "")) for request in requests]

    def _answer(self, asked: Sequence[Asked], temperature: float, max_new_tokens: int, seed: int = 0) -> list[Sample]:
        if not asked:
            return []
        sampling = Sampling(
            temperature, max_new_tokens=min(max_new_tokens, self.network.architecture.max_positions - 1)
        )
        return [sample for (sample,) in self.extend([each.ids for each in asked], 1, sampling, seed)]

    def _chances(self, starts: Sequence[tuple[np.ndarray, str]], words: Sequence[str]) -> np.ndarray:
        """Each start is some tokens, and any text that stands between them and the word."""
        examples = [
            Example(ids, tokens) for ids, lead in starts for tokens in self.tokenizer.encode([lead + w for w in words])
        ]
        return np.exp([values.sum() for values in self.log_probs(examples)]).reshape(len(starts), len(words))

    def _before_reply(self, asked: Asked, sample: Sample) -> tuple[np.ndarray, str] | None:
        """The start for `_chances` that follows the sample's thinking. None if no reply does."""
        if not (reply := reply_of(asked.opening + sample.text)):
            return None

        def length(count: int) -> int:
            return len(self.tokenizer.decode([sample.tokens[:count]])[0])

        start = len(sample.text) - len(reply)
        count = bisect.bisect_right(range(len(sample.tokens) + 1), start, key=length) - 1
        return np.concatenate([asked.ids, sample.tokens[:count]]), sample.text[length(count) : start]
