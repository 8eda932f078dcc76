"""One value of a row to one field of a record, the same whichever format it came in."""

import ast
import datetime
import json
import math
import re
import sys
from decimal import Decimal
from typing import Any

from cooper_jax.data.table import MAX_ROW_CHARACTERS, ROW_TOO_LONG, RowError, excerpt
from cooper_jax.records import Message

_LABELS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "correct"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "incorrect"), False),
    **dict.fromkeys(("", "na", "n/a", "nan", "null", "none"), None),
}
_SPREADSHEET_ERRORS = frozenset(("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"))
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
# In JSON written by hand, "\frac" with one backslash is valid, and means a form feed followed by "rac".
_SWALLOWED_BACKSLASH = re.compile(r"\f(?=rac)|\t(?=ext[a-z]{0,2}\{|frac|imes|heta)|\x08(?=oxed|egin|inom|eta)")
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")


def text_of(value: Any) -> str:
    """Text as it was typed, a number as it would be, and "" for a missing value."""
    if isinstance(value, str):
        if len(value) > MAX_ROW_CHARACTERS:
            raise RowError(ROW_TOO_LONG)
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:  # No tokenizer takes these.
                half = ascii(value[error.start])
                raise RowError(f"holds half a character, {half}. Was the text cut inside an emoji?") from None
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return _number_text(Decimal(str(value)))
    if isinstance(value, list) and len(value) <= 1:
        return text_of(value[0]) if value else ""
    if isinstance(value, bytes):
        return text_of(value.decode(errors="surrogateescape"))
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise RowError(
            f"holds a date or time, {value}. Spreadsheets turn 1/2 and 2:30 into these: "
            "format the column as text and type the value again."
        )
    kind = f"a list of {len(value)} values" if isinstance(value, list) else "an object"
    raise RowError(f"holds {kind}, {excerpt(value)}, where one text or number belongs.")


def _number_text(number: Decimal) -> str:
    if number.is_infinite():
        return "-\\infty" if number < 0 else "\\infty"
    if number.is_zero():
        return "0"
    if abs(number.adjusted()) > 400:  # Writing out 1e999999999 would fill the memory.
        return str(number)
    digits = format(number, "f")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def trimmed(value: Any) -> str:
    text = text_of(value)
    if "\f" in text or "\t" in text or "\b" in text:
        text = _SWALLOWED_BACKSLASH.sub(lambda match: json.dumps(match[0])[1:-1], text)
    return text.strip()


def typed_answer(value: Any) -> str:
    """A reference as typed, except that 51.0 is 51: in a CSV file, that is how a float arrives."""
    answer = trimmed(value)
    if answer in _SPREADSHEET_ERRORS:
        raise RowError(f"holds the spreadsheet error {answer}. Mend the formula, or remove the row.")
    return answer[:-2] if answer.endswith(".0") and _WHOLE_FLOAT.fullmatch(answer) else answer


def untrimmed_answer(value: Any) -> str:
    answer = typed_answer(value)
    return text_of(value) if answer == trimmed(value) else answer


def without_typesetting(text: str) -> str:
    """Drops the tail that text cut out of a LaTeX document keeps: `16\\\\ \\noindent` is 16."""
    if not text.endswith("\\noindent"):
        return text
    end = len(text)
    while tail := next(
        (t for t in ("\\noindent", "\\end{problem}", "\\\\", *" \t\r\n") if text.endswith(t, 0, end)), ""
    ):
        end -= len(tail)
    return text[:end].rstrip()


def _marked_answer(text: str) -> str | None:
    """The answer on a worked solution's last line, after GSM8K's `####` or `A:`."""
    earlier, _, last_line = text.rpartition("\n")
    if "####" in last_line:
        return last_line.rpartition("####")[2]
    # Earlier lines must exist and not be a list of their own, as in "B: 3" then "A: 5".
    if earlier and last_line.startswith("A:") and not re.search(r"(?m)^[B-Z]:", earlier):
        return last_line[2:]
    return None


def short_answer(value: Any) -> str:
    """The reference alone, where the column holds a worked solution or left-over typesetting with it."""
    text = trimmed(value)
    marked = _marked_answer(text)
    return typed_answer(without_typesetting(text if marked is None else marked.strip()))


def answer_in_solution(value: Any) -> str:
    """The reference of a file that has only solutions, as MATH does: the last box, or else the marked answer."""
    text = short_answer(value)
    _, box, rest = text.rpartition("\\boxed")
    if box and (rest := rest.lstrip()).startswith("{"):
        depth = 0
        for token in re.finditer(r"\\.|[{}]", rest):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                return typed_answer(rest[1 : token.start()])
    elif box and (unbraced := re.match(r"[^$\n]+(?=\$)", rest)):
        return typed_answer(unbraced[0])
    elif not box and "\n" not in text and len(text.split()) <= 12:
        return text
    raise RowError(
        "holds a worked solution with no final answer in \\boxed{} or after ####. Add an answer column, "
        "or pass --column reference_answer=NAME to use a column as it is."
    )


def solution_of(value: Any) -> str:
    """A worked solution without GSM8K's calculator notes. Of several solutions, the first."""
    text = trimmed(value[:1] if isinstance(value, list) else value)
    return _CALCULATOR_NOTE.sub("", text).strip() if "<<" in text and _marked_answer(text) is not None else text


def is_worked(value: Any) -> bool:
    """Whether a reference comes with the working that leads to it."""
    return isinstance(value, str) and not value.lstrip().startswith("####") and bool(_marked_answer(value.strip()))


def label_of(value: Any) -> bool | None:
    word = trimmed(value).casefold()
    if word not in _LABELS:
        raise RowError(f"holds {excerpt(word)}, which is not 1/0, true/false or yes/no.")
    return _LABELS[word]


def messages_of(value: Any) -> tuple[Message, ...] | None:
    """Chat messages, or None where the value is ordinary text."""
    if isinstance(value, str) and _CHAT_AS_TEXT.match(value):  # A table that was saved as CSV.
        try:
            value = json.loads(value) if '"' in value[:20].partition("'")[0] else ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise RowError("looks like chat messages, but is not valid JSON.") from None
    if not isinstance(value, list) or not any(isinstance(turn, dict) for turn in value):
        return None
    for turn in value:
        if not (isinstance(turn, dict) and isinstance(turn.get("role"), str) and "content" in turn):
            raise RowError(f"holds a chat message without a role and a content: {excerpt(turn)}.")
        _content_text(turn)
    return tuple(map(_message, value))


def _message(turn: dict[str, Any]) -> Message:
    message = {"role": sys.intern(turn["role"]), "content": plain(turn["content"])}  # A million rows share a role.
    if len(turn) > 2:  # Parquet gives every message the keys that any has, as nulls.
        message |= {key: plain(item) for key, item in turn.items() if item is not None}
    return message


def _content_text(turn: Message) -> str:
    content = turn["content"]
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "".join(text_of(part["text"]) for part in content)
    return text_of(content)


def question_of(value: Any) -> str:
    """A question, or the user's last turn of a chat."""
    if messages := messages_of(value):
        value = next((_content_text(turn) for turn in reversed(messages) if turn["role"] == "user"), "")
    return without_typesetting(trimmed(value))


def untrimmed_question(value: Any) -> str:
    return value if isinstance(value, str) and text_of(value) and not messages_of(value) else question_of(value)


def plain(value: Any) -> Any:
    """The nearest value that strict JSON can hold."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
