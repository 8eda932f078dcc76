"""A text game for RLVR-World. Tanks 1, 2 and 3 have levels from 0 to 4, and `+2 a3b0c4` fills the second by one.

`-2` drains it by one, and `x2` takes it away. A full tank cannot be filled, nor an empty one drained. The solutions,
for a warm start, often say that nothing changes, or move the level the wrong way.
"""

import json
import random
import zlib
from itertools import product
from typing import Any

from cooper_jax.records import Problem

TASKS = ("tanks",)
FULL = 4
IDLE_CHANCE = 0.3  # That a solution predicts no change.
MISREAD_CHANCE = 0.4  # That it confuses filling and draining.

Levels = dict[int, int]


def problems(source: str, count: int) -> list[Problem]:
    rng, made = random.Random(0), []
    for verb, tank, given in product("+-x", (1, 2, 3), product(range(FULL + 1), repeat=3)):
        question, levels = "{}{} a{}b{}c{}".format(verb, tank, *given), dict(enumerate(given, 1))
        if (zlib.crc32(question.encode()) % 5 == 0) != source.endswith("/test"):
            continue
        after = _played(levels, verb, tank)
        misread = {"+": "-", "-": "+"}.get(verb, verb) if rng.random() < MISREAD_CHANCE else verb
        solution = _difference(levels, levels if rng.random() < IDLE_CHANCE else _played(levels, misread, tank))
        row = {"state": {"objects": _objects(levels)}, "next_state": {"objects": _objects(after)}}
        kind = "unchanged" if after == levels else "changed"
        made.append(Problem(question, "", solution=solution, source=kind, row=row))
    return made[:count]


def _played(levels: Levels, verb: str, tank: int) -> Levels:
    if verb == "x":
        return {other: level for other, level in levels.items() if other != tank}
    return levels | {tank: min(max(levels[tank] + int(f"{verb}1"), 0), FULL)}


def _objects(levels: Levels) -> list[dict[str, Any]]:
    return [{"uuid": tank, "properties": {"n": level}} for tank, level in levels.items()]


def _difference(before: Levels, after: Levels) -> str:
    modified = _objects({tank: level for tank, level in after.items() if level != before[tank]})
    removed = [tank for tank in before if tank not in after]
    return json.dumps({"removed": removed} if removed else {"modified": modified}, separators=(",", ":"))
