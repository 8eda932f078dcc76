"""Watch Cooper match the rule where the rule can decide, and beat it where it cannot. Offline, on the CPU.

The first run trains a tiny policy and a tiny VerifyRM, and keeps them in the cache folder. Every arm starts from those.
One arm is rewarded by that VerifyRM, frozen, and learns to cheat it. In the `_blind` arms, a fifth of the references
are written so that the rule cannot decide those problems.

examples:
  cooper demo
  cooper demo --out demo-1 --seed 1
"""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("cooper-demo"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the RL runs; default: %(default)s")
    parser.add_argument(
        "-b", "--bind", action="append", default=[], metavar="'Name.field=value'", help="change a setting in every arm"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")


def run(args: argparse.Namespace) -> None:
    from cooper_jax.demo import run_demo

    arms = run_demo(args.out, args.seed, args.bind)
    if args.json:
        print(json.dumps({"arms": arms}))
        return
    print(f"\n{'reward from':<24}{'true accuracy':>15}{'mean reward':>15}")
    for name, arm in arms.items():
        print(f"{name:<24}{arm['accuracy']:>15.2f}{arm['reward']:>15.2f}")
    print(f"\nCurves and rollouts: {args.out / 'report.html'}")
