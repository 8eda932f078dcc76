"""Which sequences are on the device, and on which pages. It is plain Python, so it can be replayed with no model."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cooper_jax.sampling.pages import BLANK, PageBook
from cooper_jax.sampling.sizes import Sizes

HEADROOM = 0.05  # Of the pool. Admission leaves it for running sequences to grow into, so that few must give way.


@dataclass(frozen=True, eq=False)
class Request:
    """A token's randomness depends only on (seed, problem, sample) and on how many tokens were written before it."""

    prompt: np.ndarray
    max_new_tokens: int
    seed: int = 0
    problem: int = 0
    sample: int = 0


@dataclass(eq=False, slots=True)
class Sequence:
    request: Request
    limit: int  # The most tokens to write.
    tokens: list[np.ndarray]  # The prompt, and what each visit wrote.
    log_probs: list[np.ndarray] = field(default_factory=list)
    written: int = 0
    state: int = 0  # In the stop table.
    pages: list[int] = field(default_factory=list)

    @property
    def cached(self) -> int:
        """The last token's keys are computed by the step that chooses the next."""
        return len(self.tokens[0]) + self.written - 1

    @property
    def is_finished(self) -> bool:
        return self.state < 0 or self.written == self.limit


class Fill(NamedTuple):
    """A page to prefill: the last of `table`."""

    tokens: np.ndarray
    table: list[int]
    context: np.ndarray  # All of its sequence, since an image may begin on an earlier page.


class Shard:
    """Before its sequences decode, the device must do the `fills`, and then the `copies`, as (source, target)."""

    def __init__(self, sizes: Sizes) -> None:
        self.book, self._sizes = PageBook(sizes.pages, sizes.page), sizes
        self.running: list[Sequence] = []  # The oldest first.
        self.fills: list[Fill] = []
        self.copies: list[tuple[int, int]] = []
        self._sources: list[int] = []  # Held until they have been copied.

    def budget(self, sequence: Sequence) -> int:
        return min(self._sizes.visit, sequence.limit - sequence.written)

    def grow(self) -> list[Sequence]:
        """Give each sequence the pages for its next visit. If too few are free, the youngest leave: return those."""
        needed, left = sum(map(self._lacking, self.running)), []
        while needed > self.book.free:
            left.append(self.running.pop())
            needed -= self._lacking(left[-1])
            self._release(left[-1])
        for sequence in self.running:
            self._extend(sequence)
        return left

    def admit(self, sequence: Sequence, context: np.ndarray, found: list[int]) -> bool:
        """Unless there is no room. `context` is all its tokens but the last, and `found` the pages that hold some."""
        book, page = self.book, self._sizes.page
        full, has_tail = len(context) // page, bool(len(context) % page)
        needed = self._lacking(sequence) + has_tail - len(found) + book.unused(found)
        if needed + (HEADROOM * self._sizes.pages if self.running else 0) > book.free:
            return False
        book.hold(found)
        table = list(found)
        for start in range(len(found) * page, len(context), page):
            table.append(book.take())
            self.fills.append(Fill(context[start : start + page], list(table), context))
        if len(table) > len(found):
            book.name(table, context)
        sequence.pages = table[:full]
        if has_tail:  # Each sequence goes on in its own copy of a page that is partly filled.
            sequence.pages.append(book.take())
            self.copies.append((table[-1], sequence.pages[-1]))
            self._sources.append(table[-1])
        self._extend(sequence)
        self.running.append(sequence)
        return True

    def collect(self) -> list[Sequence]:
        """After a visit: the sequences that have finished, which give up their pages."""
        self.book.release(self._sources)
        self.fills, self.copies, self._sources = [], [], []
        finished = [sequence for sequence in self.running if sequence.is_finished]
        self.running = [sequence for sequence in self.running if not sequence.is_finished]
        for sequence in finished:
            self._release(sequence)
        return finished

    def _release(self, sequence: Sequence) -> None:
        full = sequence.cached - sequence.cached % self._sizes.page
        self.book.name(sequence.pages, np.concatenate(sequence.tokens)[:full])
        self.book.release(sequence.pages)
        sequence.pages = []

    def _lacking(self, sequence: Sequence) -> int:
        return max(-(-(sequence.cached + self.budget(sequence)) // self._sizes.page) - len(sequence.pages), 0)

    def _extend(self, sequence: Sequence) -> None:
        for _ in range(self._lacking(sequence)):
            sequence.pages.append(self.book.take())
            self.copies.append((BLANK, sequence.pages[-1]))


class Scheduler:
    """A visit is `prepare`, then the device's work, then `collect`."""

    def __init__(self, sizes: Sizes, shards: int) -> None:
        self.sizes, self.shards = sizes, [Shard(sizes) for _ in range(shards)]
        self.waiting: deque[Sequence] = deque()
        self.preemptions = 0

    @property
    def unfinished(self) -> int:
        return len(self.waiting) + sum(len(shard.running) for shard in self.shards)

    def add(self, sequences: Iterable[Sequence]) -> None:
        self.waiting.extend(sequences)

    def prepare(self) -> None:
        share = min(-(-self.unfinished // len(self.shards)), self.sizes.slots)
        open_shards = []
        for shard in self.shards:
            left = shard.grow()
            self.waiting.extendleft(left)
            self.preemptions += sum(bool(sequence.written) for sequence in left)
            if not left and len(shard.running) < share:
                open_shards.append(shard)
        while self.waiting and open_shards:
            context = np.concatenate(self.waiting[0].tokens)[:-1]
            found = {shard: shard.book.find(context) for shard in open_shards}
            shard = max(open_shards, key=lambda shard: (len(found[shard]), -len(shard.running)))
            if admitted := shard.admit(self.waiting[0], context, found[shard]):
                self.waiting.popleft()
            if not admitted or len(shard.running) >= share:
                open_shards.remove(shard)

    def refill_below(self, rows: int) -> list[int]:
        """For each shard: with fewer unfinished sequences than this, it should come back for more.

        One that had pages for only a short queue stays, or it would come back every few steps.
        """
        return [rows if self.waiting and len(shard.running) >= 1.25 * rows else 0 for shard in self.shards]

    def collect(self) -> list[Sequence]:
        return [sequence for shard in self.shards for sequence in shard.collect()]
