import pytest

from cooper_jax.report.arms import group_into_arms
from cooper_jax.report.comparison import compare
from cooper_jax.report.reading import name_runs, read_runs

OTHER = {"Objective.kl": 0.1}
CHECKER = "python:mine.py:check"


def arms_of(*folders):
    return group_into_arms(read_runs(name_runs(folders)))


def seeds_of(*folders):
    return {arm.name: [run.seed for run in arm.runs] for arm in arms_of(*folders)}


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("rule-0", "rule-1", "rule"),
        ("rule/seed0", "rule/seed1", "rule"),
        ("rule/0", "rule/1", "rule"),
        ("seed0/rule", "seed1/rule", "rule"),
        ("rule_s0_kl_0", "rule_s1_kl_0", "rule_kl_0"),
        ("kl-0.1-00", "kl-0.1-01", "kl-0.1"),
        ("rule7", "rule8", "rule"),
        ("rule-a", "rule-b", "rule"),
        ("monday", "tuesday", "monday + tuesday"),
    ],
)
def test_an_arm_is_named_after_its_folders(make_seed, first, second, name):
    assert seeds_of(make_seed(second, 1), make_seed(first, 0)) == {name: [0, 1]}


def test_settings_that_cannot_change_a_result_do_not_part_seeds(make_seed):
    free = {"Run.checkpoint_every": 7, "Run.trackers": ("wandb",), "Run.steps": 99, "Run.data": "/moved.csv"}
    assert seeds_of(make_seed("a-0", 0), make_seed("a-1", 1, config=free)) == {"a": [0, 1]}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"deciding": OTHER}, "Objective.kl"),
        ({"inputs": {"data": "other"}}, "data"),
        ({"inputs": {"policy base weights": "other"}}, "policy base weights"),
        ({"scorers": {"the code of mine": "other"}}, "the code of mine"),
        ({"config": {"negatives/Negatives.source": "a-model"}}, "negatives/Negatives.source"),
    ],
)
def test_another_experiment_is_no_replicate(make_seed, change, named):
    arms = arms_of(make_seed("a-0", 0), make_seed("a-1", 1), make_seed("a-2", 2, **change))
    assert [arm.name for arm in arms] == ["a", "a-2"]
    assert compare(arms).notes == [f"a and a-2 differ in {named}. They are separate arms."]


def test_a_copy_or_an_unknown_seed_is_no_replicate(make_seed):
    folders = make_seed("backup", 0), make_seed("a-0", 0), make_seed("a-1", 1), make_seed("x", None)
    assert seeds_of(*folders) == {"backup": [0], "a": [0, 1], "x": [None]}
    assert "both have seed 0" in compare(arms_of(*folders)).notes[0]


def test_arms_never_share_a_name(make_seed):
    folders = [make_seed(f"a-{seed}", seed, deciding=OTHER if seed > 1 else {}) for seed in range(4)]
    assert seeds_of(*folders) == {"a-0 + a-1": [0, 1], "a-2 + a-3": [2, 3]}


def test_seeds_may_each_make_their_own_reward_model(make_seed):
    def run(seed, steps):
        own = {"inputs": {"reward base weights": str(seed)}, "config": {"bootstrap/Bootstrap.steps": steps}}
        return make_seed(f"a-{seed}", seed, made_its_reward_model=True, **own)

    assert seeds_of(run(0, 100), run(1, 100), run(2, 500)) == {"a": [0, 1], "a-2": [2]}


def test_a_run_of_format_1_joins_later_seeds(make_run, make_seed):
    settings = {"Run.recipe": "Grpo", "Run.seed": 0}
    old = {"format_version": 1, "settings": settings, "fingerprints": {"data": "a", "held-out data": "b"}}
    first = make_run("a-0", [{"step": 10, "eval/score": 0.25}], description=old)
    added = {"gate/Gate.max_false_accepts": 0.3, "Run.environment": "", "Run.tools": []}
    added |= {"Episodes.max_turns": 8, "Episodes.max_tokens": 0, "Episodes.call_marks": [], "Prompt.split_images": None}
    (row,) = compare(arms_of(first, make_seed("a-1", 1, 0.75, added, scorers={}))).arms
    assert (row.arm, row.step, row.seeds, row.mean) == ("a", 10, 2, 0.5)


def test_unfinished_runs_are_compared_at_a_step_that_all_have_evaluated(make_seed):
    arms = arms_of(
        make_seed("a-0", 0, {0: 0.0, 5: 0.25, 10: 1.0}),
        make_seed("a-1", 1, {0: 0.0, 5: 0.75, 7: 1.0}),
        make_seed("a-2", 2, {}),
        make_seed("b-0", 0, {0: 0.0, 5: 0.5, 10: 0.0}, OTHER),
        make_seed("b-1", 1, {0: 0.0, 5: 1.0, 10: 0.0}, OTHER),
    )
    curve, made = arms[0].curves["eval/score"], compare(arms)
    assert [each.points for each in (curve, *curve.edges)] == [{0: 0, 5: value} for value in (0.5, 0.25, 0.75)]
    assert [(row.step, row.seeds, row.mean) for row in made.arms] == [(5, 2, 0.5), (5, 2, 0.75)]
    assert [(row.arm, row.difference, row.method) for row in made.differences] == [("b", 0.25, "paired")]
    assert "Step 5" in made.notes[0] and "but not a-1" in made.notes[0] and "a-2" in made.notes[1]


def test_runs_with_no_step_in_common_get_no_score(make_seed):
    made = compare(arms_of(make_seed("a", 0, {5: 0.5}), make_seed("b", 0, {6: 0.5}, OTHER)))
    assert [row.mean for row in made.arms] == [None, None] and not made.differences and "no step" in made.notes[0]


@pytest.mark.parametrize(
    ("common", "change", "named"),
    [
        ({}, {"inputs": {"held-out data": "other"}}, "held-out questions"),
        ({}, {"deciding": {"Evaluation.checker": CHECKER}}, "checker"),
        ({}, {"deciding": {"Run.checker": CHECKER}}, "checker"),
        ({"deciding": {"Run.checker": CHECKER}}, {"scorers": {f"the code of {CHECKER}": "edited"}}, "checker"),
        (
            {"metrics": [{"step": 1, "eval/score": 3.0, "eval/reward": 3.0}]},
            {"deciding": {"Grpo.reward": "length:5"}},
            "checker",
        ),
    ],
)
def test_arms_that_were_measured_differently_are_not_compared(make_seed, common, change, named):
    made = compare(arms_of(make_seed("a", 0, **common), make_seed("b", 0, **common | change)))
    assert not made.differences and named in made.notes[0]
    assert made.labels == {"a": "a (evaluation 1)", "b": "b (evaluation 2)"}


def test_another_reward_or_temperature_is_compared(make_seed):
    changes = {"Grpo.reward": CHECKER, "Evaluation.temperature": 0.0}
    made = compare(
        arms_of(make_seed("a", 0), make_seed("b", 0, 0.75, changes, scorers={f"the code of {CHECKER}": "1"}))
    )
    assert [(row.difference, row.interval, row.method) for row in made.differences] == [(0.25, None, None)]
    assert "Evaluation.temperature" in made.notes[0]
