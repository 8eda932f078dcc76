"""SmolLM2-135M-Instruct itself: a download of 270 MB, and a few minutes on 2 cores."""

import json
import os
import subprocess
import sys

import numpy as np
import oracle
import pytest
import torch
import transformers
from verifier_inputs import logits_of

from cooper_jax.parallel import Hardware
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.sampling import Sampling

pytestmark = pytest.mark.slow

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def cooper(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}  # One device.
    subprocess.run([sys.executable, "-m", "cooper_jax", *map(str, arguments)], check=True, env=environment)


@pytest.mark.ci
def test_logits_and_greedy_text_equal_transformers():
    policy, model = Policy.load(NAME, Hardware(fsdp=1).place()), oracle.load(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    problems = [Problem("Name the capital of France.", ""), Problem("A box has 7 pens and I add 12. How many now?", "")]
    for rollout in policy.sample(problems, 1, Sampling(0.0, max_new_tokens=32), 0):
        messages = [{"role": "user", "content": rollout.problem.question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        expected = model.generate(**prompt, do_sample=False, max_new_tokens=32)[0]
        tokens = np.append(rollout.prompt, rollout.tokens)
        assert tokens.tolist() == expected.tolist()
        assert rollout.text == tokenizer.decode(expected[len(rollout.prompt) :], skip_special_tokens=True)
        gap = oracle.logit_gap(policy, model, tokens)
        print(f"largest logit difference: {gap:.1e}")
        assert gap < 1e-3


def test_verifyrm_then_cooper_then_export(shared_data, tmp_path):
    short = "-b", "Run.held_out = 0", "-b", "Run.batch_size = 2"
    labelled, problems = shared_data / "gsm8k/example_model_solutions.jsonl", tmp_path / "easy.jsonl"
    rows = {
        "Tom has 7 pens and gives 2 away. How many are left?": "5",
        "A box holds 4 eggs. How many are in 2 boxes?": "8",
    }
    problems.write_text("".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in rows.items()))
    cooper("train", "verifyrm_smollm2_cpu", "--data", labelled, "--steps", 2, "--out", tmp_path / "rm", *short)
    options = "--reward-model", tmp_path / "rm", "--data", problems, "--steps", 2, "--out", tmp_path / "run"
    # After two steps the reward model tells little, so pay its score as it is.
    as_it_is = "-b", "Cooper.threshold = None", "-b", "Cooper.reward = 'reward_model'"
    cooper("train", "cooper_smollm2_cpu", *options, *short, *as_it_is)
    metrics = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert sum(row["rm/pairs"] for row in metrics) > 0 and max(row["policy/grad_norm"] for row in metrics) > 0.01
    assert all(row["policy/sampler_gap"] < 1e-3 for row in metrics)

    placement = Hardware(fsdp=1).place()
    cooper("export", tmp_path / "run", "--role", "policy", "--out", tmp_path / "policy")
    policy = Policy.load(tmp_path / "run", placement)
    assert (
        oracle.logit_gap(policy, oracle.load(tmp_path / "policy"), policy.tokenizer.prompt_ids(Problem("1+1?", "")))
        < 1e-3
    )

    cooper("export", tmp_path / "run", "--role", "reward", "--out", tmp_path / "reward")
    reward = VerifyRM.load(tmp_path / "run", placement)
    assert reward.fingerprint() != VerifyRM.load(tmp_path / "rm", placement).fingerprint()
    text = "<question>3+4?</question>\n<reference_answer>7</reference_answer>\n<completion>It is 7.</completion>"
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "reward")(text, return_tensors="pt")
    with torch.no_grad():
        expected = oracle.load(tmp_path / "reward", reward=True)(**inputs).logits.item()
    gap = abs(logits_of(reward, [Attempt("3+4?", "7", "It is 7.")])[0] - expected)
    print(f"reward logit {expected:.4f}, difference {gap:.1e}")
    assert gap < 1e-3 and abs(expected) > 1e-2
