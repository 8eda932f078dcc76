"""Chats, and the other columns that change what is asked."""

import json

import pytest

from cooper_jax.data import Columns, read_attempts, read_problems, row_of
from cooper_jax.errors import InputError
from cooper_jax.records import Problem

FORMS = ["jsonl", "csv", "parquet"]


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return tuple([{"role": "system", "content": system}] * bool(system) + turns)


def share_gpt(*texts):
    return [{"from": ("human", "gpt")[i % 2], "value": text} for i, text in enumerate(texts)]


ROWS = [
    ({"conversations": share_gpt("Take 2.", "OK.", "Twice?", "4")}, "Twice?", chat("Take 2.", "OK.", "Twice?")),
    ({"prompt": share_gpt("Twice 2?")}, "Twice 2?", chat("Twice 2?")),
    ({"question": list(chat("Take 2.", "OK.", "Twice?"))}, "Twice?", chat("Take 2.", "OK.", "Twice?")),
    ({"prompt": list(chat("Twice 2?", "Let me see,"))}, "Twice 2?", chat("Twice 2?", "Let me see,")),
    ({"question": "Twice?", "history": [["Take 2.", "OK."]]}, "Twice?", chat("Take 2.", "OK.", "Twice?")),
    ({"question": "Twice 2?", "system": "Use base 5."}, "Twice 2?", chat("Twice 2?", system="Use base 5.")),
    ({"conversations": share_gpt("Twice 2?"), "system": "Base 5."}, "Twice 2?", chat("Twice 2?", system="Base 5.")),
    ({"prompt": list(chat("Twice?")), "context": "Take 2."}, "Take 2. Twice?", chat("Take 2. Twice?")),
    ({"instruction": "Multiply 2 by this.", "input": "2"}, "Multiply 2 by this.\n\n2", None),
    ({"instruction": "Add 4 to its length.", "input": "[]"}, "Add 4 to its length.\n\n[]", None),
    ({"instruction": "Twice 2?", "input": ""}, "Twice 2?", None),
    ({"question": "Twice?", "article": "Take 2.", "instruction": "Be brief."}, "Be brief.\n\nTake 2. Twice?", None),
    ({"question": "Twice 2?", "prompt": "Q: Twice 2?\nA:", "image": None, "figure": "none"}, "Twice 2?", None),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_part_of_the_task_is_used(save_rows, form):
    for row, question, messages in ROWS:
        (problem,) = read_problems(save_rows(row | {"answer": "4"}, form=form))
        assert problem == Problem(question, "4", messages), row
        assert read_problems(save_rows(row_of(problem))) == [problem]


def test_a_passage_is_left_out_only_by_naming_the_usual_column(save_rows):
    row = {"passage": "Take 2.", "reference_answer": "4"}
    assert read_problems(save_rows(row | {"question": "Twice?"}))[0].question == "Take 2. Twice?"
    assert read_problems(save_rows(row | {"ask": "Twice?"}), Columns(question="ask"))[0].question == "Take 2. Twice?"
    assert read_problems(save_rows(row | {"question": "Twice?"}), Columns(question="question"))[0].question == "Twice?"


def test_a_conversation_may_hold_its_own_answer(save_rows):
    reply = "2 + 2 = \\boxed{4}"
    path = save_rows({"conversations": share_gpt("Twice 2?", reply)})
    assert read_problems(path) == [Problem("Twice 2?", "4", chat("Twice 2?"), reply)]
    with pytest.raises(InputError, match="found no reference_answer column"):
        read_problems(save_rows({"conversations": share_gpt("Twice 2?", "It is 4.")}))


def test_attempts_keep_their_chat(save_rows):
    messages = chat("Take 2.", "OK.", "Twice?")
    (attempt,) = read_attempts(save_rows({"prompt": messages, "answer": 4, "response": "4"}))
    assert attempt.messages == read_attempts(save_rows(row_of(attempt)))[0].messages == messages


def tool_row(name, argument, **options):
    schema = {"name": name, "parameters": {"type": "object", "properties": {argument: {"type": "string"}}}}
    call = {"type": "function", "function": {"name": name, "arguments": {argument: "x"}}}
    turns = [*chat("Look it up."), {"role": "assistant", "content": "", "tool_calls": [call]}]
    turns += [{"role": "tool", "content": "4", "name": name}, *chat("And so?")]
    tools = [{"type": "function", "function": schema}]
    return {"prompt": turns, "answer": "4", "tools": tools, "chat_template_kwargs": options}


@pytest.mark.parametrize(("form", "to_text"), [*((form, json.dumps) for form in FORMS), ("csv", repr)])
def test_no_row_gets_the_fields_of_another(save_rows, form, to_text):
    rows = [tool_row("weather", "city", enable_thinking=False), tool_row("price", "item", effort="low")]
    problems = read_problems(save_rows(*rows, form=form, to_text=to_text))
    for problem, row in zip(problems, rows, strict=True):
        read = [problem.messages, problem.tools, problem.template_options]
        assert json.dumps(read) == json.dumps([row["prompt"], row["tools"], row["chat_template_kwargs"]])
        assert read_problems(save_rows(row_of(problem))) == [problem]


def test_content_parts_are_kept(save_rows):
    parts = [{"type": "text", "text": "Twice "}, {"type": "text", "text": "2?"}]
    row = {"prompt": chat([part | {"image": None} for part in parts]), "reward_model": {"ground_truth": "4"}}
    tools = ({"name": "add"},)
    assert read_problems(save_rows(row | {"tools": tools})) == [Problem("Twice 2?", "4", chat(parts), tools=tools)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"scan": {"bytes": None, "path": "a.png"}}, "a.png, which does not exist"),
        ({"file_name": "plots/1.JPG"}, "1.JPG, which does not exist"),
        ({"audio": "a"}, "sound or video"),
        ({"prompt": chat([{"type": "video"}, {"type": "text", "text": "q"}])}, "sound or video"),
        ({"prompt": [{"from": "narrator", "value": "q"}]}, "not human, gpt"),
        ({"prompt": chat("q", system="One."), "system": "Two."}, "has a system message"),
        ({"table": {"rows": [1]}}, "To read the question alone"),
        ({"tools": "a browser"}, "not valid JSON"),
        ({"chat_template_kwargs": [1]}, "where an object"),
    ],
)
def test_what_cannot_be_used_is_refused(save_rows, row, message):
    plain = {"question": "q", "answer": 1}
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read_problems(save_rows(plain, plain | row))


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n\times = 3\n\theta = 1\n\tfrac = 2\n\treturn imes",
        "int\times = 3; float\theta;",
        "name\times\tfraction\nAl\t2\t0.5",
        "A page ends.\frace on",
    ],
)
def test_code_and_tables_keep_their_tabs(save_rows, code):
    assert read_problems(save_rows({"question": code, "answer": 1}))[0].question == code


def test_a_formula_gets_its_backslashes_back(save_rows):
    typed = "Find $2\times 3 \times \frac{1}{2} \text{ m}$, $\tfrac12$ and sin\theta at $\theta = 0$."
    assert read_problems(save_rows({"question": typed, "answer": 1}))[0].question == json.dumps(typed)[1:-1]


@pytest.mark.parametrize("reference", ["", "-"])
def test_the_tests_of_a_files_only_row_are_not_its_rows(reference, tmp_path):
    row = {"question": "Double it.", "tests": [{"input": "2", "output": "4"}]}
    (file := tmp_path / "one.jsonl").write_text(json.dumps(row))
    (problem,) = read_problems(str(file), Columns(reference_answer=reference), needs_reference=lambda _: False)
    assert problem.question == "Double it."
