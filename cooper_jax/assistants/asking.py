"""Requests to an assistant that may think before it replies."""

import re
from collections.abc import Sequence

from cooper_jax.records import Assistant
from cooper_jax.text.thinking import THINKING_TOKENS, reply_of

# A server would read these as a chat template's control tokens: <|im_end|>, </s>, <start_of_turn>, [INST].
_CONTROL_TOKEN_START = re.compile(r"<(?=[|｜]|/?[A-Za-z_][\w:-]{0,40}>)|\[(?=/?[A-Z_]{4,40}\])")


def quoted(text: str) -> str:
    """With every line marked, no text can close its own quotation or pass for a part of the request."""
    return "\n".join(f"> {line}" for line in _CONTROL_TOKEN_START.sub(r"\g<0> ", text).splitlines() or [""])


def ask(
    assistant: Assistant, requests: Sequence[str], *, temperature: float, max_new_tokens: int, seed: int
) -> list[str | None]:
    """The replies, with their thinking. One that spent its tokens on that is asked again, with room to finish."""
    replies = list(assistant.reply(requests, temperature=temperature, max_new_tokens=max_new_tokens, seed=seed))
    # A server that reports thinking in a field of its own leaves the reply empty.
    if thinking := [row for row, reply in enumerate(replies) if reply is not None and not reply_of(reply).strip()]:
        again, room = [requests[row] for row in thinking], THINKING_TOKENS + max_new_tokens
        longer = assistant.reply(again, temperature=temperature, max_new_tokens=room, seed=seed)
        for row, reply in zip(thinking, longer, strict=True):
            replies[row] = reply
    return replies
