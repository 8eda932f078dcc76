"""Reads the value that a sentence of plain prose states."""

import re
from dataclasses import replace
from typing import NamedTuple

from cooper_jax.rules.notation import FUNCTIONS
from cooper_jax.rules.results import Answer
from cooper_jax.rules.sentences import DELIMITED, Span, numbers_in, trim
from cooper_jax.rules.vocabulary import (
    ALTERNATIVE,
    ARITHMETIC,
    FRACTION_WORDS,
    FUNCTION_WORDS,
    NUMBER_WORDS,
    SCALES,
    UNIT_SPELLINGS,
)

_PIECE = re.compile(
    rf"{DELIMITED}|\\text\w{{0,2}}\{{[^{{}}]{{0,80}}\}}|\\[A-Za-z]+|(?:{FUNCTIONS}|pi|[ap]\.m|[AP]M|[ap]m)(?![A-Za-z])"
    r"|(?<=\d)(?!st|nd|rd|th)[a-z]{1,2}(?![A-Za-z])"
    r"|(?P<prose></?[a-z|_]{1,20}>|\d+-[a-z]{2,}|[^\W\d_π]{2,}(?:['’-][a-z]+)*(?:[\d.]*\d)?"
    r"|\b[aAI](?= [a-z]{2})"
    r"|[:;](?=\s|$)|(?<!\d)\*\*|\*\*(?![\d(])|[`\"—]|__"
    r"|(?<![a-z])\((?=[A-Za-z]{2})|(?<=\d) \((?=\d+ [a-z]{2})|^[-*>#]+ |^\d\. )",
    re.S,
)
_IS_VALUE = re.compile(r"[\d\\$π∞½¼¾⅓⅔]|\bpi\b|[a-z] ?[-+=^] ?[a-z]\b|^\(?[A-H]\)?$")
_SUFFIX = re.compile(r"[ -](?:(?:square|cubic|sq\.?) )?([A-Za-z]+)(?: (?:per|an) (?:hour|second))?")
_JOINT = re.compile(
    r"(?<=\d) in |\W{0,4}(?:and|or|to|and an?|point|over|out of|divided by|plus|minus|times"
    r"|(?:with a )?remainder(?: of)?|to the(?: power(?: of)?)?|(?:st|nd|rd|th) (?:root|power) of)\W{0,4}| "
)
_NUMBER_WORD = re.compile(
    rf"\b(?=[efnostz])(?:{'|'.join(NUMBER_WORDS)})(?:[- ](?:{'|'.join(NUMBER_WORDS)}))?\b(?! of\b|-[a-z])", re.I
)
_FRACTION = re.compile(r" and an? (?:half|third|quarter)")
_REASON = re.compile(
    r"\b(?:because|since|when|if|where|given|assuming|as there|not|instead of|rather than|which is)\b|\s\("
)
_TURN = re.compile(r"\b(?:but|so|therefore|thus|hence|leaving|giving|making|which (?:gives|makes|leaves|means))\b")
_SETTING = re.compile(
    r"\b(?:in|for|after|over|per|from|on|at|with|to|by|during|within|among|across|into|all|the|those|these|each|every"
    r"|first|last|next|remaining|(?<!total )(?<!\w{4}t )of)(?: an?)?[ $\\(]{1,4}\Z",
    re.I,
)
_BACKGROUND = re.compile(r"\b(?:the|these|those|their|his|her|both) \Z", re.I)  # "The 5 boys" were known before.
_PREMISE = re.compile(r"\W*(?:since|because|if|when|given|as|although|while)\b(?:[^,]|,(?! ))*", re.I)
_DESCRIPTION = re.compile(r"\W*(?:\w+, |So |Given [^,]*, )?the ", re.I)
_COPULA = re.compile(r"\b(?:is|are|was|were|be|equals)(?: approximately| about| exactly)?[\s:*]{0,6}\Z")
_LONE_LETTER = re.compile(r"(?:\$|\\\() ?\\?[A-Za-z]+ ?(?:\$|\\\))")
_CALCULATOR = re.compile(r"<<[^<>]{0,80}>>")  # GSM8K's annotations.
_LABEL = re.compile(r"\b(?:step|case|part|problem|question|example|figure|equation|page)\s#?\Z", re.I)
# A word that stands between two figures, as "against" does in "3 against 8", is no noun.
_NOUN = re.compile(
    rf"[$*]{{0,3}} (?!{ALTERNATIVE}|(?:seems|looks|works|fits|too|t?here)\b)([a-z]{{2,20}})\b(?![ $*]+\d)"
)
_ASKED = re.compile(r"how many (?:more |fewer |total )?([a-z]+)", re.I)
_PREDICATE = re.compile(r"\b(?:is|are|was|be)(?: an?| the| on)? ([^\W\d_][\w' -]{0,40})\W*$")
_NAME_PART = re.compile(r"of|the|and|in|on|an?|to|for|d[aeiu]l?|l[ae]|v[ao]n|&|\d+(?:st|nd|rd|th|s)?,?|[dl]['’]\w+")


class Stretch(NamedTuple):
    start: int
    end: int


def is_bare(text: str) -> bool:
    """Whether it is maths alone, with no prose."""
    return not any(piece["prose"] for piece in _PIECE.finditer(text))


def is_name(text: str) -> bool:
    """Whether it is a few capitalised words and no sentence: "Bay of Biscay", "4 July 1776"."""
    words = text.split()
    proper = [word for word in words if not _NAME_PART.fullmatch(word)]
    if len(words) > 8 or all(word == word.upper() for word in proper) or words[-1] in FUNCTION_WORDS:
        return False
    return all(word[0].isupper() and re.fullmatch(r"[\w.,'’-]+", word) for word in proper)


def stated_answer(text: str, start: int, end: int, question: str) -> Answer | None:
    """The value that one sentence states, or else the name that it consists of."""
    span = trim(text, start, end)
    answer, phrase = _stated_value(text, start, end, question), text[slice(*span)]
    if answer:
        return replace(answer, phrase=phrase) if len(phrase) <= 80 else answer
    return Answer(phrase, span) if is_name(phrase) else None


def _stated_value(text: str, start: int, end: int, question: str) -> Answer | None:
    sentence = _CALCULATOR.sub(lambda note: " " * len(note[0]), text[start:end])
    values = find_values(sentence)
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


def find_values(sentence: str) -> list[Stretch]:
    """The stretches of maths between the words, each with its unit. "2 or 3" and "2 and 3" are one stretch."""
    edges = [0, *(edge for piece in _PIECE.finditer(sentence) if piece["prose"] for edge in piece.span()), None]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    spans = [_tidy(sentence, left or 0, right) for left, right in gaps if sentence[left:right].strip()]
    spans = [(left, right) for left, right in spans if _IS_VALUE.search(sentence[left:right])]
    spans = [span for span in spans if not _LABEL.search(sentence[max(0, span[0] - 12) : span[0]])]
    # Beside other values, "one" is more often a pronoun or an article than a count.
    words = [word.span() for word in _NUMBER_WORD.finditer(sentence) if word[0].lower() != "one" or not spans]
    values: list[Stretch] = []
    for left, right in sorted(spans + words):
        while (suffix := _SUFFIX.match(sentence, right)) and _is_part_of_value(suffix[1].lower()):
            right = suffix.end()
        if half := _FRACTION.match(sentence, right):
            right = half.end()
        if values and (left <= values[-1].end or _JOINT.fullmatch(sentence, values[-1].end, left)):
            right, left = max(right, values[-1].end), values.pop().start
        values.append(Stretch(left, right))
    return values


def is_setting(lead_in: str) -> bool:
    """Whether the value that follows these words is a circumstance, as in "in 6 rows"."""
    return _SETTING.search(lead_in[-24:]) is not None


def noun_after(text: str, end: int) -> str:
    """What the value that ends here counts. Empty for a bare number."""
    found = _NOUN.match(text, end)
    return "" if found is None or found[1] in FUNCTION_WORDS else found[1].removesuffix("s")


def _is_part_of_value(word: str) -> bool:
    return word != "in" and (word in UNIT_SPELLINGS or word in SCALES or word in FRACTION_WORDS)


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


def _choose(sentence: str, values: list[Stretch], question: str) -> Stretch | None:
    """Narrow the values down to the one that answers the question. The reference plays no part in this."""
    values = _in_main_clause(sentence, values)
    if not values:
        return None
    if re.search(ALTERNATIVE, sentence[values[0].end : values[-1].start]):
        return None
    if len(values) == 1:
        before, after = sentence[: values[0].start], sentence[values[0].end :]
        is_background = _BACKGROUND.search(before) and re.match(r" [a-z]", after)
        return None if is_background or _is_quoted(sentence, values[0], question) else values[0]
    free = [value for value in values if not is_setting(sentence[: value.start])]
    if results := [value for value in free if "=" in sentence[slice(*value)]]:
        return results[-1] if results[-1] == free[-1] else None
    if _are_offers(sentence, free):
        return None

    def is_bold(value: Stretch) -> bool:
        return sentence.endswith("**", 0, value.start) and sentence.count("**", 0, value.start) % 2 == 1

    def is_new(value: Stretch) -> bool:
        return not given or not _amounts(sentence[slice(*value)]) <= given

    def follows_only_number_words(value: Stretch) -> bool:  # "Four rows of nine make 36."
        return value == values[-1] and all(_NUMBER_WORD.match(sentence, other.start) for other in values[:-1])

    def counts_what_was_asked(value: Stretch) -> bool:
        noun = re.escape(asked[-1].rstrip("s")) if asked else "(?!)"
        return re.match(rf"\S* (?:\w+ )?{noun}", sentence[value.start :], re.I) is not None

    asked, given = _ASKED.findall(question), _amounts(question)
    for keep in (is_bold, is_new, counts_what_was_asked, free.__contains__, follows_only_number_words):
        values = [value for value in values if keep(value)] or values
    chosen = values[0]
    return chosen if len(values) == 1 and (chosen in free or is_bold(chosen) or counts_what_was_asked(chosen)) else None


def _are_offers(sentence: str, values: list[Stretch]) -> bool:
    """Whether two figures count the same thing, or nothing, with no arithmetic to lead from one to the other."""
    kinds = [
        (re.sub(r"\\[()]|[^A-Za-z%]", "", sentence[slice(*value)]), noun_after(sentence, value.end))
        for value in values
        if not _NUMBER_WORD.match(sentence, value.start)
    ]
    return len(set(kinds)) < len(kinds) and not re.search(ARITHMETIC, sentence, re.I)


def _in_main_clause(sentence: str, values: list[Stretch]) -> list[Stretch]:
    """Drops values that belong to a premise, a reason, or what came before a "but" or a "so"."""
    start = max((turn.end() for turn in _TURN.finditer(sentence, 0, values[-1].start)), default=0)
    if premise := _PREMISE.match(sentence, start):
        start = premise.end()
    values = [value for value in values if value.start >= start]
    values = [value for value in values if not _LONE_LETTER.fullmatch(sentence, *value)] or values
    if len(values) < 2:
        return values
    if _is_predicate(sentence, values):
        return values[-1:]
    reason = _REASON.search(sentence, values[0].end)
    return [value for value in values if reason is None or value.start < reason.start()]


def _is_predicate(sentence: str, values: list[Stretch]) -> bool:
    """Whether the sentence describes something at length, and ends by saying what it is: "The sum of ... is 14"."""
    if not _DESCRIPTION.match(sentence) or not _COPULA.search(sentence[: values[-1].start]):
        return False
    # An earlier "is 9" has said it already, unless it is inside a clause of the description.
    said = [value for value in values[:-1] if _COPULA.search(sentence[: value.start])]
    return all(re.search(r"\b(?:when|that|if|which)\b", sentence[: value.start]) for value in said) and not re.search(
        r"\b(?:or|and the|while)\b", sentence[values[-2].end : values[-1].start]
    )


def _is_quoted(sentence: str, value: Stretch, question: str) -> bool:
    """Whether the value and the words on both sides of it are copied from the question."""
    before, after = sentence[: value.start].split()[-2:], re.findall(r"\w+", sentence[value.end :])[:1]
    return len(before + after) == 3 and " ".join([*before, sentence[slice(*value)], *after]).lower() in question.lower()


def _amounts(text: str) -> set[float]:
    words = (re.split("[- ]", found[0].lower()) for found in _NUMBER_WORD.finditer(text))
    return numbers_in(text) | {sum(NUMBER_WORDS.get(word, 0) for word in each) for each in words}


def _result_of(sentence: str, value: Stretch) -> Span:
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
        re.match(r"(?:(?:so|thus|therefore),? )?(yes|no)(?:[,!](?!.*\b(?:yes|no|or|maybe|but|if)\b)|$)", sentence, re.I)
        or re.search(r"\*\*([^*]{1,60})\*\*$", sentence)
        or _PREDICATE.search(sentence)
        or re.fullmatch(r"([^\W_]+(?: \w+){0,2})!?", sentence)
    )
    return Answer(found[1], (start + found.start(1), start + found.end(1))) if found else None
