"""A search tree's arithmetic: backing values up, and choosing where to grow."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal


@dataclass(eq=False)
class Node:
    """One step of a solution. The root is the empty one."""

    parent: Node | None = field(default=None, repr=False)
    written: str = ""  # By the model.
    shown: str = ""  # What its code printed, as the model then sees it.
    kind: Literal["step", "answer", "invalid"] = "step"  # Invalid: its code failed, or it is too deep or too long.
    share: float = 1.0  # Of its parent's candidates, how many were this text.
    right: bool | None = None  # Of an answer that was marked.
    score: float = 0.0  # The preference model's, raw.
    visits: int = 0
    total: float = 0.0
    children: list[Node] = field(default_factory=list, repr=False)

    @property
    def q(self) -> float:
        return self.total / self.visits if self.visits else 0.0

    @property
    def path(self) -> list[Node]:
        """The steps that lead here, with this one."""
        return [*self.parent.path, self] if self.parent else []

    @property
    def text(self) -> str:
        return "".join(node.written + node.shown for node in self.path)

    @property
    def is_open(self) -> bool:
        """Whether it, or a step below it, is still to be expanded."""
        return self.kind == "step" and (not self.children or any(child.is_open for child in self.children))

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def answers(self) -> list[Node]:
        return [node for node in self.walk() if node.kind == "answer"]

    def visit(self, value: float) -> None:
        self.visits, self.total = self.visits + 1, self.total + value

    def back_up(self, value: float) -> None:
        self.visit(value)
        if self.parent:
            self.parent.back_up(value)


def selection_score(node: Node, parent_visits: int, exploration: float) -> float:
    """Q + c sqrt(ln N_parent / N). An unvisited node scores 0, and not infinity."""
    return node.q + exploration * math.sqrt(math.log(max(parent_visits, 1)) / node.visits) if node.visits else 0.0


def leaves_to_expand(root: Node, rollouts: int, exploration: float) -> Iterator[Node]:
    """The caller gives each its children before asking for the next. A rollout goes on until no child is open."""
    for _ in range(rollouts):
        node = root
        while node.is_open:
            if node.children:
                scores = {
                    each: selection_score(each, node.visits, exploration) for each in node.children if each.is_open
                }
                node = max(scores, key=lambda each: (scores[each], each.share))
            else:
                yield node


def chosen_answer(root: Node) -> Node | None:
    """The best scored. Among equals, as with no preference model, the one that the policy is likeliest to write."""
    return max(root.answers(), key=lambda node: (node.score, math.prod(n.share for n in node.path)), default=None)
