"""Growing a tree for each problem, all in step: sample candidates, run their code, and value them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cooper_jax.errors import require
from cooper_jax.nn.tokenizer import Asked
from cooper_jax.records import Finish, Problem, Rollout
from cooper_jax.rewards.code_runs import Job, check_sandbox, printed
from cooper_jax.rewards.scorers import Scorer
from cooper_jax.roles import Policy, ProcessRM
from cooper_jax.sampling import Sample, Sampling
from cooper_jax.sandbox import Limits
from cooper_jax.search.tree import Node, leaves_to_expand
from cooper_jax.seeds import derive_seed

SHOWN_CHARACTERS = 400  # Of what a step prints, from the end.


@dataclass(frozen=True)
class Search:
    candidates: int = 12  # Steps sampled at each node.
    rollouts: int = 48  # Descents from the root.
    depth: int = 16  # The most steps in a solution, with its answer.
    exploration: float = 2.0
    seconds: float = 10.0  # For running a step together with those before it.

    def __post_init__(self) -> None:
        for name in ("candidates", "rollouts", "depth", "seconds"):
            require(getattr(self, name) > 0, f"Search.{name} must be positive.")
        require(self.exploration >= 0, "Search.exploration must not be negative.")


class _Output(NamedTuple):
    length: int
    ending: str


def _output(text: str) -> _Output:
    return _Output(len(text), text[-SHOWN_CHARACTERS:])


def _looks_printed(step: str) -> bool:
    """A step of comments alone would pass for the output of the one before it."""
    lines = [line.strip() for line in step.splitlines() if line.strip()]
    return all(line.startswith("#") for line in lines)


class Tree:
    """A problem's nodes, with the tokens of each."""

    def __init__(self, problem: Problem, number: int, asked: Asked) -> None:
        self.problem, self.number, self.asked, self.root = problem, number, asked, Node()
        self.samples: dict[Node, Sample] = {}
        self.shown_tokens: dict[Node, np.ndarray] = {}
        self.printed = {self.root: 0}  # Characters, by each step and those before it.

    def rollout(self, node: Node) -> Rollout:
        """The solution so far. What its code printed is masked."""
        none = np.zeros(0, np.int32)
        tokens, log_probs, mask = [none], [np.zeros(0, np.float32)], [np.zeros(0, bool)]
        for step in node.path:
            sample, shown = self.samples[step], self.shown_tokens.get(step, none)
            tokens += [sample.tokens, shown]
            log_probs += [sample.log_probs, np.zeros(len(shown), np.float32)]
            mask += [np.ones(len(sample.tokens), bool), np.zeros(len(shown), bool)]
        finish = self.samples[node].finish if node.parent else Finish.STOP
        written = np.concatenate(tokens), np.concatenate(log_probs), finish, node.text
        return Rollout(self.problem, self.number, self.asked.ids, *written, self.asked.opening, np.concatenate(mask))


Place = tuple[Tree, Node]


class Searcher:
    """A step is Python that ends with `separator`. What ends the model's turn instead is its answer, and is not run."""

    def __init__(self, policy: Policy, separator: str) -> None:
        check_sandbox()
        self.policy, self.separator = policy, separator

    def search(
        self,
        problems: Sequence[Problem],
        config: Search,
        sampling: Sampling,
        seed: int,
        guide: ProcessRM | None = None,
        success: Scorer | None = None,
    ) -> list[Tree]:
        """`Sampling.max_new_tokens` limits a whole solution. Without `success`, no reference is ever read."""
        policy, sampling = self.policy, replace(sampling, stop=(*sampling.stop, self.separator))
        trees = [Tree(each, n, policy.tokenizer.ask(each, policy.prompt)) for n, each in enumerate(problems)]
        walks = [(tree, leaves_to_expand(tree.root, config.rollouts, config.exploration)) for tree in trees]
        for turn in range(config.rollouts * config.depth):
            if not (leaves := [(tree, leaf) for tree, walk in walks if (leaf := next(walk, None))]):
                break
            new = self._expand(leaves, config, sampling, derive_seed(seed, turn))
            self._run([(tree, node) for tree, node in new if node.kind == "step"], config, sampling.max_new_tokens)
            _value(new, guide, success)
        return trees

    def _expand(self, leaves: Sequence[Place], config: Search, sampling: Sampling, seed: int) -> list[Place]:
        """Candidates with the same text become one child."""
        so_far = [tree.rollout(leaf) for tree, leaf in leaves]
        prefixes = [np.concatenate([each.prompt, each.tokens]) for each in so_far]
        groups = self.policy.extend(prefixes, config.candidates, sampling, seed)
        for (tree, leaf), before, group in zip(leaves, so_far, groups, strict=True):
            copies = Counter(sample.text for sample in group)
            for text, sample in {sample.text: sample for sample in group}.items():
                child = Node(leaf, text, share=copies[text] / len(group))
                if sample.finish is Finish.LENGTH or len(before.tokens) + len(sample.tokens) > sampling.max_new_tokens:
                    child.kind, sample = "invalid", sample._replace(finish=Finish.LENGTH)
                elif not text.endswith(self.separator):
                    child.kind = "answer"
                elif len(child.path) >= config.depth or _looks_printed(text.removesuffix(self.separator)):
                    child.kind = "invalid"
                tree.samples[child] = sample
                leaf.children.append(child)
        return [(tree, child) for tree, leaf in leaves for child in leaf.children]

    def _run(self, steps: Sequence[Place], config: Search, most_tokens: int) -> None:
        """Each with its ancestors. What it adds to their output follows it as a comment."""
        programs = ["\n".join(each.written.removesuffix(self.separator) for each in node.path) for _, node in steps]
        outputs = printed([Job(program, "", Limits(config.seconds)) for program in programs], _output)
        for (tree, node), output in zip(steps, outputs, strict=True):
            if output is None:
                node.kind = "invalid"
                continue
            added = output.length - tree.printed[node.parent or tree.root]
            tree.printed[node] = output.length
            if added > 0 and (lines := output.ending[-added:].strip().splitlines()):
                node.shown = "\n".join(f"# {line}" for line in lines) + self.separator
                (tree.shown_tokens[node],) = self.policy.tokenizer.encode([node.shown])
            if len(tree.rollout(node).tokens) >= most_tokens:  # No room is left for an answer.
                node.kind = "invalid"


def _value(new: Sequence[Place], guide: ProcessRM | None, success: Scorer | None) -> None:
    """An answer backs up 1 or -1, or else the guide's value. That is a step's first visit. An invalid one gets -1."""
    if guide:
        scored = [(tree, node) for tree, node in new if node.kind == "step" or (node.kind == "answer" and not success)]
        scores = guide.raw_scores([tree.rollout(node).attempt for tree, node in scored])
        for (_, node), score in zip(scored, scores.tolist(), strict=True):
            node.score = -math.inf if math.isnan(score) else score
    if success and (answers := [(tree, node) for tree, node in new if node.kind == "answer"]):
        outcomes = success.score([tree.rollout(node).attempt for tree, node in answers])
        for (_, node), outcome in zip(answers, outcomes, strict=True):
            node.right = None if math.isnan(outcome) else bool(outcome > 0.5)
    for _, node in new:
        if node.kind == "invalid":
            node.visit(-1.0)
        elif node.right is not None:
            node.back_up(1.0 if node.right else -1.0)
        elif node.kind == "answer" and not success:
            node.back_up(math.tanh(node.score))
        elif node.kind == "step" and guide:
            node.visit(math.tanh(node.score))
