import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.errors import InputError
from cooper_jax.records import Attempt, Image
from cooper_jax.rewards import geometry
from cooper_jax.rewards.specs import load_scorer, row_check
from cooper_jax.rules import RulePool

ZIGZAG, STRAIGHT = np.array([(0, 0), (2, 0), (1, 0)]), np.array([(0, 0), (1, 0), (2, 0)])
PHOTO = (Image("", "", 200, 100),)

corners = st.lists(st.integers(0, 8), min_size=4, max_size=4)
paths = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=4).map(np.array)


def blocks(answer):
    return f"<think>It has 7 parts.</think>\n<answer>{answer}</answer>"


def score(reward, completion, images=(), **row):
    return load_scorer(reward, None).score([Attempt("", "", completion, row=row, images=images)])[0]


def test_the_worked_values():
    assert geometry.iou([0, 0, 2, 2], [1, 1, 3, 3]) == pytest.approx(1 / 7)
    assert list(map(geometry.quantised, (0.3, 0.5, 0.8))) == [0, 0.5, 1]
    distances = [each(ZIGZAG, STRAIGHT) for each in (geometry.frechet, geometry.hausdorff, geometry.rmse)]
    assert distances == pytest.approx([1, 0, 0.8165], abs=1e-4)
    assert score("path", blocks(ZIGZAG.tolist()), trajectory=STRAIGHT.tolist()) == pytest.approx(3.4184, abs=1e-4)
    both = {"blocks": 1, "class": 1}
    assert [score(both, text, label="airport") for text in (blocks("Airport."), "Airport.", blocks("port"))] == [
        2,
        1,
        1,
    ]


@given(corners, corners)
def test_iou_counts_pixels(box, other):
    one, two = ({*itertools.product(range(b[0], b[2]), range(b[1], b[3]))} for b in (box, other))
    assert geometry.iou(box, other) == pytest.approx(len(one & two) / max(len(one | two), 1))


@given(paths, paths)
def test_frechet_is_the_best_of_all_walks(path, other):
    def leashes(i, j):
        here = np.linalg.norm(path[i] - other[j])
        steps = [(i + a, j + b) for a, b in ((0, 1), (1, 0), (1, 1)) if i + a < len(path) and j + b < len(other)]
        return [max(here, rest) for step in steps for rest in leashes(*step)] or [here]

    assert geometry.frechet(path, other) == pytest.approx(min(leashes(0, 0)))
    assert geometry.hausdorff(path, other) <= geometry.frechet(path, other)


def test_more_points_along_the_same_line_change_no_rmse():
    assert geometry.rmse(STRAIGHT[::2], np.array([(0, 0), (0.1, 0), (0.2, 0), (2, 0)])) == pytest.approx(0)


@pytest.mark.parametrize(
    "row",
    [
        {"box": [0, 0, 20, 20]},
        {"BBox": "[0, 0, 20, 20]"},
        {"answer": "(0,0),(20.0,20)"},
        {"solution": "<answer> [[0, 0], [20, 20]] </answer>"},
        {"box": {"x1": 0, "x2": 20, "y1": 0, "y2": 20}},
        {"reward_model": {"ground_truth": [0, 0, 20, 20]}},
    ],
)
def test_a_box_is_scored_against_the_rows(row):
    answers = '{"bbox_2d": [0, 0, 20, 10]}', "x1=0 y1=0 x2=20 y2=20", "[30, 30, 40, 40]", "[20, 20, 0, 0]", "[0, 0, 20]"
    assert [score("iou", blocks(answer), **row) for answer in answers] == [0.5, 1, 0, 0, 0]
    assert score("iou:quantised", "[0, 0, 20, 16]", **row) == 1
    assert score("iou", "<think>[0, 0, 20, 20]", **row) == 0


def test_a_class_is_the_label_and_keeps_its_decimal_point():
    assert score("class", "cat", label="cat", answer="It is a cat") == score("class", "cat", label=3, answer="Cat") == 1
    assert [score("class", text, answer="1.5") for text in ("1.5.", "15")] == [1, 0]


def test_a_majority_is_of_one_images_attempts():
    votes = [("1", PHOTO), ("1", PHOTO), ("2", (Image("", "other", 1, 1),))]
    with RulePool() as rule:
        attempts = [Attempt("How many?", "", f"#### {count}", images=shown) for count, shown in votes]
        assert load_scorer("majority", rule).score(attempts).tolist() == [1, 1, 1]


def test_a_path_is_measured_by_its_image():
    pixels, shares = [[0, 0], [100, 50], [200, 50]], [[0, 0], [0.5, 0.5], [1, 0.5]]
    answers = {"[[0, 0], [100, 50], [170, 50]]": pixels, "[[0, 0], [0.5, 0.5], [0.85, 0.5]]": shares}
    expected = 2 / 1.15 + 1 / (1 + 0.15 / 3**0.5) + np.exp(-0.15)
    for answer, wanted in answers.items():
        assert score("path", answer, PHOTO, points=wanted) == pytest.approx(expected)
        assert [score("path:end", text, PHOTO, points=wanted) for text in (answer, str(wanted))] == [0, 1]
    assert score("path", blocks(pixels[::2]), points=pixels[::2]) == 4  # Two points are not in form.
    assert score("path", blocks("[1, 2, 3]"), points=pixels) == 0


@pytest.mark.parametrize(
    ("reward", "row", "message"),
    [
        ("iou", {"box": [50, 60, 10, 10]}, "not a width and a height"),
        ("iou", {"box": [[0, 0, 1, 1], [0, 0, 2, 2]]}, "is not"),
        ("iou", {"objects": 3}, "column named box"),
        ("path", {"trajectory": [[0, 0, 0], [1, 1, 1]]}, r"each \[x, y\]"),
        ("class", {"label": 3}, "may stand for a name"),
        ("class", {"class": "."}, "no name"),
    ],
)
def test_a_row_that_cannot_be_scored_is_refused(reward, row, message):
    with pytest.raises(InputError, match=message):
        row_check([reward])(Attempt("", "", "", row=row))
