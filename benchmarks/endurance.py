"""Show whether memory and step time stay flat over a long run of a tiny config.

    python benchmarks/endurance.py OUT --steps 2000

It prints one row for each tenth of the run. It needs Linux, and a new OUT.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from pathlib import Path

from cooper_jax.cli import main as cooper
from cooper_jax.side_by_side import make_starting_models
from cooper_jax.storage.folder import RunFolder

# Small batches, so that what each step leaks or adds is not hidden by its arithmetic.
SMALL = ("Run.batch_size = 2", "Run.held_out = 16", "Run.eval_every = 100", "Run.checkpoint_every = 100")


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()
    if args.out.exists() or args.steps < 100:
        parser.error("Give a new OUT, and at least 100 steps.")
    make_starting_models(["trained:verifyrm_tiny"])
    command = ["train", "cooper_tiny", "--out", str(args.out), "--steps", str(args.steps), "--quiet"]
    command += [word for binding in SMALL for word in ("-b", binding)]
    process = multiprocessing.get_context("spawn").Process(target=cooper, args=(command,), daemon=True)
    process.start()
    memory = {}  # By the number of steps that were logged.
    while process.is_alive() and process.pid:
        memory[len(list(args.out.glob("rollouts/*.jsonl")))] = resident_mib(process.pid)
        time.sleep(0.5)

    rows, tenth = RunFolder(args.out).metrics(), args.steps // 10
    print("| Steps | Median step | Median completion tokens | Most resident memory |\n|---|---|---|---|")
    for start in range(0, len(rows), tenth):
        part = rows[start : start + tenth]
        seconds, tokens = (
            statistics.median(row[name] for row in part) for name in ("time/step_s", "tokens/completion")
        )
        most = max((size for step, size in memory.items() if start < step <= start + tenth), default=float("nan"))
        print(f"| {start + 1} to {start + len(part)} | {1000 * seconds:.0f} ms | {tokens:.0f} | {most:.0f} MiB |")


if __name__ == "__main__":
    main()
