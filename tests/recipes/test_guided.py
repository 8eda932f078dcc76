"""Agent-RLVR: which tries are guided, and what is learnt from them."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from scripted import sessions_that_say

from cooper_jax import launch
from cooper_jax.config import load_config
from cooper_jax.data import read_problems
from cooper_jax.errors import InputError
from cooper_jax.recipes.guided import Guided, outcomes, some_pairs, with_note
from cooper_jax.records import Problem
from cooper_jax.rewards.code import CodeScorer
from cooper_jax.roles import Model, Policy
from cooper_jax.roles.engine import Engine
from cooper_jax.training.losses import Preference, token_loss
from cooper_jax.training.packing import Example

RIGHT, WRONG = "f=lambda x:(x+3)%4", ("f=lambda x:(x+3)-4", "f=lambda x:(x*3)%4", "f=(")
ROW = {"test_list": ["assert f(6) == 1", "assert f(7) == 2"]}


def pairs_of(scores, tokens=range(9), groups=(0,) * 9, most=9):
    rows = zip(tokens, groups, scores, strict=False)
    tries = [SimpleNamespace(group=group, prompt=np.zeros(1), tokens=np.array([token])) for token, group, _ in rows]
    pairs = (pair for task in outcomes(tries, scores) for pair in some_pairs(*task, most, random.Random(0)))
    return sorted((better.tokens[0], worse.tokens[0]) for better, worse in pairs)


def test_each_success_is_paired_with_each_failure_of_its_task():
    assert pairs_of([0, 0, 1, 0]) == [(2, 0), (2, 1), (2, 3)]
    assert pairs_of([0, 0, 0, 0]) == pairs_of([1, 1]) == pairs_of([1, np.nan]) == pairs_of([1, 0], groups=(0, 1)) == []
    assert pairs_of([0, 0, 1], tokens=(5, 5, 6)) == [(6, 5)]
    assert len(pairs_of([0, 0, 1, 0], most=2)) == 2


def test_guidance_joins_the_last_request_of_a_chat():
    chat = [{"role": role, "content": "a"} for role in ("system", "user", "assistant", "user", "assistant")]
    noted = with_note(Problem("a", "", tuple(chat)), "!")
    assert [each["content"] for each in noted.messages] == ["a", "a", "a", "a!", "a"]


@pytest.mark.parametrize("setting", [{"tries": 0}, {"max_pairs": 0}, {"imitation_steps": -1}, {"guidance": "Hint"}])
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(InputError, match=f"Guided.{next(iter(setting))}"):
        Guided(**setting)


def test_a_teacher_that_does_not_exist_is_refused_before_any_model_is_made(tmp_path):
    with pytest.raises(InputError, match="not a model"):
        launch.train(load_config("guided_tiny", {"Guided.teacher": "nobody"}), tmp_path / "run")


@pytest.mark.slow
def test_the_toy_tasks_solutions_pass_in_the_sandbox_and_other_programs_fail():
    problems = read_problems("generated:formulas/test")[::20]
    attempts = [each.attempt(text) for each in problems for text in (each.solution, each.solution + "+1")]
    assert CodeScorer().score(attempts).tolist() == [1, 0] * len(problems)


@pytest.mark.slow
def test_a_margin_of_2_gives_the_loss_of_the_formula(tiny_policy_folder, placement):
    policy = Policy.load(tiny_policy_folder, placement, optimizer=Guided().policy)
    (pair,) = policy.preferences([[Example(np.array([5]), np.array([token])) for token in (6, 7)]])
    update = policy.update(Guided().preference, [pair.given(reference=pair.targets.reference - 2)])
    assert update["loss"] == pytest.approx(0.5981, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("has_teacher", [True, False])
def test_guided_tries_are_executed_and_learnt_under_the_plain_prompt(
    has_teacher, tiny_policy_folder, placement, tmp_path, monkeypatch
):
    asked, updates = [], []

    def script(prompt, number):
        asked.append(prompt.strip())
        return {"a3r4": WRONG[number], "a3r4 _%": RIGHT, "a3r4 +_": WRONG[2]}.get(asked[-1], WRONG[0])

    monkeypatch.setattr(Engine, "session", sessions_that_say(script))
    monkeypatch.setattr(Model, "update", lambda self, loss, rows: updates.append((loss, rows)) or {})
    settings = {"Run.model": tiny_policy_folder, "Run.batch_size": 1, "Run.steps": 2, "Hardware.fsdp": 1}
    settings |= {"Guided.imitation_steps": 1, "Run.held_out": 1} | ({} if has_teacher else {"Guided.teacher": ""})
    task = Problem("a3r4", "", solution=RIGHT, row=ROW)
    made = {"generated:formulas": [task], "generated:formulas/test": [Problem("other", "", row=ROW)]}
    monkeypatch.setattr("cooper_jax.data.generated.problems", made.get)
    metrics = launch.train(load_config("guided_tiny", settings), tmp_path / "run")

    tokenizer = Policy.load(tiny_policy_folder, placement).tokenizer
    (first_loss, lessons), (second_loss, pairs) = updates
    assert (first_loss, second_loss) == (token_loss, Preference(0.1))
    again = ["a3r4 _%", "a3r4 +_"] if has_teacher else ["a3r4"] * 2
    assert asked == ["other"] * 2 + ["a3r4", "a3r4", *again] * 2 + ["other"] * 2
    assert tokenizer.decode([each.tokens for each in lessons]) == [RIGHT] * has_teacher
    assert sorted(tokenizer.decode([each.rival.tokens for each in pairs])) == sorted(WRONG) * has_teacher
    assert tokenizer.decode([each.prefix for each in lessons + pairs]) == ["a3r4\n"] * 4 * has_teacher
    assert (metrics[-1]["guided/repaired"], metrics[-1]["guided/unsolved"]) == (has_teacher, not has_teacher)
