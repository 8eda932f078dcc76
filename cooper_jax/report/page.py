"""The report: one HTML page that needs no network and no JavaScript."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cooper_jax.errors import InputError
from cooper_jax.report.chart import Chart, Line
from cooper_jax.report.hacking import HELD_OUT, TRAINING, panels
from cooper_jax.report.reading import Location, RunLog, read_runs
from cooper_jax.report.rendering import render
from cooper_jax.report.rollouts import choose_rollouts, spread

CHART_SIZE = (280, 200)
MOST_FINDINGS = 12
COLOURS = ("#2f81f7", "#e0620d", "#1a9e6c", "#b45ad6", "#b8920a", "#e5487f", "#1aa3b8", "#7d8590")
DASHES = ("none", "6 3", "2 3", "8 3 2 3")

# These come first, and are unfolded. Any other group of metrics follows under its own name.
GROUPS = {"eval": "Held-out evaluation", "monitor": "Monitor", "reward": "Training", "rule": "Training"}


@dataclass
class Group:
    title: str
    is_open: bool
    charts: list[Chart] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)  # Metrics with one value throughout need no chart.


def write_report(
    runs: Mapping[str, Location], out: Location, summary: Mapping[str, Mapping[str, float]] | None = None
) -> None:
    """Write a page that overlays `runs`, a mapping from names to run folders. It replaces any file at `out`.

    `summary` is a table for the top of the page, such as {"cooper": {"accuracy": 0.8, "reward": 0.82}}.
    """
    logs, summary = read_runs(runs), summary or {}
    pens = {run.name: _pen(number) for number, run in enumerate(logs)}
    styles = TRAINING | HELD_OUT
    rewarded = [run for run in logs if {"reward/mean", "eval/reward"} & run.curves.keys()]
    page = render(
        "page.html",
        runs=logs,
        pens=pens,
        summary=summary,
        summary_columns=list(dict.fromkeys(name for row in summary.values() for name in row)),
        styles=[style for name, style in (HELD_OUT | TRAINING).items() if any(name in r.curves for r in rewarded)],
        panels=panels(rewarded, styles, CHART_SIZE, flags=True),
        findings={run.name: spread(run.findings, MOST_FINDINGS) for run in logs},
        groups=_groups(logs, pens),
        differences=_differences(logs),
        rollouts={run.name: choose_rollouts(run) for run in logs},
    )
    path = Path(out).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def _pen(number: int) -> tuple[str, str]:
    return COLOURS[number % len(COLOURS)], DASHES[number // len(COLOURS) % len(DASHES)]


def _groups(runs: Sequence[RunLog], pens: Mapping[str, tuple[str, str]]) -> list[Group]:
    groups = {title: Group(title, is_open=True) for title in GROUPS.values()}
    metrics = {metric for run in runs for metric in run.curves}
    for metric in [*(name for name in HELD_OUT if name in metrics), *sorted(metrics - HELD_OUT.keys())]:
        name = metric.partition("/")[0] if "/" in metric else "other"
        group = groups.setdefault(GROUPS.get(name, name), Group(name, is_open=False))
        having = [run for run in runs if metric in run.curves]
        lines = [Line(run.name, run.curves[metric], *pens[run.name]) for run in having]
        if np.ptp(np.concatenate([line.curve.values for line in lines])) == 0 and metric not in HELD_OUT:
            whose = "" if len(having) == len(runs) else f" ({', '.join(run.name for run in having)})"
            group.constants[metric] = f"{lines[0].curve.last:g}{whose}"
        else:
            group.charts.append(Chart(metric, lines, CHART_SIZE, max(run.steps for run in having)))
    return [group for group in groups.values() if group.charts or group.constants]


def _differences(runs: Sequence[RunLog]) -> list[dict[str, list[str | None]]]:
    """Settings whose values differ; then, apart, those that differ only because some recipes lack them."""
    names = dict.fromkeys(name for run in runs for name in run.settings)
    table = {name: [run.settings.get(name) for run in runs] for name in names}
    changed = {name: values for name, values in table.items() if len(set(values) - {None}) > 1}
    return [changed, {name: values for name, values in table.items() if None in values and name not in changed}]
