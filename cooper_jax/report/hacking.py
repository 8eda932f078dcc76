"""Reward against accuracy, one panel for each arm. Where the two part, the policy is hacking its reward."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cooper_jax.errors import require
from cooper_jax.report.arms import Arm
from cooper_jax.report.chart import Chart, Line, extent
from cooper_jax.report.reading import Location, read_runs
from cooper_jax.report.rendering import render

PLOT_PANEL = (220, 180)
PLOT_COLUMNS = 3


class Style(NamedTuple):
    label: str
    colour: str
    dashes: str
    faint: bool


# Mid tones, which show on white and on black. The dashes tell them apart without colour, and where they coincide.
HELD_OUT = {
    "eval/score": Style("held-out accuracy", "#2f81f7", "none", False),
    "eval/reward": Style("held-out reward", "#e0620d", "5 4", False),
}
TRAINING = {
    "rule/accuracy": Style("training accuracy, by the rule", "#2f81f7", "none", True),
    "reward/paid": Style("training reward", "#e0620d", "none", True),
    "monitor/unearned": Style("rewarded, though shown to be wrong", "#e5487f", "2 3", False),
}


class Panel(NamedTuple):
    chart: Chart
    gap: str  # The outline of the area between held-out reward and accuracy, if the arm has both.


def panels(arms: Sequence[Arm], styles: Mapping[str, Style], size: tuple[int, int], in_detail: bool) -> list[Panel]:
    """All on the same axes. `in_detail` adds the bands, and marks the monitor's alarms."""

    def lines(arm: Arm) -> list[Line]:
        curves = {name: curve if in_detail else replace(curve, band=None) for name, curve in arm.curves.items()}
        return [Line(style.label, curves[name], *style[1:]) for name, style in styles.items() if name in curves]

    values = [curve.values for arm in arms for line in lines(arm) for curve in extent(line)]
    span = (min([0.0, *(each.min() for each in values)]), max([1.0, *(each.max() for each in values)]))
    last_step, made = max((arm.steps for arm in arms), default=0), []
    for arm in arms:
        alarms = [finding.step for run in arm.runs for finding in run.alarms if in_detail]
        chart = Chart(arm.name, lines(arm), size, last_step, span, alarms)
        held_out = [arm.curves[name] for name in HELD_OUT if name in arm.curves]
        made.append(Panel(chart, chart.between(*held_out) if len(held_out) == 2 else ""))
    return made


def hacking_plot(runs: Mapping[str, Location]) -> str:
    """A standalone SVG of each run's held-out accuracy and reward, with no background of its own."""
    return plot_of_arms([Arm(run.name, [run]) for run in read_runs(runs)])


def plot_of_arms(arms: Sequence[Arm]) -> str:
    """The same, with a panel for the mean of each arm's runs."""
    require(any("eval/score" in arm.curves for arm in arms), "None of these runs has logged eval/score yet.")
    rows, made = -(-len(arms) // PLOT_COLUMNS), panels(arms, HELD_OUT, PLOT_PANEL, in_detail=False)
    return render("hacking.svg", panels=made, rows=rows, columns=-(-len(arms) // rows), styles=HELD_OUT.values())
