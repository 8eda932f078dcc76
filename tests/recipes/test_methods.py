"""What each related method computes: values worked from its formulas, and what one of its steps trains on."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import sessions_that_say

from cooper_jax.config import load_config
from cooper_jax.errors import InputError
from cooper_jax.launch import train
from cooper_jax.recipes import gar, meml, rlpr, score, shepherd, tango
from cooper_jax.roles import Findings, Model, Policy, ProcessRM, Reviewer
from cooper_jax.roles.engine import Engine
from cooper_jax.runs.schedule import Schedule

RIGHT, WRONG = "a\n#### 2", "b\n#### 3"


@pytest.fixture
def play(tmp_path, tiny_policy_folder, monkeypatch):
    """Runs a config on `1+1`, with models that write `script(prompt, sample number)` and whose updates are noted."""
    (tmp_path / "data.jsonl").write_text('{"question": "1+1", "answer": "2", "solution": "gold\\n#### 2"}\n')

    def play(config, script=lambda prompt, number: (RIGHT, WRONG)[number % 2], **bindings):
        updates = []

        def update(self, loss, examples):
            def text(example):
                return "".join(self.tokenizer.decode([example.prefix, example.tokens]))

            def fields(example):
                given = {name: value for name, value in example.targets._asdict().items() if value is not None}
                return given | {"mask": example.mask, "weight": example.weight}

            updates.append([(text(each), fields(each), each.rival and text(each.rival)) for each in examples])
            return {"loss": 0.0, "skipped": 0}

        monkeypatch.setattr(Engine, "session", sessions_that_say(script))
        monkeypatch.setattr(Engine, "read", lambda self, network, readout, rows: [-0.1 * row.tokens for row in rows])
        monkeypatch.setattr(Model, "update", update)
        settings = {"Run.model": tiny_policy_folder, "Run.reward_model": "", "Run.data": tmp_path / "data.jsonl"}
        settings |= {"Run.held_out": 0, "Run.batch_size": 1, "Run.steps": 1, "Hardware.fsdp": 1}
        settings |= {name.replace("__", "/").replace("_", ".", 1): value for name, value in bindings.items()}
        return updates, train(load_config(config, settings), tmp_path / "run")

    return play


@given(st.lists(st.integers(0, 3), min_size=2, max_size=2), st.lists(st.integers(1, 3), min_size=2, max_size=2))
def test_a_schedule_counts_phases_as_a_plain_loop_would(opening, cycle):
    schedule, expected, rounds = Schedule(lambda: now), [], {}
    schedule.arrange(list(zip("ab", cycle, strict=True)), list(zip("ca", opening, strict=True)))
    for name, steps in zip("ca" + "ab" * 3, opening + cycle * 3, strict=True):
        expected += [(name, step, rounds.get(name, 0)) for step in range(steps)]
        rounds[name] = rounds.get(name, 0) + bool(steps)
    for now, phase in enumerate(expected, 1):
        assert (schedule.step, schedule.phase) == (now, phase)
    assert schedule.first_steps() == [n for n, phase in enumerate(expected, 1) if phase[1:] == (0, 0)]


def test_dynamic_sampling_draws_until_a_group_is_mixed(play):
    texts = iter([RIGHT, RIGHT, WRONG, WRONG, WRONG, RIGHT])
    bindings = {"Grpo_max_draws": 5, "PolicyGradient_group_size": 2, "Objective_kl": 0.0}
    (update,), (metrics,) = play("grpo_tiny", lambda *_: next(texts), **bindings)
    assert metrics["policy/draws"] == 3 and [text for text, *_ in update] == [f"1+1\n{WRONG}", f"1+1\n{RIGHT}"]


@pytest.mark.slow
def test_updates_that_get_no_group_do_not_dilute_the_metrics(train, tmp_path):
    """One problem in the batch has a signal, so three of its four updates are empty."""
    (tmp_path / "pay.py").write_text("def pay(q, a, c):\n    return sum(c.encode()) * (q == '1+0')\n")
    bindings = "Run.recipe = @Grpo", f"Grpo.reward = 'python:{tmp_path}/pay.py:pay'", "Grpo.max_draws = 2"
    options = ["--steps", 1, *(word for binding in bindings for word in ("-b", binding))]
    (one,), (four,) = (
        train(tmp_path / str(count), *options, "-b", f"PolicyGradient.updates_per_step = {count}") for count in (1, 4)
    )
    assert (one["policy/groups"], one["policy/flat_groups"]) == (1, 7 / 8)
    assert four["policy/grad_norm"] == pytest.approx(one["policy/grad_norm"], rel=1e-3) and one["policy/grad_norm"] > 0


@pytest.fixture
def dense(play, tmp_path, tiny_policy_folder, placement, monkeypatch):
    ProcessRM.load(tiny_policy_folder, placement, convert=True).export(tmp_path / "prm")
    monkeypatch.setattr(ProcessRM, "step_scores", lambda self, rows: [np.array([0.9, 0.4]), np.array([0.3, 0.2])])
    bindings = {"Run_reward_model": tmp_path / "prm", "Dense_success": "rule", "Dense_shaping": "delta"}
    texts = ("a\n\n#### 2", "b\n\n#### 3")
    return lambda **more: play(
        "ppo_clip_delta_tiny", lambda _, n: texts[n], PolicyGradient_group_size=2, **bindings, **more
    )[0]


def test_delta_is_paid_at_each_steps_last_token(dense):
    ((right, wrong),) = dense(Advantage_estimator="centred", Objective_kl=0.0)
    np.testing.assert_allclose(right[1]["advantage"], np.repeat([5.9, 5.0], [3, 7]) - 3.1)
    np.testing.assert_allclose(wrong[1]["advantage"], np.repeat([0.3, 0.0], [3, 7]) - 3.1)


def test_the_critic_learns_returns_that_pay_for_kl_token_by_token(dense, tiny_policy_folder):
    critic, policy = dense(Advantage_gae_lambda=1.0, Objective_kl=0.5)
    tokens = np.append(Policy.load(tiny_policy_folder).tokenizer.encode(["a\n\n#### 2"])[0], 0)
    charges = np.cumsum(0.5 * (-1.0 + 0.1 * tokens)[::-1])[::-1]
    np.testing.assert_allclose(critic[0][1]["returns"], np.repeat([5.9, 5.0], [3, 7]) - charges)
    advantages = np.concatenate([fields["advantage"] for _, fields, _ in policy])
    assert (advantages.mean(), advantages.std(ddof=1)) == pytest.approx((0, 1), abs=1e-5)


def test_math_shepherd_labels_a_step_by_its_completions(play):
    assert [shepherd.step_label(np.array([1.0, 0, 1, 0, np.nan]), soft) for soft in (False, True)] == [1, 0.5]

    def script(prompt, number):
        return {"1+1\n": (RIGHT, WRONG), "1+1\na\n": ("#### 3",) * 2, "1+1\nb\n": ("#### 2", "#### 4")}[prompt][
            number % 2
        ]

    (update,), _ = play("shepherd_tiny", script, Shepherd_success="rule", Shepherd_soft=True)
    assert [fields["label"][fields["mask"]].tolist() for _, fields, _ in update] == [[0, 1], [0.5, 0]]


def test_genrm_weighs_right_solutions_against_verdicts(play, tmp_path):
    rows = (f'{{"question": "Q", "answer": "2", "completion": "abc", "label": {label}}}\n' for label in (1, 0))
    (tmp_path / "data.jsonl").write_text("".join(rows))
    (update,), _ = play("genrm_tiny", Verification_rationales=0, Run_batch_size=2)
    assert sorted(text for text, *_ in update) == ["Q\nabc", "Q\nabc?\n?No", "Q\nabc?\n?Yes"]
    assert 4 * update[-1][1]["weight"] == 0.25 * len("YesNo")


def test_tangos_formulas():
    np.testing.assert_allclose(
        tango.step_advantages([[True, True], [True, False]], [0, 0]), [[1, 0.5], [-1, -1.5]], 1e-4
    )
    weights = tango.class_weights(np.arange(100) < 20, [80, 20])
    assert (weights[0], weights[-1]) == pytest.approx((1.6667, 0.8333), abs=1e-4)
    assert [tango.Tango(alpha_steps=10).alpha_at(n) for n in (0, 5, 10, 99)] == pytest.approx([0.1, 0.01, 1e-3, 1e-3])
    assert tango.Tango(alpha=0.0).alpha_at(5) == 0


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (([True, True], True, False), 1.8),
        (([True, True], False, False), 0.8),
        (([True, True], True, True), 1.48),
        (([True], True, False), 1.16),
        (([], True, True), 1.0),
        (([True, True], None, False), 0.0),
    ],
)
def test_tango_pays_a_review_for_its_verdict_and_its_form(findings, expected):
    assert tango.review_reward(Findings(*findings), 2, True) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("of_wrong", "expected"),
    [("Y\nN\nA: N", [[0.7364, 0.6864], [-0.7364, -0.7864]]), ("N\nA: N", [[0.6364] * 2, [-0.6364] * 2])],
)
def test_tango_blends_step_verdicts_into_token_advantages(play, of_wrong, expected):
    def script(prompt, number):
        return (RIGHT, WRONG)[number] if "?" not in prompt else "Y\nY\nA: Y" if "a" in prompt else of_wrong

    bindings = {"Tango_success": "rule", "Tango_warm_up_steps": 0, "Tango_alpha": 0.1}
    (update,), _ = play("tango_tiny", script, PolicyGradient_group_size=2, **bindings)
    for (_, fields, _), by_step in zip(update, expected, strict=True):
        np.testing.assert_allclose(np.broadcast_to(fields["advantage"], 9), np.repeat(by_step, [2, 7]), atol=1e-4)


def test_tango_tells_wrong_answers_apart_by_their_steps(play):
    def script(prompt, number):
        return ("a\n#### 3", WRONG)[number] if "?" not in prompt else f"{'NY'['a' in prompt]}\nN\nA: N"

    bindings = {"Tango_success": "rule", "Tango_warm_up_steps": 0, "Tango_alpha": 0.1}
    (update,), _ = play("tango_tiny", script, PolicyGradient_group_size=2, **bindings)
    for (_, fields, _), by_step in zip(update, [[0.1, -0.05], [-0.1, -0.05]], strict=True):
        np.testing.assert_allclose(fields["advantage"], np.repeat(by_step, [2, 7]), atol=1e-4)


def test_tango_weighs_the_rarer_class_after_the_z_score(play):
    solutions = iter([RIGHT] + [WRONG] * 4)

    def script(prompt, number):
        return f"Y\nY\nA: {'YN'[number]}" if "?" in prompt else next(solutions)

    (update,), _ = play("tango_tiny", script, Tango_success="rule", Run_batch_size=5, PolicyGradient_group_size=2)
    advantages = np.array([fields["advantage"] for _, fields, _ in update]) / 0.70711
    assert advantages == pytest.approx([1.6667, -1.6667, -0.8333, 0.8333], abs=1e-3)


def test_gars_formulas():
    findings = [Findings([], verdict, False) for verdict in (True, True, False, True)]
    assert gar.slice_reward(findings) == 0.75 and gar.slice_reward([Findings([], None, False)]) == 0
    assert [gar.alignment_rewards(findings, np.full(4, right)).mean() for right in (True, False)] == [0.75, 0.25]
    told_apart = gar.discriminative_rewards(np.array([0.8, 0.3, 1.0]), np.array([True, False, False]))
    assert (told_apart[:2].sum(), told_apart[2]) == pytest.approx((-0.5798, np.log(1e-6)), abs=1e-4)


def test_gar_tells_wrong_answers_apart_and_trains_on_both_kinds_of_slice(play, monkeypatch):
    def script(prompt, number):
        return ("a\n#### 3", WRONG)[number] if "?" not in prompt else f"A: {'YN'[number or 'b' in prompt]}"

    monkeypatch.setattr(Reviewer, "confidence", lambda self, replies: np.full(len(replies), 0.5))
    bindings = {"policy__PolicyGradient_group_size": 2, "Review_slice_tokens": 1, "Gar_success": "rule"}
    (policy, discriminator), (metrics,) = play("gar_tiny", lambda p, n: script(p, n % 2), **bindings)
    assert [fields["advantage"] for _, fields, _ in policy] == pytest.approx([0.7071, -0.7071], abs=1e-3)
    accepting = {text: fields["advantage"] for text, fields, _ in discriminator if text.endswith("Y")}
    assert accepting.pop("1+1\ngold?\nA: Y") > 0 < accepting.pop("1+1\n#### 2?\nA: Y") and max(accepting.values()) < 0
    assert (metrics["reward/slices"], metrics["rm/discriminative"]) == pytest.approx((0.75, 2 * np.log(0.5)))


def test_apo_alternates_and_starts_each_reward_model_afresh(play, tmp_path, monkeypatch):
    rows = (f'{{"question": "Q", "answer": "2", "completion": "{label}", "label": {label}}}\n' for label in (1, 0))
    (tmp_path / "anchors.jsonl").write_text("".join(rows))
    resets = []
    monkeypatch.setattr(ProcessRM, "reset", lambda self, base: resets.append(base))
    monkeypatch.setattr(ProcessRM, "score", lambda self, rows: np.array([float("b" in r.completion) for r in rows]))
    bindings = {"Apo_reward_steps": 2, "Apo_policy_steps": 1, "Run_reward_data": tmp_path / "anchors.jsonl"}
    texts = "b...", RIGHT, WRONG, RIGHT  # The first is cut off, so it is no lesson however well it scores.
    updates, _ = play("apo_tiny", lambda _, n: texts[n], Run_steps=4, Apo_samples=4, Apo_golden_weight=0.1, **bindings)
    golden = [("1+1\ngold\n#### 2", 0.025, f"1+1\n{text}") for text in texts]
    weighed = [[(better, fields["pair_weight"], worse) for better, fields, worse in updates[n]] for n in (0, 3)]
    assert weighed[0] == weighed[1] == [("Q\n1", 1.0, "Q\n0"), *golden] and len(resets) == 2
    # The reward model chooses, and not the rule.
    assert updates[2] == [(f"1+1\n{WRONG}", {"mask": None, "weight": 1.0}, None)]


def test_vstar_trains_the_policy_on_right_solutions_and_the_verifier_on_pairs(play):
    bindings = {"VStar_rounds": 1, "VStar_sampling_steps": 1, "VStar_policy_steps": 1, "VStar_success": "rule"}
    (lessons, pairs), _ = play("vstar_tiny", Run_steps=3, Run_batch_size=32, VStar_samples=2, **bindings)
    right = {f"1+1\n{RIGHT}", "1+1\ngold\n#### 2"}
    assert {text for text, *_ in lessons} == right
    assert {(better, worse) for better, _, worse in pairs} == {(text, f"1+1\n{WRONG}") for text in right}


def test_vstar_trusts_the_data_unless_it_is_refuted_and_no_sample_that_was_cut_off(play, tmp_path):
    rows = [f'{{"question": "1+1", "answer": "2", "solution": "{text}"}}\n' for text in ("Add them up?", "#### 5")]
    (tmp_path / "data.jsonl").write_text("".join(rows))
    bindings = {"VStar_rounds": 1, "VStar_sampling_steps": 1, "VStar_policy_steps": 1, "VStar_success": "rule"}
    (lessons,), _ = play("vstar_tiny", lambda *_: r"\boxed{2}. And ...", Run_steps=2, Run_batch_size=16, **bindings)
    assert {text for text, *_ in lessons} == {"1+1\nAdd them up?"}


def test_spin_replays_only_the_round_before(play):
    answers = iter("wxyz")
    updates, _ = play("spin_tiny", lambda *_: next(answers), Spin_round_steps=1, Run_steps=3)
    assert [[worse[-1] for *_, worse in update] for update in updates] == [["w"], ["x", "w"], ["y", "x"]]
    assert {better for update in updates for better, *_ in update} == {"1+1\ngold\n#### 2"}


@pytest.mark.slow
def test_each_round_of_spin_starts_at_ln_2(tiny_policy_folder, problems_file, tmp_path):
    bindings = {"Spin.round_steps": 2, "Run.batch_size": 8, "Sampling.max_new_tokens": 12, "Hardware.fsdp": 1}
    run = load_config("spin_tiny", bindings | {"policy/Optimizer.learning_rate": 0.01})
    run = dataclasses.replace(run, model=str(tiny_policy_folder), data=str(problems_file), held_out=0, steps=4)
    losses = np.array([row["policy/loss"] for row in train(run, tmp_path)])
    assert losses[::2] == pytest.approx(np.log(2), abs=1e-5) and losses[1::2].max() < 0.68


def test_scores_formulas():
    first, second = np.array([0, 1, 0, 1, 0]), np.array([1, 1, 0, 0, 1])
    assert score.with_bonus(first, second, 10.0).tolist() == [11, 1, 0, -10, 11]
    figures = score.revision_figures(first > 0, second > 0)
    assert figures == {"first_attempt": 0.4, "repaired": 0.4, "broken": 0.2}
    assert second.mean() - first.mean() == pytest.approx(figures["repaired"] - figures["broken"])


@pytest.mark.parametrize(
    ("stage_steps", "credit", "advantages", "kl_weight"),
    [(1, False, [0, 0, -0.5, 0.5], 11), (0, False, [0.5, -0.5, -10.5, 10.5], 1), (0, True, [-10, 10, -10.5, 10.5], 1)],
)
def test_score_pays_each_attempt_by_its_stage(play, stage_steps, credit, advantages, kl_weight):
    def script(prompt, number):
        return (RIGHT, WRONG)["a" in prompt if "?" in prompt else number]

    bindings = {"Score_first_stage_steps": stage_steps, "Score_credit_first": credit, "Score_success": "rule"}
    (update,), _ = play("score_tiny", script, PolicyGradient_group_size=2, **bindings)
    assert [fields["advantage"] for _, fields, _ in update] == advantages
    assert [fields["kl_weight"] for _, fields, _ in update] == [kl_weight] * 2 + [1] * 2
    assert update[2][0] == f"1+1\n{RIGHT}\n?\n{WRONG}" and len(update[2][1]["sampled"]) == len(WRONG) + 1


@pytest.mark.parametrize(
    ("config", "bindings", "words"),
    [
        ("tango_tiny", {"Advantage_estimator": "gae"}, "cannot use a critic"),
        ("tango_tiny", {"Review_wrong": "NY"}, "part of another"),
        ("gar_tiny", {"Columns_solution": "-"}, "no worked solution"),
        ("spin_tiny", {"Columns_solution": "-"}, "no worked solution"),
        ("apo_tiny", {"Run_reward_data": ""}, "--reward-data"),
        ("spin_tiny", {"Run_reward_data": "generated:chains"}, "--reward-data"),
        ("vstar_tiny", {"VStar_best_of": 5}, "Evaluation.samples"),
        ("score_tiny", {"Objective_kl": 0.0}, "Objective.kl"),
        ("ppo_clip_delta_tiny", {}, "--reward-model"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(play, config, bindings, words):
    with pytest.raises(InputError, match=words):
        play(config, **bindings)


def test_rlprs_formulas():
    assert rlpr.probability_reward(np.array([0.9, 0.5]), 0.4) == pytest.approx(0.3)
    assert rlpr.probability_reward(np.array([0.1]), 0.4) == 0
    heads = {"So <a> 7</a>\n": "So <a> ", "<think><a></think><a></a>": "<think><a></think><a>", "<a>7": None}
    heads |= {"<a>6</a><a>7</a>": None, "<think><a>7</a>": None, "<a>7</a> or 8": None}
    assert {text: rlpr.before_answer(text, ("<a>", "</a>")) for text in heads} == heads


def test_rlpr_pays_what_the_reasoning_adds_to_the_references_probability(play, monkeypatch):
    chances = {"1+1\ngood A: ": 0.9, "1+1\nbad A: ": 0.1, "1+1\nA: ": 0.4}

    def log_probs(self, examples):
        assert self.tokenizer.decode([each.tokens for each in examples]) == ["2"] * len(examples)
        return [np.log([chances[text]]) for text in self.tokenizer.decode([each.prefix for each in examples])]

    monkeypatch.setattr(rlpr.Actor, "improve", lambda self, rollouts, rewards: paid.append(rewards) or {})
    monkeypatch.setattr("cooper_jax.roles.Policy.log_probs", log_probs)
    paid, replies = [], iter(["good A: 5", "bad A: 2", "none", "good A: 2..."] + ["good A: 2"] * 4)
    play("rlpr_tiny", lambda *_: next(replies), PolicyGradient_group_size=4, Rlpr_filter_after=1, Run_steps=2)
    assert paid[0] == pytest.approx([0.9 * 0.5 + 0.1, 0.1, 0, 0]) and np.isnan(paid[1]).all()


def test_memls_worst_expert_learns_from_its_best_and_a_hard_question_from_its_solution(play):
    bindings = {"Meml_success": "rule", "Meml_hard_batch": 1, "Objective_kl": 0.0, "Meml_mutual": 0.25}
    (update,), _ = play(
        "meml_tiny", lambda text, n: RIGHT if n < {"a": 1, "b": 3, "c": 0}[text[0]] else WRONG, **bindings
    )
    shares = {text: fields["advantage"] * fields["weight"] for text, fields, _ in update}
    expected = {f"a\n1+1\n{RIGHT}": 1.0, f"b\n1+1\n{RIGHT}": 1.0, f"c\n1+1\n{RIGHT}": 1 / 3}  # 0.75, 3 x 0.25, 0.25.
    assert {text: share / max(shares.values()) for text, share in shares.items()} == pytest.approx(expected)
    assert meml.lesson(np.ones((2, 2))) is None


def test_meml_teaches_the_solution_of_a_question_that_every_expert_fails(play):
    bindings = {"Meml_success": "rule", "Meml_hard_batch": 1, "Objective_kl": 0.0, "Monitor_patience": 0}
    updates, lines = play("meml_tiny", lambda *_: WRONG, Run_steps=40, **bindings)
    taught = [any(text.endswith("gold\n#### 2") for text, _, _ in update) for update in updates]
    assert taught == [line["policy/hard"] == 1 for line in lines] and 22 <= sum(taught) <= 37  # 3 in 4.


def test_the_shuffled_control_keeps_a_groups_rewards_and_loses_whose_they_are(play):
    bindings = {"PolicyGradient_shuffled": True, "Advantage_estimator": "centred", "Run_steps": 24}
    updates, _ = play("grpo_tiny", PolicyGradient_group_size=2, **bindings)
    assert {tuple(fields["advantage"] for _, fields, _ in update) for update in updates} == {(0.5, -0.5), (-0.5, 0.5)}
