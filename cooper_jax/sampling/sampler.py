"""Continuous batching: carry the scheduler's decisions to the device, and what was written back."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from cooper_jax.errors import require
from cooper_jax.nn.gallery import gallery
from cooper_jax.nn.network import Network
from cooper_jax.sampling.choice import Choice
from cooper_jax.sampling.decode import (
    Until,
    Written,
    copy_pages,
    decode,
    empty_pool,
    empty_prompts,
    empty_slots,
    lay_out,
    prefill,
)
from cooper_jax.sampling.scheduler import Request, Scheduler, Sequence
from cooper_jax.sampling.sizes import Sizes


class Ended(NamedTuple):
    request: Request
    tokens: np.ndarray
    log_probs: np.ndarray
    state: int  # In the stop table. It is not negative if the sequence was cut off.


class Sampler:
    """`load` weights, `add` requests at any time, and `advance` while any are `unfinished`."""

    def __init__(self, sizes: Sizes, choice: Choice, stop_table: np.ndarray) -> None:
        self.sizes, self._settings = sizes, (choice, stop_table)
        self.decode_steps = 0

    def load(self, network: Network) -> None:
        """It drops all requests, and every cached page, since those belong to the earlier weights."""
        self._decoder = self._pool = None  # Before their successors are allocated.
        self._network, self._decoder = network, jax.block_until_ready(lay_out(network))
        self._pool = empty_pool(self._decoder, self.sizes.pages, self.sizes.page)
        self._placement, self._context = self._decoder.ends.placement, network.architecture.max_positions
        self._on_device: Any = self._placement.put(self._settings)
        self.scheduler, self._widest = Scheduler(self.sizes, self._placement.batch_shards), 0
        self._ended: list[Sequence] = []

    @property
    def unfinished(self) -> int:
        return self.scheduler.unfinished + len(self._ended)

    def add(self, requests: Iterable[Request], first: bool = False) -> None:
        """A sample is cut off where it fills the model's context, so one whose prompt does that is empty.

        `first` puts them ahead of those that wait, for requests whose pages would be reused in the meantime.
        """
        waiting: list[Sequence] = []
        for request in requests:
            length, room = len(request.prompt), self.sizes.table * self.sizes.page
            limit = max(min(request.max_new_tokens, self._context - length), 0)
            require(length, "Cannot sample from an empty prompt.")
            require(not limit or length + limit <= room, f"This sampler was made for at most {room} tokens.")
            sequence = Sequence(request, limit, [np.asarray(request.prompt, np.int32)])
            (waiting if limit else self._ended).append(sequence)
        self.scheduler.waiting.extendleft(reversed(waiting)) if first else self.scheduler.add(waiting)

    def advance(self) -> list[Ended]:
        """Decode many tokens in one visit to the device, and return what finished."""
        ended, self._ended = self._ended, []
        if self.scheduler.unfinished:
            self.scheduler.prepare()
            self._prefill()
            self._copy_pages()
            self._decode()
            ended += self.scheduler.collect()
        return [
            Ended(
                each.request,
                np.concatenate([np.zeros(0, np.int32), *each.tokens[1:]]),
                np.concatenate([np.zeros(0, np.float32), *each.log_probs]),
                each.state,
            )
            for each in ended
        ]

    def _prefill(self) -> None:
        shards, size = self.scheduler.shards, self.sizes.prefill_pages
        for start in range(0, max(len(shard.fills) for shard in shards), size):
            prompts = empty_prompts(len(shards), self.sizes)
            spans = [(np.zeros(0, np.int32), 0)] * (len(shards) * size)
            for number, shard in enumerate(shards):
                for cell, (tokens, table, context) in enumerate(shard.fills[start : start + size]):
                    prompts.tokens[number, cell, : len(tokens)] = tokens
                    prompts.tables[number, cell, : len(table)] = table
                    prompts.columns[number, cell], prompts.counts[number, cell] = len(table) - 1, len(tokens)
                    spans[number * size + cell] = context, (len(table) - 1) * self.sizes.page
            if (images := gallery.vectors(self._network, spans, self.sizes.page)) is not None:
                prompts = prompts._replace(images=images.reshape(*prompts.tokens.shape, -1))
            self._pool = prefill(self._decoder, self._pool, self._put(prompts))

    def _copy_pages(self) -> None:
        shards, size = self.scheduler.shards, self.sizes.rows
        for start in range(0, max(len(shard.copies) for shard in shards), size):
            pairs = np.zeros((2, len(shards), size), np.int32)
            for number, shard in enumerate(shards):
                copies = np.reshape(shard.copies[start : start + size], (-1, 2))
                pairs[:, number, : len(copies)] = copies.T
            self._pool = copy_pages(self._pool, *self._put(tuple(pairs)), self._placement)

    def _decode(self) -> None:
        shards, sizes = self.scheduler.shards, self.sizes
        slots = empty_slots(len(shards), sizes)
        for number, shard in enumerate(shards):
            rows = [
                (*divmod(each.request.seed % 2**64, 2**32), each.request.problem, each.request.sample,
                 each.tokens[-1][-1], each.cached, each.written, each.state, shard.budget(each))
                for each in shard.running
            ]  # fmt: skip
            columns = np.array(rows, np.int64).reshape(-1, 9)
            for array, column in zip(slots[1:], (columns[:, :4], *columns[:, 4:].T), strict=True):
                array[number, : len(rows)] = column
            for slot, each in enumerate(shard.running):
                slots.tables[number, slot, : len(each.pages)] = each.pages

        placed, (width, narrower) = self._put(slots), self._width()
        for first_seen in self._widths_to_compile():
            self._run(placed, first_seen, [0] * len(shards), sizes.slots)
        written = jax.device_get(self._run(placed, width, self.scheduler.refill_below(width), narrower))
        self.decode_steps += int(written.steps)
        for shard, *arrays in zip(shards, *written[:2], written.lengths.tolist(), written.states.tolist(), strict=True):
            for each, tokens, log_probs, length, state in zip(shard.running, *arrays, strict=False):
                if length:
                    each.tokens.append(tokens[:length].copy())
                    each.log_probs.append(log_probs[:length].copy())
                    each.written, each.state = each.written + length, state

    def _width(self) -> tuple[int, int]:
        """The rows to decode, and those of the program to change to once they are enough."""
        if not self.sizes.narrows:
            return max(self._widest, self._holding(self._share)), 0
        width = self._holding(max(len(shard.running) for shard in self.scheduler.shards))
        return width, max((other for other in self.sizes.widths if other < width), default=0)

    def _widths_to_compile(self) -> list[int]:
        """All that this work may come to need, so that a later step with another tail finds them compiled."""
        before, self._widest = self._widest, max(self._widest, self._holding(self._share))
        return [width for width in self.sizes.widths if before < width <= self._widest and self.sizes.narrows]

    @property
    def _share(self) -> int:
        return -(-self.scheduler.unfinished // len(self.scheduler.shards))

    def _holding(self, sequences: int) -> int:
        return min((width for width in self.sizes.widths if width >= sequences), default=self.sizes.rows)

    def _run(self, slots: Any, width: int, any_below: list[int], all_within: int) -> Written:
        until = self._put(Until(*np.array([any_below, [all_within] * len(any_below)], np.int32)))
        self._pool, written = decode(self._decoder, self._pool, slots, until, *self._on_device, width, self.sizes)
        return written

    def _put(self, tree: Any) -> Any:
        return self._placement.put(tree, "cached_batch")
