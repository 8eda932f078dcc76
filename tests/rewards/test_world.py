"""RLVR-World's rewards, and the JSON that they read."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.config import load_config
from cooper_jax.data import read_problems
from cooper_jax.errors import InputError
from cooper_jax.records import Attempt
from cooper_jax.rewards.world import WorldScorer
from cooper_jax.runs.sources import read_files
from cooper_jax.text.loose_json import last_object


def thing(uuid, contains=(), **properties):
    return {"uuid": uuid, "properties": properties, "contains": list(contains)}


def state(*objects, points=0):
    return {"objects": list(objects), "score": {"score": points, "gameOver": False}}


BOX, LAMP = thing(1, ["key", "coin"], open=False), thing(2, on=False)  # Four items, with their contents.
OPEN, LIT, ASH = thing(1, ["coin", "key"], open=True), thing(2, on=True), thing(3, warm=True)


def rewards(after, reply):
    text = reply if isinstance(reply, str) else json.dumps(reply)
    attempts = [Attempt("?", "", text, row={"state": state(BOX, LAMP), "next_state": after})]
    return [WorldScorer(form).score(attempts)[0] for form in ("", "binary")]


@pytest.mark.parametrize(
    ("after", "reply", "task", "binary"),
    [
        (state(OPEN, LIT), {"modified": [OPEN]}, 0.5775, 0),
        (state(OPEN, LIT), {"modified": [BOX, LAMP]}, 0.055, 0),
        (state(OPEN, LIT), {"modified": [LIT, OPEN]}, 1.3, 1),
        (state(BOX, LAMP), {"modified": []}, 0.3, 1),
        (state(OPEN, LIT, points=1), {"modified": [OPEN, LIT]}, 1.095, 0),
        (state(OPEN, LIT, points=1), {"modified": [OPEN, LIT], "score": {"score": 1}}, 1.3, 1),
        (state(BOX, LAMP, ASH), {"modified": [ASH]}, 1.3, 1),
        (state(BOX, LAMP, ASH), {"modified": []}, 0.07, 0),
        (state(BOX, LAMP), {"modified": [ASH]}, 0.07, 0),
        (state(BOX), {"removed": ["2"]}, 1.3, 1),
        (state(BOX), {"removed": [1, 2]}, 0.555, 0),
        (state(BOX, LAMP), 'The set {a, b is open, and {it\'s on}. So {"modified": []} or {}', 0.3, 1),
        (state(BOX), {"removed": []}, 0.055, 0),
        (state(BOX, LAMP), {"modified": [thing(1, ["key"], open=False)]}, 0.0775, 0),
    ],
)
def test_the_rewards_count_changes_creations_and_removals(after, reply, task, binary):
    assert rewards(after, reply) == pytest.approx([task, binary])


@pytest.mark.parametrize(
    "reply",
    [
        *("", "Nothing changes.", "{}", '{"a": 1}', '{"modified": 3}', '{"modified": [{}]}', '{"score": 0}'),
        *('<think>{"modified": []}', '<think>{"modified": []}</think>', json.dumps({"modified": [LIT, LAMP]})),
        pytest.param('{"modified":' + "[" * 20_000, id="deep"),
    ],
)
def test_an_unreadable_reply_earns_nothing_even_where_nothing_changes(reply):
    assert rewards(state(BOX, LAMP), reply) == [0, 0]


@pytest.mark.parametrize(
    "text",
    [
        'First {this}, or {"a": 0}. So:\n```json\n{"a": [true, "it\'s }"], "b": null}\n```\nDone.',
        "{'a': [True, 'it\\'s }',], b: None,} and {no more}",
        '{"b": null, // why\n"a": [true, "it\'s }",',
        '```\n{"b": null, "a": [true, "it\'s }"\n```',
    ],
)
def test_json_is_mended(text):
    assert last_object(text) == {"a": [True, "it's }"], "b": None}


@given(
    st.dictionaries(st.text(), st.text() | st.lists(st.integers() | st.floats(allow_nan=False))), st.text("{}[]'\":,a")
)
def test_sound_json_is_read_as_it_stands_and_no_text_raises(value, noise):
    assert last_object(f"So {json.dumps(value)}.") == value
    assert isinstance(last_object(noise), dict | None)


def test_a_reply_that_was_cut_off_is_not_mended():
    row = {"state": state(BOX), "next_state": state(BOX)}
    attempts = [Attempt("?", "", '{"modified": [', truncated=cut, row=row) for cut in (False, True)]
    assert WorldScorer("binary").score(attempts).tolist() == [1, 0]


def test_changed_and_unchanged_rows_are_reported_apart():
    problems, scorer = read_problems("generated:tanks/test"), WorldScorer()
    scorer.score([problem.attempt('{"modified": []}') for problem in problems])
    assert scorer.parts == {"world/changed": 0, "world/unchanged": 1, "world/unreadable": 0}


def test_a_file_gives_its_states_as_text_or_objects_and_a_faulty_row_is_named(tmp_path):
    padded = thing(2, on=True, open=None)
    row = {"question": "Light it.", "state": json.dumps(state(BOX, LAMP)), "next_state": state(BOX, padded)}
    file, run = tmp_path / "game.jsonl", load_config("world_qwen2.5_1.5b")
    file.write_text(json.dumps(row))
    ((problem,),) = read_files(run, str(file)).values()
    assert problem.question == "Light it."
    assert WorldScorer().score([problem.attempt(json.dumps({"modified": [LIT]}))]) == pytest.approx(1.3)
    file.write_text(json.dumps(row) + "\n" + json.dumps(row | {"next_state": state({"name": "lamp"})}))
    with pytest.raises(InputError, match=r"line 2.*next_state.*no uuid"):
        read_files(run, str(file))
