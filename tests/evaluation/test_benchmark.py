import contextlib
import itertools
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from cooper_jax.cli import main
from cooper_jax.config import load_config
from cooper_jax.data import read_problems, split_by_question
from cooper_jax.errors import InputError
from cooper_jax.evaluation import benchmark
from cooper_jax.evaluation.benchmark import Grades, accuracy_interval, grade, paired_interval, summarise
from cooper_jax.evaluation.held_out import Evaluation, Evaluator
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.records import Attempt, Problem
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.rewards.scorers import RuleScorer
from cooper_jax.rewards.selection import pass_at_k
from cooper_jax.roles import Policy
from cooper_jax.rules import Rule, RulePool
from cooper_jax.runs.identity import deciding_settings
from cooper_jax.sampling import Sampling
from cooper_jax.storage.folder import RunFolder


@pytest.fixture(scope="module")
def rule():
    with RulePool(Rule(workers=1)) as pool:
        yield pool


@pytest.mark.parametrize("problems", [3, 8, 50, 1319, 200_000])
def test_the_paired_interval_is_students(problems):
    a, b = np.random.default_rng(problems).uniform(0.4, 0.6, (2, problems))
    expected = stats.ttest_rel(a, b).confidence_interval(0.95)
    assert paired_interval(a, b) == pytest.approx((np.mean(a - b), *expected), rel=1e-5)


def test_a_paired_interval_needs_pairs():
    assert paired_interval([1.0], [0.5]) == (0.5, -1.0, 1.0)
    with pytest.raises(InputError, match="same problems"):
        paired_interval([1.0, 0.0], [1.0])


@pytest.mark.parametrize("hits", [0, 7, 250, 500])
def test_one_sample_each_gives_wilsons_interval_and_copies_add_nothing(hits):
    right = (np.arange(500) < hits)[:, None]
    level = 2 * stats.norm.cdf(stats.t.ppf(0.975, 499)) - 1
    expected = (hits / 500, *stats.binomtest(hits, 500).proportion_ci(level, method="wilson"))
    assert accuracy_interval(right) == pytest.approx(expected, abs=1e-7)
    assert accuracy_interval(np.repeat(right, 8, axis=1)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("a", "b", "problems"), [(0.5, 0.5, 40), (0.1, 1.9, 60), (6, 2, 100)])
def test_the_interval_covers_the_true_accuracy_95_times_in_100(a, b, problems):
    rng = np.random.default_rng(0)
    trials = rng.random((600, problems, 8)) < rng.beta(a, b, (600, problems, 1))
    covered = [low <= a / (a + b) <= high for _, low, high in map(accuracy_interval, trials)]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples():
    right = np.random.default_rng(0).random((20, 6)) < 0.3
    for k in range(1, 7):
        choices = [right[:, chosen].any(axis=1) for chosen in itertools.combinations(range(6), k)]
        assert pass_at_k(right, k) == pytest.approx(np.mean(choices))
    with pytest.raises(InputError, match="pass@7"):
        pass_at_k(right, 7)


def test_the_mean_counts_each_file_once_and_adds_their_variances():
    rng = np.random.default_rng(0)
    rights = [rng.random((size, 6)) < rng.beta(a, 1, (size, 1)) for size, a in ((2000, 0.5), (6000, 2))]
    others = [right & (rng.random(right.shape) < 0.9) for right in rights]
    figures = summarise(*([Grades(right, 0, 0, 0, 0) for right in files] for files in (rights, others)))

    def normal_interval(files):
        mean, error = np.mean([file.mean() for file in files]), np.hypot(*map(stats.sem, files)) / 2
        return pytest.approx([mean, mean - 1.96 * error, mean + 1.96 * error], abs=2e-4)

    assert [figures["accuracy"], *figures["interval"]] == normal_interval([right.mean(axis=1) for right in rights])
    gains = [a.mean(axis=1) - b.mean(axis=1) for a, b in zip(rights, others, strict=True)]
    assert [figures["difference"], *figures["difference_interval"]] == normal_interval(gains)
    assert list(figures["pass_at_k"]) == ["1", "2", "4", "6"]


def boxed(reference, answers):
    return [Attempt("How much?", reference, f"\\boxed{{{answer}}}" if answer else "") for answer in answers]


@pytest.mark.parametrize(
    ("reference", "answers", "credit"),
    [
        ("1/2", ["3", "3", "0.5", r"\frac{1}{2}", "2/4"], 1.0),
        ("3", ["3", "3", "0.5", r"\frac{1}{2}", "2/4"], 0.0),  # Wrong answers pool too.
        ("3", ["3", "4", "5", "4", "3"], 0.5),
        ("3", [None, None, None, None, "3"], 1.0),
        ("3", [None] * 5, 0.0),
        ("3", ["N/A", "3", "3.0", "7", None], 1.0),
    ],
)
def test_majority_vote_pools_equal_answers(rule, reference, answers, credit):
    before = rule.bad_reference_count
    grades = grade([*boxed("1", "11112"), *boxed(reference, answers)], 5, RuleScorer(rule), rule)
    assert grades.majority_vote == (1 + credit) / 2
    assert rule.bad_reference_count == before


def test_shares_and_a_reference_that_only_another_checker_reads(rule):
    attempts = [*boxed("N/A", "112"), *boxed("2", ["2", None]), Attempt("How much?", "2", "First we", truncated=True)]
    by_rule = grade(attempts, 3, RuleScorer(rule), rule)
    assert (by_rule.right.sum(), by_rule.unscored, by_rule.undecided, by_rule.truncated) == (1, 3 / 6, 5 / 6, 1 / 6)
    by_function = grade(attempts, 3, FunctionScorer(lambda question, reference, text: float("1" in text)), rule)
    assert (by_function.majority_vote, by_function.unscored) == (0.5, 0.0)


@pytest.fixture
def evaluate(monkeypatch, capsys, rule, placement):
    """Runs `cooper eval` on one device and the shared pool. `loaded` lists each model with its prompt."""
    load = Policy.load

    def load_and_note(source, prompt):
        evaluate.loaded.append((str(source), prompt))
        return load(source, placement, prompt=prompt)

    def evaluate(model, *options, status=0):
        with monkeypatch.context() as patch:
            patch.setattr("cooper_jax.rules.RulePool", lambda: contextlib.nullcontext(rule))
            patch.setattr(Policy, "load", load_and_note)
            assert main(["eval", "--model", str(model), *map(str, options)]) == status
        return capsys.readouterr()

    evaluate.loaded = []
    return evaluate


@pytest.fixture
def sums(tmp_path):
    file = tmp_path / "sums.jsonl"
    file.write_text("".join(json.dumps({"question": f"{n}+1", "answer": n + 1}) + "\n" for n in range(10, 50)))
    return file


@pytest.fixture
def coin(tmp_path):
    """A checker that accepts about half of a random model's completions."""
    (tmp_path / "coin.py").write_text("def flip(q, r, text):\n    print(q)\n    return sum(text.encode()) % 2\n")
    return f"python:{tmp_path / 'coin.py'}:flip"


@pytest.mark.slow
def test_the_command_agrees_with_training_and_pairs_its_baseline(
    evaluate, tiny_policy_folder, sums, coin, rule, placement
):
    options = ["--data", sums, "--held-out", 8, "--checker", coin, "--max-new-tokens", 6, "--template", "{question}="]
    options += ["--second-checker", "length:999", "--out", sums.with_name("samples.jsonl")]
    report = json.loads(evaluate(tiny_policy_folder, *options, "--baseline", tiny_policy_folder, "--json").out)
    rows, second = list(map(json.loads, options[-1].read_text().splitlines())), report["second_checker"]
    assert [row["sample"] for row in rows] == [*range(8)] * 8 and second["difference"] == 0
    assert [row["right"] for row in rows] == [sum(row["completion"].encode()) % 2 for row in rows]
    assert second["accuracy"] == np.mean(ended := [not row.get("truncated") for row in rows]) != report["accuracy"]
    assert second["disagreement"] == np.mean(np.not_equal(ended, [row["right"] for row in rows]))
    assert [report["protocol"][name] for name in ("samples", "temperature", "top_p")] == [8, 0.7, 0.95]
    assert (report["difference"], report["difference_interval"]) == (0, [0, 0])
    assert report["files"][0]["problems"] == 8

    policy = Policy.load(tiny_policy_folder, placement, prompt=Prompt("{question}="))
    evaluator = Evaluator(Evaluation(checker=coin), split_by_question(read_problems(sums), 8)[1], rule, placement)
    assert 0 < report["accuracy"] == evaluator.evaluate(policy, Sampling(max_new_tokens=6))["eval/score"] < 1


def test_batches_do_not_change_the_samples(tiny_policy_folder, placement, monkeypatch):
    policy, problems = Policy.load(tiny_policy_folder, placement), [Problem("10+1", "11")] * 8
    sampling = Sampling(0.7, top_p=0.95, max_new_tokens=6)
    monkeypatch.setattr(benchmark, "SAMPLES_PER_ROW", 1)
    whole = [rollout.attempt for rollout in policy.sample(problems * 2, 8, sampling, 3)]
    assert benchmark.sample_attempts(policy, problems * 2, 8, sampling, 3) == whole
    assert whole[:64] != whole[64:]


def test_a_baseline_gets_the_first_models_prompt_and_the_table_has_a_mean(evaluate, tiny_policy_folder, sums, tmp_path):
    trained, other = shutil.copytree(tiny_policy_folder, tmp_path / "trained"), shutil.copy(sums, tmp_path / "b.jsonl")
    (trained / "cooper.json").write_text(json.dumps({"prompt": {"template": "{question}!"}}))
    options = ["--data", sums, other, "--limit", 8, "--max-new-tokens", 6, "--baseline", tiny_policy_folder]
    rows = [line.split() for line in evaluate(trained, *options).out.splitlines() if line]
    assert evaluate.loaded == [(str(model), Prompt("{question}!")) for model in (trained, tiny_policy_folder)]
    assert [row[:2] for row in rows[2:5]] == [[str(sums), "8"], [str(other), "8"], ["mean", "16"]]
    assert rows[-1][0] == "mean" and rows[-1][2] == "+0.00"


@pytest.mark.parametrize("config", ["sft_tiny", "grpo_rule_llama3.2_1b"])
def test_a_run_brings_its_own_limit_and_stop_strings(tiny_policy_folder, tmp_path, config):
    run, problems = RunFolder(tmp_path / "run"), [Problem("1+1", "2")]
    settings = deciding_settings(load_config(config, ["Sampling.max_new_tokens = 33", "Sampling.stop = ['!']"]))
    run.write_description({"models": ["policy"], "settings": settings})
    shutil.copytree(tiny_policy_folder, run.model("policy"))
    assert benchmark.settle_inputs([str(run.path)], problems, None, 0)[1:] == (33, ("!",))
    assert benchmark.settle_inputs([str(run.path)], problems, None, 5)[1] == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "missing.jsonl"], "missing.jsonl"),
        (["--baseline", "./missing"], "does not exist"),
        (["--template", "Solve it."], "{question}"),
        (["--samples", 0], "--samples"),
        (["--temperature", "nan"], "--temperature"),
        (["--held-out", 40], "only 40 questions"),
        (["--max-new-tokens", 10**7], "Lower --max-new-tokens"),
        (["--checker", "ruel"], "Did you mean rule?"),
    ],
)
def test_mistakes_are_found_before_a_model_loads(evaluate, tiny_policy_folder, sums, options, message):
    output = evaluate(tiny_policy_folder, "--data", sums, "--json", *options, status=2)
    assert message in output.err
    assert not output.out and not evaluate.loaded


def test_the_five_benchmarks_are_read_as_they_are(evaluate, shared_data, monkeypatch):
    def answer_with_the_references(model, files, *, checker, rule, **_):
        samples = ([boxed(p.reference_answer, [p.reference_answer])[0] for p in file[:5]] for file in files.values())
        sizes.extend(map(len, files.values()))
        return [grade(attempts, 1, checker, rule) for attempts in samples]

    sizes = []
    monkeypatch.setattr(benchmark, "settle_inputs", lambda *_: (Prompt(), 16, ()))
    monkeypatch.setattr(benchmark, "grade_model", answer_with_the_references)
    names = ("gsm8k/test.*", "svamp/*.json", "math500/test.*", "olympiadbench/test.*", "math_odyssey/*.jsonl")
    report = json.loads(evaluate("any", "--json", "--data", *(next(shared_data.glob(name)) for name in names)).out)
    assert sizes == [1319, 1000, 500, 675, 387]
    assert [file["accuracy"] for file in report["files"]] == [1.0] * 5
