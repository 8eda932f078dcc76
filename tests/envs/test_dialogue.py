"""RLVER's simulated user, against a scripted policy."""

import json
import re

import numpy as np
import pytest
from scripted import sessions_that_say

from cooper_jax import launch
from cooper_jax.config import load_config
from cooper_jax.envs.dialogue import _GOODBYE, Dialogue, mood, read_change
from cooper_jax.envs.player import Player
from cooper_jax.envs.protocol import Episodes
from cooper_jax.errors import InputError
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.records import Problem
from cooper_jax.rewards.scorers import OutcomeScorer
from cooper_jax.roles import Model, Policy
from cooper_jax.roles.critic import ValueModel
from cooper_jax.roles.engine import Engine
from cooper_jax.sampling import Sampling

ROW = {"question": "Hi", "persona": "Ann, job", "need": "try"}


class ScriptedUser:
    """Its persona lists the changes that it will feel, and its need is what it says."""

    def __init__(self):
        self.batches = []

    def reply(self, requests, **_):
        self.batches.append(requests)
        return list(map(self._reply, requests))

    def _reply(self, request):
        changes, words = re.findall("^> (.*)", request, re.MULTILINE)[:2]
        task = request.rpartition("\n")[2]
        if "whole number" in task:
            change = changes.split()[request.count("The companion said") - 1]
            return None if change == "down" else f"It gave me 2 ideas.\n{change}"
        return "Goodbye!" if "goodbye" in task else f"<think>private</think> {words}"


@pytest.fixture(scope="module")
def policy(tiny_policy_folder, placement):
    return Policy.load(tiny_policy_folder, placement, prompt=Prompt("Q:{question}", system="Be kind", max_tokens=32))


@pytest.fixture
def talk(policy, monkeypatch):
    monkeypatch.setattr(Engine, "session", sessions_that_say(lambda *_: "<think>secret</think>There"))

    def talk(*scripts, tokens=100):
        problems = [Problem("Hi", "", row={"persona": each, "need": f"user {n}"}) for n, each in enumerate(scripts)]
        player = Player(Dialogue(3), Episodes(3, tokens), assistant=ScriptedUser())
        rollouts = player.sample(policy, problems, 1, Sampling(max_new_tokens=30), 0)
        return rollouts, OutcomeScorer().score([each.attempt for each in rollouts]), player.assistant.batches

    return talk


def test_the_last_emotion_is_the_reward_and_each_dialogue_keeps_its_user_when_others_end(talk):
    rollouts, rewards, batches = talk("-35", "+10 -5 +20", "+80", "-25", "+1 what +2", "+5 down")
    np.testing.assert_allclose(rewards, [0, 0.55, 1, 0.05, 0.33, np.nan])
    assert [len(each.chats) for each in rollouts] == [1, 3, 1, 1, 3, 2]
    assert [each.episode.figures.get("unread_changes") for each in rollouts] == [0, 0, 0, 0, 1, None]
    for number in (1, 4):
        assert [turn["content"] for turn in rollouts[number].episode.messages[1::2]] == [f"user {number}"] * 2
    assert list(map(len, batches)) == [6, 5, 3, 2, 2]


def test_a_thought_is_trained_on_but_hidden_from_the_user_and_from_later_turns(talk, policy):
    (rollout,), _, batches = talk("+1 +1 +1")
    prompts = policy.tokenizer.decode([chat.prompt for chat in rollout.chats])
    assert prompts == ["Be kind\nQ:Hi\n" + "There\nuser 0\n" * turn for turn in range(3)]
    assert all("secret" in chat.text for chat in rollout.chats)
    assert not re.search("secret|Be kind|Q:", str(batches)) and "> There" in batches[0][0]


def test_a_dialogue_that_runs_out_of_tokens_keeps_its_emotion(talk):
    (rollout,), rewards, _ = talk("+1 +2 +4", tokens=1)
    assert rewards == [0.33] and rollout.episode.figures["cut_off"]


def test_moods_change_at_their_cuts_and_the_extremes_say_goodbye():
    assert [emotion for emotion in range(1, 101) if mood(emotion) != mood(emotion - 1)] == [10, 40, 70, 100]
    assert [emotion for emotion in range(101) if "goodbye" in mood(emotion)] == [*range(10), 100]


def test_a_change_is_one_number_on_the_last_line():
    replies = (
        "+7",
        "Of 3 points, none.\nChange: **-4**.\n",
        "−2",
        "from 30 to 35",
        "2.5",
        "> +10",
        "+3\nThat is all",
        "",
    )
    assert list(map(read_change, replies)) == [7, -4, -2, None, None, None, None, None]


def test_a_level_or_a_fall_is_never_read_as_a_rise():
    unread = "My spirits are now at 35.", "35", "Spirits fall by 5", "Change: - 5", "3. It ignored my need and"
    assert list(map(read_change, (*unread, "Change: \u20135", "Change: 4", "0"))) == [None] * 5 + [-5, 4, 0]


def test_a_goodbye_that_is_only_told_of_ends_nothing():
    said = "Goodbye, and thanks.", "Thanks and goodbye for now", "I never said goodbye to Mum."
    assert [bool(_GOODBYE.search(text)) for text in said] == [True, True, False]


def run_of(model, folder, row=ROW, **more):
    (folder / "rows.jsonl").write_text(json.dumps(row))
    settings = {"Run.model": model, "Run.data": folder / "rows.jsonl", "Run.held_out": 0, "Run.batch_size": 1}
    return load_config("dialogue_tiny", settings | {"Run.steps": 1, "Hardware.fsdp": 1, "Objective.kl": 0.0} | more)


@pytest.mark.slow
def test_under_a_critic_each_turn_is_a_row_that_returns_the_last_emotion(tiny_policy_folder, tmp_path, monkeypatch):
    updates = []
    monkeypatch.setattr(Engine, "session", sessions_that_say(lambda _, number: ("try job", "no")[number]))
    monkeypatch.setattr(Model, "update", lambda self, loss, rows: updates.append(rows) or {"skipped": 0})
    monkeypatch.setattr(ValueModel, "values", lambda self, rows: [np.zeros(len(each.tokens)) for each in rows])
    ppo = {"Advantage.estimator": "gae", "Advantage.gae_lambda": 1.0, "PolicyGradient.group_size": 2}
    launch.train(run_of(tiny_policy_folder, tmp_path, **ppo), tmp_path / "run")
    returns = [(len(each.tokens), *set(each.targets.returns)) for each in updates[0]]
    assert returns == [(8, 1.0)] * 3 + [(3, 0.0)] * 3


@pytest.mark.parametrize(
    ("row", "bindings", "message"),
    [
        (ROW | {"need": " "}, {}, "line 1.*'need'"),
        (ROW, {"Run.environment": "dialogue"}, "dialogue:MODEL"),
        (ROW, {"Run.environment": "dialogue:nobody"}, "not a model"),
        (ROW, {"Prompt.chat": False}, "is a chat"),
    ],
)
def test_a_mistake_is_found_before_any_model_is_made(row, bindings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        launch.train(run_of("trained:sft_worries_tiny", tmp_path, row, **bindings), tmp_path / "run")
