"""Work that a step skips or overlaps changes nothing, and the meter says where the rest went."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import oracle
import pytest
from torch.utils.flop_counter import FlopCounterMode

from cooper_jax.actors import actor
from cooper_jax.nn.attention import visible
from cooper_jax.parallel import hosts
from cooper_jax.recipes.cooper import CooperRecipe
from cooper_jax.records import Attempt
from cooper_jax.rewards.divided_rule import DividedRule
from cooper_jax.rewards.last_number import reward
from cooper_jax.roles import Policy, meter
from cooper_jax.roles.meter import forward_flops
from cooper_jax.roles.model import Model
from cooper_jax.rules import Rule
from cooper_jax.storage.folder import RunFolder
from cooper_jax.training.packing import Example, pack


@pytest.mark.parametrize("updates", [1, 4])
def test_skipping_rollouts_with_no_advantage_changes_no_update(train, tmp_path, monkeypatch, placement, updates):
    bindings = "Run.recipe = @Grpo", "Objective.kl = 0", f"PolicyGradient.updates_per_step = {updates}"
    options, trained = [word for binding in bindings for word in ("-b", binding)], []
    monkeypatch.setattr(
        Policy, "update", lambda self, loss, rows: trained.append(len(rows)) or Model.update(self, loss, rows)
    )
    fast = train(tmp_path / "fast", "--steps", 2, *options)
    monkeypatch.setattr(actor, "_without_idle", lambda examples, by_token: examples)
    plain = train(tmp_path / "plain", "--steps", 2, *options)

    assert sum(trained[: 2 * updates]) < sum(trained[2 * updates :])
    assert min(row["policy/grad_norm"] for row in plain) > 0.01
    for name in ("policy/loss", "policy/grad_norm", "reward/mean"):
        assert [row[name] for row in fast] == pytest.approx([row[name] for row in plain], rel=1e-4, abs=1e-6)
    weights = (Policy.load(tmp_path / run, placement).weights for run in ("fast", "plain"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *weights)


def test_negatives_are_written_during_the_policy_update_and_to_the_same_effect(train, tmp_path, unbroken, monkeypatch):
    monkeypatch.setattr(hosts, "meanwhile", lambda compute, in_a_thread: compute)
    assert train(tmp_path / "in_turn", "--steps", 2) == unbroken[1][:2]
    monkeypatch.undo()

    meeting = threading.Barrier(2, timeout=20)  # It breaks unless both are under way at once.
    for owner, name in ((CooperRecipe, "reward_model_batch"), (actor.Actor, "improve")):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, method=method: (meeting.wait(), method(*arguments))[1])
    assert train(tmp_path / "at_once", "--steps", 2) == unbroken[1][:2]


def test_two_threads_may_wait_for_the_same_verdicts():
    with DividedRule(Rule(workers=1)) as rule, ThreadPoolExecutor(2) as threads:
        future = rule.submit([Attempt("", str(n), f"#### {n}") for n in range(200)])
        first, second = (threads.submit(future.result) for _ in range(2))
        assert first.result() == second.result() and len(first.result()) == 200


def test_a_steps_time_is_accounted_for(unbroken):
    phases = ("policy_sample", "policy_read", "policy_update", "reward_read", "reward_update", "host")
    for row in RunFolder(unbroken[0]).metrics():
        seconds = [row[f"time/{phase}_s"] for phase in phases]
        assert min(seconds) > 0 and sum(seconds) == pytest.approx(row["time/step_s"])
        assert row["time/sampled_tokens_per_s"] * seconds[0] == pytest.approx(row["tokens/completion"])


def test_padding_and_utilisation_are_shares_of_what_was_there(tiny_policy_folder, placement, monkeypatch):
    monkeypatch.setattr(meter, "peak_rate", lambda placement: 1e9)
    policy, prefix = Policy.load(tiny_policy_folder, placement), np.arange(9, dtype=np.int32)
    policy.log_probs([Example(prefix, np.arange(length, dtype=np.int32)) for length in (4, 7)])
    figures = policy.engine.meter.report(2.0, placement)
    assert figures["time/padding_share"] == 1 - (9 + 4 + 7) / (2 * 128)
    assert figures["time/mfu"] == forward_flops(policy.network, [(prefix, 4), (prefix, 7)]) / 2e9


def test_useful_flops_are_torchs_products_and_the_pairs_that_attention_may_see(tiny_policy_folder, placement):
    network, model = Policy.load(tiny_policy_folder, placement).network, oracle.load(tiny_policy_folder)
    prefix, lengths, sizes = np.arange(9, dtype=np.int32), (4, 7, 2), network.architecture
    with FlopCounterMode(display=False) as counter:
        oracle.run(model, np.arange(len(prefix) + sum(lengths)))
    products = sum(count for op, count in counter.get_flop_counts()["Global"].items() if str(op) == "aten.mm")
    prefix_logits = 2 * len(prefix) * sizes.width * sizes.vocab_size

    (batch,) = pack([Example(prefix, np.arange(length)) for length in lengths], placement).batches
    pairs = np.asarray(visible(batch.layout.ends))[~batch.is_padding].sum()
    attention = 2 * 2 * pairs * sizes.layers * sizes.heads * sizes.head_width
    assert forward_flops(network, [(prefix, length) for length in lengths]) == products - prefix_logits + attention


def test_a_profile_names_the_phases(train, tmp_path, unbroken):
    assert train(tmp_path, "--steps", 1, "--profile") == unbroken[1][:1]
    (trace,) = (tmp_path / "profile").rglob("*.xplane.pb")
    assert b"policy_sample" in trace.read_bytes() and b"reward_update" in trace.read_bytes()


@pytest.mark.parametrize(
    ("completion", "expected"), [("3 + 9, so 1,200.0", 1.1), ("1200\nI hope", 1.0), ("It is 12", 0.1), ("", 0.0)]
)
def test_the_benchmarks_reward(completion, expected):
    assert reward("", "1200", completion) == pytest.approx(expected)
