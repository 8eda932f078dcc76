"""Dialogues for RLVER. `Bo:job` opens a talk about a job, and a reply is a move and a topic, such as `try job`.

The user secretly needs one of three moves. Its answers hint at which, so only the first has to be guessed. The
solutions in "generated:worry-chats", for a warm start, heed a hint only now and then, and often change the subject.
"""

import random
import re
import string
import zlib
from itertools import product

from cooper_jax.records import Problem

TASKS = ("worries", "worry-chats")
TOPICS = ("job", "dog", "mum", "flu")
HINTS = {"try": "how?", "aww": "sigh", "wow": "look"}  # What a user says who needs advice, sympathy or praise.
HEEDING, ON_TOPIC = 0.2, 0.6  # The chance that a solution means to. Otherwise it picks at random.


def problems(source: str, count: int) -> list[Problem]:
    rng = random.Random(0)
    names = map("".join, product(string.ascii_uppercase, "aeiou", "lmnrs"))
    made = [
        Problem(f"{name}:{topic}", "", row={"persona": f"{name}, {topic}", "need": rng.choice(list(HINTS))})
        for name in names
        for topic in TOPICS
        if (zlib.crc32(name.encode()) % 7 == 0) == source.endswith("/test")
    ]
    return [_chat(rng.choice(made), rng) for _ in range(count)] if "chats" in source else made[:count]


def user(request: str) -> str:
    """A program in the place of the model that plays the user, so that it runs offline."""
    persona, need, *_, reply = re.findall(r"^> (.*)", request, re.MULTILINE)
    task = request.rpartition("\n")[2]
    if "whole number" in task:
        return "+25" if reply == f"{need} {persona[-3:]}" else "+5" if reply.startswith(need) else "-10"
    return "goodbye" if "goodbye" in task else HINTS[need]


def _chat(problem: Problem, rng: random.Random) -> Problem:
    need, turns = rng.choice(list(HINTS)), [problem.question]

    def reply() -> str:
        move = need if len(turns) > 1 and rng.random() < HEEDING else rng.choice(list(HINTS))
        return f"{move} {problem.question[-3:] if rng.random() < ON_TOPIC else rng.choice(TOPICS)}"

    for _ in range(rng.randrange(3)):
        turns += [reply(), HINTS[need]]
    chat = tuple({"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(turns))
    return Problem(problem.question, f"{need} {problem.question[-3:]}", chat, reply())
