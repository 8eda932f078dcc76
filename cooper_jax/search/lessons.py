"""What a finished tree teaches: solutions for the policy, and pairs for the preference model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from cooper_jax.errors import require
from cooper_jax.search.tree import Node

Pair = tuple[Node, Node]  # The better one first.


@dataclass(frozen=True)
class Lessons:
    solutions: int = 2  # The policy learns this many of a problem's right solutions.
    q_gap: float = 0.5  # The least by which the Q values of a pair of steps differ.
    edit_distance: int = 20  # The least by which their texts do, in characters.

    def __post_init__(self) -> None:
        require(self.solutions > 0 and self.q_gap > 0, "Lessons.solutions and Lessons.q_gap must be positive.")
        require(self.edit_distance >= 0, "Lessons.edit_distance must not be negative.")

    def best_solutions(self, root: Node) -> list[Node]:
        return sorted((node for node in root.answers() if node.right), key=mean_q, reverse=True)[: self.solutions]

    def pairs(self, root: Node) -> list[tuple[Node, list[Pair]]]:
        """Each prefix that has pairs of next steps, with those. Then the root, with pairs of whole solutions."""
        groups = [(node, self._step_pairs(node)) for node in root.walk()]
        # Steps under one prefix say nothing of how scores compare across branches, which choosing an answer needs.
        groups.append((root, _extremes(root.answers(), mean_q)))
        return [(prefix, pairs) for prefix, pairs in groups if pairs]

    def _step_pairs(self, prefix: Node) -> list[Pair]:
        return [
            (better, worse)
            for better, worse in _extremes(prefix.children, lambda node: node.q)
            if better.q - worse.q >= self.q_gap and edit_distance(better.written, worse.written) >= self.edit_distance
        ]


def mean_q(answer: Node) -> float:
    return float(np.mean([node.q for node in answer.path]))


def _extremes(nodes: Sequence[Node], value: Callable[[Node], float]) -> list[Pair]:
    """The 2 best that reach a right answer, by the 2 worst that reach a wrong one. Against a single one, up to 4."""
    ranked = [(node, {answer.right for answer in node.answers()}) for node in sorted(nodes, key=value)]
    good = [node for node, reached in reversed(ranked) if True in reached]
    bad = [node for node, reached in ranked if False in reached]
    return list(product(good[: 4 if len(bad) == 1 else 2], bad[: 4 if len(good) == 1 else 2]))


def edit_distance(first: str, second: str) -> int:
    """Levenshtein's, a row of its table at a time."""
    letters, places = np.array(list(map(ord, second)), int), np.arange(len(second) + 1)
    row = places
    for letter in first:
        row = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (letters != ord(letter))))
        row = np.minimum.accumulate(row - places) + places  # Insertions, each of which follows from the cell before.
    return int(row[-1])
