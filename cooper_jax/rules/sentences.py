"""Cuts text into sentences without cutting through its maths. Every function is given a bounded stretch."""

import re
from itertools import pairwise

from cooper_jax.rules.vocabulary import FUNCTION_WORDS

Span = tuple[int, int]
WINDOW = 1200

# "$3 and $4" is money. Maths has no two plain words in a row, and no digit after its closing sign.
DELIMITED = (
    r"\\\[.{1,600}?\\\]|\\\(.{1,600}?\\\)|\$\$.{1,600}?\$\$|\\begin\{\w{1,12}\}.{1,600}?\\end\{\w{1,12}\}"
    r"|(?<!\\)\$(?:\\text\{[^{}]{0,60}\}|\\.|(?!\b[a-z]{2,20} [a-z]{2,20}\b)[^$\n\\]){1,300}+\$(?!\d)"
)
_BREAK = re.compile(
    rf"(?:{DELIMITED})(?P<display>(?<=[]$])(?= [A-Z][a-z]))?|[ap]\.m\.|"
    r"(?P<end>(?<!\b(?:St|Mt|Dr|Mr))[.!?。][*\"]{0,2}(?=\s)|\n)",
    re.S,
)
_WRAPPERS = (
    ("$$", "$$"),
    ("$", "$"),
    (r"\(", r"\)"),
    (r"\[", r"\]"),
    ("**", "**"),
    ("__", "__"),
    ("*", "*"),
    ("```", "```"),
    ("`", "`"),
    ('"', '"'),
)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_COURTESY = re.compile(r"\W*(?:I hope|hope|let me know|please|thank|feel free|done|q\.?e\.?d|that's it)|\W*$", re.I)
_CHECK = re.compile(r"\W*(?:let me |let's |to )?(?:double[- ])?(?:check|verify|verification)\b", re.I)


def split_sentences(text: str, start: int, end: int) -> list[Span]:
    """The sentences and lines of `text[start:end]`. Delimited maths is never split."""
    cuts = [start, *(found.end() for found in _BREAK.finditer(text, start, end) if found.lastgroup), end]
    return [(left, right) for left, right in pairwise(cuts) if text[left:right].strip()]


def trim(text: str, start: int, end: int) -> Span:
    """The span without the space, punctuation, emphasis and maths delimiters around it."""
    for _ in range(6):
        piece = text[start:end]
        inner = piece.lstrip(" \t\r\n,;:").rstrip(" \t\r\n,;:.。")
        start += len(piece) - len(piece.lstrip(" \t\r\n,;:"))
        end = start + len(inner)
        if inner.endswith((r"\]", r"\)")) and inner.startswith((r"\[", r"\(")) and inner.count(inner[:2]) > 1:
            break
        for left, right in _WRAPPERS:
            middle = inner[len(left) : -len(right)]
            if inner.startswith(left) and inner.endswith(right) and middle and left not in middle.replace(r"\$", ""):
                start, end = start + len(left), end - len(right)
                break
        else:
            break
    return start, end


def numbers_in(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in _NUMBER.findall(text)}


def closing_sentence(text: str, start: int) -> Span | None:
    """The last sentence that is more than a courtesy or a check."""
    for left, right in reversed(split_sentences(text, max(start, len(text) - WINDOW), len(text))[-4:]):
        sentence = text[left:right]
        if not _CHECK.match(sentence) and (numbers_in(sentence) or not _COURTESY.match(sentence)):
            return left, right
    return None


def is_finished(sentence: str) -> bool:
    """Whether it has its full stop, or at least does not break off in the middle of a thought."""
    if re.search(r"(?:^|\s)\*\*[^*\s][^*]*\Z", sentence) and not sentence.rstrip().endswith("."):  # Bold, left open.
        return False
    sentence = sentence.rstrip(' \t\r\n*"')
    has_open_maths = sentence.count(r"\(") + sentence.count(r"\[") > len(re.findall(r"\\[])]", sentence))
    if has_open_maths or sentence.endswith(("...", "…")):
        return False
    if sentence.endswith((".", "!", "。")):
        return True
    words = re.split(r"[\d$)\]}]", sentence)[-1].lower().split()
    is_short = len(words) <= 2 and (len(sentence) == 1 or not FUNCTION_WORDS.intersection(words))
    return is_short and not sentence.endswith(tuple(",:;=+-/^(\\?×"))
