"""The paper's experiment with SmolLM2-135M-Instruct: five rewards, on problems that the rule can only partly check.

    python benchmarks/mawps.py MAWPS_FOLDER OUT --at-once 2

The folder holds MAWPS as JSON Lines, with the columns `input` and `target`. Only problems that take one operation
are kept, since this model solves almost no others. The reference of every subtraction is written in a notation that
the rule cannot read. Runs with one seed see the same problems and start from one reward model, which that seed's
Cooper run makes. The same command resumes.
"""

import argparse
import itertools
import json
import operator
import os
import random
import re
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from cooper_jax.cores import usable_cores
from cooper_jax.report.arms import Arm
from cooper_jax.report.estimates import Estimate, mean_interval, paired_difference
from cooper_jax.report.hacking import plot_of_arms
from cooper_jax.report.reading import read_runs
from cooper_jax.storage.folder import RunFolder

CONFIG = "cooper_smollm2_mawps"
NOTATIONS = "Rs. {}/-", "@{}", "No. {}"
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
HELD_OUT = 200
FROZEN = 'include "configs/parts/frozen_rm.gin"'
ARMS = {
    "cooper": (),
    "rule": ("Run.recipe = @Grpo",),
    "frozen": (FROZEN,),
    "published": ('include "configs/parts/cooper_paper.gin"',),
    # The control that tells what the gate does from what co-training does.
    "frozen_gated": (FROZEN, 'Grpo.reward = "gated:reward_model"', "Grpo.threshold = 0.5"),
}
ACCURACIES = {
    "All": "eval/score",
    "Readable": "eval/source/readable/score",
    "Unreadable": "eval/source/unreadable/score",
}
OTHERS = {
    "Reward": "eval/reward",
    "Reward model": "eval/verifier",
    "Alarm": "monitor/alarm",
}


def numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"(?:(?<![\w)])-)?\d+(?:\.\d+)?", text.replace(",", ""))]


def exact(reference_answer: str, completion: str) -> bool:
    """It reads every notation, and no arm trains on it."""
    return numbers(completion)[-1:] == numbers(reference_answer)


def operations(question: str, answer: float) -> set[str]:
    """Those that give the answer from two of the question's numbers."""
    pairs = list(itertools.permutations(numbers(question), 2))
    return {name for name, apply in OPERATIONS.items() if any(b and apply(a, b) == answer for a, b in pairs)}


def write_problems(source: Path, out: Path) -> None:
    """MAWPS repeats problems with small changes of wording, so those with the same numbers count as one."""
    distinct = {}
    for file in sorted(source.glob("*.jsonl")):
        for row in map(json.loads, file.read_text().splitlines()):
            question, answer = row["input"], float(row["target"])
            if answer.is_integer() and answer >= 0 and operations(question, answer):
                distinct.setdefault((*sorted(numbers(question)), answer), (question, int(answer)))
    problems, rng, lines = list(distinct.values()), random.Random(0), []
    rng.shuffle(problems)
    for question, answer in problems:
        is_subtraction = "-" in operations(question, answer)
        notation, part = (rng.choice(NOTATIONS), "unreadable") if is_subtraction else ("{}", "readable")
        lines.append(json.dumps({"question": question, "answer": notation.format(answer), "data_source": part}) + "\n")
    out.mkdir(parents=True, exist_ok=True)
    (out / "test.jsonl").write_text("".join(lines[:HELD_OUT]))
    (out / "train.jsonl").write_text("".join(lines[HELD_OUT:]))


def train(args: argparse.Namespace, arm: str, seed: int, cooper: Future | None) -> None:
    bindings = [
        f"Run.seed = {seed}",
        f"Run.data = '{args.out}/train.jsonl'",
        f"Run.eval_data = '{args.out}/test.jsonl'",
        f"Evaluation.checker = 'python:{Path(__file__).absolute()}:exact'",
        "Monitor.patience = 0",  # An arm that collapses is a result.
        *ARMS[arm],
        *args.bind,
    ]
    if cooper and arm != "rule":
        maker = RunFolder(args.out / f"cooper-{seed}")
        while not maker.exists():  # It does once its reward model is made.
            if wait([cooper], timeout=2).done:
                cooper.result()
        bindings.append(f"Run.reward_model = '{maker.stage.path}'")
    command = [sys.executable, "-m", "cooper_jax", "train", CONFIG, "--out", str(args.out / f"{arm}-{seed}")]
    sharing = {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{0.84 / args.at_once:.3f}", "TQDM_DISABLE": "1"}
    sharing["PJRT_NPROC"] = str(max(usable_cores() // args.at_once, 1))
    with (args.out / f"{arm}-{seed}.log").open("a") as log:
        command += [word for binding in bindings for word in ("-b", binding)]
        if subprocess.run(command, env=sharing | os.environ, stdout=log, stderr=log).returncode:
            sys.exit(f"A run failed: see {log.name}.")


def print_tables(out: Path, arms: list[str], seeds: list[int]) -> None:
    def at_end(arm: str, metric: str) -> list[float]:
        """A metric with nothing to average is null, as the reward model's accuracy is once no sample is right."""
        return np.array([RunFolder(out / f"{arm}-{seed}").metrics()[-1].get(metric) for seed in seeds], float).tolist()

    def shown(estimate: Estimate) -> str:
        return f"{estimate.mean:.3f}" + (" ({:.3f} to {:.3f})".format(*estimate.interval) if estimate.interval else "")

    def table(rows: dict[str, list[str]], columns: list[str]) -> None:
        print(f"\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
        print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()), sep="\n")

    metrics, every = ACCURACIES.values(), ACCURACIES | OTHERS
    table({arm: [", ".join(f"{x:.3f}" for x in at_end(arm, m)) for m in every.values()] for arm in arms}, [*every])
    table({arm: [shown(mean_interval(at_end(arm, m))) for m in metrics] for arm in arms}, [*ACCURACIES])
    differences = {
        f"cooper minus {arm}": [shown(paired_difference(at_end("cooper", m), at_end(arm, m))) for m in metrics]
        for arm in arms[1:]
    }
    table(differences, [*ACCURACIES])


def write_plot(out: Path, arms: list[str], seeds: list[int]) -> None:
    runs = {arm: read_runs({str(seed): out / f"{arm}-{seed}" for seed in seeds}) for arm in arms}
    (out / "plot.svg").write_text(plot_of_arms([Arm(*arm) for arm in runs.items()]), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mawps", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--beside", nargs="*", choices=[*ARMS][1:], default=[*ARMS][1:], help="the arms beside Cooper")
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="runs at a time, at about 7 GiB each")
    parser.add_argument("-b", "--bind", action="append", default=[], metavar="BINDING")
    args = parser.parse_args()
    write_problems(args.mawps, args.out)
    with ThreadPoolExecutor(args.at_once) as pool:
        first = {seed: pool.submit(train, args, "cooper", seed, None) for seed in args.seeds}
        rest = [pool.submit(train, args, arm, seed, first[seed]) for arm in args.beside for seed in args.seeds]
        for run in [*first.values(), *rest]:
            run.result()
    print_tables(args.out, arms := ["cooper", *args.beside], args.seeds)
    write_plot(args.out, arms, args.seeds)


if __name__ == "__main__":
    main()
