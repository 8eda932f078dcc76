"""Finds the final answer that a completion commits to, in time linear in its length."""

import re
from collections import deque
from dataclasses import replace
from typing import Literal, NamedTuple

from cooper_jax.rules import sentences
from cooper_jax.rules.alternatives import has_alternative
from cooper_jax.rules.boxes import Box, boxed_answer, find_boxes
from cooper_jax.rules.commitment import is_hedged, is_inconclusive, is_overtaken, retraction_end
from cooper_jax.rules.results import Answer
from cooper_jax.rules.statements import is_bare, stated_answer
from cooper_jax.rules.vocabulary import SCALES, UNIT_SPELLINGS

_THOUGHT = re.compile(r"<(/?)(?:think|thinking|thought|reasoning|scratchpad)>", re.I)
_MARKER = re.compile(
    r"(?P<tag><answer>)|(?P<line>(?<!#)####(?!#)|^[ \t]{0,8}(?-i:A):)"
    r"|\b(?:answer|(?:correct|right) (?:option|choice))(?: to (?:the|this|your) (?:question|problem))?\*{0,2}"
    r"(?: (?:is|was|would be|will be|should be|must be)\b ?:?| ?[:=]|(?<!the answer)[ \t]{0,4}$)",
    re.I | re.M,
)
_CLOSING_TAG = re.compile(r"</answer>", re.I)
_LABEL_END = re.compile(r"(?<=:)\*\*(?=\s)| ?\}")  # Of "**Answer:**" or "\text{Answer: }".
_MAX_MARKERS = 8  # How many of the last ones are tried.
# "The answer is correct" and "#### Step 2" introduce no answer.
_REMARK = re.compile(
    r"\W*(?:(?:indeed|also|therefore|thus|now|clearly) )?(?:correct|right|wrong|incorrect|consistent|reasonable|valid"
    r"|verified|confirmed|unique|given|shown|boxed|above|as|in|expressed|rounded|based|obtained|found|because|not"
    r"|exact|final|step \d|case \d|part \w\b|\d\. [A-Z])\b",
    re.I,
)
# After a box: a unit or scale that belongs to it, or the same value in another form.
_CONTINUATION = re.compile(
    r"(?:[ \t$*~]|\\[]),; ]){0,8}(?:(?:\\(?:text|mathrm)\{ ?)?(?P<word>[a-z]{2,12}\b|\\?%)(?![ ^/]*(?:per|[\^/]))\}?"
    r"(?<!\bor)|,? ?or [ $\\(]{0,3}(?P<other>-?\d[\d./]{0,20}(?<!\.)(?:\\?%)?)(?=[.$]?\s*$))"
)
_MEASURES = {*SCALES, *UNIT_SPELLINGS, "%", r"\%"} - {"in"}
_PLAIN_NUMBER = re.compile(r"\\?\$?-?[\d,]+(?:\.\d+)?")
_COLUMN = re.compile(r"(?:^-?[\d.]{1,12}[ ,]*\n\s*){2}-?[\d.]+\s*\Z", re.M)  # A bare list of numbers.
_END_TOKENS = re.compile(r"(?:\s*(?:<\|\w+\|>|</s>|<eos>))+\s*$")


class _Found(NamedTuple):
    answer: Answer | None  # None: an answer was begun, but is empty, cut off or unreadable.
    start: int = 0  # With `end`, the extent of the answer and its box or marker.
    end: int = 0
    form: Literal["box", "marker", "sentence"] = "marker"


def extract_answer(completion: str, truncated: bool = False, *, question: str = "") -> Answer | None:
    """The final answer, or None if the completion is empty, cut off, hedged or retracted.

    `truncated` says that sampling hit its length limit, so only a closed, explicit answer counts. `question` helps to
    pick among several numbers in a closing sentence.
    """
    thoughts = deque(_THOUGHT.finditer(completion), 1)
    if thoughts and not thoughts[0][1]:
        return None
    offset = thoughts[0].end() if thoughts else 0
    text = completion[offset:]  # Cut off, so that a doubt inside the thought does not count against the answer.
    if ending := _END_TOKENS.search(text, max(0, len(text) - 64)):
        text = text[: ending.start()]

    found = _find(text, 0, truncated, question)
    if found.answer and (restart := retraction_end(text, found.answer.text, found.end)) is not None:
        found = _find(text, restart, truncated, question)
    answer, start, end, form = found
    if answer is None or is_hedged(text, start, end, boxed=form == "box"):
        return None
    if is_overtaken(text, answer.text, end):
        return None
    if has_alternative(text, answer.text, start, end, question, marked=form != "sentence"):
        return None
    return replace(answer, span=(offset + answer.span[0], offset + answer.span[1]))


def marked_answer(text: str) -> Answer | None:
    """The last answer that has a box or a marker, whatever the words around it say."""
    found = _find_explicit(text, 0, False, "")
    return found.answer if found else None


def _find(text: str, start: int, truncated: bool, question: str) -> _Found:
    if found := _find_explicit(text, start, truncated, question):
        return found
    span = None if truncated else sentences.closing_sentence(text, start)
    if span is None or not sentences.is_finished(text[slice(*span)]) or is_inconclusive(text[slice(*span)]):
        return _Found(None)
    if _COLUMN.search(text, max(start, span[0] - 48)):
        return _Found(None)
    answer = stated_answer(text, *span, question)
    return _Found(answer, *answer.span, "sentence") if answer else _Found(None)


def _find_explicit(text: str, start: int, truncated: bool, question: str) -> _Found | None:
    """The last box or marker decides. If it is broken, no earlier one takes its place."""
    boxes = find_boxes(text, start)
    markers = deque(_MARKER.finditer(text, boxes[-1].end if boxes else start), _MAX_MARKERS)
    for marker in reversed(markers):
        if marker["tag"]:
            return _read_tag(text, marker, question)
        if found := _read_marked(text, marker, truncated, question):
            return found
    return _read_boxes(text, start, boxes) if boxes else None


def _read_boxes(text: str, start: int, boxes: list[Box]) -> _Found:
    if (boxed := boxed_answer(text, boxes)) is None:
        return _Found(None)
    (answer, first), end = boxed, boxes[-1].end
    more = _CONTINUATION.match(text, end)
    if more and more["other"]:
        answer, end = Answer(f"{answer.text} or {more['other']}", answer.span), more.end()
    elif more and _PLAIN_NUMBER.fullmatch(answer.text) and more["word"] in _MEASURES:
        answer, end = Answer(f"{answer.text} {more['word']}", answer.span), more.end()
    return _Found(answer, first, end, "box")


def _read_tag(text: str, marker: re.Match[str], question: str) -> _Found:
    closing = _CLOSING_TAG.search(text, marker.end(), marker.end() + sentences.WINDOW)
    # Tags side by side are a list of guesses.
    if closing is None or re.search(r"</answer>\W*(?:or|and)?\W*$", text[max(0, marker.start() - 24) : marker.start()]):
        return _Found(None)
    start, end = sentences.trim(text, marker.end(), closing.start())
    if len(parts := sentences.split_sentences(text, start, end)) > 1 and not is_bare(text[start:end]):
        start, end = parts[-1]
    answer = _read_content(text, start, end, question)
    return _Found(answer, answer.span[0], closing.end()) if answer else _Found(None)


def _read_marked(text: str, marker: re.Match[str], truncated: bool, question: str) -> _Found | None:
    """What follows "####", "A:" or "the answer is". None if that turns out not to introduce an answer."""
    after = marker.end()
    if label_end := _LABEL_END.match(text, after):
        after = label_end.end()
    limit = min(len(text), after + sentences.WINDOW)
    following = sentences.split_sentences(text, after, limit)
    if not following:
        return _Found(None)
    start, end = following[0]
    is_last = not text[end:].strip()
    if _REMARK.match(text, start, end) or (marker["line"] and not is_last and _is_heading(text, start, following)):
        return None
    if truncated and end == len(text) and not text.endswith("\n"):
        return _Found(None)
    if is_last and not sentences.is_finished(text[start:end]) and re.search(r"[\d=:]|\.\.\.", text[start:end]):
        return _Found(None)
    answer = _read_content(text, start, end, question)
    if answer is None or _follows_another(text, marker, answer):
        return _Found(None)
    return _Found(answer, *answer.span)


def _is_heading(text: str, start: int, following: list[sentences.Span]) -> bool:
    """In Markdown "####" opens a heading, and in a dialogue "A:" opens a whole worked reply."""
    line = text[start : following[-1][1]].strip().partition("\n")[0]
    return bool(re.match(r"\d\. \w|\W*[A-Za-z]{2,}\W+\w|\W*(?:solution|conclusion|check|verif|summary)", line, re.I))


def _follows_another(text: str, marker: re.Match[str], answer: Answer) -> bool:
    """Whether this is the last of a run of marked lines with different answers: a list of guesses."""
    label = re.escape(marker[0].strip())
    earlier = re.search(
        rf"{label}\s*(\S{{1,20}}?)[.,]?\s+(?:or,? )?(?:the )?(?:final )?$",
        text[max(0, marker.start() - 80) : marker.start()],
        re.I,
    )
    return earlier is not None and earlier[1].strip("$*") != answer.text and bool(re.search(r"\w", earlier[1]))


def _read_content(text: str, start: int, end: int, question: str) -> Answer | None:
    """The answer in a stretch that a marker has announced as one."""
    left, right = sentences.trim(text, start, end)
    content = text[left:right]
    if not re.search(r"[^\W_]|[<>∞∅]", content):
        return None
    if _PLAIN_NUMBER.fullmatch(content) or re.match(r"\([A-H]\)|[A-H][).:] ", content):
        return Answer(content, (left, right))
    if short := re.match(r"([A-H]|(?i:yes|no|true|false))\**(?:,? (?:because|since|as)\b|, (?:it|th|there))", content):
        return Answer(short[1], (left, left + short.end(1)))
    if not re.search(r"[\d$\\]", content) and len(content.split()) <= 8 and not re.search(r"\b(?:is|are)\b", content):
        return Answer(content, (left, right))
    if is_bare(content) and "=" not in content and not content.endswith("!"):
        return Answer(content, (left, right))
    return stated_answer(text, start, end, question)
