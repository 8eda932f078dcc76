"""A comparison as files for other programs: JSON, CSV and figures."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cooper_jax.report.arms import Arm
from cooper_jax.report.comparison import Comparison
from cooper_jax.report.figures import figures
from cooper_jax.report.rendering import printable

NO_INTERVAL = (None, None)


def table_files(arms: Sequence[Arm], comparison: Comparison) -> dict[str, str]:
    """The text of each file, by its path within a folder. Other files in that folder are left alone."""
    scores, differences = comparison.arms, comparison.differences
    return {
        "summary.json": json.dumps(comparison.as_json(), indent=2) + "\n",
        "arms.csv": _csv(
            ("arm", "evaluation", "step", "seeds", "mean", "low", "high"),
            (
                (row.arm, row.evaluation, row.step, row.seeds, row.mean, *(row.interval or NO_INTERVAL))
                for row in scores
            ),
        ),
        "seeds.csv": _csv(
            ("arm", "run", "seed", "step", "score"),
            ((row.arm, run.run, run.seed, row.step, run.score) for row in scores for run in row.runs),
        ),
        "differences.csv": _csv(
            ("arm", "baseline", "step", "method", "difference", "low", "high"),
            (
                (row.arm, row.baseline, row.step, row.method, row.difference, *(row.interval or NO_INTERVAL))
                for row in differences
            ),
        ),
        "curves.csv": _csv(("arm", "metric", "step", "seeds", "mean", "low", "high", "band"), _points(arms)),
        **{f"figures/{name}": text for name, text in figures(arms, comparison.labels).items()},
    }


def _points(arms: Sequence[Arm]) -> Iterator[tuple[Any, ...]]:
    for arm in arms:
        for metric, curve in arm.curves.items():
            band, means = curve.band, curve.points
            lows, highs = (band.low.points, band.high.points) if band else ({}, {})
            for step, mean in means.items():
                over = band.over if band and step in lows else None
                yield arm.name, metric, int(step), curve.seeds, mean, lows.get(step), highs.get(step), over


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _inert(name: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, even in quotes. Some also begin a cell at ; or a tab."""
    return re.sub(r'(^|[;\t\r\n])(?=[\s"]*[-=+@])', r"\1'", printable(name))
