"""Guess and check, for rStar-Math: `57*x==399,x-2` asks for x - 2, where 57x is 399. Each step is a line of Python:

    x=7;print(57*x==399)
    # True
    print(x-2)
    # 5
    A: 5

The comments are what the code prints. A tiny model divides badly, so only running a guess shows whether it is right.
"generated:sloppy-guesses" is the warm start. It often guesses wrongly, misreads a minus, or names no variable.
"""

import random
import zlib
from itertools import product

from cooper_jax.records import Problem

TASKS = ("guesses", "sloppy-guesses")
FACTORS, UNKNOWNS, TERMS = range(34, 100), range(6, 10), (-3, -2, -1, 1, 2, 3)
GUESS_CHANCE = 0.6  # That x is drawn at random.
MISREAD_CHANCE = 0.5  # That a minus becomes a plus.
CRASH_CHANCE = 0.1  # That the second step says y for x.


def problems(source: str, rows: int) -> list[Problem]:
    testing, is_sloppy, rng, made = source.endswith("/test"), "sloppy" in source, random.Random(0), []
    equations = product(FACTORS, UNKNOWNS, TERMS)
    # An equation is held out with all its terms, so that its x cannot be remembered.
    in_split = [each for each in equations if (zlib.crc32(repr(each[:2]).encode()) % 7 == 0) == testing]
    for factor, x, term in rng.choices(in_split, k=rows) if is_sloppy else in_split:
        equation, guess, used, name = f"{factor}*x=={factor * x}", x, term, "x"
        if is_sloppy:
            guess = rng.choice(UNKNOWNS) if rng.random() < GUESS_CHANCE else x
            used = abs(term) if rng.random() < MISREAD_CHANCE else term
            name = "y" if rng.random() < CRASH_CHANCE else "x"
        steps = f"x={guess};print({equation})", f"# {guess == x}", f"print({name}{used:+})", f"# {guess + used}"
        made.append(Problem(f"{equation},x{term:+}", str(x + term), solution="\n".join([*steps, f"A: {guess + used}"])))
    return made
