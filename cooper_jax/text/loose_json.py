"""A JSON object in a model's reply, with the usual slips mended."""

import json
import re
from collections.abc import Collection
from typing import Any

_TOKEN = re.compile(r"""//[^\n]*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+|\S""", re.DOTALL)
_PYTHON = {"True": "true", "False": "false", "None": "null"}
_CLOSING = {"{": "}", "[": "]"}
_MOST_FALSE_STARTS = 20  # Each may be read to the end of the text.


def last_object(text: str, keys: Collection[str] = ()) -> dict[str, Any] | None:
    """The last outermost one that can be read, whatever text or fence is around it. It must have one of any `keys`.

    It may have comments, Python's quotes and constants, bare keys, trailing commas, and brackets left open at the end.
    """
    found, position, false_starts = None, 0, 0
    while (start := text.find("{", position)) >= 0:
        mended, position = _mended(text, start)
        try:
            read = json.loads(mended, strict=False)
        except (ValueError, RecursionError):
            false_starts += 1  # A brace in prose may have swallowed the object that follows it.
            position = start + 1 if false_starts <= _MOST_FALSE_STARTS else position
            continue
        found = read if not keys or read.keys() & set(keys) else found
    return found


def _mended(text: str, start: int) -> tuple[str, int]:
    """The object that opens at `start`, and where it ends."""
    tokens, unclosed, end = list[str](), list[str](), start
    for match in _TOKEN.finditer(text, start):
        token, end = match[0], match.end()
        if token == "`":
            break
        if token.startswith("//"):
            continue
        if token in _CLOSING:
            unclosed.append(_CLOSING[token])
        elif token in _CLOSING.values():
            unclosed.pop()
            if tokens[-1] == ",":
                tokens.pop()
        elif token == ":" and tokens[-1].isidentifier():
            tokens[-1] = f'"{tokens[-1]}"'
        elif token[0] == "'" and len(token) > 1:
            token = json.dumps(token[1:-1].replace("\\'", "'"))
        tokens.append(_PYTHON.get(token, token))
        if not unclosed:
            break
    return " ".join(tokens).removesuffix(",") + "".join(reversed(unclosed)), end
