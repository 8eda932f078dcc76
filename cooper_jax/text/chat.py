"""A model's chat template, rendered by transformers. The same chat gives the same text on any day."""

import datetime
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cooper_jax.errors import InputError, first_line, require
from cooper_jax.records import IMAGE_MARK, Message
from cooper_jax.text.thinking import is_thinking, open_thought, reply_of

TODAY = datetime.datetime(2024, 7, 26)  # What Llama 3's templates write where they cannot ask for the date.

_FIELDS = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcdDeFHIjmMpRSTuwxXyYzZ"]
_REPLACEMENTS = "".join(f"|replace('{field}', '{TODAY.strftime(field)}')" for field in _FIELDS)
# transformers passes a template only plain data, so its function is hidden by a macro of the same name.
_STOPPED_CLOCK = "{% macro strftime_now(format) %}{{ format" + _REPLACEMENTS + " }}{% endmacro %}\n"

IMAGE_PART = {"type": "image"}

_PLACE = "CONTENT7f3a"  # Stands for a message, to find what the template writes around it.
_PRINTED_PART = re.compile(r"""['"]type['"]: ['"]text['"]""")


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        """`tokenizer` is one of transformers that has a template, or several by name."""
        self._tokenizer, templates = tokenizer, tokenizer.chat_template
        self.source: str = "".join(templates.values()) if isinstance(templates, dict) else templates
        arguments = inspect.signature(tokenizer.apply_chat_template).parameters
        self._reserved = {*arguments, "messages", "conversations"} - {"tools", "documents"}

    def render(self, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
        """Up to where the model writes on: a new turn, or the end of a last assistant message.

        Some templates take content only as a string, and some only as a list of parts. Given the other, they fail,
        print the list or leave the text out. So a chat that does not come through is tried in each form.
        """
        if reserved := sorted(self._reserved & options.keys()):
            raise InputError(f"chat_template_kwargs cannot set {reserved[0]}: it is no option of the template.")
        require(
            not options.get("tools") or self.takes_tools,
            "A problem has tools, and the model's chat template would leave them out. Use a model whose template "
            "takes tools, or remove that column.",
        )
        require(
            not messages[-1].get("tool_calls"), "A chat ends in a tool call. Add the tool's result, or drop the call."
        )
        forms: list[Callable[[Message], Message]] = [dict, _as_string, _as_parts]
        for form in forms:
            try:
                text = self._apply(list(map(form, messages)), options)
            except InputError:
                continue
            if _came_through(messages, text):
                return text
        return self._apply(list(map(_as_string, messages)), options)  # It rewrites the text, or refuses the chat.

    def opening(self, messages: Sequence[Message], options: Mapping[str, Any], rendered: str) -> str:
        """What the prompt has already written of the model's turn: a message to continue, or an opened thought."""
        if is_prefilled(messages):
            return text_of(messages[-1])
        if not is_thinking(rendered):
            return ""
        last = {**messages[-1], "content": text_of(messages[-1]) + _PLACE}  # A message may only mention the tag.
        return open_thought(self.render([*messages[:-1], last], options).rpartition(_PLACE)[2])

    def after_turns(self) -> tuple[str, str]:
        """What the template writes after the assistant's message, and from the user's last up to the reply."""
        chat = [{"role": role, "content": f"{_PLACE}{n}"} for n, role in enumerate(("user", "assistant", "user"))]
        try:
            between, _, last = self.render(chat, {}).partition(f"{_PLACE}1")[2].partition(f"{_PLACE}2")
        except InputError:  # It may still take the chats that it was made for.
            return "", ""
        return between, last

    def after_reply(self, messages: Sequence[Message], options: Mapping[str, Any]) -> tuple[str, str]:
        """What follows the text of the model's turn when these messages answer it, and the next turn's `opening`."""
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": f"{_PLACE}0"}, *messages]
        rendered = self.render(chat, options)
        _, found, rest = rendered.partition(f"{_PLACE}0")
        require(found, "The model's chat template leaves out earlier turns, so it cannot hold an episode.")
        return rest, self.opening(chat, options, rendered)

    @property
    def takes_tools(self) -> bool:
        return "tools" in self.source

    def _apply(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        prefilled = is_prefilled(messages)
        try:
            template = self._tokenizer.get_chat_template(tools=options.get("tools"))
            return self._tokenizer.apply_chat_template(
                messages,
                chat_template=_STOPPED_CLOCK + template if "strftime_now" in template else template,
                add_generation_prompt=not prefilled,
                continue_final_message=prefilled,
                tokenize=False,
                **options,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(f"The model's chat template refused a prompt: {first_line(error)}") from error


def is_prefilled(messages: Sequence[Message]) -> bool:
    return messages[-1]["role"] == "assistant"


def text_of(message: Message) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else "".join(_texts(message))


def _texts(message: Message) -> list[str]:
    content = message.get("content")
    if not isinstance(content, list | tuple):
        return [] if content is None else [str(content)]
    content = [part for part in content if part != IMAGE_PART]
    for part in content:
        if not (isinstance(part, Mapping) and isinstance(part.get("text"), str)):
            raise InputError(f"A message has a part that is not text: {part!r:.80}")
    return [part["text"] for part in content]


def with_image_marks(messages: Sequence[Message], count: int, default: int) -> list[Message]:
    """With a mark for each image. If the text has none, they go before that of the message `default`."""
    marks = sum(text_of(message).count(IMAGE_MARK) for message in messages if message["role"] != "assistant")
    require(marks in (0, count), f"A prompt has {marks} places for an image, and its problem has {count} images.")
    marked = list(messages)
    if not marks:
        marked[default] = {**messages[default], "content": IMAGE_MARK * count + text_of(messages[default])}
    return marked


def with_image_parts(message: Message) -> Message:
    """In place of its marks. A model that spells one has only written text."""
    if message["role"] == "assistant" or IMAGE_MARK not in text_of(message):
        return message
    pieces = filter(None, re.split(f"({IMAGE_MARK})", text_of(message)))
    parts = [IMAGE_PART if piece == IMAGE_MARK else {"type": "text", "text": piece} for piece in pieces]
    return {**message, "content": parts}


def _shows_image(message: Message) -> bool:
    return isinstance(message.get("content"), list | tuple) and IMAGE_PART in message["content"]


def _as_string(message: Message) -> Message:
    return message if _shows_image(message) else {**message, "content": text_of(message)}


def _as_parts(message: Message) -> Message:
    parts = [{"type": "text", "text": text} for text in _texts(message)]
    return message if _shows_image(message) else {**message, "content": parts}


def _came_through(messages: Sequence[Message], rendered: str) -> bool:
    """Thoughts do not count, since templates drop those of earlier turns."""
    texts = [reply_of(text) if each["role"] == "assistant" else text for each in messages for text in _texts(each)]
    return all(text.strip() in rendered for text in texts) and not _PRINTED_PART.search(rendered)
