"""An episode's next turn as requests to the sampler, within the limits on turns and tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cooper_jax.envs.calls import ends_in_call
from cooper_jax.envs.protocol import Consult, Episodes, Reply
from cooper_jax.envs.running import End, Move
from cooper_jax.envs.transcript import Transcript
from cooper_jax.records import Finish
from cooper_jax.roles import Policy
from cooper_jax.sampling import Sample, Sampling
from cooper_jax.sampling.scheduler import Request
from cooper_jax.seeds import derive_seed


class Turns:
    def __init__(
        self,
        policy: Policy,
        limits: Episodes,
        sampling: Sampling,
        episodes: Sequence[Transcript],
        openings: Mapping[int, Move],
    ) -> None:
        self._limits, self._sampling, self._episodes = limits, sampling, episodes
        self._budget = limits.tokens(sampling.max_new_tokens)
        # A row's own prompt has been measured already. An environment's could be any length, and outgrow the memory.
        lengths = {n: len(episodes[n].ask(m)) for n, m in openings.items() if not isinstance(m, End | Consult)}
        self._longest = max([policy.prompt.max_tokens, *(lengths[n] for n in lengths if episodes[n].asks_its_row)])
        self.room = min(self._longest + self._budget, policy.network.architecture.max_positions)
        self._open: dict[Request, tuple[int, Sample | None]] = {}  # Its episode, and any earlier part of its turn.

    def begin(self, number: int, move: Any, seed: int, address: tuple[int, int]) -> Request | None:
        """None if a limit is reached."""
        episode = self._episodes[number]
        ids = episode.ask(move)
        left = min(self._sampling.max_new_tokens, self._budget - episode.used_by_then(), self.room - len(ids))
        if left <= 0 or episode.turns == self._limits.max_turns or (not episode.turns and len(ids) > self._longest):
            episode.is_cut_off = True
            return None
        request = Request(ids, left, derive_seed(seed, "turn", episode.turns) if episode.turns else seed, *address)
        self._open[request] = number, None
        return request

    def take(self, request: Request, sample: Sample) -> tuple[int, Reply | Request]:
        """The episode and its reply. If a closing mark stopped a turn and ends no call, the request that goes on."""
        number, before = self._open.pop(request)
        episode, marks = self._episodes[number], self._limits.call_marks
        whole = _joined(before, sample) if before else sample
        is_at_mark = marks and sample.finish is Finish.STOP and sample.text.endswith(marks[1])
        if not is_at_mark or ends_in_call(episode.opening + whole.text, marks):
            return number, episode.answered(whole)
        if (left := request.max_new_tokens - len(sample.tokens)) <= 0:
            return number, episode.answered(whole._replace(finish=Finish.LENGTH))
        ids = np.concatenate([request.prompt, sample.tokens])
        further = replace(request, prompt=ids, max_new_tokens=left, seed=derive_seed(request.seed, "on"))
        self._open[further] = number, whole
        return number, further


def _joined(first: Sample, second: Sample) -> Sample:
    tokens, log_probs = map(np.concatenate, zip(first[:2], second[:2], strict=True))
    return Sample(tokens, log_probs, second.finish, first.text + second.text)
