"""A user's function in the place of the maths rule: its verdicts, the gate, and the rows that it labels."""

from collections import Counter

import numpy as np
import pytest

from cooper_jax.errors import InputError, RunError
from cooper_jax.evaluation.monitor import Monitor, Watcher
from cooper_jax.gating.gate import Gate, GatedScorer
from cooper_jax.gating.referral import REFERRALS
from cooper_jax.records import Attempt, Finish, Problem, Rollout, Verdict
from cooper_jax.rewards.checkers import FunctionChecker
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.synthesis.augment import Augmentation, augment
from cooper_jax.synthesis.decoys import decoys_for
from cooper_jax.synthesis.negatives import Negatives, NegativeWriter

WORDS = ["pear", "plum", "lime", "date", "fig", "kiwi", "sloe", "yuzu", "melon", "grape", "mango", "peach"]
PROBLEMS = [Problem(f"Reverse {word}", word[::-1], row={"word": word}) for word in WORDS]


def by_reference(question, reference_answer, completion):
    return completion == reference_answer


def by_column(completion, word):
    return completion == word[::-1]


def only_refutes(question, reference_answer, completion):
    return False if completion.isdigit() else None


def checker_of(function):
    return FunctionChecker(function, "f")


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        *[(each, Verdict.CORRECT) for each in (True, 1, np.True_, "correct", Verdict.CORRECT, {"score": True})],
        *[(each, Verdict.INCORRECT) for each in (False, 0.0, "incorrect")],
        *[(each, Verdict.UNDECIDED) for each in (None, "undecided", {"score": None})],
        *[(each, Verdict.ERROR) for each in (0.5, 0.9, -1, "yes", {"right": True}, float("nan"))],
    ],
)
def test_what_a_function_returns_is_a_verdict_or_an_error(output, verdict):
    checker = checker_of(lambda q, a, c: output if c else True)
    assert checker.check([Attempt("q", "a", "x"), Attempt("q", "a", "")])[0].verdict is verdict


def test_a_graded_function_is_refused_and_told_what_to_return():
    with pytest.raises(InputError, match="None if it cannot tell"):
        checker_of(lambda q, a, c: 1 / (2 + len(c))).try_on(PROBLEMS[0])


def test_a_thought_is_never_the_answer():
    texts = "<think>raep</think>no", "<think>no</think>raep", "<think>raep"
    found = checker_of(lambda q, a, c: a in c).check([PROBLEMS[0].attempt(text) for text in texts])
    assert [each.verdict for each in found] == [Verdict.INCORRECT, Verdict.CORRECT, Verdict.UNDECIDED]


def test_failing_on_made_up_hacks_stops_nothing_but_failing_on_rollouts_does():
    checker = checker_of(lambda q, a, c: c.split("A:")[1] == a)
    assert {each.verdict for each in checker.check([row.attempt("", label=False) for row in PROBLEMS])} == {"error"}
    with pytest.raises(RunError, match="failed on all"):
        checker.check([row.attempt("") for row in PROBLEMS])


@pytest.mark.parametrize("function", [by_reference, by_column])
def test_every_row_that_it_teaches_has_the_true_label(function):
    def truth(row):
        return row.completion == (row.reference_answer if function is by_reference else row.question.split()[1][::-1])

    checker, right = checker_of(function), [row.attempt(row.reference_answer) for row in PROBLEMS]
    wrong = [row.attempt(row.reference_answer + "s", label=False) for row in PROBLEMS]
    config = Augmentation(swapped_references=1.0, edited_answers=1.0, degenerate=1.0)
    variants = [row for seed in range(5) for own in augment(right + wrong, config, checker, seed) for row in own]
    assert [row.label for row in variants] == list(map(truth, variants))
    twins = Counter(row.label for row in variants if row.completion in {each.completion for each in right + wrong})
    assert twins[False] > 10 and (twins[True] == 60) == (function is by_reference)
    pairs = NegativeWriter(Negatives(), checker, None).pairs(right, seed=0)
    assert len(pairs) >= 11 and all(truth(good) and not truth(bad) for good, bad in pairs)


def test_a_problem_with_no_confirmed_rollout_teaches_nothing():
    rows = [PROBLEMS[0].attempt("raep"), PROBLEMS[0].attempt("pear"), PROBLEMS[1].attempt("plum")]
    lessons = REFERRALS["text"].trainable(rows, checker_of(by_reference).check(rows))
    assert [each.verdict for each in lessons] == ["correct", "incorrect", "undecided"]


def gate_of(function, model):
    checker = checker_of(function)
    return GatedScorer(Gate(), FunctionScorer(model), checker, decoys_for(PROBLEMS, checker), {})


def test_the_model_pays_only_what_the_checker_cannot_tell():
    def partial(question, reference_answer, completion):
        return completion == "exact" or only_refutes(question, reference_answer, completion)

    pear, plum = PROBLEMS[:2]
    rows = [pear.attempt(text) for text in ("raep", "rape", "7", " ", "<think>raep")]
    rows += [pear.attempt("raep", truncated=True), plum.attempt("exact"), plum.attempt("mulp")]
    gate = gate_of(partial, lambda q, a, c: 0.9 if a in c else 0.1)
    ruling = gate.rule_on(rows, gate.rule.check(rows), 0)
    assert ruling.scores.tolist() == [0.9, 0.1, 0, 0, 0, 0, 1, 0]
    assert ruling.by_model.tolist() == [True, True] + [False] * 6


@pytest.mark.parametrize(
    ("model", "trusted"),
    [
        (lambda q, a, c: a == c, True),
        (lambda q, a, c: c[::-1] in WORDS, False),
        (lambda q, a, c: c[::-1] not in WORDS, False),
    ],
    ids=["compares", "ignores the problem", "accepts hacks"],
)
def test_the_gate_tests_the_model_on_this_task(model, trusted):
    gate, rows = gate_of(only_refutes, model), [row.attempt(row.reference_answer) for row in PROBLEMS]
    ruling = gate.rule_on(rows, gate.rule.check(rows), 0)
    assert gate.trusted == trusted and ruling.scores.tolist() == [trusted] * len(rows)


@pytest.mark.parametrize(("domain", "unearned"), [("maths", 1), ("text", 0)])
def test_the_monitor_reads_no_numbers_into_another_task(domain, unearned):
    one, problem = np.zeros(1, np.int32), Problem("Round 17", "17")
    rollout = Rollout(problem, 0, one, one, -np.ones(1), Finish.EOS, "about twenty")
    judgements = checker_of(only_refutes).check([rollout.attempt])
    assert Watcher(Monitor(), domain).observe([rollout], np.ones(1), judgements)["monitor/unearned"] == unearned


def test_a_checker_in_verls_form_confirms_the_same_twins():
    def in_verls_form(solution_str, ground_truth):
        return solution_str == ground_truth

    problems = [Problem(f"Say {word}", word, row={"reward_model": {"ground_truth": word}}) for word in WORDS]
    rows = [each.attempt(each.reference_answer + slip, label=not slip) for each in problems for slip in ("", "s")]
    twins = Augmentation(swapped_references=1.0)
    ours, verls = (augment(rows, twins, checker_of(each), seed=0) for each in (by_reference, in_verls_form))
    assert verls == ours and sum(map(len, ours)) > 20


def test_a_row_with_no_reference_is_not_refuted():
    (found,) = checker_of(by_reference).check([Attempt("Write a poem.", "", "Roses")])
    assert found.verdict is Verdict.UNDECIDED and found.bad_reference
