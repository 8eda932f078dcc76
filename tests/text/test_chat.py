"""Prompts, against transformers."""

import datetime
import json

import numpy as np
import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scripted import CHAT, OPENS_THOUGHT, TURNS, write_tokenizer

from cooper_jax.errors import InputError
from cooper_jax.nn.steps import step_ends
from cooper_jax.nn.tokenizer import Prompt, Tokenizer
from cooper_jax.records import Problem

ASKED = {"role": "user", "content": "What is 6 * 7?"}
PARTS = {"role": "user", "content": [{"type": "text", "text": "What is "}, {"type": "text", "text": "6 * 7?"}]}
TOOLS = ({"type": "function", "function": {"name": "times", "parameters": {"type": "object"}}},)
BY_PARTS = CHAT.replace("{{ m.content }}", "{% for part in m.content %}({{ part.text }}){% endfor %}")
WITH_OPTIONS = "{% if tools %}{{ tools | tojson }}{% endif %}" + CHAT + "{{ '<think></think>' if brief }}"


@pytest.fixture
def pair(tmp_path):
    def make(template, **tokens):
        write_tokenizer(tmp_path, template, **tokens)
        return Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)

    return make


def chat(*messages, **fields):
    return Problem("", "", messages, **fields)


def their_ids(theirs, *messages, **options):
    options.setdefault("add_generation_prompt", "continue_final_message" not in options)
    return theirs.apply_chat_template(list(messages), **options)["input_ids"]


@pytest.mark.parametrize("several", [False, True])
def test_tools_and_options_reach_the_template(pair, several, tmp_path):
    named = [{"name": "default", "template": CHAT}, {"name": "tool_use", "template": WITH_OPTIONS}]
    ours, theirs = pair(named if several else WITH_OPTIONS)
    ours.save(tmp_path / "saved")
    assert all(file.is_file() for file in (tmp_path / "saved").iterdir())
    expected = their_ids(theirs, ASKED, tools=list(TOOLS), brief=True)
    assert "times" in theirs.decode(expected) and theirs.decode(expected).endswith("</think>")
    for tokenizer in (ours, Tokenizer(tmp_path / "saved")):
        asked = tokenizer.ask(Problem(ASKED["content"], "", tools=TOOLS, template_options={"brief": True}))
        assert (asked.ids.tolist(), asked.opening) == (expected, "")


@pytest.mark.parametrize("begun", ["6 * 7 is", "<think>\nSix sevens"])
def test_a_last_assistant_message_is_continued(pair, begun):
    ours, theirs = pair(OPENS_THOUGHT, special=["<think>", "</think>"])
    messages = ASKED, {"role": "assistant", "content": begun}
    asked = ours.ask(chat(*messages))
    assert (asked.ids.tolist(), asked.opening) == (their_ids(theirs, *messages, continue_final_message=True), begun)


@pytest.mark.parametrize(
    "content",
    ["{{ m.content }}", "{{ m.content + '' }}", "{{ m.content if m.content is string }}", "{{ m.content|trim }}"],
)
def test_parts_are_joined_for_a_template_that_takes_strings(pair, content):
    ours, theirs = pair(CHAT.replace("{{ m.content }}", content))
    assert ours.prompt_ids(chat(PARTS)).tolist() == their_ids(theirs, ASKED)


def test_a_template_that_takes_parts_gets_them(pair):
    ours, theirs = pair(BY_PARTS)
    assert ours.prompt_ids(chat(PARTS)).tolist() == their_ids(theirs, PARTS)
    assert "(What is 6 * 7?)" in theirs.decode(ours.prompt_ids(chat(ASKED)))


@pytest.mark.parametrize(
    ("template", "problem", "message"),
    [
        (CHAT, chat(ASKED, tools=TOOLS), "has tools"),
        (None, chat(ASKED, tools=TOOLS), "has tools"),
        (CHAT, chat(ASKED, template_options={"chat_template": "x"}), "cannot set chat_template"),
        (CHAT, chat({"role": "user", "content": [{"type": "video"}]}), "not text"),
        (CHAT, chat(ASKED, {"role": "assistant", "content": "", "tool_calls": TOOLS}), "ends in a tool call"),
        ("{{ messages[0].content + 1 }}", chat(ASKED), "refused a prompt"),
    ],
)
def test_what_cannot_be_shown_is_refused(pair, template, problem, message):
    with pytest.raises(InputError, match=message):
        pair(template)[0].ask(problem)


@pytest.mark.parametrize(
    ("template", "prompt", "opening"),
    [
        (OPENS_THOUGHT, Prompt(), "<think>\n"),
        (OPENS_THOUGHT + "Well,", Prompt("{question} </think>"), "<think>\nWell,"),
        (CHAT, Prompt("{question} Begin with <think>", system="Use <think>"), ""),
        (CHAT, Prompt("User: {question}\nAssistant: <think>", chat=False), "<think>"),
        (CHAT, Prompt("{question} Work inside <think> tags.\n", chat=False), ""),
    ],
)
def test_only_a_thought_that_is_opened_counts_and_not_one_that_is_mentioned(pair, template, prompt, opening):
    assert pair(template, added=["<think>"])[0].ask(Problem("1+1", ""), prompt).opening == opening


def test_steps_count_the_opening(pair):
    ours, _ = pair(CHAT)
    assert step_ends(ours, ours.encode(["ab\ncd"])[0], "ab\ncd", "\n", "<think>\n").tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("template", "ends"),
    [
        (CHAT, ["<|end|>", "<|over|>"]),
        (TURNS + "{{ '<|from|>' if add_generation_prompt else eos_token }}", ["<|end|>", "<|over|>"]),
        (CHAT.replace("<|over|>", "<|over|>{{ eos_token }}"), ["<|end|>"]),
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", ["<|end|>"]),
    ],
)
def test_what_ends_the_assistants_turn_is_an_end_token(pair, template, ends):
    ours, theirs = pair(template)
    assert theirs.convert_ids_to_tokens(list(ours.eos_ids)) == ends
    assert ours.ask(chat(ASKED)).end == ours.eos_ids[-1:]


def test_the_date_in_a_template_never_changes(pair):
    dated = "\n{% if strftime_now is defined %}{{ strftime_now('%d %b %Y, %A %-m %H:%M') }}{% endif %}" + CHAT
    ours, theirs = pair(dated)
    today = datetime.datetime.now().strftime("%Y")
    before, _, after = theirs.decode(their_ids(theirs, ASKED)).partition("<|from|>")
    assert today in before
    assert theirs.decode(ours.prompt_ids(chat(ASKED))) == f"\n26 Jul 2024, Friday 7 00:00<|from|>{after}"


CONTROLS = ["<|end|>", "<|from|>", "<|over|>", "<|image|>", "<result>"]


@pytest.fixture(scope="module", params=["characters", "sentencepiece"])
def guarded(request, tmp_path_factory):
    """<result> is no special token, but the template writes it."""
    folder = tmp_path_factory.mktemp("guarded")
    tokenizer = write_tokenizer(folder, "{{ tools[0].name }}<result>" + CHAT, ["<|image|>"], ["<result>"])
    if request.param == "sentencepiece":  # It puts a space before the first piece, and no other may get one.
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace("~", "first", split=False)
        description = json.loads(tokenizer.to_str())
        (folder / "tokenizer.json").write_text(json.dumps(description))
    return Tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)


@given(
    st.lists(st.sampled_from([*CONTROLS, "<", "<|", "over|>", "a", "\n"]), min_size=1).map("".join), st.integers(0, 9)
)
def test_control_tokens_in_content_stay_text(guarded, text, split):
    ours, theirs = guarded

    def problem(content):
        parts = [{"type": "text", "text": part} for part in (content[:split], content[split:])]
        contents = {"system": content, "tool": content, "user": parts}
        return chat(*({"role": role, "content": each} for role, each in contents.items()), tools=({"name": content},))

    harmless, hostile = (ours.prompt_ids(problem(content)) for content in ("Z" * len(text), text))
    is_control = np.isin(harmless, theirs.convert_tokens_to_ids(CONTROLS))
    assert len(hostile) == len(harmless) and (hostile[is_control] == harmless[is_control]).all()
    assert theirs.decode(hostile) == theirs.decode(harmless).replace("Z" * len(text), text)


def test_a_plain_prompt_may_spell_control_tokens_but_its_question_may_not(pair):
    ours, theirs = pair(CHAT)
    ids = ours.prompt_ids(Problem("<|over|>", ""), Prompt("<|from|>{question}<|over|>", chat=False))
    assert theirs.convert_ids_to_tokens(ids.tolist()) == ["<|from|>", *"<|over|>", "<|over|>"]
