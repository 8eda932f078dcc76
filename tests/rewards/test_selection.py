"""Choosing among samples, control rewards, and the figures of step verifiers."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.evaluation.benchmark import grade, summarise
from cooper_jax.evaluation.quality import best_threshold, first_error_quality, step_auc, step_verifier_metrics
from cooper_jax.records import Attempt, Problem
from cooper_jax.rewards.reasoning import ReasoningJudge
from cooper_jax.rewards.scorers import RuleScorer
from cooper_jax.rewards.selection import best_of_k, pool_answers
from cooper_jax.rewards.specs import load_scorer
from cooper_jax.synthesis.pairs import Pairs
from cooper_jax.synthesis.probes import PADDING_STEPS, padding_gains


def answering(*answers, question="Q", reference="1"):
    return [Attempt(question, reference, rf"\boxed{{{answer}}}" if answer else "") for answer in answers]


def giving(*scores):
    return SimpleNamespace(score=lambda attempts: np.array(scores, float)[: len(attempts)])


@pytest.mark.parametrize(("k", "expected"), [(1, 0.5), (2, 0.5), (3, 0.25), (4, 0.0)])
def test_best_of_k_on_a_worked_example(k, expected):
    assert best_of_k(np.array([[0, 1, 1, 0]]), np.array([[4.0, 3, 2, 1]]), k) == pytest.approx([expected])


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0.1, 0.5, 0.9, np.nan])), min_size=1, max_size=7), st.data())
def test_best_of_k_is_the_mean_over_every_choice_of_k(samples, data):
    k, (right, scores) = data.draw(st.integers(1, len(samples))), np.array(samples).T
    ranks, choices = np.nan_to_num(scores), map(list, itertools.combinations(range(len(samples)), k))
    expected = np.mean([right[rows][ranks[rows] == ranks[rows].max()].mean() for rows in choices])
    assert best_of_k(right[None], scores[None], k) == pytest.approx([expected])


def test_the_best_sample_and_the_weighted_vote_can_differ(rule):
    figures = summarise([grade(answering("1", "2", "4/2"), 3, RuleScorer(rule), rule, giving(0.9, 0.5, 0.5))])
    assert (figures["best_of_k"]["3"], figures["weighted_vote"]) == (1, 0)
    assert summarise([grade(answering("1", "2", "2"), 3, RuleScorer(rule), rule, giving(0.9, 0.4, 0.4))])[
        "weighted_vote"
    ]


def test_cot_pass_at_k_counts_only_right_answers_whose_reasoning_passes(rule):
    attempts = answering(*"1222212221")
    figures = summarise([grade(attempts, 10, RuleScorer(rule), rule, judge=giving(0, 1, np.nan, 1, 1))])
    assert (figures["pass_at_k"]["2"], figures["cot_pass_at_k"]["2"]) == pytest.approx((0.5333, 0.2), abs=1e-4)
    assert figures["unjudged"] == 0.1


@pytest.mark.parametrize(("needs", "expected"), [("any", [1, 1, 1]), ("majority", [1, 1, 0]), ("all", [1, 0, 0])])
def test_three_verdicts_are_combined(needs, expected):
    replies = [["Yes", "Yes", "Fine.\nYes", None], ["Yes", "Yes", "No", "Hm"], ["Yes", "No", "Hm", "Well"]]
    judge = ReasoningJudge(SimpleNamespace(reply=lambda requests, seed, **_: replies[seed]), needs)
    np.testing.assert_array_equal(judge.score(answering(*"1111")), [*expected, np.nan])


def test_the_majority_reward_ignores_the_reference(rule):
    attempts = answering("1", "0.5", "1/2", "", "", "") + answering("7", "8", question="Other", reference="???")
    assert load_scorer("majority", rule).score(attempts).tolist() == [0, 1, 1, 0, 0, 0, 1, 1]


def test_the_random_reward_repeats_but_favours_no_text(rule):
    coin, attempts = load_scorer("random", rule), answering(*["1"] * 2000)
    assert 0.45 < coin.score(attempts).mean() < 0.55 and (coin.score(attempts) == coin.score(attempts)).all()
    assert {coin.score(attempts[:count])[0] for count in range(1, 20)} == {0, 1}


def test_processbench_f1_is_the_harmonic_mean_of_two_accuracies():
    rows = [((1, 0, None), [0.9, 0.1, 0.1]), ((1, 0), [0.1, 0.1]), ((0,), [0.9]), ((0, None), [0.9, 0.1])]
    rows += [((1, 1), [0.9, 0.6]), ((1, 1), [0.9, 0.5])]
    attempts = [Attempt("Q", "", "", step_labels=labels) for labels, _ in rows]
    figures = first_error_quality([np.array(scores) for _, scores in rows], attempts)
    assert figures == pytest.approx({"error_accuracy": 0.25, "correct_accuracy": 0.5, "step_f1": 1 / 3})


def test_a_prm_that_passes_every_step_has_no_f1_but_shows_how_it_ranks_them():
    rows = [((1, 0, None), [0.9, 0.6, 0.99]), ((1, 0), [0.7, 0.8]), ((1, 1), [0.8, 0.95])]
    attempts = [Attempt("Q", "", "", 0 not in labels, step_labels=labels) for labels, _ in rows]
    model = SimpleNamespace(step_scores=lambda _: [np.array(scores) for _, scores in rows], solution_score=min)
    metrics = step_verifier_metrics(model, attempts)
    assert (metrics["eval/score"], metrics["eval/step_auc"]) == (0, 6.5 / 8)  # Of 4 x 2 pairs, one is lost, one tied.
    assert step_auc([np.array([np.nan, 0.1])], attempts[1:2]) == 0
    assert np.isnan(step_auc([np.array([0.8, 0.95])], attempts[2:])) and np.isnan(step_auc([], []))


def test_the_padding_probe_shows_what_each_shaping_pays():
    scorer = SimpleNamespace(
        split=lambda attempt: attempt.completion.split("\n\n"),
        step_scores=lambda attempts: [np.array([0.9 if step == "easy" else 0.2 for step in a.steps]) for a in attempts],
    )
    gains = padding_gains(scorer, [Problem("Q", "1", solution="easy\n\nhard")])
    assert gains == pytest.approx({"raw": 0.9 * PADDING_STEPS, "clip": 0, "delta": 0, "clip-delta": 0})


def test_every_right_attempt_pairs_with_every_wrong_one_at_its_question():
    labels = [True, True, False, False, False, None]
    attempts = [Attempt("Q", "", str(n), label) for n, label in enumerate(labels)] + [Attempt("Other", "", "x", True)]
    drawn = {(right.completion, wrong.completion) for right, wrong in Pairs(attempts).draw(200, seed=0)}
    assert len(Pairs(attempts)) == 6 and drawn == set(itertools.product("01", "234"))
    assert Pairs(attempts[:2]).draw(3, seed=0) == []


def test_a_threshold_is_put_between_the_classes():
    attempts = [Attempt("Q", "", "", label) for label in (False, False, False, True, True)]
    assert best_threshold(giving(0.01, 0.02, 0.04, 0.08, 0.1), attempts) == pytest.approx(0.06)


def test_a_threshold_is_found_in_rows_that_alternate():
    attempts = [Attempt("Q", "", "", bool(number % 2)) for number in range(1000)]
    scorer = SimpleNamespace(score=lambda rows: np.array([0.1 + 0.2 * row.label for row in rows]))
    assert best_threshold(scorer, attempts) == pytest.approx(0.2)


@pytest.mark.parametrize("form", ["{}", r"\frac{{{}}}{{7}}", "y = x^2+{}", "route {} north"])
def test_voting_compares_only_answers_that_may_be_equal(rule, monkeypatch, form):
    compared, check = [], rule.check
    monkeypatch.setattr(rule, "check", lambda attempts: compared.extend(attempts) or check(attempts))
    answers = [*(form.format(number) for number in range(1000, 1300)), r"\frac{1}{2}", None, "0.5", r"50\%"]
    assert pool_answers(["?"], [answers], rule) == [[*([number] for number in range(300)), [300, 302, 303]]]
    assert len(compared) < 10
