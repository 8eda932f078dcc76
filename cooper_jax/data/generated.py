"""Two-step arithmetic for the offline experiments: `3*4+5`, solved as `3*4=12`, `12+5=17`, `#### 17`.

Two-digit products are beyond a tiny model. Their groups are all wrong, which is where RL finds a reward model's errors.
"""

import random

from cooper_jax.errors import InputError, suggest
from cooper_jax.records import Attempt, Problem

ROWS = 60_000
HARD_SHARE = 0.35
SLIP_CHANCE = 0.15  # Of each step in a worked solution, so that a model trained on them has room to improve.
ENDINGS = ("#### {}", "A: {}", "~{}~")  # The rule cannot read the last.

_TASKS = ("generated:arithmetic",)


def problems(source: str) -> list[Problem]:
    rng = _generator(source)
    made = []
    for _ in range(ROWS):
        a, sign, b, c = _draw(rng)
        made.append(Problem(f"{a}{sign}{b}+{c}", str(_apply(a, sign, b) + c), solution=_solve(a, sign, b, c, rng)))
    return made


def attempts(source: str) -> list[Attempt]:
    """The worked solutions, labelled by the exact checker."""
    rows = [(problem.question, problem.reference_answer, problem.solution or "") for problem in problems(source)]
    return [Attempt(*row, label=bool(is_right(*row))) for row in rows]


def is_right(question: str, reference_answer: str, completion: str) -> float:
    """The exact checker: the last line is the right answer, in any of the task's styles."""
    return float(completion.rpartition("\n")[2] in [ending.format(reference_answer) for ending in ENDINGS])


def _generator(source: str) -> random.Random:
    if source not in _TASKS:
        raise InputError(f"There is no generated task {source}. {suggest(source, _TASKS)}")
    return random.Random(source)


def _draw(rng: random.Random) -> tuple[int, str, int, int]:
    if rng.random() < HARD_SHARE:
        return rng.randint(32, 99), "*", rng.randint(32, 99), rng.randint(1, 9)
    small, large = sorted((rng.randint(1, 9), rng.randint(1, 9)))
    sign = rng.choice("+-*")
    a, b = (large, small) if sign == "-" or rng.random() < 0.5 else (small, large)
    return a, sign, b, rng.randint(1, 9)


def _apply(a: int, sign: str, b: int) -> int:
    return {"+": a + b, "-": a - b, "*": a * b}[sign]


def _solve(a: int, sign: str, b: int, c: int, rng: random.Random) -> str:
    def slip(value: int) -> int:
        wrong = [value + error for error in (-10, -3, -2, -1, 1, 2, 3, 10) if value + error >= 0]
        return rng.choice(wrong) if rng.random() < SLIP_CHANCE else value

    first = slip(_apply(a, sign, b))
    second = slip(first + c)
    return f"{a}{sign}{b}={first}\n{first}+{c}={second}\n{rng.choice(ENDINGS).format(second)}"
