from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.errors import InputError
from cooper_jax.report import hacking_plot
from cooper_jax.report.chart import round_ticks, tick_labels
from cooper_jax.report.curves import MOST_POINTS, Curve

SVG = "{http://www.w3.org/2000/svg}"


def test_thinning_keeps_the_ends_and_a_lone_spike():
    values = np.zeros(100_000)
    values[[31_337, 70_001]] = 9, -4
    thin = Curve(np.arange(len(values)), values).thinned()
    assert len(thin.steps) <= MOST_POINTS
    assert {0, 31_337, 70_001, 99_999} <= set(thin.steps.tolist())


def test_smoothing_removes_noise_and_does_not_delay_a_change():
    steps = np.arange(2000)
    clean = (steps >= 1000).astype(float)
    noisy = Curve(steps, clean + np.random.default_rng(0).normal(0, 0.2, len(steps)))
    assert noisy.is_noisy and not Curve(steps, clean).is_noisy
    smooth = noisy.smoothed().values
    assert np.abs(smooth[:900]).max() < 0.08
    assert abs(np.argmax(smooth > 0.5) - 1000) <= 5


@given(st.floats(-1e99, 1e99), st.floats(-1e99, 1e99))
def test_ticks_enclose_any_range_with_distinct_labels(a, b):
    ticks = round_ticks(min(a, b), max(a, b))
    slack = 1e-6 * (ticks[1] - ticks[0])
    assert ticks[0] - slack <= min(a, b) and max(a, b) <= ticks[-1] + slack
    assert 2 <= len(set(tick_labels(ticks))) == len(ticks) <= 7


def test_the_plot_puts_each_value_where_its_axes_say(make_run, hacked):
    root = ElementTree.fromstring(hacking_plot({"<a> & \x07": make_run("a", hacked), "empty": make_run("b")}))
    panel, empty, _legend = root.findall(f"{SVG}g")
    assert panel.find(f"{SVG}text/{SVG}title").text == "<a> & \ufffd"
    assert not list(empty.iter(f"{SVG}polyline"))

    labels = list(panel.iter(f"{SVG}text"))
    x = {label.text: float(label.get("x")) for label in labels if label.get("text-anchor") == "middle"}
    y = {label.text: float(label.get("y")) for label in labels if label.get("text-anchor") == "end"}
    for line, last in zip(panel.iter(f"{SVG}polyline"), (0.125, 0.875), strict=True):
        drawn = [float(number) for number in line.get("points").replace(",", " ").split()]
        heights = np.interp([0.5, last], [0, 1], [y["0"], y["1"]])
        assert drawn == pytest.approx([x["0"], heights[0], x["10"], heights[1]], abs=0.1)


def test_a_plot_of_nothing_is_refused(make_run):
    with pytest.raises(InputError, match="eval/score"):
        hacking_plot({"a": make_run("a")})
