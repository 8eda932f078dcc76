"""rStar-Math (arXiv 2501.04519): in rounds, tree search over executed steps teaches a policy and a preference model."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.errors import require
from cooper_jax.evaluation.quality import THRESHOLD_ROWS, best_threshold, logged_balance
from cooper_jax.records import Attempt, Metrics, Problem
from cooper_jax.rewards.specs import load_scorer
from cooper_jax.roles import Model, Policy, ProcessRM, Steps
from cooper_jax.runs.settings import Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.search.growing import Search, Searcher, Tree
from cooper_jax.search.lessons import Lessons
from cooper_jax.search.tree import Node, chosen_answer
from cooper_jax.seeds import derive_seed
from cooper_jax.training.losses import RewardLoss, token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example


@dataclass(frozen=True)
class RStar:
    """Rounds repeat for as long as the run lasts. In each, the policy starts again from `Run.model`."""

    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    success: str = "rule"  # Any scorer.
    search_steps: int = 100  # Of each round.
    policy_steps: int = 100
    reward_steps: int = 100
    guided_from: int = 3  # The first round whose search the preference model guides.
    guided: bool = True  # False is a control, in which it guides no search, in training or in evaluation.
    search: Search = field(default_factory=Search)
    evaluation: Search = field(default_factory=lambda: Search(candidates=32, rollouts=12))
    lessons: Lessons = field(default_factory=Lessons)
    steps: Steps = field(default_factory=lambda: Steps(aggregate="last"))
    sampling: Sampling = field(default_factory=Sampling)
    policy: Optimizer = field(default_factory=Optimizer)
    reward_model: Optimizer = field(default_factory=Optimizer)

    def __post_init__(self) -> None:
        for name in ("search_steps", "policy_steps", "reward_steps"):
            require(getattr(self, name) > 0, f"RStar.{name} must be positive.")
        require(self.guided_from >= 2, "RStar.guided_from must be at least 2: the first round has no preference model.")
        require(self.steps.separator, "RStar needs a Steps.separator, to end each step.")
        require(self.sampling.temperature > 0, "Sampling.temperature must be above 0, or a node's candidates agree.")
        for name in ("lora", "train_embeddings"):
            require(
                getattr(self.policy, name) == getattr(self.reward_model, name),
                "RStar's preference model starts from the policy, so both need the same Lora and train_embeddings.",
            )

    def scorers_of(self, source: str) -> list[str]:
        return [self.success]

    def start(self, setup: Setup) -> "RStarRecipe":
        return RStarRecipe(self, setup)


class RStarRecipe:
    def __init__(self, config: RStar, setup: Setup) -> None:
        self.config, self.setup, run = config, setup, setup.run
        self.success = load_scorer(config.success, setup.rule, setup.placement)
        self.policy = Policy.load(run.model, setup.placement, optimizer=config.policy, prompt=run.prompt)
        self.searcher, self.base = Searcher(self.policy, config.steps.separator), self.policy.snapshot()
        self.model = ProcessRM.load(
            run.model, setup.placement, optimizer=config.reward_model, steps=config.steps, convert=True, role="policy"
        )
        self.numbers = {id(problem): number for number, problem in enumerate(setup.records)}
        lengths = config.search_steps, config.policy_steps, config.reward_steps
        setup.schedule.arrange(list(zip(("search", "policy", "reward model"), lengths, strict=True)))
        self.models: Mapping[str, Model] = {"policy": self.policy, "reward": self.model}
        # Each row begins with its problem's number. Then come: each step's [written, shown]; a prefix, and its
        # [better, worse] continuations; a whole solution, and whether it is right.
        self.state: dict[str, Any] = {"solutions": [], "contests": [], "answers": []}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        """Steps that train draw a batch's worth from this round's search."""
        config, phase, state = self.config, self.setup.schedule.phase, self.state

        def drawn(rows: list[Any]) -> list[Any]:
            return random.Random(seed).choices(rows, k=len(problems)) if rows else []

        if phase.name == "search":
            if phase.step == 0:
                state.update(solutions=[], contests=[])
            guide = self.model if config.guided and phase.round + 1 >= config.guided_from else None
            return self.gather(
                self.searcher.search(problems, config.search, config.sampling, seed, guide, self.success)
            )
        if phase.name == "policy":
            if phase.step == 0 and state["solutions"]:  # A search that found nothing must not undo earlier rounds.
                self.policy.reset(self.base)
            return prefixed(
                "policy", self.policy.update(token_loss, [self.lesson(*x) for x in drawn(state["solutions"])])
            )
        if phase.step == 0 and state["contests"]:
            self.model.restart_from(self.policy)
        pairs = [pair for row in drawn(state["contests"]) for pair in self.contest(*row)]
        return prefixed("rm", self.model.update(RewardLoss(pairwise=1.0), pairs) | {"pairs": len(pairs)})

    def gather(self, trees: Sequence[Tree]) -> Metrics:
        lessons, state = self.config.lessons, self.state
        for tree in trees:
            number, opening = self.numbers[id(tree.problem)], tree.asked.opening
            for answer in lessons.best_solutions(tree.root):
                state["solutions"].append([number, [[node.written, node.shown] for node in answer.path]])
            for prefix, pairs in lessons.pairs(tree.root):
                endings = [[node.text.removeprefix(prefix.text) for node in pair] for pair in pairs]
                state["contests"].append([number, opening + prefix.text, endings])
            first = {node.right: node for node in reversed(tree.root.answers()) if node.right is not None}
            state["answers"] += [[number, opening + node.text, right] for right, node in first.items()]
        del state["answers"][:-THRESHOLD_ROWS]
        return self.observe(trees) | {"policy/solutions": len(state["solutions"]), "rm/buffer": len(state["contests"])}

    def observe(self, trees: Sequence[Tree]) -> Metrics:
        ends = [(tree, node) for tree in trees for node in tree.root.walk() if node.kind != "step"]
        rollouts = [tree.rollout(node) for tree, node in ends]
        outcomes = np.array([node.kind == "answer" and node.right for _, node in ends], float)
        judgements = self.setup.rule.check([rollout.attempt for rollout in rollouts])
        return self.setup.watcher.observe(rollouts, outcomes, judgements, self.config.steps.separator) | {
            "search/nodes": float(np.mean([len(tree.samples) for tree in trees])),
            "search/invalid": float(np.mean([node.kind == "invalid" for _, node in ends])),
            "search/solved": float(np.mean([any(node.right for node in tree.root.answers()) for tree in trees])),
        }

    def lesson(self, number: int, steps: Sequence[Sequence[str]]) -> Example:
        """What the code printed is read, and carries no loss."""
        tokenizer = self.policy.tokenizer
        asked = tokenizer.ask(self.setup.records[number], self.policy.prompt)
        parts = [
            ids for written, shown in steps for ids in (tokenizer.encode_reply(written), *tokenizer.encode([shown]))
        ]
        parts.append(np.array(asked.end, np.int32))
        mask = np.repeat(np.arange(len(parts)) % 2 == 0, list(map(len, parts)))
        return Example(asked.ids, np.concatenate(parts), mask=mask)

    def contest(self, number: int, prefix: str, endings: Sequence[Sequence[str]]) -> list[Example]:
        attempt = self.setup.records[number].attempt
        return self.model.contest([(attempt(prefix + better), attempt(prefix + worse)) for better, worse in endings])

    def evaluate(self) -> Metrics:
        """The answer that a search chooses. The preference model is measured on solutions that it did not steer."""
        config, evaluator = self.config, self.setup.evaluator
        problems, sampling, seed = evaluator.problems, evaluator.sampling(config.sampling), evaluator.config.seed
        trees = self.searcher.search(problems, config.evaluation, sampling, seed, self.model if config.guided else None)
        chosen, _ = self.marked(trees)
        repeated = [problem for problem in problems for _ in range(evaluator.config.samples)]
        one_path = replace(config.evaluation, candidates=1, rollouts=1)
        right, answers = self.marked(self.searcher.search(repeated, one_path, sampling, derive_seed(seed, "alone")))
        known = [self.setup.records[n].attempt(text, label=label) for n, text, label in self.state["answers"]]
        labels, threshold = [bool(each.label) for each in answers], best_threshold(self.model, known)
        balance = logged_balance(self.model.score(answers), labels, threshold)
        return evaluator.summarise(chosen[:, None]) | {"eval/one_sample": float(right.mean()), "eval/verifier": balance}

    def marked(self, trees: Sequence[Tree]) -> tuple[np.ndarray, list[Attempt]]:
        """Which trees' chosen answers are right, and those answers with their labels. A tree with none is wrong."""
        found: dict[Tree, Node] = {tree: answer for tree in trees if (answer := chosen_answer(tree.root))}
        attempts = [tree.rollout(answer).attempt for tree, answer in found.items()]
        marks = (np.asarray(self.setup.evaluator.checker.score(attempts)) > 0.5).tolist() if attempts else []
        right = dict(zip(found, marks, strict=True))
        labelled = [replace(attempt, label=mark) for attempt, mark in zip(attempts, marks, strict=True)]
        return np.array([right.get(tree, False) for tree in trees]), labelled
