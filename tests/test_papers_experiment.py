"""The checker and the tables of `benchmarks/mawps.py`, which are reached only after hours of training."""

import json
import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "mawps.py"))


@pytest.mark.parametrize("notation", ["{}", *SCRIPT["NOTATIONS"]])
def test_the_exact_checker_reads_the_last_number_under_every_notation(notation):
    completions = "20 - 3 = 17\nA: 17", "20-17", "17 = 17\nA: 20", "A: -17", "A: 17.5", "No idea"
    verdicts = [SCRIPT["exact"](notation.format(17), completion) for completion in completions]
    assert verdicts == [True, True, False, False, False, False]


def test_the_tables_pair_the_seeds_and_show_an_arm_that_collapsed(tmp_path, capsys):
    for arm, scores in {"cooper": (0.2, 0.3, 0.4), "frozen": (0.0, 0.2, 0.1)}.items():
        for seed, score in enumerate(scores):
            row = dict.fromkeys(SCRIPT["ACCURACIES"].values(), score) | {"eval/verifier": 0.5 if score else None}
            (tmp_path / f"{arm}-{seed}").mkdir()
            (tmp_path / f"{arm}-{seed}" / "metrics.jsonl").write_text(json.dumps(row) + "\n")
    SCRIPT["print_tables"](tmp_path, ["cooper", "frozen"], [0, 1, 2])
    printed = capsys.readouterr().out
    assert "| nan, 0.500, 0.500 |" in printed
    # The differences are 0.2, 0.1 and 0.3, and 4.303 * 0.1 / sqrt(3) is 0.248.
    assert "| cooper minus frozen | 0.200 (-0.048 to 0.448) |" in printed
