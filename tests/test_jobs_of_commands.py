"""`cooper run`, the paper's table, and how hosts meet."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from cooper_jax import cluster
from cooper_jax.cli import main
from cooper_jax.errors import RunError
from cooper_jax.paper import as_markdown, tabulate

PAPER = "paper --data rows.jsonl --benchmarks rows.jsonl --reward-model taken --out o"


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("train grpo_tiny --out a --then train grpo_tiny --out b -b Run.stepz=1", "Run.steps"),
        ("train grpo_tiny --out a --then eval --model a --data absent.jsonl", "no file absent.jsonl"),
        ("train grpo_tiny --out a --then eval --model a --data rows.jsonl --checker rulle", "Did you mean rule"),
        ("train grpo_tiny --out a --detect-cluster", "straight after"),
        (f"{PAPER} -b Negatives.sorce=1", "Negatives.source"),
        (f"{PAPER} --results taken", "other results"),
        pytest.param("--check --tpu v5e-8 train cooper_qwen2.5_7b --out a", "cannot fit", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_anywhere_in_a_job_is_found_before_it_begins(job, message, tmp_path, monkeypatch, capsys):
    jax.devices()  # Or a plan would settle their number for all later tests.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_text('{"question": "1+1", "answer": "2"}')
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/table.md").touch()
    assert main(["run", *job.split()]) == 2
    assert message in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 2


def test_a_check_tells_every_library_to_ask_no_cloud(monkeypatch):
    variables = {}
    monkeypatch.setattr(os.environ, "update", variables.update)  # The real ones stay set throughout.
    assert main(["run", "--check", "configs"]) == 0
    assert variables == {
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def test_the_table_averages_samples_then_questions_then_files_and_seeds(tmp_path):
    def file(name, **models):
        rows = [
            {"question": f"q{n}", "reference_answer": "1", "completion": "", "model": model, "data": data}
            | {"right": mark == "1", "second_right": True}
            for model, text in models.items()
            for data, questions in zip("ab", text.split("|"), strict=True)
            for n, marks in enumerate(questions.split())
            for mark in marks
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / name)

    rule = [file("r0", r0="10 00|11", base="00 00|10"), file("r1", r1="10 10|00")]
    figures = tabulate({"rule": rule, "cooper": [file("c0", c0="11 10 00|11"), file("c1", c1="11 11|11")]}, "base")
    arms = figures["arms"]
    assert figures["questions"] == {"a": 2, "b": 1} and arms["untrained"]["mean"] == 0.25
    assert (arms["rule"]["files"], arms["rule"]["seeds"]) == ({"a": 0.375, "b": 0.5}, [0.625, 0.25])
    assert arms["cooper"]["against_rule"] == 0.5 and figures["second_checker"]["arms"]["rule"]["mean"] == 1
    assert "| cooper | 87.50 | 100.00 | 93.75 | 87.5, 100.0 | +50.00 (" in as_markdown(figures)


def test_hosts_meet_or_say_who_is_missing_or_that_the_port_is_busy(monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(RunError, match="Cannot listen"):
            cluster.meet("127.0.0.1", port, 2, 0)
    with ThreadPoolExecutor() as pool:
        first, second = [pool.submit(cluster.meet, "127.0.0.1", port, 3, index) for index in (0, 1)]
        assert "Process 2 did not join" in str(first.exception()) and "did not all meet" in str(second.exception())
        monkeypatch.setattr(cluster, "PATIENCE_S", 30)
        list(pool.map(lambda index: cluster.meet("127.0.0.1", port, 3, index), range(3)))
