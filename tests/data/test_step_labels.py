import json

import pytest

from cooper_jax.data import fingerprint, read_attempts, read_records, write_records
from cooper_jax.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        (tmp_path / "steps.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read_attempts(tmp_path / "steps.jsonl")

    return read


def processbench(label, **more):
    return {"problem": "1+1+1?", "steps": ["1+1=2", "2+1=4\n\nsure", "4"], "label": label, **more}


def prm800k(*steps, finish="found_error"):
    rows = [
        {"completions": [{"text": text, "rating": rating} for text, rating in rated], "chosen_completion": chosen}
        | {"human_completion": human}
        for rated, chosen, human in steps
    ]
    return {"question": {"problem": "Q", "ground_truth_answer": "3"}, "label": {"steps": rows, "finish_reason": finish}}


def test_processbench_labels_stop_at_the_first_wrong_step(read):
    sound, faulty, lucky = read(processbench(-1), processbench(1), processbench(0, final_answer_correct=True))
    assert [each.step_labels for each in (sound, faulty, lucky)] == [(1, 1, 1), (1, 0, None), (0, None, None)]
    assert [each.label for each in (sound, faulty, lucky)] == [True, False, True] and len(faulty.steps) == 3


def test_prm800k_follows_the_chosen_path_and_keeps_each_rated_ending(read):
    steps = [([("bad", -1), ("idle", 0)], 1, None), ([("no", -1)], None, {"text": "by hand"})]
    first, second = read(prm800k(*steps, ([("slip", -1), ("unrated", None), ("fine", 1)], None, None)))
    assert (first.steps, first.step_labels, first.label) == (("idle", "by hand", "slip"), (1, 1, 0), False)
    assert (second.steps[-1], second.step_labels, second.label) == ("fine", (None, None, 1), None)
    (solved,) = read(prm800k(*steps, finish="solution"), prm800k(*steps, finish="bad_problem"))
    assert (solved.label, solved.reference_answer) == (True, "3")


def test_trl_rows_are_read(read):
    (row,) = read({"prompt": "Q", "completions": ["a", "b"], "labels": [True, False]})
    assert (row.question, row.steps, row.step_labels, row.label) == ("Q", ("a", "b"), (1, 0), False)


def test_written_rows_read_back_the_same(read, tmp_path):
    rows = read(processbench(1), processbench(-1, generator="m"))
    rows += read(prm800k(([("a", 1)], 0, None), ([("b", -1), ("c", 1)], None, None)))
    write_records(rows, tmp_path / "out.jsonl")
    again = read_attempts(tmp_path / "out.jsonl")
    assert again == rows and fingerprint(again) == fingerprint(rows) != fingerprint(read(processbench(2)) + rows[1:])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (processbench(3), "from 0 to 2"),
        (processbench(True), "first wrong step"),
        (processbench(0, steps=[]), "an entry for each step"),
        (processbench(0, problem=" "), "question is empty"),
        ({"question": "Q", "steps": ["a"], "step_labels": [1, 0]}, "1 steps and 2 labels"),
        ({"question": "Q", "steps": ["a"], "step_labels": [-1]}, "from 0 to 1"),
        (prm800k(([("a", 1)], 4, None)), "chosen_completion"),
        (prm800k(([("a", 2)], 0, None)), "rating"),
        ({"question": "Q", "answer": "1", "completion": "1"}, "no step labels"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(read, row, words):
    with pytest.raises(InputError, match=f"line 2.*{words}"):
        read(processbench(-1), row)


def test_the_real_processbench_file(shared_data):
    file = shared_data / "processbench/gsm8k.json"
    for row, given in zip(read_records(file).records, json.loads(file.read_text()), strict=True):
        assert list(row.steps) == given["steps"] and row.label == given["final_answer_correct"]
        assert (row.step_labels.index(0) if 0 in row.step_labels else -1) == given["label"]
