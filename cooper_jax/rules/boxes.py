"""Finds boxes, and holds the one rule for several of them.

The last box is the answer. Boxes that are listed with it ("A and B", "A or B", or with no word between them that
draws a consequence or makes a correction) make one answer together, so a list of guesses never matches one value.
"""

import re
from typing import NamedTuple

from cooper_jax.rules.results import Answer
from cooper_jax.rules.vocabulary import ALTERNATIVE

_BOX = r"\\(?:boxed|fbox|framebox)(?![A-Za-z])"
_OPENING = re.compile(_BOX)
_TOKEN = re.compile(
    rf"(?P<box>{_BOX}\s{{0,9}}\{{)|{_BOX}(?: (?P<bare>-?[\w.]{{0,40}}\w)(?=[\s$.]|\Z))?|\\.|[{{}}]|\n\n"
)
_MAX_GAP = 80
_MAX_LISTED = 64
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n")
_MARKUP = re.compile(r"\\(?:text|mathrm|q?quad|left|right)|\\[][(),;! ]|[${}*]")
_ALTERNATIVE = re.compile(rf"{ALTERNATIVE}|\b(?:another|if)\b", re.I)
_CONSEQUENCE = re.compile(
    r"\b(?:so|then|thus|hence|therefore|giv\w+|get|leav\w+|which|means|answer"
    r"|but|no|not|wait|actually|sorry|instead|wrong|incorrect|correct\w*)\b"
    r"|=\s*$|\\(?:Rightarrow|implies|to|approx)\b",
    re.I,
)
_NEXT_NAME = re.compile(r"(?:^|[,;]|\band\b)\s*\\?[A-Za-z]\w{0,6}\s*=\s*$")


class Box(NamedTuple):
    start: int
    end: int
    inside: tuple[int, int] | None  # None if it never closes.


def find_boxes(text: str, start: int = 0) -> list[Box]:
    """The outermost boxes from `start` on, in one pass."""
    first = _OPENING.search(text, start)
    boxes: list[Box] = []
    depth = opened = inside = 0
    for token in _TOKEN.finditer(text, first.start()) if first else ():
        if not depth:
            if token["box"]:
                depth, opened, inside = 1, token.start(), token.end()
            elif _OPENING.match(token[0]):
                boxes.append(Box(*token.span(), token.span("bare") if token["bare"] else None))
        elif token["box"] or token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if not depth:
                boxes.append(Box(opened, token.end(), (inside, token.start())))
        elif token[0] == "\n\n":  # As in LaTeX, a box cannot run past its paragraph.
            depth = 0
            boxes.append(Box(opened, token.start(), None))
    if depth:
        boxes.append(Box(opened, len(text), None))
    return boxes


def boxed_answer(text: str, boxes: list[Box]) -> tuple[Answer, int] | None:
    """The answer that ends with the last box, and where its first box starts. None if that box is open or empty."""
    pieces: list[tuple[int, int]] = []
    links: set[str] = set()
    following = boxes[-1]
    for box in reversed(boxes[-_MAX_LISTED:]):
        lead_in = text[max(0, box.start - _MAX_GAP) : box.start]
        link = _link(lead_in, text[box.end : following.start]) if pieces else ", "
        if box.inside is None or link is None or not (content := text[slice(*box.inside)]).strip():
            break
        start = box.inside[0] + len(content) - len(content.lstrip())
        pieces.insert(0, (start, start + len(content.strip())))
        links.add(link)
        following = box
    if not pieces:
        return None
    contents = [text[start:end] for start, end in pieces]
    # A box that is merely repeated counts once, but "2 and 2" is two values.
    listed = (" or " if " or " in links else ", ").join(contents if " and " in links else dict.fromkeys(contents))
    return Answer(listed, (pieces[0][0], pieces[-1][1])), following.start


def _link(lead_in: str, gap: str) -> str | None:
    """How the text between two boxes joins them, or None if the later one stands alone."""
    if len(gap) > _MAX_GAP:
        return None
    gap = _MARKUP.sub(" ", gap)
    if _ALTERNATIVE.search(gap):
        return " or "
    if not re.search(r"[A-Za-z=]", gap) or _NEXT_NAME.search(gap):
        return ", "
    if not _SENTENCE_END.search(gap.strip()) and not _CONSEQUENCE.search(gap):
        return " and " if gap.strip(" ,") == "and" else ", "
    # Lines on one pattern, as "Option 1: A" and "Option 2: B", are a list too.
    words, earlier = (re.findall(r"[a-z]{2,}", each.lower()) for each in (gap, _MARKUP.sub(" ", lead_in)))
    return ", " if words and earlier[-len(words) :] == words else None
