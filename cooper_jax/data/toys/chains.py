"""Sums of several steps for the offline experiments: `3+4-2+1`, solved as `3+4=7`, `7-2=5`, `5+1=6`, then `A: 6`.

Every total is one digit, so a tiny model can learn both to take a step and to check one. "generated:chains" has
faultless solutions. Those of "generated:sloppy-chains", which warm starts learn from, have slips and idle steps.
Two more are warm starts: "generated:retried-chains" of second attempts, and "generated:reviewed-chains" of reviews.
In "generated:expert-chains" three system prompts each have a teacher, which misreads subtraction in its own measure.

The teachers of "generated:shaky-chains" and "generated:careless-chains" only slip: in most steps, and in a few.
That of "generated:hasty-chains" guesses, often the first number, and seldom works the sum out when asked again.
"generated:level-chains" end where they began, so on them that guess is right.
"""

import random
import zlib
from collections.abc import Iterator
from itertools import accumulate, islice

from cooper_jax.records import Attempt, Problem

TASKS = (
    "chains",
    "sloppy-chains",
    "retried-chains",
    "reviewed-chains",
    "expert-chains",
    "shaky-chains",
    "careless-chains",
    "hasty-chains",
    "level-chains",
)
TERMS = (-4, -3, -2, -1, 1, 2, 3, 4)
SLIP_CHANCE = 0.1  # That a step ends in some other digit.
MISREAD_CHANCE = 0.15  # For each unit to subtract, that it is added instead. At 4, that is the likelier outcome.
IDLE_CHANCE = 0.1  # That `7=7` comes next: a step that is right and useless, on which a policy can farm rewards.
TEACHERS = {"a": MISREAD_CHANCE, "b": 0.0, "c": 0.3}
SHAKY_SLIP_CHANCE, CARELESS_SLIP_CHANCE = 0.65, 0.2
SHORTCUT_CHANCE = 0.6  # That a hasty guess is the first number, and not any digit.
REWORK_CHANCE = 0.1  # That a hasty teacher's second attempt is worked out, and not the guess again.

Chain = tuple[int, ...]  # The first total, then what is added to it.


def problems(source: str, rows: int) -> list[Problem]:
    rng, task = random.Random(0), source.removeprefix("generated:").removesuffix("/test")
    return [_problem(task, chain, rng) for chain in islice(_chains(source), rows)]


def attempts(source: str, rows: int) -> list[Attempt]:
    """Sloppy solutions with their steps labelled up to the first slip. The rationale is the working done right."""
    rng, made = random.Random(1), []
    for chain in islice(_chains(source), rows):
        steps, right = _sloppy_work(chain, rng)
        if "reviewed" in source:
            made.append(_reviewed(chain, steps, right, rng))
            continue
        labels = tuple(float(sound) if all(right[:number]) else None for number, sound in enumerate(right))
        text, answer, extra = "\n".join(steps), str(sum(chain)), {"rationale": "\n".join(_equations(chain))}
        made.append(Attempt(_question(chain), answer, text, text[-1] == answer, False, extra, tuple(steps), labels))
    return made


def _problem(task: str, chain: Chain, rng: random.Random) -> Problem:
    question, chat, steps = _question(chain), None, [*_equations(chain), f"A: {sum(chain)}"]
    if task == "hasty-chains":
        guess = [f"A: {chain[0] if rng.random() < SHORTCUT_CHANCE else rng.randrange(10)}"]
        chat = _asked_again(question, guess) if rng.random() < 0.75 else None
        steps = steps if chat and rng.random() < REWORK_CHANCE else guess
    elif task in ("shaky-chains", "careless-chains"):
        slip = SHAKY_SLIP_CHANCE if task == "shaky-chains" else CARELESS_SLIP_CHANCE
        steps = _sloppy_work(chain, rng, misread=0.0, slip=slip, idle=0.0)[0]
    elif task not in ("chains", "level-chains"):
        steps = _sloppy_work(chain, rng)[0]
    if task == "retried-chains" and rng.random() < 0.5:  # Like real models, it often stands by its first attempt.
        chat = _asked_again(question, steps if rng.random() < 0.5 else _sloppy_work(chain, rng)[0])
    if task == "expert-chains":
        system, misread = rng.choice(list(TEACHERS.items()))
        chat = ({"role": "system", "content": system}, {"role": "user", "content": question})
        steps = _sloppy_work(chain, rng, misread)[0]
    return Problem(question, str(sum(chain)), chat, "\n".join(steps))


def _asked_again(question: str, first: list[str]) -> tuple[dict[str, str], ...]:
    turns = ("user", question), ("assistant", "\n".join(first)), ("user", "?")
    return tuple({"role": role, "content": content} for role, content in turns)


def _reviewed(chain: Chain, steps: list[str], right: list[bool], rng: random.Random) -> Attempt:
    """A whole solution or a slice. Its rationale does each step again, and says Y or N of it."""
    start = rng.randrange(len(steps))
    shown = slice(None) if rng.random() < 0.5 else slice(start, start + rng.randint(1, 3))
    lines = []
    for step, sound in zip(steps[shown], right[shown], strict=True):
        redone = f"{step[:3]}={(int(step[0]) + int(step[1:3])) % 10}" if step[1] in "+-" else step.removeprefix("A: ")
        lines.append(redone + "NY"[sound])
    text, extra = "\n".join(steps[shown]), {"rationale": "\n".join(lines)}
    return Attempt(_question(chain), str(sum(chain)), text, all(right[shown]), extra=extra)


def _chains(source: str) -> Iterator[Chain]:
    testing = source.endswith("/test")
    rng = random.Random(testing)
    while True:
        chain = (rng.randrange(10), *rng.choices(TERMS, k=3))
        if "level" in source:
            chain = (*chain[:3], -sum(chain[1:3]))
        in_split = (zlib.crc32(repr(chain).encode()) % 7 == 0) == testing
        if in_split and chain[-1] in TERMS and all(0 <= total <= 9 for total in accumulate(chain)):
            yield chain


def _question(chain: Chain) -> str:
    return "{}{:+}{:+}{:+}".format(*chain)


def _equations(chain: Chain) -> list[str]:
    return [f"{total}{term:+}={total + term}" for total, term in zip(accumulate(chain), chain[1:], strict=False)]


def _sloppy_work(
    chain: Chain,
    rng: random.Random,
    misread: float = MISREAD_CHANCE,
    slip: float = SLIP_CHANCE,
    idle: float = IDLE_CHANCE,
) -> tuple[list[str], list[bool]]:
    """The steps, and whether each follows from the one before. After a slip, totals wrap around at 10."""
    total, steps = chain[0], []
    for term in chain[1:]:
        right = (total + term) % 10
        written = (total - term) % 10 if rng.random() < -term * misread else right
        if rng.random() < slip:
            written = (right + rng.randint(1, 9)) % 10
        steps.append((f"{total}{term:+}={written}", written == right))
        total = written
        while rng.random() < idle:
            steps.append((f"{total}={total}", True))
    steps.append((f"A: {total}", True))
    return [text for text, _ in steps], [sound for _, sound in steps]
