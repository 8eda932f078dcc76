"""Ragged examples to micro-batches of a few fixed shapes, with each shared prefix stored once in a row."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cooper_jax.nn.attention import Layout
from cooper_jax.nn.gallery import with_images
from cooper_jax.nn.network import Network
from cooper_jax.parallel import Placement, bucket


class Targets(NamedTuple):
    """What a loss reads beside the tokens. An example has a value for each token, or one for all of them.

    A batch has an array, or None. So every example of an update must have the same ones.
    """

    advantage: Any = None
    sampled: Any = None  # The sampler's log-probs.
    old: Any = None  # The model's own output before this step.
    reference: Any = None  # A reference model's log-probs.
    kl_weight: Any = None
    returns: Any = None  # For a critic.
    label: Any = None
    label_weight: Any = None
    pair_weight: Any = None


@dataclass(frozen=True, eq=False)
class Example:
    """`tokens` continue `prefix`, and only they are read or trained on."""

    prefix: np.ndarray
    tokens: np.ndarray
    _: KW_ONLY
    mask: np.ndarray | None = None  # Which tokens carry loss. None is all of them.
    weight: float = 1.0  # How many examples it counts as.
    targets: Targets = field(default_factory=Targets)
    rival: "Example | None" = None  # The worse half of a pair. It has the same prefix, and is packed beside this one.

    def given(self, **targets: Any) -> Self:
        return replace(self, targets=self.targets._replace(**targets))

    @property
    def loss_tokens(self) -> int:
        return len(self.tokens) if self.mask is None else int(np.count_nonzero(self.mask))

    @property
    def members(self) -> tuple["Example", ...]:
        return (self,) if self.rival is None else (self, self.rival)

    @property
    def size(self) -> int:
        return sum(len(member.tokens) for member in self.members)


def share_prefix(sequences: Sequence[np.ndarray]) -> list[Example]:
    """Whole sequences as examples that compute their common beginning only once."""
    length = min(len(sequence) for sequence in sequences) - 1
    stacked = np.stack([sequence[:length] for sequence in sequences])
    shared = int(np.cumprod((stacked == stacked[0]).all(axis=0)).sum())
    return [Example(sequence[:shared], sequence[shared:]) for sequence in sequences]


def without_repeats(examples: Sequence[Example]) -> tuple[list[Example], list[int]]:
    """The distinct examples, and which of them each given one is. Short answers often repeat within a group."""

    def content(example: Example) -> tuple[object, ...]:
        arrays = example.prefix, example.tokens, example.mask, *example.targets
        return *(None if each is None else np.asarray(each).tobytes() for each in arrays), example.weight, example.rival

    numbers: dict[tuple[object, ...], int] = {}
    copy_of = [numbers.setdefault(content(example), len(numbers)) for example in examples]
    return list(dict(zip(copy_of, examples, strict=True)).values()), copy_of


class Batch(NamedTuple):
    """Every array lines up with the tokens. A value that belongs to a whole example sits on its last token."""

    layout: Layout
    previous: Int[Array, "rows length"]  # Where the token before this one is; for a branch's first, in the prefix.
    last: Int[Array, "rows length"]  # Where this example ends; -1 in prefixes and padding.
    rival: Int[Array, "rows length"]  # On the last token of an example with a rival, where that ends; otherwise -1.
    mask: Bool[Array, "rows length"]  # False in prefixes and padding too.
    weight: Float[Array, "rows length"]
    targets: Targets

    @property
    def is_last(self) -> Bool[Array, "rows length"]:
        return self.last == jnp.arange(self.last.shape[1])

    @property
    def is_padding(self) -> Bool[Array, "rows length"]:
        return (self.last < 0) & (self.layout.ends == np.arange(self.last.shape[1]) + 1)

    def placed(self, network: Network, trains_tower: bool = False) -> "Batch":
        """On the devices, with any images that its prompts show."""
        return network.placement.put(self._replace(layout=with_images(network, self.layout, trains_tower)), "batch")

    def preceding(self, hidden: Float[Array, "rows length width"]) -> Float[Array, "rows length width"]:
        """At each token, the state from which it was chosen."""
        return jax.vmap(lambda row, index: row[index])(hidden, self.previous)

    def log_probs(self, network: Network, hidden: Array, temperature: float = 1.0) -> Float[Array, "rows length"]:
        """Each token's log-prob given all before it; 0 where it is masked."""
        return network.log_probs(self.preceding(hidden), jnp.maximum(self.layout.tokens, 0), self.mask, temperature)

    def values(self, network: Network) -> Float[Array, "rows length"]:
        """The scalar head just before each token."""
        return jnp.take_along_axis(network.scalars(network(self.layout)), self.previous, axis=1)

    def margins(self, values: Float[Array, "rows length"]) -> Float[Array, "rows length"]:
        """On the last token of an example with a rival: its value there, less the rival's."""
        return values - jnp.take_along_axis(values, jnp.maximum(self.rival, 0), axis=1)

    def example_sums(self, values: Float[Array, "rows length"]) -> Float[Array, "rows length"]:
        """At each token, the sum over the unmasked tokens of its example."""

        def of_row(values: Array, last: Array) -> Array:
            return jnp.zeros_like(values).at[last].add(values)[last]

        return jax.vmap(of_row)(jnp.where(self.mask, values, 0.0), jnp.maximum(self.last, 0))


class Packed(NamedTuple):
    batches: list[Batch]  # NumPy arrays.
    places: list[tuple[int, int, slice]]  # Each example's micro-batch, row and columns.

    def unpack(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [outputs[batch][row, columns] for batch, row, columns in self.places]


def batch_shape(longest: int, placement: Placement) -> tuple[int, int]:
    """(rows, length) for an example of this length. Rows grow to hold it, and then there are fewer of them."""
    length = placement.row_length if longest <= placement.row_length else bucket(longest, 128 if longest > 128 else 32)
    shards = placement.batch_shards
    return shards * max(placement.micro_batch_rows * placement.row_length // (length * shards), 1), length


def pack(examples: Sequence[Example], placement: Placement, rows_per_shard: int = 0, trim: bool = True) -> Packed:
    """The longest examples get as many micro-batches of long rows as they need, and shorter ones fill the gaps.

    Where there are enough rows of the usual length, a micro-batch takes `rows_per_shard` of them.
    """
    batches: list[Batch] = []
    places: dict[int, tuple[int, int, slice]] = {}
    names, left = _target_names(examples), set(range(len(examples)))
    shapes = [batch_shape(len(example.prefix) + example.size, placement) for example in examples]
    while left:
        rows, length = max((shapes[number] for number in left), key=lambda shape: shape[1])
        needing = {number for number in left if shapes[number][1] == length}
        plan = _assign_rows(examples, sorted(needing), sorted(left - needing), rows, length)
        whole, spans = _fill_rows(examples, plan, length, names)
        most = max(rows, rows_per_shard * placement.batch_shards if length == placement.row_length else 0)
        first_small = len(plan) - len(plan) % most
        starts = [*range(0, first_small, most), *range(first_small, len(plan), rows)]
        for number, (row, columns) in spans.items():
            index = bisect.bisect_right(starts, row) - 1
            places[number] = len(batches) + index, row - starts[index], columns
        # In a step of a few micro-batches, a half-empty last one is worth a second shape.
        may_trim = trim and len(plan) <= 8 * rows and length == placement.row_length >= 512
        batches += [_cut(whole, slice(*ends), may_trim) for ends in itertools.pairwise([*starts, len(plan)])]
        left -= spans.keys()
    return Packed(batches, [places[number] for number in range(len(examples))])


def _cut(whole: Batch, rows: slice, may_trim: bool) -> Batch:
    batch, half = jax.tree.map(lambda array: array[rows], whole), whole.last.shape[1] // 2
    return jax.tree.map(lambda array: array[:, :half], batch) if may_trim and batch.is_padding[:, half].all() else batch


def _fill_rows(
    examples: Sequence[Example], plan: list[list[list[int]]], length: int, target_names: Sequence[str]
) -> tuple[Batch, dict[int, tuple[int, slice]]]:
    """With each example's row and columns."""
    shape, counting = (len(plan), length), np.arange(length)
    tokens, positions, ends, previous = np.zeros((4, *shape), np.int32)
    last, rival = np.full((2, *shape), -1, np.int32)
    mask, weight = np.zeros(shape, bool), np.zeros(shape, np.float32)
    targets = {name: np.zeros(shape, np.float32) for name in target_names}
    ends[:], previous[:, 1:] = counting + 1, counting[:-1]

    spans = {}
    for row, groups in enumerate(plan):
        cursor = 0
        for numbers in groups:
            prefix = examples[numbers[0]].prefix
            in_prefix = row, slice(cursor, prefix_end := cursor + len(prefix))
            tokens[in_prefix], positions[in_prefix], cursor = prefix, counting[: len(prefix)], prefix_end
            for number in numbers:
                example = examples[number]
                spans[number] = row, slice(cursor, cursor + len(example.tokens))
                if example.rival is not None:
                    rival[row, cursor + len(example.tokens) - 1] = cursor + example.size - 1
                for member in example.members:
                    span = row, slice(cursor, cursor + len(member.tokens))
                    tokens[span] = member.tokens
                    positions[span] = counting[len(prefix) : len(prefix) + len(member.tokens)]
                    previous[row, cursor] = max(prefix_end - 1, 0)
                    cursor += len(member.tokens)
                    ends[span], last[span] = cursor, cursor - 1
                    mask[span], weight[span] = True if member.mask is None else member.mask, member.weight
                    for name, array in targets.items():
                        array[span] = getattr(member.targets, name)
            ends[in_prefix] = cursor

    on_host: Any = tokens, positions, ends, previous, last, rival, mask, weight, Targets(**targets)
    return Batch(Layout(*on_host[:3]), *on_host[3:]), spans


def _target_names(examples: Sequence[Example]) -> list[str]:
    columns = zip(*(member.targets for example in examples for member in example.members), strict=True)
    given = {
        name: {value is not None for value in column} for name, column in zip(Targets._fields, columns, strict=True)
    }
    if partial := [name for name, answers in given.items() if len(answers) > 1]:
        raise ValueError(f"Only some of these examples have a target for {', '.join(partial)}.")
    return [name for name, answers in given.items() if True in answers]


def _assign_rows(
    examples: Sequence[Example], needing: list[int], others: list[int], multiple: int, length: int
) -> list[list[list[int]]]:
    """rows -> groups -> example numbers: first fit, largest first, preferring a row that already has the prefix.

    There is a multiple of rows that holds all of `needing`, and such `others` as fit beside them.
    """
    sizes = {number: examples[number].size for number in needing + others}
    plan: list[list[list[int]]] = [[] for _ in range(len(needing) + multiple)]
    free = np.full(len(plan), length)
    groups: dict[bytes, dict[int, list[int]]] = defaultdict(dict)  # By prefix, and then by row.

    def place(chosen: list[int]) -> None:
        by_prefix = _by_prefix(examples, sorted(chosen, key=lambda number: -sizes[number]))
        totals = {key: sum(sizes[number] for number in numbers) for key, numbers in by_prefix.items()}
        for key in sorted(totals, key=lambda key: -totals[key]):
            prefix_length, rest = len(examples[by_prefix[key][0]].prefix), totals[key]
            for number in by_prefix[key]:
                row = next((row for row in groups[key] if free[row] >= sizes[number]), None)
                # A gap is worth another copy of the prefix only if it takes at least as many tokens as that costs.
                wanted = min(prefix_length + max(sizes[number], min(rest, prefix_length)), length)
                rest -= sizes[number]
                if row is None:
                    if free[row := int(np.argmax(free >= wanted))] < wanted:
                        continue
                    plan[row].append(groups[key].setdefault(row, []))
                    free[row] -= prefix_length
                groups[key][row].append(number)
                free[row] -= sizes[number]

    place(needing)
    rows = -(-sum(map(bool, plan)) // multiple) * multiple
    free = free[:rows]
    place(others)
    return plan[:rows]


def _by_prefix(examples: Sequence[Example], numbers: Sequence[int]) -> dict[bytes, list[int]]:
    by_prefix: dict[bytes, list[int]] = defaultdict(list)
    for number in numbers:
        example = examples[number]
        if not all(len(member.tokens) for member in example.members):
            raise ValueError("An example needs at least one token.")
        if example.rival is not None and not np.array_equal(example.prefix, example.rival.prefix):
            raise ValueError("An example and its rival need the same prefix.")
        by_prefix[np.asarray(example.prefix, np.int32).tobytes()].append(number)
    return by_prefix
