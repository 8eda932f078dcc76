"""The task of a row, put together from its question and the columns beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cooper_jax.data import cells, chats
from cooper_jax.data.columns import bare
from cooper_jax.data.options import Options
from cooper_jax.data.table import RowError, excerpt
from cooper_jax.records import Message
from cooper_jax.text.chat import text_of

_IMAGE_FILE = re.compile(r"(?i)\.(?:png|jpe?g|gif|webp|bmp|tiff?|svg)\b|^data:image/")
_RECORDING_FILE = re.compile(r"(?i)\.(?:mp[34]|wav|flac|ogg|webm|avi)\b")
_SHOWS_A_TEST = re.compile(r"\bassert\b.*\w ?\(")
_NEVER_BY_CHANCE = 40  # Characters of a text that, found inside another, must be a quotation of it.


@dataclass(slots=True)  # Not frozen, which would slow the making of one for every row.
class Task:
    """The question, which verifiers see, and any chat, which the policy sees. What is added goes into both."""

    question: str
    messages: tuple[Message, ...] | None

    def with_texts(self, before: Sequence[str], after: Sequence[str]) -> "Task":
        """A passage is followed by a space only, since it may end in the middle of the question's sentence."""

        def missing(text: str) -> tuple[str, str]:
            opening = "\n\n".join(each for each in before if not (text.startswith(each) or _quotes(text, each)))
            return opening and f"{opening} ", "".join(f"\n\n{each}" for each in after if not _quotes(text, each))

        return self._wrapped(missing(self.question), missing(self._chat_text()))

    def with_options(self, options: Options) -> "Task":
        def missing(text: str) -> tuple[str, str]:
            return "", "" if options.are_listed_in(text) else "\n" + "\n".join(options.lines)

        return self._wrapped(missing(self.question), missing(self._chat_text()))

    def with_history(self, history: tuple[Message, ...]) -> "Task":
        messages = self._chat()
        if not history or chats.earlier_turns(messages) == [t for t in history if t["role"] not in chats.SYSTEM_ROLES]:
            return self
        start = int(messages[0]["role"] in chats.SYSTEM_ROLES)
        return replace(self, messages=(*messages[:start], *history, *messages[start:]))

    def with_system(self, system: str) -> "Task":
        messages = self._chat()
        if not system or system in self._chat_text():
            return self
        if messages[0]["role"] in chats.SYSTEM_ROLES:
            raise RowError(f"the chat has a system message, and a column has another: {excerpt(system)}. Remove one.")
        return replace(self, messages=({"role": "system", "content": system}, *messages))

    def _chat(self) -> tuple[Message, ...]:
        return self.messages or ({"role": "user", "content": self.question},)

    def _chat_text(self) -> str:
        return "\n".join(map(text_of, self.messages or ()))

    def _wrapped(self, question: tuple[str, str], chat: tuple[str, str]) -> "Task":
        messages = self.messages
        if messages and any(chat) and (index := chats.last_user_turn(messages)) >= 0:
            turn = {**messages[index], "content": text_of(messages[index]).join(chat)}
            messages = (*messages[:index], turn, *messages[index + 1 :])
        return Task(self.question.join(question), messages)


def _quotes(text: str, part: str) -> bool:
    if part not in text:
        return False
    lines = f"\n{text}\n"
    return len(part) >= _NEVER_BY_CHANCE or f"\n{part}\n" in lines or (" " in part and f"\n{part} " in lines)


def restates(text: str, question: str) -> bool:
    """Whether a column holds the question again, as a copy or inside some model's prompt."""
    return question in text or (bare(question) or question) in bare(text)


def is_text(value: Any) -> bool:
    """As opposed to a list, or a list's text."""
    return isinstance(value, str) and not (cells.is_nothing(value) or value.lstrip().startswith("["))


def passage_of(value: Any) -> str:
    """One text, or several as paragraphs."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n\n".join(filter(None, map(cells.prose, value)))
    return cells.prose(value)


def example_test(value: Any, question: str) -> str:
    """The first of MBPP's asserts, which alone say what to call the function. The others stay hidden."""
    tests = cells.parsed(value) if isinstance(value, str) and value.lstrip().startswith("[") else value
    first = tests[0] if isinstance(tests, list) and tests else tests
    if not (isinstance(first, str) and first.lstrip().startswith("assert")) or _SHOWS_A_TEST.search(question):
        return ""
    return f"Your code should pass this test:\n{first.strip()}"


def check_no_recording(value: Any) -> None:
    if not (cells.is_nothing(value) or isinstance(value, int)):
        raise RowError(f"holds a recording. {chats.NO_RECORDINGS}")


def holds_image(value: Any) -> bool:
    """For a column, such as `figure`, that may as well hold a caption."""
    if isinstance(value, list | dict):
        return any(list(map(holds_image, value.values() if isinstance(value, dict) else value)))
    if isinstance(value, str) and _RECORDING_FILE.search(value):
        check_no_recording(value)
    return isinstance(value, bytes) or (isinstance(value, str) and bool(_IMAGE_FILE.search(value)))
