"""Show whether memory and step time stay flat over a long run of a tiny config.

    python benchmarks/endurance.py OUT --steps 2000

It prints one row for each tenth of the run. It needs Linux, and a new OUT.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from cooper_jax.side_by_side import make_starting_models
from cooper_jax.storage.folder import RunFolder

# Small batches, so that what each step leaks or adds is not hidden by its arithmetic.
SMALL = ("Run.batch_size = 2", "Run.held_out = 16", "Run.eval_every = 100", "Run.checkpoint_every = 100")


def resident_mib(pid: int) -> float:
    """With its rule workers."""
    with contextlib.suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")).split()
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20 + sum(resident_mib(int(child)) for child in children)
    return 0.0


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
    process = subprocess.Popen([sys.executable, "-m", "cooper_jax", *command], stdout=sys.stderr)
    memory = {}  # By the number of steps that were logged.
    while process.poll() is None:
        memory[len(list(args.out.glob("rollouts/*.jsonl")))] = resident_mib(process.pid)
        time.sleep(0.5)
    if process.returncode:
        sys.exit(process.returncode)

    rows, tenth = RunFolder(args.out).metrics(), args.steps // 10
    print("| Steps | Median step | With evaluation and saves | Most resident memory |\n|---|---|---|---|")
    for start in range(0, len(rows), tenth):
        part = rows[start : start + tenth]
        step_ms = 1000 * statistics.median(row["time/step_s"] for row in part)
        first, last = ((args.out / f"rollouts/{row['step']:06d}.jsonl").stat().st_mtime for row in (part[0], part[-1]))
        whole_ms = 1000 * (last - first) / max(len(part) - 1, 1)
        most = max((size for step, size in memory.items() if start < step <= start + tenth), default=float("nan"))
        print(f"| {start + 1} to {start + len(part)} | {step_ms:.0f} ms | {whole_ms:.0f} ms | {most:.0f} MiB |")


if __name__ == "__main__":
    main()
