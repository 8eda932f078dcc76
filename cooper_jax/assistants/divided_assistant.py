"""An endpoint whose requests the hosts of a run divide between them. Each then holds every reply."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cooper_jax.parallel import hosts
from cooper_jax.records import Assistant


@dataclass(frozen=True)
class DividedAssistant:
    assistant: Assistant

    def reply(self, requests: Sequence[str], *, temperature: float, max_new_tokens: int, seed: int) -> list[str | None]:
        def ask(share: Sequence[str]) -> list[str | None]:
            return self.assistant.reply(share, temperature=temperature, max_new_tokens=max_new_tokens, seed=seed)

        return hosts.divide(ask, requests)

    def choose(self, requests: Sequence[str], words: Sequence[str]) -> np.ndarray:
        rows = hosts.divide(lambda share: self.assistant.choose(share, words), requests)
        return np.reshape(rows, (len(requests), len(words)))
