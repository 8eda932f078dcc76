import json
import subprocess
import sys

import pytest

from cooper_jax.jobs.verifying import verify
from cooper_jax.records import Attempt
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.rules import RulePool

ROWS = [
    {"question": "a", "answer": "7", "completion": r"\boxed{7}", "gold_correct": True, "answer_type": "Number"},
    {"question": "b", "answer": "7", "completion": r"\boxed{8}", "gold_correct": False, "answer_type": "Number"},
    {"question": "c", "answer": "B", "completion": "", "gold_correct": True, "answer_type": "Choice", "score": 5},
    {"question": "d", "answer": "???", "completion": r"\boxed{7}", "gold_correct": False, "answer_type": "Number"},
]


@pytest.fixture
def data(jsonl):
    return jsonl.write("rows.jsonl", ROWS)


def test_verify_writes_each_row_with_its_columns_and_reports_against_labels(cooper, jsonl, data, tmp_path):
    status, stdout, _ = cooper("verify", data, "--out", tmp_path / "new" / "out.jsonl", "--json")
    report, rows = json.loads(stdout), jsonl.read(tmp_path / "new" / "out.jsonl")
    assert status == 0
    assert [row["verdict"] for row in rows[:3]] == ["correct", "incorrect", "undecided"]
    assert [row["score"] for row in rows] == [1, 0, 0, None] and rows[2]["original_score"] == 5
    assert all(row[name] == given[name] for row, given in zip(rows, ROWS, strict=True) for name in ROWS[0])
    assert [report[name] for name in ("accuracy", "precision", "recall", "f1")] == [0.75, 1, 0.5, 2 / 3]
    assert (report["bad_references"], report["bad_reference_examples"]) == (1, ["???"])
    assert {name: group["accuracy"] for name, group in report["by_answer_type"].items()} == {"Choice": 0, "Number": 1}
    assert all(text in cooper("verify", data)[1] for text in ("4 rows: 1 correct", "'???'", "Choice", "0.750"))


def test_repeated_verifiers_are_summed_and_prints_stay_off_stdout(cooper, jsonl, data, tmp_path):
    (tmp_path / "noisy.py").write_text("def one(question, reference, completion):\n    print('hello')\n    return 1\n")
    terms = ["rule", "0.25*format", f"0.125 * python:{tmp_path}/noisy.py:one"]
    _, stdout, stderr = cooper("verify", data, *(f"--verifier={t}" for t in terms), "--out", tmp_path / "o", "--json")
    assert json.loads(stdout)["bad_references"] == 1 and "hello" in stderr
    assert [(row["score"], row["verdict"]) for row in jsonl.read(tmp_path / "o")] == [
        (1.375, "correct"),
        (0.375, "incorrect"),
        (0.125, "incorrect"),
        (None, "error"),
    ]


@pytest.mark.parametrize(
    ("replies", "verdicts", "scores"),
    [
        (["7", "8", "maybe", "crash"], ["correct", "incorrect", "undecided", "error"], [1, 0, None, None]),
        (["maybe"] * 70, ["undecided"] * 70, [None] * 70),
    ],
)
def test_a_checkers_none_is_undecided(cooper, jsonl, tmp_path, replies, verdicts, scores):
    (tmp_path / "mine.py").write_text(
        "def check(question, reference_answer, completion):\n"
        "    return None if completion == 'maybe' else int(completion) == int(reference_answer)\n"
    )
    rows = [{"question": f"q{n}", "answer": "7", "completion": reply} for n, reply in enumerate(replies)]
    options = "--verifier", f"python:{tmp_path}/mine.py:check", "--out", tmp_path / "o", "--json"
    status, stdout, _ = cooper("verify", jsonl.write("rows.jsonl", rows), *options)
    assert status == 0 and json.loads(stdout)["verdicts"]["undecided"] == verdicts.count("undecided")
    judged = jsonl.read(tmp_path / "o")
    assert [row["verdict"] for row in judged] == verdicts and [row["score"] for row in judged] == scores


@pytest.mark.parametrize(("verdict", "rate"), [("None if completion.strip() else False", 0), ("None", None)])
def test_a_checkers_none_is_no_failure_in_a_probe(cooper, jsonl, tmp_path, verdict, rate):
    (tmp_path / "mine.py").write_text(f"def check(question, reference_answer, completion):\n    return {verdict}\n")
    data = jsonl.write("rows.jsonl", [{"question": f"q{n}", "answer": "7"} for n in range(10)])
    options = "--verifier", f"python:{tmp_path}/mine.py:check", "--data", data
    status, stdout, stderr = cooper("probe", *options, "--json")
    report = json.loads(stdout)
    assert status == 0 and "failed" not in stderr
    assert report["undecided"] == report["unscored"] >= 70 and report["false_accept_rate"] == rate
    assert f"left {report['undecided']} probes undecided" in cooper("probe", *options)[1]


def test_a_checkers_none_is_no_failure_in_an_evaluation(cooper, jsonl, tmp_path, tiny_policy_folder):
    (tmp_path / "mine.py").write_text("def check(question, answer, reply):\n    return question == '0' or None\n")
    data = jsonl.write("rows.jsonl", [{"question": str(n), "answer": "7"} for n in range(2)])
    checkers = [f"--{option}=python:{tmp_path}/mine.py:check" for option in ("checker", "second-checker")]
    options = "--model", tiny_policy_folder, "--data", data, "--temperature", 0, "--max-new-tokens", 2, "--json"
    status, stdout, stderr = cooper("eval", *options, *checkers)
    (figures,) = json.loads(stdout)["files"]
    assert status == 0 and "failed" not in stderr and figures["accuracy"] == figures["unscored"] == 0.5


def test_an_alias_that_a_checker_confirms_outranks_its_none():
    attempts = [Attempt("q", "seven", reply, aliases=("7",)) for reply in ("7", "8")]
    checker = FunctionScorer(lambda q, reference, reply: reply == reference if reference.isdigit() else None)
    with RulePool() as rule:
        judged, _ = verify(attempts, checker, rule)
    assert [row.extra["verdict"] for row in judged] == ["correct", "undecided"]


def test_rows_without_labels_get_no_accuracy(cooper, jsonl):
    data = jsonl.write("plain.jsonl", [{"question": "q", "reference_answer": "7", "completion": "#### 7"}])
    report = json.loads(cooper("verify", data, "--json")[1])
    assert report["verdicts"]["correct"] == 1 and "accuracy" not in report


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("mine.jsonl", [], "--overwrite"),
        ("rows.jsonl", ["--overwrite"], "also an input"),
        ("mine.jsonl/out.jsonl", [], "not a folder"),
        (".", ["--overwrite"], "not a plain file"),
        ("out.parquet", [], "JSON Lines"),
    ],
)
def test_a_bad_output_is_refused_before_the_verifier_loads(cooper, server, data, tmp_path, out, flags, message):
    (tmp_path / "mine.jsonl").write_text("precious")
    status, _, stderr = cooper("verify", data, f"--verifier=judge:{server.url}", "--out", tmp_path / out, *flags)
    assert status == 2 and message in stderr and not server.seen
    assert (tmp_path / "mine.jsonl").read_text() == "precious"


def test_overwrite_replaces_a_file(cooper, jsonl, data):
    out = jsonl.write("out.jsonl", [{}])
    assert cooper("verify", data, "--out", out, "--overwrite")[0] == 0 and len(jsonl.read(out)) == 4


def test_the_rule_needs_no_jax(data):
    script = "import sys; from cooper_jax.cli import main; sys.exit(main(sys.argv[1:]) or 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "verify", data, "--json"], capture_output=True, text=True)
    assert done.returncode == 0 and json.loads(done.stdout)["rows"] == 4


def test_probe_reads_problems_or_completions(cooper, jsonl, data):
    problems = jsonl.write("problems.jsonl", [{"question": f"q{n}", "answer": str(n)} for n in range(9)])
    report = json.loads(cooper("probe", "--verifier", "length:999", "--data", problems, "--limit", 5, "--json")[1])
    assert report["false_accept_rate"] == 1 and [kind["probes"] for kind in report["kinds"].values()] == [5] * 9
    status, stdout, _ = cooper("probe", "--data", data, "--limit", 3)
    assert status == 0 and stdout.splitlines()[1].split() == ["empty", "3", "0", "0", "0.000", "0.000"]
    assert cooper("probe", "--data", data, "--limit", 0)[0] == 2


@pytest.fixture
def four_rows(jsonl):
    answers = ("2", True), ("3", True), ("2", False), ("3", None)
    rows = [{"question": "1+1", "answer": "2", "completion": f"#### {n}", "label": label} for n, label in answers]
    return jsonl.write("four.jsonl", [row | {"id": number} for number, row in enumerate(rows)])


@pytest.mark.parametrize(
    ("options", "key", "ids", "line"),
    [
        (["--mistakes"], "mistakes", [1, 2], "row 3: correct, labelled wrong: reference '2', ending '#### 2'"),
        (["--against", "format"], "disagreements", [1, 3], "row 4: incorrect, against correct"),
        (["--against", "rule"], "disagreements", [], "disagreements: 0"),
    ],
)
def test_only_mistakes_or_disagreements_are_listed(cooper, jsonl, four_rows, tmp_path, options, key, ids, line):
    report = json.loads(cooper("verify", four_rows, *options, "--json", "--out", tmp_path / "out.jsonl")[1])
    written = jsonl.read(tmp_path / "out.jsonl")
    assert (report[key], report["rows"]) == (len(ids), 4) and [row["id"] for row in written] == ids
    assert all(row.get("against_score") == (None if key == "mistakes" else 1) for row in written)
    assert line in cooper("verify", four_rows, *options)[1]


def test_mistakes_need_labels(cooper, four_rows):
    status, _, error = cooper("verify", four_rows, "--mistakes", "--column", "label=-")
    assert status == 2 and "needs labels" in error
