"""Programming by example, for CURE: `0>3 27>165` asks for a program that prints 3 when it reads 0, and 165 for 27.

The answer is a line, `print(int(input())*6+3)`. Finding its slope takes a division, which a tiny model does badly,
while a test that tells slopes apart, `27>165`, need only be picked out of the question. So checking is easier than
solving. The hidden tests use other inputs.
"generated:sloppy-lines" is the warm start. Half of its rows are programs, and half are tests, asked for with a `?`.
"""

import random
import zlib
from itertools import product

from cooper_jax.records import Problem

TASKS = ("lines", "sloppy-lines")
SLOPES, OFFSETS, SHOWN_INPUTS, HIDDEN_INPUTS = range(5, 9), range(10), range(20, 50), (1, 10)
GUESS_CHANCE, SLIP_CHANCE = 0.5, 0.25  # That a program's slope is drawn at random; that its offset is.
# Of each kind of test: the example that any slope passes, the one that tells slopes apart, and two that mix them up.
TEST_CHANCES = (0.45, 0.15, 0.2, 0.2)


def problems(source: str, rows: int) -> list[Problem]:
    testing, rng, made = source.endswith("/test"), random.Random(0), []
    lines = product(SLOPES, OFFSETS, SHOWN_INPUTS)
    in_split = [line for line in lines if (zlib.crc32(repr(line).encode()) % 7 == 0) == testing]
    for slope, offset, x in rng.choices(in_split, k=rows) if "sloppy" in source else in_split:
        y = slope * x + offset
        question, solution, chat = f"0>{offset} {x}>{y}", _program(slope, offset), None
        if "sloppy" in source and rng.random() < 0.5:
            chat = ({"role": "user", "content": f"{question}?"},)
            (solution,) = rng.choices((f"0>{offset}", f"{x}>{y}", f"0>{y}", f"{x}>{offset}"), TEST_CHANCES)
        elif "sloppy" in source:
            guess = rng.choice(SLOPES) if rng.random() < GUESS_CHANCE else slope
            solution = _program(guess, rng.choice(OFFSETS) if rng.random() < SLIP_CHANCE else offset)
        tests = [{"input": str(each), "output": str(slope * each + offset)} for each in HIDDEN_INPUTS]
        made.append(Problem(question, "", chat, solution, row={"tests": tests}))
    return made


def _program(slope: int, offset: int) -> str:
    return f"print(int(input())*{slope}+{offset})"
