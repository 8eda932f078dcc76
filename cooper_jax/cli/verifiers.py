"""The `--verifier` option, and the display that the commands which take it share."""

import argparse
import math
import re
from collections.abc import Iterator, Sequence

from cooper_jax.errors import require

_WEIGHTED = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*\*\s*(.*)", re.DOTALL)


def add_verifier_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--verifier",
        action="append",
        metavar="SPEC",
        help="rule (the default), code, MODEL, judge:MODEL|URL, soft-judge:MODEL|URL, rule-first:SPEC, "
        "choice, short-answer, instructions, verif:JUDGE, intent:JUDGE, trip-wires, rubric:JUDGE, "
        "implicit-rubric:JUDGE, world, python:FILE.py:FUNCTION, format, length:N, random or majority; "
        "for a sum, repeat it, with any WEIGHT*SPEC",
    )
    parser.add_argument(
        "--threshold", type=float, default=0.5, metavar="X", help="a score above this accepts (default 0.5)"
    )


def terms_from(args: argparse.Namespace) -> dict[str, float]:
    require(math.isfinite(args.threshold), f"--threshold must be a finite number, not {args.threshold}.")
    terms: dict[str, float] = {}
    for spec, weight in map(weighted, args.verifier or ["rule"]):
        terms[spec] = terms.get(spec, 0.0) + (1.0 if weight is None else weight)
    return terms


def weighted(option: str) -> tuple[str, float | None]:
    """The name in NAME or WEIGHT*NAME, and any weight."""
    found = _WEIGHTED.fullmatch(option)
    return (found[2], float(found[1])) if found else (option, None)


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Names on the left and figures on the right, under the first row."""
    cells = [["-" if x is None else f"{x:.3f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *figures in cells:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
