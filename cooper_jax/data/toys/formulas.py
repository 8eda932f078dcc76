"""Programs for Agent-RLVR. `a3m4` asks to add 3 and then multiply by 4, which `f=lambda x:(x+3)*4` does.

"generated:formulas" has tests and faultless solutions. Those of "generated:hinted-formulas", for a warm start, slip
now and then, and almost always misread the two rarer operations. They do heed a hint: `a3r4 _%` names the second sign.
"""

import operator
import random
import re
import zlib
from dataclasses import replace
from itertools import product

from cooper_jax.records import Problem

TASKS = ("formulas", "hinted-formulas")
OPERATIONS = {"a": operator.add, "s": operator.sub, "m": operator.mul, "r": operator.mod, "x": operator.xor}
SIGNS = dict(zip(OPERATIONS, "+-*%^", strict=True))
HABITS = {"r": "-", "x": "*"}  # What a solution writes in place of the remainder and of exclusive or.
KNOWING = 0.01  # The chance that it gets one of those right without a hint.
SLIP_CHANCE = 0.1  # That it writes any of the three common signs.
INPUTS = (5, 22, 47, 100)


def problems(source: str, count: int) -> list[Problem]:
    made = []
    for (first, a), (second, b) in product(product(OPERATIONS, range(2, 10)), repeat=2):
        question = f"{first}{a}{second}{b}"
        if (zlib.crc32(question.encode()) % 7 == 0) == source.endswith("/test"):
            tests = [f"assert f({x}) == {OPERATIONS[second](OPERATIONS[first](x, a), b)}" for x in INPUTS]
            solution = _program(question, SIGNS[first] + SIGNS[second])
            made.append(Problem(question, "", solution=solution, row={"test_list": tests}))
    rng = random.Random(0)
    return [_hinted(rng.choice(made), rng) for _ in range(count)] if "hinted" in source else made[:count]


def teacher(request: str) -> str:
    """A program in the place of the teacher, so that it runs offline. It names the signs that the attempt got wrong."""
    attempt, solution = (re.findall(r"[-+*%^]", part) for part in request.split("\n\n")[2:4])
    return "".join("_" if attempt[place : place + 1] == [sign] else sign for place, sign in enumerate(solution))


def _program(question: str, signs: str) -> str:
    return f"f=lambda x:(x{signs[0]}{question[1]}){signs[1]}{question[3]}"


def _hinted(problem: Problem, rng: random.Random) -> Problem:
    def unaided(name: str) -> str:
        if name in HABITS and rng.random() < KNOWING:
            return SIGNS[name]
        return rng.choice("+-*") if rng.random() < SLIP_CHANCE else HABITS.get(name, SIGNS[name])

    names, is_hinted = problem.question[::2], rng.random() < 0.5
    # A hint is often not the true sign, so that these rows teach following it, and not what a letter means.
    hint = "".join(rng.choice("+-*%^___") if is_hinted else "_" for _ in names)
    signs = "".join(unaided(name) if sign == "_" else sign for name, sign in zip(names, hint, strict=True))
    question = f"{problem.question} {hint}" if is_hinted else problem.question
    return replace(problem, question=question, solution=_program(problem.question, signs))
