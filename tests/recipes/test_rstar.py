"""rStar-Math: values worked from its formulas, searches whose steps really run, and what each phase trains on."""

import functools
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.config import load_config
from cooper_jax.data import read_problems
from cooper_jax.errors import InputError
from cooper_jax.launch import train
from cooper_jax.nn.network import SCALAR_HEAD
from cooper_jax.nn.tokenizer import Asked
from cooper_jax.records import Attempt, Finish, Problem
from cooper_jax.roles import Model, Policy, ProcessRM, Steps
from cooper_jax.sampling import Sample, Sampling
from cooper_jax.search.growing import Search, Searcher
from cooper_jax.search.lessons import Lessons, edit_distance
from cooper_jax.search.tree import Node, chosen_answer, leaves_to_expand, selection_score
from cooper_jax.training.formulas import pairwise_loss
from cooper_jax.training.losses import RewardLoss, token_loss
from cooper_jax.training.optimizers import Optimizer

# What a model writes after each last line. The question is 1+1.
SCRIPT = {
    "1+1": ["x=2;print('a')\n", "x=3\n", "x=3\n", "1/0\n"],
    "# a": ["print(x)\n"],
    "x=3": ["print(x)\n"],
    "# 2": ["#### 2"],
    "# 3": ["#### 3"],
}
RIGHT, WRONG = "x=2;print('a')\n# a\nprint(x)\n# 2\n#### 2", "x=3\nprint(x)\n# 3\n#### 3"
SUCCESS = SimpleNamespace(score=lambda rows: np.array([row.completion.endswith("2") for row in rows], float))


def add(parent, text="", outcomes=(), **fields):
    """A child, with an answer below it for each outcome."""
    parent.children.append(node := Node(parent, text, **fields))
    for outcome in outcomes:
        add(node, kind="answer", right=outcome > 0).back_up(outcome)
    return node


def extend(encode, decode, script, prefixes, samples):
    def sample(text):
        return Sample(encode(text), np.zeros(len(text)), Finish.STOP if text[-1] == "\n" else Finish.EOS, text)

    options = (script[decode(prefix).splitlines()[-1]] for prefix in prefixes)
    return [[sample(texts[number % len(texts)]) for number in range(samples)] for texts in options]


def search(script=SCRIPT, limit=64, guide=None, success=SUCCESS, question="1+1", **settings):
    def encode(text):
        return np.array(list(text.encode()), np.int32)

    tokenizer = SimpleNamespace(
        ask=lambda problem, prompt: Asked(encode(problem.question + "\n"), "", ()),
        encode=lambda texts: list(map(encode, texts)),
    )
    write = functools.partial(extend, encode, lambda ids: bytes(ids.tolist()).decode(), script)
    policy = SimpleNamespace(tokenizer=tokenizer, prompt=None, extend=lambda ids, count, *_: write(ids, count))
    config, sampling = Search(**{"candidates": 4} | settings), Sampling(max_new_tokens=limit)
    return Searcher(policy, "\n").search([Problem(question, "2")], config, sampling, 0, guide, success)[0]


def test_the_worked_values():
    node = add(root := Node(), outcomes=[1, 1, -1, 1])
    assert node.q == root.q == 0.5 and selection_score(node, 10, 2.0) == pytest.approx(2.0174, abs=1e-4)
    assert pairwise_loss(np.subtract.outer([1, 0.5], [0, -0.5])).mean() == pytest.approx(0.3255, abs=1e-4)


@pytest.mark.parametrize(("value", "expected"), [(0.1, "tried"), (-0.1, "new")])
def test_an_unvisited_child_scores_0_and_endings_are_skipped(value, expected):
    root = Node(visits=1)
    add(root, "answer", kind="answer").visit(1.0)
    add(root, "new")
    add(root, "tried").visit(value)
    assert next(leaves_to_expand(root, 1, 2.0)).written == expected


def test_steps_run_with_their_ancestors_and_only_answers_are_backed_up():
    tree = search()
    good, bad, crashed = tree.root.children
    assert [node.text for node in tree.root.answers()] == [RIGHT, WRONG]
    assert [(node.share, node.visits, node.q) for node in (good, bad, crashed)] == [
        (0.25, 1, 1),
        (0.5, 1, -1),
        (0.25, 1, -1),
    ]
    assert (crashed.kind, crashed.children, tree.root.visits, tree.root.q) == ("invalid", [], 2, 0)
    rollout = tree.rollout(tree.root.answers()[0])
    assert bytes(rollout.tokens.tolist()).decode() == RIGHT
    assert bytes(rollout.tokens[~rollout.mask].tolist()) == b"# a\n# 2\n"


def test_a_step_cannot_pose_as_what_the_one_before_printed():
    (step,) = search({"1+1": ["x=3\n"], "x=3": ["# 2\n"], "# 2": ["#### 2"]}).root.children
    assert [(child.kind, child.children) for child in step.children] == [("invalid", [])]


def test_one_rollout_follows_the_likeliest_step():
    assert [node.text for node in search(rollouts=1).root.answers()] == [WRONG]


@pytest.mark.parametrize(
    ("settings", "answers"),
    [
        ({"depth": 2}, []),
        ({"depth": 3}, [RIGHT, WRONG]),
        ({"limit": len(WRONG)}, [WRONG]),
        ({"limit": len(WRONG) - 1}, []),
    ],
)
def test_a_solution_that_is_too_deep_or_too_long_is_invalid(settings, answers):
    root = search(**settings).root
    assert [node.text for node in root.answers()] == answers and root.visits == len(answers)


def test_an_endless_step_ends_its_branch():
    (node,) = search({"1+1": ["while True: pass\n"]}, seconds=0.1).root.children
    assert node.kind == "invalid"


def test_a_guide_values_new_steps_and_at_test_time_answers_too():
    guide = SimpleNamespace(raw_scores=lambda rows: np.array([0.5 if "x=2" in row.completion else -2 for row in rows]))
    good, bad, _ = search(guide=guide, rollouts=1).root.children
    assert (good.visits, good.total) == (2, math.tanh(0.5) + 1) and (bad.visits, bad.q) == (1, math.tanh(-2))
    root = search(guide=guide, success=None).root
    assert root.total == math.tanh(0.5) + math.tanh(-2) and [node.right for node in root.answers()] == [None, None]
    assert chosen_answer(root).text == RIGHT and chosen_answer(search(success=None).root).text == WRONG


def test_an_answer_with_no_mark_teaches_nothing():
    root = search(success=SimpleNamespace(score=lambda rows: np.full(len(rows), np.nan))).root
    assert root.visits == 0 and Lessons().best_solutions(root) == Lessons().pairs(root) == []


def step_pairs(children, **settings):
    root = Node()
    for text, outcomes in children.items():
        add(root, text, outcomes)
    (prefix, pairs), *_ = Lessons(**{"edit_distance": 1} | settings).pairs(root)
    return ["".join(node.written for node in pair) for pair in pairs] if prefix is root else []


def test_pairs_set_the_best_steps_against_the_worst():
    good, bad = {"a": [1], "b": [1] * 4 + [-1], "c": [1, 1, 1, -1]}, {"z": [-1], "y": [-1] * 4 + [1], "x": [-1, -1, 1]}
    assert step_pairs(good | bad) == ["az", "ay", "bz", "by"]
    assert step_pairs(good | bad, q_gap=1.5) == ["az", "ay", "bz"]
    assert step_pairs(dict.fromkeys("abcde", (1,)) | {"z": [-1]}) == ["ez", "dz", "cz", "bz"]
    assert step_pairs({"a": [1], "y": [-1], "long": [-1]}, edit_distance=2) == ["along"]


def test_solutions_are_ranked_by_mean_q_and_a_crash_is_no_wrong_answer():
    root = Node()
    for text, outcomes in {"a": [1, -1, -1], "b": [1], "c": [-1], "d": [1, -1]}.items():
        add(root, text, outcomes)
    assert [node.text for node in Lessons().best_solutions(root)] == ["b", "d"]
    root = Node()
    add(root, "a", [1])
    add(root, "b", kind="invalid").visit(-1)
    assert Lessons(edit_distance=0).pairs(root) == []


@given(st.text("abé", max_size=6), st.text("abé", max_size=6))
def test_edit_distance_follows_its_definition(first, second):
    @functools.cache
    def distance(a, b):
        if not (a and b):
            return len(a + b)
        return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(first, second) == distance(first, second)


def test_the_tiny_tasks_solutions_show_what_their_code_prints():
    held_out, trained = read_problems("generated:guesses/test"), read_problems("generated:guesses")
    assert not {each.question[:-4] for each in held_out} & {each.question[:-4] for each in trained}
    for problem in held_out[::50]:
        lines = [problem.question, *problem.solution.splitlines()]
        script = {lines[0]: [lines[1] + "\n"], lines[2]: [lines[3] + "\n"], lines[4]: [lines[5]]}
        (answer,) = search(script, question=problem.question).root.answers()
        assert answer.text == problem.solution and lines[2] == "# True" and lines[4][2:] == problem.reference_answer


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("RStar.guided_from = 1", "first round"),
        ("RStar.reward_steps = 0", "positive"),
        ("Search.rollouts = 0", "positive"),
        ("Lessons.q_gap = 0", "positive"),
        ("Steps.separator = ''", "needs a Steps.separator"),
        ("Sampling.temperature = 0", "above 0"),
        ("policy/Lora.rank = 4", "the same Lora"),
    ],
)
def test_bad_settings_are_refused(binding, message):
    with pytest.raises(InputError, match=message):
        load_config("rstar_tiny", [binding])


@pytest.mark.slow
def test_each_prefix_counts_once_in_the_loss_on_raw_scores(tiny_reward_folder, placement):
    settings = {"optimizer": Optimizer(), "steps": Steps("\n", max_tokens=16), "convert": True}
    model = ProcessRM.load(tiny_reward_folder, placement, **settings)
    a, b, c, d, long = (Attempt("Q", "", f"x\n{text}") for text in ("a", "b+", "c\n#", "d", "e" * 16))
    scores = model.raw_scores([a, b, c, d, long])
    losses = np.logaddexp(0, -np.subtract.outer(scores[:2], scores[2:4]))
    examples = model.contest([(a, c), (a, d), (b, c), (b, d)]) + model.contest([(b, c)])
    assert np.isnan(scores[4]) and np.ptp(losses) > 0.01
    assert model.update(RewardLoss(pairwise=1.0), examples)["loss"] == pytest.approx(
        (losses.mean() + losses[1, 0]) / 2, abs=1e-4
    )


@pytest.mark.slow
def test_the_preference_model_restarts_from_the_policy(tiny_policy_folder, placement):
    optimizer = Optimizer(learning_rate=1e-2)
    policy = Policy.load(tiny_policy_folder, placement, optimizer=optimizer)
    model = ProcessRM.load(tiny_policy_folder, placement, optimizer=optimizer, convert=True)
    for _ in range(2):
        policy.update(token_loss, [policy.demonstration(Problem("Q", ""), "a")])
        model.update(RewardLoss(pairwise=1.0), model.contest([(Attempt("Q", "", "a"), Attempt("Q", "", "b"))]))
        assert np.any(model.weights[SCALAR_HEAD])
        model.restart_from(policy)
        assert not np.any(model.weights[SCALAR_HEAD])
        assert all(np.array_equal(weight, model.weights[name]) for name, weight in policy.weights.items())


@pytest.mark.slow
@pytest.mark.parametrize("guided", [True, False])
def test_rounds_train_on_their_own_search(guided, tmp_path, tiny_policy_folder, monkeypatch):
    events = []

    def scripted(self, prefixes, samples, *_):
        codec = (lambda text: self.tokenizer.encode([text])[0]), (lambda ids: self.tokenizer.decode([ids])[0])
        return extend(*codec, SCRIPT, prefixes, samples)

    def update(self, loss, examples):
        def text(example):
            return self.tokenizer.decode([example.tokens if example.mask is None else example.tokens[example.mask]])[0]

        events.append([tuple(map(text, each.members)) for each in examples])
        return {"loss": 0.0, "skipped": 0}

    monkeypatch.setattr(Policy, "extend", scripted)
    monkeypatch.setattr(Model, "update", update)
    monkeypatch.setattr(Model, "reset", lambda *_: events.append("from the base"))
    monkeypatch.setattr(ProcessRM, "restart_from", lambda *_: events.append("from the policy"))
    monkeypatch.setattr(ProcessRM, "raw_scores", lambda self, rows: events.append("guide") or np.zeros(len(rows)))
    (data := tmp_path / "data.jsonl").write_text(json.dumps({"question": "1+1", "answer": "2"}))
    settings = {f"RStar.{name}_steps": 1 for name in ("search", "policy", "reward")} | {"RStar.guided": guided}
    settings |= {"Run.model": tiny_policy_folder, "Run.data": data, "Run.held_out": 0, "Hardware.fsdp": 1}
    metrics = train(load_config("rstar_tiny", settings | {"Run.steps": 7, "Run.batch_size": 1}), tmp_path / "run")

    for reset, lessons, restart, pairs in (events[:4], events[4:8]):
        assert (reset, restart) == ("from the base", "from the policy")
        assert lessons == [("x=2;print('a')\nprint(x)\n#### 2",)]
        assert pairs in ([("x=2;print('a')\n# a\n", "x=3\n")], [(RIGHT + "\n", WRONG + "\n")])
    assert set(events[8:]) == ({"guide"} if guided else set())
    assert [(row["policy/solutions"], row["rm/buffer"]) for row in metrics[::3]] == [(1, 2)] * 3
