import io
import json
import subprocess
import sys

import numpy as np
import pytest

from cooper_jax.cli import main
from cooper_jax.data import Columns, read_problems
from cooper_jax.errors import InputError


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "sums.csv"
    path.write_text("Question;Result;Topic\nOne and six?;007;sums\n\none and six ?;7;sums\nHalf?;\\boxed{};parts\n")
    return str(path)


def test_json_report_and_conversion(table, tmp_path, capsys, monkeypatch):
    class WordTokenizer:
        def prompt_ids(self, problem):
            return np.zeros(len(problem.question.split()))

    monkeypatch.setattr("cooper_jax.roles.load_tokenizer", lambda model: WordTokenizer())
    out = tmp_path / "new" / "sums.jsonl"
    options = ["--column", "answer=Result", "--model", "words", "--max-prompt-tokens", "3"]
    assert main(["data", table, "--json", "--out", str(out), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["columns"] == {"question": "Question", "reference_answer": "Result"}
    assert (report["records"], report["duplicates"], report["other_columns"]) == (3, 1, ["Topic"])
    assert report["notes"] == {"blank rows skipped": 1}
    assert report["references"]["unreadable"] == ["\\boxed{}"]
    assert (report["prompts"]["over_long"], report["prompts"]["max_tokens"]) == (1, 4)
    assert [problem.reference_answer for problem in read_problems(str(out))] == ["007", "7", "\\boxed{}"]


def test_problems_that_the_rule_cannot_decide_are_counted_without_jax(save_rows):
    answers = ["Jane Austen", "Rs. 17/-", r"\frac{1}{2}", "proof", *map(str, range(2000))]
    rows = [{"question": f"Question {n}?", "answer": answer} for n, answer in enumerate(answers)]
    script = "import sys; from cooper_jax.cli import main; main(sys.argv[1:]); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", script, "data", save_rows(*rows, rows[0])]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "cannot decide: 2 of 2,003\n    Jane Austen\n    Rs. 17/-\n" in shown


def test_in_a_large_file_their_count_is_estimated(save_rows, capsys, monkeypatch):
    monkeypatch.setattr("cooper_jax.cli.data._REFERENCES_CHECKED", 10)
    path = save_rows(*({"question": f"Question {n}?", "answer": "Jane Austen" if n % 4 else "7"} for n in range(100)))
    assert main(["data", path, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["undecidable"]
    assert found == {"problems": 100, "count": 75, "exact": False, "examples": ["Jane Austen"]}
    assert main(["data", path]) == 0 and "about 75 of 100, by a sample" in capsys.readouterr().out


def test_a_file_is_replaced_only_when_asked(tmp_path, capsys):
    source, out = tmp_path / "graded.csv", tmp_path / "out.jsonl"
    source.write_text("problem,answer,response,correct\n1+1?,2,It is 2.,yes\n")
    out.write_text("mine")
    assert main(["data", str(source), "--out", str(out)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert out.read_text() == "mine"
    assert main(["data", str(source), "--out", str(out), "--overwrite"]) == 0
    assert "1 correct, 0 incorrect" in capsys.readouterr().out
    row = {"question": "1+1?", "reference_answer": "2", "completion": "It is 2.", "label": 1}
    assert json.loads(out.read_text()) == row
    assert sorted(tmp_path.iterdir()) == [source, out]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--column reference_answer=NAME"),
        (["--column", "Result"], "FIELD=NAME"),
        (["--column", "qestion=x"], "Did you mean question?"),
        (["--max-prompt-tokens", "5"], "needs --model"),
    ],
)
def test_mistakes_exit_with_status_2(table, capsys, options, message):
    assert main(["data", table, "--json", *options]) == 2
    shown = capsys.readouterr()
    assert message in shown.err
    assert shown.out == ""


def test_text_that_the_locale_lacks_is_shown_escaped(tmp_path, monkeypatch):
    (tmp_path / "one.csv").write_text("question,answer\nZoë has 3 × 2?,6\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", screen := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["data", str(tmp_path / "one.csv")]) == 0
    assert rb"Zo\xeb has 3 \xd7 2?" in screen.buffer.getvalue()


def test_the_input_is_never_replaced(tmp_path, capsys):
    file, text = tmp_path / "rows.jsonl", '{"question": "1+1", "answer": "2", "notes": "mine"}\n'
    file.write_text(text)
    (tmp_path / "link.jsonl").symlink_to(file)
    for source in (file, tmp_path / "link.jsonl"):
        assert main(["data", str(source), "--out", str(file), "--overwrite"]) == 2
        assert "also the input" in capsys.readouterr().err and file.read_text() == text


def test_a_message_recommends_only_what_its_reader_has(table):
    with pytest.raises(InputError, match=r"Columns\.reference_answer = 'NAME'") as by_setting:
        read_problems(table, Columns())
    assert "--column" not in str(by_setting.value)
    with pytest.raises(InputError, match="`cooper data FILE --column reference_answer=NAME"):
        read_problems(table)


def test_verify_calls_nothing_correct_that_was_cut_off_and_shows_no_escape_code(save_rows, tmp_path, capsys):
    row = {"question": "1+1?", "answer": "2", "response": "\\boxed{2}", "label": 1, "answer_type": "\x1b[2J"}
    path, out = save_rows(row | {"finish_reason": "length"}, row | {"finish_reason": "stop"}), tmp_path / "out.jsonl"
    for verifier in ("rule", "majority"):
        assert main(["verify", path, "--verifier", verifier, "--out", str(out), "--overwrite"]) == 0
        assert [json.loads(line)["verdict"] for line in out.read_text().splitlines()] == ["undecided", "correct"]
        shown = capsys.readouterr().out
        assert "\x1b" not in shown and "\\x1b[2J" in shown
