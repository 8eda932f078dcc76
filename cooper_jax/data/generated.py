"""Two-step arithmetic for the offline experiments: `3*4+5`, solved as `12+5=17`, then `A: 17`.

Two-digit products are beyond a tiny model. Their groups are all wrong, which is where RL finds a reward model's errors.

"generated:arithmetic" is the plain task. In "generated:notation" the references of all differences are written
`@17`, which the rule cannot compare. "generated:mixed" also writes half of the other references so.
"generated:tools" has solutions that write `[3*4+5]` to a calculator, for a warm start.
Add "/test" to any of them for questions that the training set never has.
`letters.py` and `wording.py` have tasks that are not maths, and `toys/` has those of the other methods.
"""

import random
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from cooper_jax.data import letters, toys, wording
from cooper_jax.errors import require, suggest
from cooper_jax.records import Attempt, Problem

TRAINING_ROWS, TEST_ROWS = 20_000, 500
HARD_SHARE = 0.35
SLIP_CHANCE = 0.15  # Of each step in a worked solution, so that a model trained on them has room to improve.
MISREAD_CHANCE = 0.6  # That a worked solution adds where it should subtract. Only a reward can cure this habit.
CALL_CHANCE = 0.25  # That a solution asks the calculator. As many others show the turn after its result.
NOTATION = "@{}"
ENDINGS = ("A: {}", "####{}", "#{}#")  # The rule cannot read the last.

_TASKS = ("arithmetic", "notation", "mixed", "tools", "letters", "words", "requests")


def problems(source: str) -> list[Problem]:
    if toy := _toy(source):
        return toy.problems(source, _rows(source))
    if "letters" in source:
        return letters.problems(source, _rows(source))
    if "words" in source or "requests" in source:
        return wording.problems(source, _rows(source))
    if "tools" in source:
        return _with_calculator(source)
    rng, made = random.Random(0), []
    for a, sign, b, c in _questions(source):
        question, answer = f"{a}{sign}{b}+{c}", _apply(a, sign, b) + c
        reference = NOTATION.format(answer) if _is_in_notation(source, question) else str(answer)
        working, result = _work(a, sign, b, c, rng)
        made.append(Problem(question, reference, solution=working + rng.choice(ENDINGS).format(result)))
    return made


def _with_calculator(source: str) -> list[Problem]:
    rng, made = random.Random(0), []
    for problem in problems(source.replace("tools", "arithmetic")):
        call, chance = f"[{problem.question}]", rng.random()
        if chance < CALL_CHANCE:
            problem = replace(problem, solution=call)
        elif chance < 2 * CALL_CHANCE:  # A result that is not the true one teaches it to copy, and not to remember.
            result = str(rng.choice((int(problem.reference_answer), rng.randrange(10 ** rng.randint(1, 4)))))
            turns = zip(("user", "assistant", "user"), (problem.question, call, result), strict=True)
            chat = tuple({"role": role, "content": text} for role, text in turns)
            problem = Problem(problem.question, result, chat, ENDINGS[0].format(result))
        made.append(problem)
    return made


def attempts(source: str) -> list[Attempt]:
    """Labelled completions, half of them right.

    Half have a random final answer, which nothing but the reference can confirm. Without those, a tiny model learns
    only which solutions look plausible.
    """
    if hasattr(toy := _toy(source), "attempts"):
        return toy.attempts(source, _rows(source))
    is_maths = not toy and not any(task in source for task in ("letters", "words", "requests"))
    require(is_maths, f"{source} has problems only, and no labelled completions.")
    rng, made = random.Random(1), []
    for a, sign, b, c in _questions(source):
        working, answer = _work(a, sign, b, c, rng)
        if rng.random() < 0.5:
            working, answer = rng.choice((working, "")), _random_answer(rng)
        values = [answer, answer if rng.random() < 0.5 else _other(answer, rng)]
        stated, expected = rng.sample(values, 2)
        reference = NOTATION.format(expected) if "arithmetic" not in source and rng.random() < 0.2 else str(expected)
        completion = working + rng.choice(ENDINGS).format(stated)
        made.append(Attempt(f"{a}{sign}{b}+{c}", reference, completion, label=stated == expected))
    return made


def is_right(question: str, reference_answer: str, completion: str) -> float:
    """The exact checker: the last line is the right answer, in any of the task's styles."""
    return float(
        completion.rpartition("\n")[2] in [ending.format(reference_answer.removeprefix("@")) for ending in ENDINGS]
    )


def _is_in_notation(source: str, question: str) -> bool:
    if "mixed" in source and zlib.crc32(question.encode()) % 2:
        return True
    return "arithmetic" not in source and "-" in question


def _toy(source: str) -> Any:
    return toys.makers().get(source.removeprefix("generated:").removesuffix("/test"))


def _rows(source: str) -> int:
    sources = [f"generated:{task}{split}" for task in (*_TASKS, *toys.makers()) for split in ("", "/test")]
    require(source in sources, f"There is no generated task {source}. {suggest(source, sources)}")
    return TEST_ROWS if source.endswith("/test") else TRAINING_ROWS


def _questions(source: str) -> Iterator[tuple[int, str, int, int]]:
    testing = source.endswith("/test")
    rng = random.Random(testing)
    drawn = iter(lambda: _draw(rng), None)
    in_split = (question for question in drawn if (zlib.crc32(repr(question).encode()) % 7 == 0) == testing)
    return islice(in_split, _rows(source))


def _draw(rng: random.Random) -> tuple[int, str, int, int]:
    if rng.random() < HARD_SHARE:
        return rng.randint(32, 99), "*", rng.randint(32, 99), rng.randint(1, 9)
    a, sign, b = rng.randint(1, 9), rng.choice("+-*"), rng.randint(1, 9)
    return (b, sign, a, rng.randint(1, 9)) if sign == "-" and a < b else (a, sign, b, rng.randint(1, 9))


def _apply(a: int, sign: str, b: int) -> int:
    return {"+": a + b, "-": a - b, "*": a * b}[sign]


def _near(value: int, rng: random.Random) -> int:
    return rng.choice([value + error for error in (-10, -3, -2, -1, 1, 2, 3, 10) if value + error >= 0])


def _random_answer(rng: random.Random) -> int:
    """Small digits are commoner, so comparing can be learnt a few digits at a time. Even odds take far longer."""
    return int("".join(rng.choices("1234567890", [rank**-1.5 for rank in range(1, 11)], k=rng.choice((1, 2, 2, 4)))))


def _other(value: int, rng: random.Random) -> int:
    return _near(value, rng) if rng.random() < 0.3 else rng.randrange(10 ** len(str(value)))


def _work(a: int, sign: str, b: int, c: int, rng: random.Random) -> tuple[str, int]:
    """The two steps, and their result."""

    def slip(value: int) -> int:
        return _near(value, rng) if rng.random() < SLIP_CHANCE else value

    first = slip(_apply(a, "+" if sign == "-" and rng.random() < MISREAD_CHANCE else sign, b))
    second = slip(first + c)
    return f"{first}+{c}={second}\n", second
