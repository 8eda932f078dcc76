"""Tests that a model writes: asking for one, reading it, and trying every program on every test."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.nn.tokenizer import fill
from cooper_jax.records import Attempt, Problem
from cooper_jax.rewards.code import with_room_for, words_by_line
from cooper_jax.rewards.code_replies import code_in
from cooper_jax.rewards.code_runs import Job, printed
from cooper_jax.rewards.code_tests import ProgramTests, tests_in
from cooper_jax.roles.engine import is_planning
from cooper_jax.sandbox import Limits
from cooper_jax.text.thinking import reply_of

Case: TypeAlias = tuple[str, str]  # Standard input, and the output that is expected.

REQUEST = """{question}

Do not solve this task. Write one new test for it, which a right program passes and a flawed one is likely to fail. \
Choose a valid input, work out its output with care, and end like this:

Input:
```
the input
```
Output:
```
the output
```"""
PATTERN = r"Input:[\s*]*```\w*\n(?P<input>[^`]*)```[\s*]*Output:[\s*]*```\w*\n(?P<output>[^`]*)```"


@dataclass(frozen=True)
class Testing:
    """How a model is asked for a test, and how its reply is read."""

    request: str = REQUEST
    pattern: str = PATTERN  # Its last match in the reply gives the groups `input` and `output`.

    def __post_init__(self) -> None:
        require("{question}" in self.request, "Testing.request must contain {question}.")
        try:
            groups = re.compile(self.pattern).groupindex.keys()
        except re.error as error:
            raise InputError(f"Testing.pattern is not a regular expression: {error}.") from None
        require({"input", "output"} <= groups, "Testing.pattern needs the groups (?P<input>...) and (?P<output>...).")

    def ask(self, problem: Problem) -> Problem:
        turn = {"role": "user", "content": fill(self.request, question=problem.question)}
        return replace(problem, messages=(turn,))

    def read(self, attempt: Attempt) -> Case | None:
        """None if the reply holds no test. One that was cut off might have gone on."""
        matches = list(re.finditer(self.pattern, reply_of(attempt.completion), re.DOTALL))
        return (matches[-1]["input"] or "", matches[-1]["output"] or "") if matches and not attempt.truncated else None


def given_cases(problem: Problem) -> Sequence[Case]:
    """The tests in its row."""
    if is_planning():
        return [("", "")]
    tests = tests_in(problem.row or {})
    if not isinstance(tests, ProgramTests):
        raise InputError(
            "the row's tests call a function, and a model's own tests are pairs of standard input and output. "
            "Use tasks that have such pairs, or train on these with @Grpo."
        )
    return tests.cases


def pass_tables(
    replies: Sequence[Sequence[Attempt]], cases: Sequence[Sequence[Case | None]], limits: Limits
) -> list[np.ndarray]:
    """For each task, [programs, tests]: which passes which. No program passes a test that could not be read.

    Each input is a run of its own, so a program sees no other input, and never an expected output.
    """
    tables = [np.zeros((len(own), len(tests)), bool) for own, tests in zip(replies, cases, strict=True)]
    if is_planning():  # Any results will do that leave every group something to learn.
        for table in tables:
            table[0, 0] = True
        return tables
    trials = []
    for table, own, tests in zip(tables, replies, cases, strict=True):
        programs = [code_in(reply.completion) for reply in own]
        for column, test in enumerate(tests):
            if test is not None:
                room, expected = with_room_for(test[1], limits), _digest(test[1])
                jobs = [(row, Job(program, test[0], room)) for row, program in enumerate(programs) if program.strip()]
                trials += [(job, expected, table, (row, column)) for row, job in jobs]
    for (_, expected, table, cell), output in zip(trials, printed([each[0] for each in trials], _digest), strict=True):
        table[cell] = output == expected
    return tables


def _digest(output: str) -> str:
    return hashlib.sha256(ascii(words_by_line(output)).encode()).hexdigest()
