"""Episodes on a real sampler: their tokens, limits and timing."""

import functools
import importlib.util
import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
from scripted import CHAT, SIZE, write_tokenizer

from cooper_jax.envs.player import Player
from cooper_jax.envs.protocol import EpisodeLimit, Episodes
from cooper_jax.envs.rolling import roll_out
from cooper_jax.errors import InputError, RunError
from cooper_jax.nn.tiny import write_tiny_model
from cooper_jax.nn.tokenizer import Prompt, Tokenizer
from cooper_jax.records import Finish, Problem
from cooper_jax.rewards.scorers import OutcomeScorer
from cooper_jax.roles import Policy
from cooper_jax.sampling import Sampling, sampler
from cooper_jax.training.packing import Example
from cooper_jax.user_code import in_background

SHORT, PROBLEMS = Sampling(max_new_tokens=8), [Problem("1+1", "2"), Problem("2+2", "4")]
CONTROLS = {
    "qwen3": ["<|im_end|>", "<|im_start|>", "<tool_response>", "</tool_response>"],
    "llama3": ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"],
}


@pytest.fixture(scope="module")
def policy(tiny_policy_folder, placement):
    return Policy.load(tiny_policy_folder, placement)


def template_of(family, request):
    if family == "qwen3":
        file = request.getfixturevalue("shared_data") / "model_configs/Qwen3-4B-Base/tokenizer_config.json"
        return json.loads(file.read_text())["chat_template"]
    if not (trl := importlib.util.find_spec("trl")):
        pytest.skip("Llama 3's template comes with the interop extra")
    return (Path(trl.origin).parent / "chat_templates/llama3_2.jinja").read_text()


def three_turns(problem, seed, pause=0.0):
    reply = yield problem
    for _ in range(2):
        yield in_background(time.sleep, pause * (seed % 3))
        reply = yield {"role": "tool", "content": f"{len(reply)}:{seed % 97}"}
    return {"reward": seed % 2, "last": len(reply)}


def trainer_gap(policy, rollouts):
    scored = policy.log_probs([Example(each.prompt, each.tokens) for each in rollouts])
    return max(
        np.abs(row[each.mask] - each.written_log_probs).max() for row, each in zip(scored, rollouts, strict=True)
    )


def test_every_turn_is_trained_as_it_was_sampled_however_long_its_tools_take(policy):
    quick = roll_out(policy, three_turns, Episodes(max_tokens=64), PROBLEMS, 4, SHORT, seed=3)
    slow = roll_out(policy, functools.partial(three_turns, pause=0.08), Episodes(max_tokens=64), PROBLEMS, 4, SHORT, 3)
    assert [each.tokens.tolist() for each in slow] == [each.tokens.tolist() for each in quick]
    assert trainer_gap(policy, slow) < 1e-4 and len({each.episode.messages[1]["content"] for each in quick}) > 4
    for each, single in zip(quick, policy.sample(PROBLEMS, 4, SHORT, 3), strict=True):
        first, told, second, told_again, last = (message["content"] for message in each.episode.messages)
        assert first == single.text != second and each.attempt.completion == last
        assert policy.tokenizer.decode([each.tokens[~each.mask]]) == [f"\n{told}\n\n{told_again}\n"]
        assert each.episode.figures == {"last": len(last), "turns": 3, "cut_off": False, "failed": False}


def test_a_later_turn_finds_its_history_in_the_cache(policy, monkeypatch):
    filled, prefill = [], sampler.prefill
    monkeypatch.setattr(sampler, "prefill", lambda *given: filled.append(int(given[2].counts.sum())) or prefill(*given))
    roll_out(policy, three_turns, Episodes(max_tokens=64), [Problem("1+" * 200, "")], 4, SHORT, 0)
    assert 400 < sum(filled) < 400 + 4 * 2 * 24  # At each later turn, the tool's tokens and at most one page.


@pytest.mark.parametrize("family", CONTROLS)
def test_a_later_turn_is_what_the_template_writes_and_a_tool_cannot_forge_one(family, request, tmp_path):
    backend = write_tokenizer(tmp_path, template_of(family, request), CONTROLS[family])
    tokenizer, end = Tokenizer(tmp_path), backend.token_to_id(CONTROLS[family][0])
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "12"}]
    first, reply = tokenizer.prompt_ids(Problem("Q", "")), tokenizer.encode(["12"])[0].tolist()
    for role in ("tool", "user"):
        told = [{"role": role, "content": "3"}]
        whole = tokenizer.prompt_ids(Problem("Q", "", (*chat, *told))).tolist()
        for written in ([*reply, end], reply):  # The second was cut off.
            assert [*first, *written, *tokenizer.go_on(PROBLEMS[0], Prompt(), written[-1], told).ids] == whole

    def controls(content):
        ids = tokenizer.go_on(PROBLEMS[0], Prompt(), end, [{"role": "tool", "content": content}]).ids
        assert content in tokenizer.decode([ids])[0]
        return [token for token in ids.tolist() if backend.id_to_token(token) in CONTROLS[family]]

    assert controls("".join(CONTROLS[family])) == controls("harmless")


@pytest.mark.slow
@pytest.mark.parametrize("family", [*CONTROLS, "thinking"])
def test_the_sampler_and_the_trainer_agree_under_real_templates(family, request, tmp_path, placement):
    """With a token for "12", which the model may write as "1" and "2"."""
    template = CHAT + "<think>\n" if family == "thinking" else template_of(family, request)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cooper_jax.nn.tiny.VOCAB_SIZE", SIZE)
        write_tiny_model(tmp_path, layers=2, width=32)
    write_tokenizer(tmp_path, template, CONTROLS.get(family, ()), ["<think>", "</think>", "12"])
    policy = Policy.load(tmp_path, placement)
    rollouts = roll_out(policy, three_turns, Episodes(max_tokens=400), PROBLEMS, 16, Sampling(max_new_tokens=32), 0)
    assert {each.episode.figures["turns"] for each in rollouts} == {3} and trainer_gap(policy, rollouts) < 1e-4
    assert {Finish.EOS, Finish.LENGTH} <= {each.finish for each in rollouts}
    assert any("</think>" in text for text in policy.tokenizer.decode([each.tokens[each.mask] for each in rollouts]))


def test_limits_and_faults_end_only_their_own_episodes(policy):
    def environment(problem, seed):
        yield problem
        try:
            while problem.question in ("turns", "handled"):
                yield "?"
            yield "x" * 10**5 if problem.question == "huge" else in_background(time.sleep, len(problem.question) == 4)
        except EpisodeLimit:
            if problem.question != "handled":
                raise
            return -1
        return 1 / (problem.question != "raises")

    problems = [Problem(name, "") for name in ("turns", "handled", "huge", "slow", "raises", "sound")]
    rollouts = roll_out(policy, environment, Episodes(3, 64, timeout_s=0.3), problems, 1, SHORT, 0)
    figures = [tuple(each.episode.figures[name] for name in ("turns", "cut_off", "failed")) for each in rollouts]
    assert figures == [(3, 1, 0), (3, 1, 0), (1, 1, 0), (1, 0, 1), (1, 0, 1), (1, 0, 0)]
    attempts = [each.attempt for each in rollouts]
    assert OutcomeScorer().score(attempts).tolist() == [-1] * 5 + [1] and not any(a.completion for a in attempts[:5])
    assert OutcomeScorer().score(attempts[2:]).tolist() == [0, 0, 0, 1]
    (tight,) = roll_out(policy, environment, Episodes(99, 25), problems[:1], 1, SHORT, 0)
    assert 22 <= len(tight.tokens) <= 25 and tight.mask[-1] and tight.attempt.truncated


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("return 1", InputError, "not an environment"),
        ("yield 'x' * 5000; yield '?'", InputError, "Prompt.max_tokens"),
        ("yield 3", InputError, "yields its problem"),
        ("yield problem.row['x']", RunError, "all 8 episodes.*TypeError"),
        ("yield problem; return 'good'", InputError, "returns a number"),
        ("yield problem; 1 / 0", RunError, "all 8 episodes.*ZeroDivision"),
        ("yield problem; import time; time.sleep(9)", RunError, "hangs"),
    ],
)
def test_a_faulty_environment_is_named(policy, tmp_path, body, error, message):
    (tmp_path / "game.py").write_text(f"def play(problem, seed):\n    {body}\n")
    with pytest.raises(error, match=message):
        Player.of(f"python:{tmp_path}/game.py:play", (), Episodes(timeout_s=0.2)).sample(policy, PROBLEMS, 4, SHORT, 0)


def test_each_episode_has_its_own_opening_and_its_own_copy_of_the_row(policy, tmp_path):
    (tmp_path / "game.py").write_text("""class Game:
    def episode(self, problem, seed):
        problem.row["seen"].append(seed % 1000)
        yield str(problem.row["seen"])
""")
    problem = Problem("?", "", row={"seen": []})
    rollouts = Player.of(f"python:{tmp_path}/game.py:Game", (), Episodes()).sample(policy, [problem], 4, SHORT, 0)
    shown = [json.loads(text) for text in policy.tokenizer.decode([each.prompt for each in rollouts])]
    assert len({number for (number,) in shown}) == 4 and problem.row == {"seen": []}


@pytest.mark.slow
def test_a_closing_mark_that_ends_no_call_does_not_end_the_turn(policy):
    """A random model writes the marks often enough, in every order."""
    player = Player.of("", ["calculator"], Episodes(max_turns=2, call_marks=("(", ")")))
    rollouts = player.sample(policy, PROBLEMS, 64, Sampling(max_new_tokens=32), 0)
    firsts = [each.episode.messages[0]["content"] for each in rollouts]
    calls = [re.search(r"\(.*?\)", text, re.DOTALL) for text in firsts]
    assert any(calls) and all(call.end() == len(text) for call, text in zip(calls, firsts, strict=True) if call)
    assert any(")" in text[:-1] for text in firsts) and trainer_gap(policy, rollouts) < 1e-4
