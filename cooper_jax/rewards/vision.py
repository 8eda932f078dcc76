"""Rewards for what a model sees: a class or a box (arXiv 2507.21745), and a robot's path (arXiv 2505.16517)."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from cooper_jax.data import cells, references
from cooper_jax.data.table import RowError, excerpt
from cooper_jax.errors import InputError, require
from cooper_jax.records import Attempt
from cooper_jax.rewards.choices import answer_block
from cooper_jax.rewards.geometry import iou, path_reward, quantised
from cooper_jax.rewards.row_lists import value_in
from cooper_jax.text.thinking import reply_of

FEWEST_POINTS, MOST_POINTS = 3, 10  # Of a path that is in form.
LONGEST_PATH = 200  # Points.
NEAR_PIXELS = 20

_ANSWERS = ("reference_answer", "answer", "ground_truth", "solution")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,9}(?:\.\d+)?|\.\d+)(?:e-\d\d?)?(?!\d)")  # Not the 1 of "x1".


def answer_in(text: str) -> str:
    """The last answer block, or else all of the reply."""
    return reply_of(text).rpartition("<answer>")[2].partition("</answer>")[0].strip()


def numbers_in(text: str) -> list[float]:
    return list(map(float, _NUMBER.findall(answer_in(text))))


class BlocksScorer:
    """1 for a think block and then an answer block, with nothing outside them."""

    FORM: ClassVar[str] = "blocks"

    def __init__(self, argument: str = "", placement: Any = None) -> None:
        self.variant = argument

    @classmethod
    def takes(cls, argument: str) -> bool:
        return not argument or cls.FORM.endswith(f":{argument}")

    @classmethod
    def check_row(cls, row: Mapping[str, Any]) -> None:
        cls.wanted(row)

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return np.array([self.reward(each, self.wanted(_row_of(each))) for each in attempts], float)

    @staticmethod
    def wanted(row: Mapping[str, Any]) -> Any:
        return None

    def reward(self, attempt: Attempt, wanted: Any) -> float:
        return answer_block(attempt.completion) is not None


class ClassScorer(BlocksScorer):
    """1 if the answer is the row's class, whatever its case and full stops."""

    FORM = "class"

    @staticmethod
    def wanted(row: Mapping[str, Any]) -> set[str]:
        label = value_in(row, "label", "category")
        is_numbered = re.fullmatch(r"\d+(\.0)?", str(label).strip())
        require(
            not is_numbered or value_in(row, "class", *_ANSWERS) is not None,
            f"the label {label} is a number, which may stand for a name. Put the answer in a column named class.",
        )
        given = _given(row, "class", *(() if is_numbered else ("label", "category")), *_ANSWERS)
        try:
            names = [name for each in (given, value_in(row, "aliases")) for name in references.references_of(each)]
        except RowError as error:
            raise InputError(f"the class {error}") from None
        require(all(map(_plain, names)), f"the class {excerpt(given)} has no name.")
        return set(map(_plain, names))

    def reward(self, attempt: Attempt, wanted: set[str]) -> float:
        return _plain(attempt.completion) in wanted


class BoxScorer(BlocksScorer):
    """The IoU of the answer's first four numbers with the row's box."""

    FORM = "iou or iou:quantised"

    @staticmethod
    def wanted(row: Mapping[str, Any]) -> list[float]:
        given = _given(row, "box", "bbox", *_ANSWERS)
        box = _coordinates(given, (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax")))
        require(
            len(box) == 4 and box[0] < box[2] and box[1] < box[3],
            f"the box {excerpt(given)} is not [x1, y1, x2, y2], with x1 < x2 and y1 < y2. Give two opposite corners, "
            "and not a width and a height.",
        )
        return box

    def reward(self, attempt: Attempt, wanted: list[float]) -> float:
        box = numbers_in(attempt.completion)[:4]
        overlap = iou(box, wanted) if len(box) == 4 else 0.0
        return quantised(overlap) if self.variant else overlap


class PathScorer(BlocksScorer):
    """`path_reward`, and 1 more for blocks that hold 3 to 10 points. Or just whether the path ends near the row's."""

    FORM = "path or path:end"

    @staticmethod
    def wanted(row: Mapping[str, Any]) -> np.ndarray:
        given = _given(row, "trajectory", "points", "waypoints", *_ANSWERS)
        numbers = _coordinates(given, (("x", "y"),))
        points = cells.parsed(given) if isinstance(given, str) and given.lstrip().startswith("[[") else given
        is_flat = not isinstance(points, list) or all(len(each) == 2 for each in points if isinstance(each, list))
        require(
            is_flat and len(numbers) % 2 == 0 and 2 <= len(numbers) // 2 <= LONGEST_PATH,
            f"the path {excerpt(given)} is not a list of 2 to {LONGEST_PATH} points, each [x, y].",
        )
        return np.reshape(numbers, (-1, 2))

    def reward(self, attempt: Attempt, wanted: np.ndarray) -> float:
        size = np.array([attempt.images[-1].width, attempt.images[-1].height] if attempt.images else [1, 1])
        to_pixels, numbers = size if wanted.max() <= 1 else 1, numbers_in(attempt.completion)
        if not numbers or len(numbers) % 2 or len(numbers) > 2 * LONGEST_PATH:
            return 0.0
        path, wanted = np.reshape(numbers, (-1, 2)) * to_pixels, wanted * to_pixels
        if self.variant:
            is_measurable = attempt.images or wanted.max() > 1  # Shares of an unknown size give no pixels.
            return math.dist(path[-1], wanted[-1]) <= NEAR_PIXELS if is_measurable else math.nan
        in_form = answer_block(attempt.completion) is not None and FEWEST_POINTS <= len(path) <= MOST_POINTS
        return in_form + path_reward(path / size, wanted / size)


def _row_of(attempt: Attempt) -> Mapping[str, Any]:
    return attempt.row or {"reference_answer": attempt.reference_answer, "aliases": list(attempt.aliases)}


def _given(row: Mapping[str, Any], *names: str) -> Any:
    given = value_in(row, *names)
    require(given is not None, f"the row has nothing in a column named {names[0]} or answer.")
    return given


def _coordinates(value: Any, keys: Sequence[Sequence[str]]) -> list[float]:
    """In order. An object's are taken by their names, which JSON and Parquet may have sorted."""
    if isinstance(value, str) and "{" in value:
        try:
            value = cells.parsed(answer_in(value))
        except RowError:
            return []
    if isinstance(value, Mapping):
        value = next(([value[key] for key in names] for names in keys if value.keys() >= set(names)), [])
    if isinstance(value, list | tuple):
        return [number for each in value for number in _coordinates(each, keys)]
    return numbers_in(str(value))


def _plain(name: str) -> str:
    return " ".join(re.sub(r"\.(?!\d)", "", answer_in(name)).casefold().split())
