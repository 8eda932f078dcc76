"""A row's reference: the answer alone, its aliases, and what stands in for one that is missing."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from cooper_jax.data import cells, chats
from cooper_jax.data.table import NoAnswerError, RowError
from cooper_jax.text.chat import text_of

_SPREADSHEET_ERRORS = frozenset(("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"))
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_BARE_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]*[1-9])?")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
# Not "NA", "none" or "unknown", each of which answers some questions.
PLACEHOLDER = re.compile(
    r"(?i)[<\[(]?(?:proof|prove|not[ _-]?(?:found|available|provided|given)|no[ _-]?answer"
    r"|see (?:the )?(?:solution|proof)|missing|omitted|placeholder|n/a|nan|null|tb[ad]|todo|略|证明)[>\])]?\.?"
    r"|<na>|\?+|[-\u2013\u2014]+|\.\.\.|\u2026"
)
_ALIAS_KEYS = ("value", "text", "target", "aliases")  # Of TriviaQA's, SQuAD's and Search-R1's answers.
_BOXES_READ = 20
_BETWEEN_ANSWERS = re.compile(r"[\s$\\()\[\]]*[,;](?:[\s$\\()\[\]]|q?quad)*(?:[\w{}]{1,8} ?= ?\$?)?|.*\b(?:and|or)\b.*")
_NEW_THOUGHT = re.compile(r"(?i)[.!?](?:\s|$)|\b(?:so|thus|hence|therefore|then|finally|answer|equivalently)\b")
_NUMBER = re.compile(
    r"(?:[a-z]\w? ?= ?)?(-?)(?:(\d{1,30}(?:\.\d{1,30}|/[1-9]\d{0,30})?)|\\d?frac\{(\d{1,30})\}\{([1-9]\d{0,30})\})"
)


def typed_answer(value: Any) -> str:
    """A reference as typed, except that 51.0 is 51: in a CSV file, that is how a float arrives."""
    answer = cells.trimmed(value)
    if answer in _SPREADSHEET_ERRORS:
        raise RowError(f"holds the spreadsheet error {answer}. Mend the formula, or remove the row.")
    return answer[:-2] if answer.endswith(".0") and _WHOLE_FLOAT.fullmatch(answer) else answer


def untrimmed_answer(value: Any) -> str:
    answer = typed_answer(value)
    return cells.text_of(value) if answer == cells.trimmed(value) else answer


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
    if isinstance(value, str) and len(value) < 100 and _BARE_NUMBER.fullmatch(value):  # Most are, and need no work.
        return value
    text = cells.trimmed(value)
    marked = _marked_answer(text)
    return typed_answer(cells.without_typesetting(text if marked is None else marked.strip()))


def references_of(value: Any, answer_of: Callable[[Any], str] = short_answer) -> tuple[str, ...]:
    """The distinct references in a cell, which may hold one, a list of them, or such a list's text."""
    if isinstance(value, str):
        if not value.lstrip().startswith("[") or (listed := cells.quoted_list(value)) is None:
            return (answer,) if (answer := answer_of(value)) else ()
        value = listed
    if isinstance(value, dict) and any(key in value for key in _ALIAS_KEYS):
        return tuple(dict.fromkeys(each for key in _ALIAS_KEYS for each in references_of(value.get(key))))
    if not isinstance(value, list):
        return (answer,) if (answer := answer_of(value)) else ()
    entries = (entry["text"] if isinstance(entry, dict) and "text" in entry else entry for entry in value)
    return tuple(dict.fromkeys(filter(None, map(short_answer, entries))))


def are_aliases(references: Sequence[str]) -> bool | None:
    """True for names, and for one number in several forms. False for different numbers. Otherwise None."""
    numbers = list(map(_number, references))
    if None not in numbers:
        return len(set(numbers)) == 1
    return any(re.search(r"(?<![\\\w])[^\W\d_]{3}", reference) for reference in references) or None


def _number(text: str) -> Fraction | None:
    found = _NUMBER.fullmatch(text.strip("$ "))
    return Fraction(found[1] + (found[2] or f"{found[3]}/{found[4]}")) if found else None


def answer_in_solution(value: Any) -> tuple[str, ...]:
    """The reference of a file that has only solutions, as MATH does: its closing boxes, or else its marked answer."""
    text = short_answer(value)
    if boxes := _closing_boxes(text):
        return (
            (boxes[-1],) if len(set(map(_number, boxes)) - {None}) == 1 and are_aliases(boxes) else (", ".join(boxes),)
        )
    if "\\boxed" not in text and "\n" not in text and len(text.split()) <= 12:
        return references_of(text)
    raise NoAnswerError("holds a worked solution with no final answer in \\boxed{} or after ####.")


def answer_in_reply(value: Any) -> tuple[str, ...]:
    """The reference of a conversation: the answer that its closing turn marks."""
    if not ends_with_answer(value):
        raise NoAnswerError("does not end with a reply that has its final answer in \\boxed{} or after ####.")
    return answer_in_solution(closing_reply(value))


def ends_with_answer(conversation: Any) -> bool:
    reply = closing_reply(conversation)
    return "\\boxed" in reply or _marked_answer(reply) is not None


def closing_reply(value: Any) -> str:
    messages = chats.messages_of(value)
    return cells.prose(text_of(messages[-1])) if messages and messages[-1]["role"] == "assistant" else ""


def _closing_boxes(text: str) -> list[str]:
    """The last box, and those that are listed with it, as in "the roots are [4] and [5]"."""
    boxes: list[str] = []
    while len(boxes) < _BOXES_READ:
        text, box, rest = text.rpartition("\\boxed")
        content, after = _box_content(rest.lstrip()) if box else ("", "")
        gap = " ".join(after.split())
        if not content or (
            boxes and (len(gap) > 60 or not _BETWEEN_ANSWERS.fullmatch(gap) or _NEW_THOUGHT.search(gap))
        ):
            break
        boxes.insert(0, content)
    return boxes[-1:] if len(set(boxes)) == 1 else boxes


def _box_content(rest: str) -> tuple[str, str]:
    """What is in the box that `rest` opens, and what follows it."""
    if not rest.startswith("{"):
        unbraced = re.match(r"[^$\n]+(?=\$)", rest)
        return (typed_answer(unbraced[0]), rest[unbraced.end() :]) if unbraced else ("", "")
    depth = 0
    for token in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return typed_answer(rest[1 : token.start()]), rest[token.end() :]
    return "", ""


def solution_of(value: Any) -> str:
    """A worked solution without GSM8K's calculator notes. Of several solutions, the first."""
    text = cells.trimmed(value[:1] if isinstance(value, list) else value)
    return _CALCULATOR_NOTE.sub("", text).strip() if "<<" in text and _marked_answer(text) is not None else text


def is_worked(value: Any) -> bool:
    """Whether a reference comes with the working that leads to it."""
    if not (isinstance(value, str) and ("####" in value or "A:" in value)):
        return False
    return not value.lstrip().startswith("####") and bool(_marked_answer(value.strip()))
