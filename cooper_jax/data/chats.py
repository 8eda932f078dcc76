"""Chats, tools and template options, from the forms in which they are published to those of transformers."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from cooper_jax.data import cells, images
from cooper_jax.data.table import RowError, excerpt
from cooper_jax.records import IMAGE_MARK, Message
from cooper_jax.text.chat import text_of

SYSTEM_ROLES = ("system", "developer")
# Columns that go on past the prompt.
WHOLE_CONVERSATIONS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue")
NO_RECORDINGS = "No model here takes sound or video, and the text alone is another task. Remove such rows."
_ROLES = {
    **{role: role for role in (*SYSTEM_ROLES, "user", "assistant", "tool")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


def is_chat(value: Any) -> bool:
    if isinstance(value, str):  # A table that was saved as CSV.
        return _CHAT_AS_TEXT.match(value) is not None
    return isinstance(value, list) and any(isinstance(turn, dict) for turn in value)


def messages_of(value: Any) -> tuple[Message, ...] | None:
    """Chat messages, or None where the value is ordinary text."""
    if not is_chat(value):
        return None
    return tuple(map(_message, cells.parsed(value) if isinstance(value, str) else value))


def _message(turn: Any) -> Message:
    if isinstance(turn, dict) and turn.get("role") is None and isinstance(turn.get("from"), str) and "value" in turn:
        speaker = turn["from"].strip().casefold()  # ShareGPT's.
        if speaker not in _ROLES:  # A template would leave out a turn whose role it does not know.
            raise RowError(f"holds a turn from {excerpt(speaker)}, who is not human, gpt, system or tool.")
        turn = {"role": speaker, "content": turn["value"]}
    if not (
        isinstance(turn, dict) and isinstance(turn.get("role"), str) and ("content" in turn or "tool_calls" in turn)
    ):
        raise RowError(f"holds a chat message without a role and a content: {excerpt(turn)}.")
    role = _ROLES.get(turn["role"].casefold()) or sys.intern(turn["role"])  # A million rows share a role.
    message = {"role": role, "content": _content(turn.get("content"))}
    if len(turn) > 2 or "content" not in turn:
        message |= _without_nulls({key: item for key, item in turn.items() if key not in message})
        if not cells.is_nothing(message.get("images")):
            raise RowError("holds a chat message with images of its own. Put them in a column named images.")
        if isinstance(calls := message.get("tool_calls"), str):
            message["tool_calls"] = [] if cells.is_nothing(calls) else _without_nulls(cells.parsed(calls))
    return message


def _content(content: Any) -> Any:
    if not (isinstance(content, list) and any(isinstance(part, dict) for part in content)):
        return cells.text_of(content)
    mark = {"type": "text", "text": IMAGE_MARK}
    parts = _without_nulls([mark if images.is_image_part(part) else part for part in content])
    for part in parts:
        if not isinstance(part, dict):
            raise RowError(f"holds a part of a chat message that is not an object: {excerpt(part)}.")
        if re.search("video|audio|file", str(part.get("type", list(part)))):
            raise RowError(f"holds a recording or a file, {excerpt(part)}. {NO_RECORDINGS}")
        if "text" not in part:
            raise RowError(f"holds a part of a chat message that has no text: {excerpt(part)}.")
        part["text"] = cells.text_of(part["text"])
    return parts


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object the keys that any in its column has, as nulls, and so do files converted from it."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list | tuple) else cells.plain(value)


def last_user_turn(messages: Sequence[Message]) -> int:
    """Its index, or -1."""
    index = len(messages) - 1
    while index >= 0 and messages[index]["role"] != "user":
        index -= 1
    return index


def earlier_turns(messages: Sequence[Message]) -> list[Message]:
    """What was said before the user's last turn."""
    return [turn for turn in messages[: max(last_user_turn(messages), 0)] if turn["role"] not in SYSTEM_ROLES]


def without_reply(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Unlike a prompt, a whole conversation ends with the answer, which the policy must not see."""
    while messages and messages[-1]["role"] == "assistant":
        messages = messages[:-1]
    return messages


def question_of(value: Any) -> str:
    """A question, or the user's last turn of a chat."""
    messages = messages_of(value)
    return last_question(messages) if messages else plain_question(value)


def plain_question(value: Any) -> str:
    return cells.without_typesetting(cells.prose(value))


def last_question(messages: Sequence[Message]) -> str:
    return plain_question(text_of(messages[index])) if (index := last_user_turn(messages)) >= 0 else ""


def untrimmed_question(value: Any) -> str:
    return value if isinstance(value, str) and cells.text_of(value) and not is_chat(value) else question_of(value)


def history_of(value: Any) -> tuple[Message, ...]:
    """Earlier turns, given as messages or as pairs of a request and its reply."""
    if cells.is_nothing(value):
        return ()
    if messages := messages_of(value):
        if any(images.parts_in(value)):
            raise RowError("holds an image. Put a chat that has images in one column, named messages.")
        return messages
    pairs = cells.parsed(value) if isinstance(value, str) else value
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise RowError(f"holds {excerpt(value)}, which is neither chat messages nor pairs of a request and a reply.")
    roles = ("user", "assistant")
    return tuple(_message({"role": r, "content": text}) for pair in pairs for r, text in zip(roles, pair, strict=True))


def tools_of(value: Any) -> tuple[Mapping[str, Any], ...] | None:
    if cells.is_nothing(value):
        return None
    listed = cells.parsed(value) if isinstance(value, str) else value
    listed = listed if isinstance(listed, list) else [listed]
    tools = [cells.parsed(tool) if isinstance(tool, str) else tool for tool in listed]
    if not all(isinstance(tool, dict) for tool in tools):
        raise RowError(f"holds {excerpt(value)}, where a list of the tools' JSON schemas belongs.")
    return tuple(map(_without_nulls, tools)) or None


def template_options_of(value: Any) -> Mapping[str, Any] | None:
    if value is None or (not isinstance(value, dict) and cells.is_nothing(value)):
        return None
    options = cells.parsed(value) if isinstance(value, str) else value
    if not isinstance(options, dict):
        raise RowError(f'holds {excerpt(value)}, where an object such as {{"enable_thinking": false}} belongs.')
    return _without_nulls(options) or None
