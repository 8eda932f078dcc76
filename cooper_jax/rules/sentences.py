"""Reads the value that a sentence of plain prose states. Every function looks at a bounded stretch of text."""

import re
from itertools import pairwise
from typing import NamedTuple

from cooper_jax.rules.results import Answer
from cooper_jax.rules.vocabulary import FUNCTION_WORDS, NUMBER_WORDS, SCALES, UNIT_SPELLINGS

Span = tuple[int, int]
WINDOW = 1200

# "$3 and $4" is money. Maths has no two plain words in a row, and no digit after its closing sign.
_DELIMITED = (
    r"\\\[.{1,600}?\\\]|\\\(.{1,600}?\\\)|\$\$.{1,600}?\$\$|\\begin\{\w{1,12}\}.{1,600}?\\end\{\w{1,12}\}"
    r"|(?<!\\)\$(?:\\text\{[^{}]{0,60}\}|\\.|(?!\b[a-z]{2,20} [a-z]{2,20}\b)[^$\n\\]){1,300}+\$(?!\d)"
)
_BREAK = re.compile(
    rf"(?:{_DELIMITED})(?P<display>(?<=[]$])(?= [A-Z][a-z]))?|[ap]\.m\.|(?P<end>[.!?。][*\"]{{0,2}}(?=\s)|\n)", re.S
)
_FUNCTIONS = "sqrt|pi|sin|cos|tan|ln|log|exp"
_PIECE = re.compile(
    rf"{_DELIMITED}|\\text\w{{0,2}}\{{[^{{}}]{{0,80}}\}}|\\[A-Za-z]+|(?:{_FUNCTIONS}|[ap]\.m|[AP]M|[ap]m)(?![A-Za-z])"
    r"|(?<=\d)(?!st|nd|rd|th)[a-z]{1,2}(?![A-Za-z])"
    r"|(?P<prose></?[a-z|_]{1,20}>|\d+-[a-z]{2,}|[^\W\d_π]{2,}(?:['’-][a-z]+)*\d*|\b[aAI](?= [a-z]{2})"
    r"|[:;](?=\s|$)|(?<!\d)\*\*|\*\*(?![\d(])|[`\"—]|(?<![a-z])\((?=[A-Za-z]{2})|(?<=\d) \((?=\d+ [a-z]{2})|^[-*>#]+ |^\d\. )",
    re.S,
)
_WRAPPERS = (("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]"), ("**", "**"), ("*", "*"), ("`", "`"), ('"', '"'))
_IS_VALUE = re.compile(r"[\d\\$π∞½¼¾⅓⅔]|\bpi\b|[a-z] ?[-+=^] ?[a-z]\b|^\(?[A-H]\)?$")
_SUFFIX = re.compile(r"[ -](?:(?:square|cubic|sq\.?) )?([A-Za-z]+)(?: (?:per|an) (?:hour|second))?")
_JOINT = re.compile(r"\W{0,4}(?:and|or|to|and an?|point|over|out of|divided by|remainder|plus|minus|times)\W{0,4}")
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(NUMBER_WORDS)})(?:[- ](?:{'|'.join(NUMBER_WORDS)}))?\b(?! of\b)", re.I)
_REASON = re.compile(
    r"\b(?:because|since|when|if|where|given|assuming|as there|not|instead of|rather than|which is)\b|\s\("
)
_TURN = re.compile(r"\b(?:but|so|therefore|thus|hence|leaving|giving|making|which (?:gives|makes|leaves|means))\b")
_SETTING = re.compile(
    r"\b(?:in|for|after|over|per|from|on|at|with|to|by|during|within|among|across|into|all|the|those|these|each|every"
    r"|first|last|next|remaining|(?<!total )(?<!\w{4}t )of)(?: an?)?[ $\\(]{1,4}\Z",
    re.I,
)
_COPULA = re.compile(r"(?:\b(?:is|are|was|were|be|equals)|[:=])[\s$\\(*\[]{0,6}\Z")
_LONE_LETTER = re.compile(r"(?:\$|\\\() ?\\?[A-Za-z]+ ?(?:\$|\\\))")
_CALCULATOR = re.compile(r"<<[^<>]{0,80}>>")  # GSM8K's annotations.
_LABEL = re.compile(r"\b(?:step|case|part|problem|question|example|figure|equation|number|page)\s#?\Z", re.I)
_ASKED = re.compile(r"how many (?:more |fewer |total )?([a-z]+)", re.I)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_COURTESY = re.compile(r"\W*(?:I hope|hope|let me know|please|thank|feel free|done|q\.?e\.?d|that's it)|\W*$", re.I)
_CHECK = re.compile(r"\W*(?:let me |let's |to )?(?:double[- ])?(?:check|verify|verification)\b", re.I)
_PREDICATE = re.compile(r"\b(?:is|are|was|be)(?: an?| the| on)? ([^\W\d_][\w' -]{0,40})\W*$")


class _Value(NamedTuple):
    start: int
    end: int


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


def is_bare(text: str) -> bool:
    """Whether it is maths alone, with no prose."""
    return not any(piece["prose"] for piece in _PIECE.finditer(text))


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
    sentence = sentence.rstrip(' \t\r\n*"')
    if sentence.endswith(("...", "…")) or sentence.count(r"\(") + sentence.count(r"\[") > len(
        re.findall(r"\\[])]", sentence)
    ):
        return False
    if sentence.endswith((".", "!", "。")):
        return True
    words = re.split(r"[\d$)\]}]", sentence)[-1].lower().split()
    is_short = len(words) <= 2 and (len(sentence) == 1 or not FUNCTION_WORDS.intersection(words))
    return is_short and not sentence.endswith(tuple(",:;=+-/^(\\?×"))


def stated_answer(text: str, start: int, end: int, question: str) -> Answer | None:
    """The value that one sentence states."""
    sentence = _CALCULATOR.sub(lambda note: " " * len(note[0]), text[start:end])
    values = _find_values(sentence)
    if not values:
        return _stated_words(text, start, end)
    chosen = _choose(sentence, values, question)
    if chosen is None:
        return None
    left, right = _result_of(sentence, chosen)
    if left == right:
        return None
    rivals = tuple(sentence[slice(*_result_of(sentence, value))] for value in values if value != chosen)
    return Answer(text[start + left : start + right], (start + left, start + right), rivals)


def _find_values(sentence: str) -> list[_Value]:
    """The stretches of maths between the words, each with its unit. "2 or 3" and "2 and 3" are one stretch."""
    edges = [0, *(edge for piece in _PIECE.finditer(sentence) if piece["prose"] for edge in piece.span()), None]
    spans = [_tidy(sentence, left or 0, right) for left, right in zip(edges[::2], edges[1::2], strict=True)]
    spans = [(left, right) for left, right in spans if _IS_VALUE.search(sentence[left:right])]
    spans = [span for span in spans if not _LABEL.search(sentence[max(0, span[0] - 12) : span[0]])]
    values: list[_Value] = []
    for left, right in spans or [word.span() for word in _NUMBER_WORD.finditer(sentence)]:
        while (suffix := _SUFFIX.match(sentence, right)) and _is_part_of_value(suffix[1].lower()):
            right = suffix.end()
        if half := re.compile(r" and an? (?:half|third|quarter)").match(sentence, right):
            right = half.end()
        if values and (left <= values[-1].end or _JOINT.fullmatch(sentence, values[-1].end, left)):
            left = values.pop().start
        values.append(_Value(left, right))
    return values


def _is_part_of_value(word: str) -> bool:
    return word != "in" and (word in UNIT_SPELLINGS or word in SCALES or word in ("half", "halves", "thirds", "fifths"))


def _tidy(sentence: str, start: int, end: int | None) -> Span:
    piece = sentence[start:end]
    start += len(piece) - len(piece.lstrip(" \t\r\n,.)"))
    piece = piece.lstrip(" \t\r\n,.)")
    if sentence[start - 1 : start] == "." and piece[:1].isdigit():  # ".5"
        start, piece = start - 1, "." + piece
    piece = piece.rstrip(" \t\r\n,.?(。")
    if piece.endswith("!") and not sentence[start + len(piece) :].strip():  # An exclamation, unless more follows.
        piece = piece[:-1]
    if piece.endswith(")") and "(" not in piece and "[" not in piece:
        piece = piece[:-1]
    return start, start + len(piece)


def _choose(sentence: str, values: list[_Value], question: str) -> _Value | None:
    """Narrow several values down to the one that answers the question. The reference plays no part in this."""
    if turn := max((found.end() for found in _TURN.finditer(sentence, 0, values[-1].start)), default=0):
        values = [value for value in values if value.start >= turn]
    values = [value for value in values if not _LONE_LETTER.fullmatch(sentence, *value)] or values
    if _is_predicate(sentence, values):
        return values[-1]
    if reason := _REASON.search(sentence, values[0].end):
        values = [value for value in values if value.start < reason.start()]
    if len(values) == 1:
        return values[0]
    if re.search(r"\b(?:or|either|maybe|perhaps)\b", sentence[values[0].end : values[-1].start]):
        return None
    if results := [value for value in values if "=" in sentence[value.start : value.end]]:
        return results[-1] if results[-1] == values[-1] or _only_setting(sentence, values, results[-1]) else None

    def before(value: _Value) -> str:
        return sentence[max(0, value.start - 30) : value.start]

    asked, given = _ASKED.findall(question), numbers_in(question)
    noun = re.compile(rf"\S* (?:\w+ )?{re.escape(asked[-1].rstrip('s'))}", re.I) if asked else None
    for keep in (
        lambda value: sentence.endswith("**", 0, value.start) and sentence.count("**", 0, value.start) % 2,
        lambda value: not given or not numbers_in(sentence[value.start : value.end]) <= given,
        lambda value: noun and noun.match(sentence, value.start),
        lambda value: not _SETTING.search(before(value)),
        lambda value: _COPULA.search(before(value)) and _only_setting(sentence, values, value),
    ):
        values = [value for value in values if keep(value)] or values
    return values[0] if len(values) == 1 else None


def _is_predicate(sentence: str, values: list[_Value]) -> bool:
    """Whether the sentence describes something at length, and ends by saying what it is: "The sum of ... is 14"."""
    verbs = list(re.finditer(r"\b(?:is|are|equals|be)\b(?: approximately| about| exactly)?", sentence))
    if not verbs or not re.fullmatch(r"[\s:*]*", sentence[verbs[-1].end() : values[-1].start] or "x"):
        return False
    said_already = any(_COPULA.search(sentence[: value.start]) for value in values[:-1]) and not re.search(
        r"\b(?:when|that|if|which)\b.*\bis\b.*\bis\b", sentence
    )
    opening = re.match(r"\W*(?:\w+, |[Ss]o |Given [^,]*, )?[Tt]he ", sentence)
    return bool(opening and not said_already and not re.search(r"\bor\b", sentence[values[0].end :]))


def _only_setting(sentence: str, values: list[_Value], chosen: _Value) -> bool:
    """Whether every value after the chosen one merely sets the scene, as "in 6 rows" does."""
    return all(_SETTING.search(sentence[: value.start]) for value in values if value.start > chosen.start)


def _result_of(sentence: str, value: _Value) -> Span:
    """The result of a calculation such as "7 + 7 = 14". An equation in unknowns stays whole."""
    start, end = trim(sentence, *value)
    work, equals, result = sentence[start:end].rpartition("=")
    last_step = re.sub(r"\\text\w*\{[^{}]*\}|\\[A-Za-z]+|(?<=[\d ])x(?= ?\$?\d)|[A-Za-z]{2,}", "", work.split("=")[-1])
    if equals and not re.search(r"[A-Za-z]|, |[<>!]$", last_step) and not re.search(r"\b(?:or|and)\b", work):
        return trim(sentence, end - len(result), end)
    return start, end


def _stated_words(text: str, start: int, end: int) -> Answer | None:
    """An answer in words: "Yes, it does", "Tuesday", "The shape is an ellipse"."""
    start, end = trim(text, start, end)
    sentence = text[start:end]
    found = (
        re.match(r"(?:(?:so|thus|therefore),? )?(yes|no)(?:[,!](?!.*\b(?:yes|no|or|maybe)\b)|$)", sentence, re.I)
        or re.search(r"\*\*([^*]{1,60})\*\*$", sentence)
        or _PREDICATE.search(sentence)
        or re.fullmatch(r"([^\W_]+(?: \w+){0,2})!?", sentence)
    )
    return Answer(found[1], (start + found.start(1), start + found.end(1))) if found else None
