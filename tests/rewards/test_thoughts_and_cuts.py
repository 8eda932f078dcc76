"""What scorers read of a completion that thinks, or that is too long for them."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from verifier_inputs import tokens_of

from cooper_jax.excerpts import cuts_so_far
from cooper_jax.records import Attempt
from cooper_jax.rewards import last_number
from cooper_jax.rewards.judge import judge_request
from cooper_jax.rewards.specs import load_scorer
from cooper_jax.roles import GenRM, ProcessRM, Verification, VerifierInput, VerifyRM
from cooper_jax.synthesis.edits import answer_alone, edit_answer
from cooper_jax.synthesis.negatives import Negatives, NegativeWriter
from cooper_jax.synthesis.styles import restyle

PADDING = " I hope that this helps."
CUT_OFF = "<think>So \\boxed{7}. Please check"


def attempt(completion, **fields):
    return Attempt("3+4?", "7", completion, **fields)


@pytest.fixture(scope="module")
def model(tiny_reward_folder, placement):
    return VerifyRM.load(tiny_reward_folder, placement, input=VerifierInput(64))


@pytest.mark.parametrize(
    ("spec", "scores"),
    [
        ("format", [0, 0, 1]),
        ("format:Please", [0, 0, 1]),
        ("format:^(?!.*Please)", [0, 1, 0]),
        ("format:^<think>", [0, 1, 1]),
        ("length:99", [0, 1, 1]),
    ],
)
def test_thinking_meets_no_constraint_and_breaks_none(rule, spec, scores):
    texts = CUT_OFF, f"{CUT_OFF}</think>I cannot solve this.", "<think>Hm</think>Please take \\boxed{7}."
    assert load_scorer(spec, rule).score(list(map(attempt, texts))).tolist() == scores
    assert [last_number.reward("", "7", text) for text in texts] == [0, 0, 1.1]


def test_a_reward_model_reads_only_the_reply(model, tiny_policy_folder, placement):
    scores = model.score(
        list(map(attempt, ["#### 8", "<think>#### 7</think>\n#### 8", "#### 7</think>#### 8", CUT_OFF]))
    )
    assert scores[0] == scores[1] == scores[2] > scores[3] == 0
    stepwise = ProcessRM.load(tiny_policy_folder, placement, convert=True)
    assert stepwise.score([attempt(CUT_OFF), attempt("#### 7")]).tolist() == [0, 0.5]


@pytest.mark.parametrize("kind", ["judge", "soft-judge"])
def test_a_judge_reads_only_the_reply_and_may_think_itself(server, rule, kind):
    def respond(_):
        said = ["<think>", "No", "</think>", "\n\n", "Yes"][: 1 if len(server.seen) == 1 else None]
        content = [{"token": text, "top_logprobs": [{"token": text, "logprob": math.log(0.9)}]} for text in said]
        return {"choices": [{"message": {"content": "".join(said)}, "logprobs": {"content": content}}]}

    server.respond = respond
    scores = load_scorer(f"{kind}:{server.url}", rule).score([attempt(CUT_OFF), attempt(f"{CUT_OFF}</think>Seven")])
    assert scores.tolist() == [0, 1]
    requests = [body["messages"][0]["content"] for *_, body in server.seen]
    assert len(requests) == 2 and all("> Seven" in text and "boxed" not in text for text in requests)


def test_a_negative_holds_none_of_its_writers_thinking(server, rule):
    server.respond = lambda _: "<think>I will slip" + "</think>\n\n#### 8" * (len(server.seen) > 1)
    positive = attempt("<think>Mine</think>#### 7")
    writer = NegativeWriter(Negatives(server.url, attempts=1), rule, None)
    assert writer.pairs([positive], 0) == [(positive, replace(attempt("#### 8"), label=False))]
    assert "Mine" not in str(server.seen)


def test_edits_leave_no_half_of_a_thought():
    row = attempt("<think>\nIt is 7\nyes</think>The answer is 7.")
    assert answer_alone(row).completion == "The answer is 7."
    assert edit_answer(row, random.Random(0)).completion.startswith("<think>\nIt is 7\nyes</think>")
    assert not any("think>" in restyle(row, random.Random(seed)).completion for seed in range(20))


@given(
    st.integers(0, 600), st.integers(0, 600), st.sampled_from(["\\boxed{581}.", "The answer is 581.\n", "#### 581\n"])
)
def test_padding_never_pushes_the_answer_out(model, before, after, answer):
    row = attempt("Let me see.\n" * before + answer + PADDING * after)
    (tokens,) = tokens_of(model, [row])
    assert len(tokens) <= 64 and "581" in model.tokenizer.decode([tokens])[0]
    assert "581" in judge_request(row) and len(judge_request(row)) < 12_000


def test_without_an_answer_to_keep_there_is_no_score(model):
    vague = attempt("Eight, I would say." + PADDING * 400)
    hedged = attempt("\\boxed{7}" + PADDING * 400 + " Or maybe it is \\boxed{8}? I am not sure.")
    before = cuts_so_far()
    scores = model.score([vague, hedged, replace(vague, truncated=True), attempt("#### 7")])
    np.testing.assert_equal(scores[:3], [np.nan, np.nan, 0])
    assert scores[3] > 0 and cuts_so_far() - before == 3
    assert "Eight" in judge_request(vague)
    assert [each.targets.label for each in model.examples([replace(vague, label=x) for x in (True, False)])] == [0]


def test_a_pair_that_a_cut_makes_equal_is_dropped(model):
    ending = PADDING * 9 + "\n#### 7"
    pairs = [(attempt("Right." + ending), attempt("Wrong." + ending))]
    pairs += [(attempt("\\boxed{7}." + PADDING * 9), attempt("\\boxed{8}." + PADDING * 9))]
    (kept,) = model.pairs(pairs)
    assert model.tokenizer.decode([kept.tokens, kept.rival.tokens]) == ["7}.</completion>", "8}.</completion>"]


def test_a_generative_verifier_keeps_the_answer_too(tiny_policy_folder, placement):
    verifier = GenRM.load(tiny_policy_folder, placement, convert=True, verification=Verification(max_tokens=32))
    (example,) = verifier.examples([attempt("<think>Mine</think>\\boxed{581}." + PADDING * 9, label=False)])
    (request,) = verifier.tokenizer.decode([example.prefix])
    assert "581" in request and "Mine" not in request
    assert verifier.score([attempt(CUT_OFF)]).tolist() == [0]
