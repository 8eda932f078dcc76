"""Compare runs on one self-contained HTML page.

It shows reward against accuracy, the monitor's findings, every metric, the settings that differ and some rollouts.
The runs need not be finished.

examples:
  cooper report runs/cooper
  cooper report runs/rule runs/frozen runs/cooper --out comparison.html
"""

import argparse
import os
import re
from pathlib import Path

from cooper_jax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders")
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default report.html")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace an existing file")


def run(args: argparse.Namespace) -> None:
    from cooper_jax.report import write_report
    from cooper_jax.report.reading import name_runs

    out, runs = args.out.expanduser(), name_runs(args.runs)
    require(not re.match(r"\w+:/", str(out)), "The report must be a file on this machine. Choose another --out.")
    if os.path.exists(out):
        require(out.is_file(), f"{out} is not a plain file. Give --out the name of a file to write.")
        in_a_run = any(out.resolve().is_relative_to(Path(folder).resolve()) for folder in runs.values())
        require(not in_a_run or out.suffix in (".html", ".htm"), f"{out} belongs to a run. Choose another --out.")
        require(args.overwrite or not out.stat().st_size, f"{out} exists. Choose another --out, or add --overwrite.")
    write_report(runs, out)
    print(f"Wrote {out}.")
