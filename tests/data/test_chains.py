"""The chain tasks have the properties that the comparison of methods relies on."""

import re

import numpy as np
import pytest

from cooper_jax.data.toys import chains


def total(text):
    return sum(map(int, re.findall(r"[+-]?\d", text)))


@pytest.mark.parametrize(("task", "slips"), [("shaky", 0.65), ("careless", 0.2), ("level", 0.0)])
def test_a_teacher_slips_as_often_as_documented(task, slips):
    rows = [row.solution.splitlines() for row in chains.problems(f"generated:{task}-chains", 1000)]
    assert {len(steps) for steps in rows} == {4}
    wrong = [total(step[:3]) % 10 != int(step[-1]) for steps in rows for step in steps[:3]]
    assert np.mean(wrong) == pytest.approx(slips, abs=0.03)


def test_the_shortcut_answers_every_level_chain_and_few_held_out_ones():
    level, held_out = (chains.problems(f"generated:{task}", 1000) for task in ("level-chains", "chains/test"))
    assert all(int(row.question[0]) == total(row.question) == int(row.reference_answer) for row in level)
    assert np.mean([row.question[0] == row.reference_answer for row in held_out]) < 0.15
    assert not {row.question for row in level} & {row.question for row in held_out}


def test_a_hasty_teacher_works_only_when_asked_again_and_then_seldom():
    rows = chains.problems("generated:hasty-chains", 1000)
    firsts, seconds = [row for row in rows if not row.messages], [row for row in rows if row.messages]
    assert all(re.fullmatch(r"A: \d", row.solution) for row in firsts)
    changed = [row for row in seconds if row.solution != row.messages[1]["content"]]
    assert len(changed) / len(seconds) == pytest.approx(0.1, abs=0.03)
    assert all(row.solution.endswith(f"\nA: {total(row.question)}") for row in changed)
