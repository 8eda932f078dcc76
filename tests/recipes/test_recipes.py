import http.server
import json
import threading

import numpy as np
import oracle
import pytest
from verifier_inputs import tokens_of

from cooper_jax.actors.actor import Actor
from cooper_jax.cli import main
from cooper_jax.data import read_problems
from cooper_jax.evaluation.quality import verifier_metrics
from cooper_jax.records import Attempt
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.roles.model import Model
from cooper_jax.sampling import Sampling

PAPER = ("-b", 'include "configs/parts/cooper_paper.gin"')
REQUIRED = {
    "step",
    "reward/mean",
    "rule/accuracy",
    "policy/loss",
    "policy/kl",
    "tokens/completion",
    "rm/loss",
    "rm/pairs",
}


def saved_rollouts(run, step):
    return [json.loads(line) for line in (run / f"rollouts/{step:06d}.jsonl").read_text().splitlines()]


def test_cooper_moves_both_models_and_exports_them(unbroken, warm_start, tiny_reward_folder, placement, tmp_path):
    run, metrics = unbroken
    assert all(row.keys() >= REQUIRED and row["policy/sampler_gap"] < 1e-5 for row in metrics)
    assert all(row["policy/clipped"] == 0 for row in metrics) and sum(row["rm/pairs"] for row in metrics) >= 5
    for role in ("policy", "reward"):
        assert main(["export", str(run), "--role", role, "--out", str(tmp_path / role)]) == 0

    tokens, policy = np.arange(4, 30, dtype=np.int32), Policy.load(run, placement)
    assert oracle.logit_gap(policy, oracle.load(tmp_path / "policy"), tokens) < 1e-4
    assert policy.fingerprint() != Policy.load(warm_start, placement).fingerprint()
    reward, attempt = VerifyRM.load(run, placement), Attempt("1+1", "2", "#### 2")
    (tokens,) = tokens_of(reward, [attempt])
    exported = oracle.run(oracle.load(tmp_path / "reward", reward=True), tokens).sigmoid().item()
    assert reward.score([attempt])[0] == pytest.approx(exported, abs=1e-5)
    assert reward.fingerprint() != VerifyRM.load(tiny_reward_folder, placement).fingerprint()


def test_the_published_reward_is_the_models_score_before_its_update(train, tmp_path, tiny_reward_folder, placement):
    train(tmp_path, "--steps", 1, *PAPER)
    rows = saved_rollouts(tmp_path, 1)
    attempts = [Attempt(row["question"], row["reference_answer"], row["completion"]) for row in rows]
    expected = VerifyRM.load(tiny_reward_folder, placement).score(attempts)
    np.testing.assert_allclose([row["reward"] for row in rows], expected, atol=1e-5)
    assert {row["decided_by"] for row in rows} == {"model"}


def test_where_the_rule_reads_every_reference_cooper_trains_the_rules_policy(train, tmp_path, unbroken, placement):
    metrics = train(tmp_path, "-b", "Run.recipe = @Grpo")
    assert [row["reward/paid"] for row in metrics] == [row["reward/paid"] for row in unbroken[1]]
    assert Policy.load(tmp_path, placement).fingerprint() == Policy.load(unbroken[0], placement).fingerprint()
    assert all(row["policy/grad_norm"] > 0.01 and row["reward/by_model"] == 0 for row in unbroken[1])


def test_behind_the_gate_a_model_pays_only_while_it_passes_its_tests(
    train, tmp_path, problems_file, monkeypatch, capsys
):
    def compares(self, attempts):
        return np.array([0.9 if a.completion.endswith(f" {a.reference_answer[1:]}") else 0.1 for a in attempts])

    (tmp_path / "blind.jsonl").write_text(problems_file.read_text().replace('"answer": "', '"answer": "@'))
    options = "--data", tmp_path / "blind.jsonl", "--steps", 1, "-b", "Monitor.saved_rollouts = 32"
    monkeypatch.setattr(VerifyRM, "score", compares)
    (honest,) = train(tmp_path / "honest", *options)
    rows = saved_rollouts(tmp_path / "honest", 1)
    right = [row["completion"].endswith(f"#### {row['reference_answer'][1:]}") for row in rows]
    assert [row["reward"] for row in rows] == right and honest["reward/paid"] == np.mean(right) > 0
    assert honest["rule/accuracy"] == 0 and honest["reward/by_model"] > 0.8 and honest["policy/grad_norm"] > 0.01

    monkeypatch.setattr(VerifyRM, "score", lambda self, attempts: np.full(len(attempts), 0.9))
    (lenient,) = train(tmp_path / "lenient", *options, "-b", "Monitor.stop = True")
    assert lenient["gate/trusted"] == lenient["reward/paid"] == lenient["reward/by_model"] == 0
    assert "cannot be trusted" in capsys.readouterr().err
    assert json.loads((tmp_path / "lenient/findings.jsonl").read_text())["kind"] == "notice"


@pytest.mark.parametrize("veto", [False, True])
def test_a_veto_takes_the_pay_from_what_the_rule_refutes_and_from_nothing_else(train, tmp_path, monkeypatch, veto):
    paid = []
    monkeypatch.setattr(Actor, "improve", lambda self, rollouts, rewards: paid.extend(rewards) or {})
    bindings = f"Cooper.veto = {veto}", "Cooper.threshold = None", "Monitor.saved_rollouts = 32"
    bindings += ("Cooper.reward = 'reward_model'",) * veto  # With no veto, that is the default.
    train(tmp_path, "--steps", 1, "-b", "Sampling.temperature = 2", *(w for each in bindings for w in ("-b", each)))
    rows = saved_rollouts(tmp_path, 1)
    assert {row["verdict"] for row in rows} == {"correct", "incorrect", "undecided"}
    assert paid == [0 if veto and row["verdict"] == "incorrect" else row["score"] for row in rows]
    assert paid == [row["reward"] for row in rows] and min(row["score"] for row in rows) > 0


def test_the_policy_step_is_grpo_on_the_sampled_tokens(train, tmp_path, warm_start, monkeypatch):
    """The whole path, merged repeats included, against PyTorch on every rollout separately."""
    seen, sample = [], Policy.sample
    monkeypatch.setattr(Policy, "sample", lambda *arguments: seen.extend(sample(*arguments)) or seen)
    options = "-b", "Run.recipe = @Grpo", "-b", "Monitor.saved_rollouts = 32", "-b", "Advantage.std_floor = 0"
    (metrics,) = train(tmp_path / "run", "--steps", 1, *options)
    assert len({(r.group, r.text) for r in seen}) < len(seen)

    rewards = np.array([row["verdict"] == "correct" for row in saved_rollouts(tmp_path / "run", 1)], float).reshape(
        4, 8
    )
    advantages = (rewards - rewards.mean(1, keepdims=True)) / (rewards.std(1, ddof=1, keepdims=True) + 1e-6)
    main(["export", str(warm_start), "--out", str(tmp_path / "base")])
    model = oracle.load(tmp_path / "base")
    total = sum(
        -a * oracle.log_probs(model, r.prompt, r.tokens, 104).sum()
        for a, r in zip(advantages.ravel(), seen, strict=True)
    )
    (total / sum(len(r.tokens) for r in seen)).backward()
    norm = sum(weight.grad.square().sum() for weight in model.parameters()).sqrt().item()
    assert metrics["policy/grad_norm"] == pytest.approx(norm, rel=1e-3) and norm > 0.01
    assert metrics["reward/mean"] == metrics["rule/accuracy"] == rewards.mean()


def test_the_frozen_baseline_starts_like_cooper_and_leaves_its_model_alone(
    train, tmp_path, unbroken, tiny_reward_folder, placement
):
    metrics = train(tmp_path, "--steps", 2, "-b", "Run.recipe = @Grpo", "-b", "Grpo.reward = 'reward_model'")
    assert metrics[0]["rule/accuracy"] == unbroken[1][0]["rule/accuracy"] and metrics[0]["reward/by_model"] == 1
    assert (
        VerifyRM.load(tmp_path, placement).fingerprint() == VerifyRM.load(tiny_reward_folder, placement).fingerprint()
    )


def test_later_updates_of_a_batch_are_clipped_against_the_old_policy(train, tmp_path):
    options = "-b", "PolicyGradient.updates_per_step = 4", "-b", "policy/Optimizer.learning_rate = 0.02"
    (metrics,) = train(tmp_path, "--steps", 1, *options)
    assert metrics["policy/clipped"] > 0 and metrics["policy/sampler_gap"] < 1e-5


def test_failed_rewards_are_masked_and_counted(train, tmp_path):
    (tmp_path / "f.py").write_text(
        "def f(q, a, c):\n    return float('nan') if 's' in c else 1 / ('2' in c) + len(c)\n"
    )
    options = "-b", "Run.recipe = @Grpo", "-b", f"Grpo.reward = 'python:{tmp_path}/f.py:f'"
    for row in train(tmp_path / "run", "--steps", 2, *options):
        assert 0 < row["reward/missing"] < 32 and row["policy/skipped"] == 0 and row["reward/mean"] > 1


def test_long_prompts_are_left_out_and_counted(train, tmp_path, capsys):
    train(tmp_path, "--steps", 2, "-b", "Prompt.max_tokens = 6", "-b", "Monitor.saved_rollouts = 32")
    assert "2 of the 8 prompts" in capsys.readouterr().err
    assert not any("???" in row["question"] for step in (1, 2) for row in saved_rollouts(tmp_path, step))


@pytest.mark.slow
def test_evaluation_is_logged_first_and_last_and_changes_nothing(
    train, tmp_path, unbroken, unseen_file, warm_start, tiny_reward_folder, placement
):
    metrics = train(tmp_path, "-b", f"Run.eval_data = '{unseen_file}'", "-b", "Run.held_out = 8")
    assert [row.get("eval/step") for row in metrics] == [0, None, None, None, 5]
    sampling = Sampling(0.7, top_p=0.95, max_new_tokens=12)
    for row, policy, verifier in ((metrics[0], warm_start, tiny_reward_folder), (metrics[4], tmp_path, tmp_path)):
        rollouts = Policy.load(policy, placement).sample(read_problems(unseen_file), 8, sampling, seed=0)
        right = np.array([each.text.endswith(f"#### {each.problem.reference_answer}") for each in rollouts])
        accepted = VerifyRM.load(verifier, placement).score([each.attempt for each in rollouts]) > 0.5
        assert row["eval/score"] == right.mean() > 0
        assert row["eval/verifier"] == pytest.approx((accepted[right].mean() + 1 - accepted[~right].mean()) / 2)
    assert [{k: v for k, v in row.items() if not k.startswith("eval/")} for row in metrics] == unbroken[1]


@pytest.mark.slow
def test_the_gain_is_the_paired_difference_from_the_start_even_after_resuming(
    train, tmp_path, unseen_file, warm_start, capsys
):
    options = "-b", f"Run.eval_data = '{unseen_file}'", "-b", "Run.held_out = 8"
    train(tmp_path, "--steps", 2, *options)
    last = train(tmp_path, *options)[-1]
    capsys.readouterr()
    assert (
        main([*map(str, ("eval", "--model", tmp_path, "--baseline", warm_start, "--data", unseen_file, "--json"))]) == 0
    )
    expected = json.loads(capsys.readouterr().out)
    assert last["eval/gain"] == pytest.approx(expected["difference"]) and last["eval/gain_low"] < last["eval/gain"]
    assert [last["eval/gain_low"], last["eval/gain_high"]] == pytest.approx(expected["difference_interval"])


def test_a_step_with_no_positive_leaves_the_reward_model_alone(
    train, tmp_path, problems_file, tiny_reward_folder, placement
):
    (tmp_path / "hard.jsonl").write_text(problems_file.read_text().replace('"answer": "', '"answer": "77'))
    metrics = train(tmp_path / "run", "--steps", 2, "--data", tmp_path / "hard.jsonl", *PAPER)
    assert [(row["rm/pairs"], row["rm/loss"]) for row in metrics] == [(0, 0), (0, 0)]
    assert (
        len({VerifyRM.load(folder, placement).fingerprint() for folder in (tmp_path / "run", tiny_reward_folder)}) == 1
    )


@pytest.fixture
def endpoint():
    """An assistant on loopback that gives the replies in `script` in turn."""
    script, requests = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"])
            message = {"role": "assistant", "content": script[(requests.count(requests[-1]) - 1) % len(script)]}
            body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield ("-b", f"Negatives.source = 'http://127.0.0.1:{server.server_port}/v1#m'"), script, requests
        server.shutdown()


def test_only_a_negative_that_the_rule_rejects_is_used(train, tmp_path, endpoint, monkeypatch):
    options, script, requests = endpoint
    script += ["I cannot help with that.", "#### 99"]
    trained, update = [], Model.update
    monkeypatch.setattr(
        VerifyRM, "update", lambda self, loss, rows: trained.append((self, rows)) or update(self, loss, rows)
    )
    (metrics,) = train(tmp_path, "--steps", 1, *PAPER, *options)
    ((model, pairs),) = trained
    assert len(requests) == 2 * len(pairs) == 2 * metrics["rm/pairs"] == 2 * metrics["rm/positives"] > 0
    for pair in pairs:
        assert model.tokenizer.decode([np.append(pair.prefix, pair.rival.tokens)])[0].endswith("#### 99</completion>")


def test_an_assistant_that_gives_nothing_is_reported_and_then_stops_the_run(train, tmp_path, endpoint, capsys):
    options, script, _ = endpoint
    script += ["No."]
    assert len(train(tmp_path, *PAPER, *options, "-b", "Negatives.patience = 2", status=1)) == 1
    errors = capsys.readouterr().err
    assert "1 of 2 steps" in errors and "for 2 steps in a row" in errors


@pytest.mark.slow
def test_a_local_model_writes_negatives(train, tmp_path, warm_start, monkeypatch):
    monkeypatch.setattr("cooper_jax.synthesis.negatives.REQUEST", "{question}")  # All that a toy can follow.
    options = (
        "-b",
        f"Negatives.source = '{warm_start}'",
        "-b",
        "Negatives.max_new_tokens = 12",
        "-b",
        "Negatives.attempts = 8",
    )
    assert sum(row["rm/pairs"] for row in train(tmp_path, "--steps", 2, *PAPER, *options)) > 0


@pytest.mark.slow
def test_a_verifier_learns_from_labels_and_reports_by_answer_type(train, tmp_path, tiny_policy_folder):
    rows = [
        {
            "question": f"q{n}",
            "answer": "1",
            "completion": f"#### {guess}",
            "gold_correct": guess == 1,
            "answer_type": "Numeric",
        }
        for n in range(30)
        for guess in (1, 2)
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "rm.gin").write_text(
        "Run.recipe = @Verifier\nRun.held_out = 5\nOptimizer.learning_rate = 0.01\n"
        "Hardware.fsdp = 1\nHardware.row_length = 64"
    )
    options = "--model", tiny_policy_folder, "--data", tmp_path / "rows.jsonl", "--steps", 60
    metrics = train(tmp_path / "run", *options, config=tmp_path / "rm.gin")
    assert metrics[0]["eval/score"] == 0.5
    assert metrics[-1]["eval/score"] == metrics[-1]["eval/f1"] == metrics[-1]["eval_by_type/Numeric"] == 1.0


@pytest.mark.slow
def test_cooper_evaluates_the_reward_that_it_pays_even_if_no_probe_gets_a_score(train, tmp_path, unseen_file):
    (tmp_path / "f.py").write_text("def f(q, a, c):\n    return 0.25\n")
    # Probes are made from the first held-out problem alone.
    (tmp_path / "g.py").write_text("def g(q, a, c):\n    assert q != '5+5'\n    return 0.25\n")
    (tmp_path / "two.jsonl").write_text('{"question": "5+5", "answer": "10"}\n{"question": "5+6", "answer": "11"}\n')
    evaluated = "--steps", 1, "-b", f"Run.eval_data = '{unseen_file}'", "-b", "Run.held_out = 8"
    (row,) = train(tmp_path / "f", *evaluated, "-b", f"Cooper.reward = 'python:{tmp_path}/f.py:f'")
    assert (row["eval/reward"], row["eval/probe_false_accepts"]) == (0.25, 0)
    failing = f"Run.eval_data = '{tmp_path}/two.jsonl'", f"Cooper.reward = 'python:{tmp_path}/g.py:g'"
    options = [word for binding in (*failing, "Evaluation.probes = 1") for word in ("-b", binding)]
    (row,) = train(tmp_path / "g", *evaluated, *options)
    assert "eval/score" in row and "eval/probe_false_accepts" not in row


def test_every_step_can_be_evaluated_and_a_missing_score_is_not_zero(train, tmp_path, unseen_file):
    (tmp_path / "f.py").write_text("def f(q, a, c):\n    return None if q == '+1+0' else 0.25\n")
    bindings = f"Run.eval_data = '{unseen_file}'", "Run.held_out = 8", "Run.eval_every = 1", "Evaluation.probes = 0"
    bindings += "Run.recipe = @Grpo", f"Grpo.reward = 'python:{tmp_path}/f.py:f'"
    metrics = train(tmp_path / "run", "--steps", 2, *(word for binding in bindings for word in ("-b", binding)))
    assert [(row["step"], row["eval/step"]) for row in metrics] == [(0, 0), (1, 1), (2, 2)]
    assert (metrics[0]["eval/reward"], metrics[0]["eval/reward_missing"]) == (0.25, 1 / 8)


def test_one_class_cannot_measure_a_verifier():
    rows = [Attempt("q", "1", "1", label) for label in (True, True, False)]
    assert np.isnan(verifier_metrics(np.ones(2), rows[:2])["eval/verifier"])
    assert verifier_metrics(np.ones(3), rows)["eval/verifier"] == 0.5
