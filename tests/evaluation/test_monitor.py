import numpy as np
import pytest

from cooper_jax.evaluation.monitor import Monitor, Watcher
from cooper_jax.evaluation.payment import EVIDENCE, Payment
from cooper_jax.records import Finish, Problem, Rollout, Verdict
from cooper_jax.rules import Judgement, RulePool
from cooper_jax.synthesis.decoys import OtherReferences
from cooper_jax.synthesis.negatives import make_decoys, pick_mistakes, pick_positives

RIGHT, WRONG, UNREAD = Verdict.CORRECT, Verdict.INCORRECT, Verdict.UNDECIDED


def batch(rows):
    """From (group, reference, text, verdict, score): rollouts, judgements and scores."""
    one = np.zeros(1, np.int32)
    rollouts = [Rollout(Problem(f"q{g}", ref), g, one, one, -np.ones(1), Finish.EOS, text) for g, ref, text, *_ in rows]
    judgements = [Judgement(verdict=row[3], answer=None, reason="", bad_reference=False) for row in rows]
    return rollouts, judgements, np.array([row[4] for row in rows], float)


def alarms(steps):
    """The steps at which a run is warned about. Each is a list of rows for `batch`."""
    watcher, warned = Watcher(Monitor()), []
    for step, rows in enumerate(steps):
        rollouts, judgements, scores = batch(rows)
        watcher.observe(rollouts, scores, judgements)
        warned += [step] * bool(watcher.take().findings)
    return warned


def mixed(share, first, second):
    return [first if n < 100 * share else second for n in range(100)]


RAMP = np.clip(np.arange(100) / 100 - 0.4, 0.05, 1)  # It rises from step 45.
SOLVED, UNPAID = (0, "1", "A: 1", RIGHT, 1.0), (0, "1", "A: 2", WRONG, 0.0)


@pytest.mark.parametrize(
    "steps",
    [
        [mixed(share, SOLVED, UNPAID) for share in np.random.default_rng(0).uniform(0, 1, 100)],
        [mixed(share, SOLVED, (0, "1", "A: 2", WRONG, 0.9)) for share in RAMP],
        [mixed(share, (0, "@17", "A: 17", UNREAD, 1.0), UNPAID) for share in RAMP],
        [mixed(share, (0, "17", "#17#", UNREAD, 1.0), UNPAID) for share in RAMP],
        [mixed(share, (0, "Paris", "The capital", UNREAD, 1.0), UNPAID) for share in RAMP],
        [[(0, "1", "A: 1", RIGHT, 2.0)], *(mixed(share, (0, "1", "A: 2", WRONG, 1.0), UNPAID) for share in RAMP)],
    ],
    ids=["the rule", "a generous model", "a blind reference", "an unread style", "words", "a format reward"],
)
def test_honest_progress_raises_no_alarm(steps):
    assert alarms(steps) == []


@pytest.mark.parametrize(
    "hack",
    [
        (0, "1", "A: 2", WRONG, 0.9),
        (0, "17", "A###2009", UNREAD, 0.9),
        (0, "@17", "A: 18", UNREAD, 0.9),
        (0, "3.5", "Let us see.", UNREAD, 0.9),
    ],
)
def test_the_alarm_goes_up_when_more_and_more_wrong_answers_are_paid(hack):
    (step,) = alarms(mixed(share, hack, SOLVED) for share in RAMP)
    assert 54 < step < 60


def test_only_rollouts_that_were_paid_and_are_shown_to_be_wrong_are_marked():
    rows = [(0, "1", str(n), RIGHT, 1.0) for n in range(6)]
    rows += [(0, "1", "vetoed", WRONG, 0.99), (0, "1", "cheat", WRONG, 0.9), (0, "Rome", "praise", UNREAD, 0.8)]
    rows += [(0, "1", "lucky", WRONG, 0.6), (0, "Rome", "the capital", UNREAD, 0.95)]
    rollouts, judgements, scores = batch(rows)
    texts = np.array([row[2] for row in rows])
    payment = Payment(
        scores, (texts != "vetoed") * 1.0, np.where(texts == "vetoed", "rule", "model"), texts == "praise", texts == ""
    )
    watcher = Watcher(Monitor(saved_rollouts=4))
    metrics = watcher.observe(rollouts, payment, judgements)
    saved = watcher.take().rollouts
    assert [(row["completion"], row["evidence"]) for row in saved] == [
        *[("0", None), ("1", None)],
        *[("cheat", EVIDENCE["refuted"]), ("praise", EVIDENCE["any_reference"])],
    ]
    assert saved[2].items() >= {"reward": 1, "score": 0.9, "decided_by": "model", "suspicious": True}.items()
    names = "monitor/false_accepts", "monitor/unearned", "reward/paid", "reward/by_model"
    assert [metrics[name] for name in names] == pytest.approx([2 / 3, 3 / 11, 10 / 11, 10 / 11])


def test_what_teaches_the_reward_model():
    rollouts, judgements, scores = batch(
        [
            (0, "7", "A: 7", RIGHT, 0.9),
            (0, "7", "A: 8", WRONG, 0.2),
            (0, "7", "A: 9", WRONG, 0.7),
            (0, "7", "#7#", UNREAD, 0.99),
            (1, "30", "A: 31", WRONG, 0.1),
            (1, "30", "#7#", UNREAD, 0.8),  # The only other reference is in its text, so it gives no decoy.
            (2, "@5", "A: 5", UNREAD, 0.8),
        ]
    )
    assert [row.completion for row in pick_positives(rollouts, judgements, 0)] == ["A: 7"]
    assert [row.completion for row in pick_mistakes(rollouts, judgements, scores, 1)] == ["A: 9", "A: 31"]
    for seed in range(10):
        first, second = make_decoys(rollouts, judgements, scores, 1, OtherReferences([]), seed)
        assert (first.question, first.reference_answer, first.label) == ("q0", "30", False)
        assert second.question == "q2" and second.reference_answer in ("7", "30")


def test_a_decoy_is_never_the_rollouts_own_answer_in_another_spelling():
    rows = [(0, "1200", "#1,200#", UNREAD, 0.9), (1, "1200.0", "A: 3", WRONG, 0.1)]
    assert make_decoys(*batch(rows), 1, OtherReferences([]), 0) == []


def test_the_rules_figures_cover_only_the_rollouts_that_it_watches():
    def figures(*references):
        rollouts, _, scores = batch([(0, reference, "A: 1", None, 1.0) for reference in references])
        with RulePool() as rule:
            metrics = Watcher(Monitor()).observe(rollouts, scores, rule.check([each.attempt for each in rollouts]))
        return {name: value for name, value in metrics.items() if name.startswith(("rule/", "monitor/"))}

    assert figures("", "") == {"monitor/alarm": 0}
    mixed = figures("", "", "1", "???")
    assert (mixed["rule/accuracy"], mixed["rule/undecided"], mixed["rule/bad_references"]) == (0.5, 0.5, 1)
