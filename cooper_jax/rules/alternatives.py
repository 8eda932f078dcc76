"""Notices a second candidate beside the answer.

A value near the answer is a candidate if it could take the answer's place: it stands free, and counts the same thing
or nothing. Working leads from one value to the next and a correction replaces one with the other. Two candidates with
neither between them are a choice left to the reader.
"""

import re
from typing import NamedTuple

from cooper_jax.rules.sentences import WINDOW, Span, numbers_in, split_sentences
from cooper_jax.rules.statements import find_values, is_setting, noun_after
from cooper_jax.rules.vocabulary import ALTERNATIVE, ARITHMETIC, FUNCTION_WORDS

_REACH = 320  # Characters on each side of the answer.
_WRAPPING = re.compile(r"\\(?:boxed|fbox|text\w*)|\\[][()]|[\s$*{}#]|^A:")
_SETTLES = re.compile(
    r"\b(?:so(?! (?:is|does|might|could|may)\b)|therefore|thus|hence|consequently|total|(?:al)?together"
    r"|wait|actually|sorry|oops|instead|wrong|incorrect|mistake|correct(?:ed|ion)|the correct|fails)\b",
    re.I,
)
_CARRIES_ON = re.compile(
    rf"{ARITHMETIC}|\b(?:then|next|finally|now|after|because|since|which|not?(?! sure)|giving|leav\w+|making)\b|n't\b"
    r"|(?:^|[.\n]\s*)(?-i:[A-Z])[a-z]+ing\b|[\d)] ?=|\\(?:Rightarrow|implies|to|approx)\b",
    re.I,
)
_TENTATIVE = re.compile(
    r"\b(?:maybe|perhaps|possibly|possible(?! \w{4})|probably|plausibl[ey]|likely|guess\w*|might|could|may be|seems?"
    r"|think|not sure|unsure|depend\w*)\b",
    re.I,
)
_EXPLAINS = re.compile(rf"{ARITHMETIC}|\b(?:(?<!if )not|note|since|because|writ\w+|express\w*)\b", re.I)
_DENIAL = re.compile(r"(?:not|n't)(?: be)?\W*\Z")
_CLAIM = re.compile(r"\banswer(?: is| would be|:)\W*\Z", re.I)
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")
_INTERJECTION = re.compile(r"\W*(?:[A-Za-z]{2,}\W*)?")
_COPULAS = ("is", "are", "was", "were", "be", "equals")


class _Mention(NamedTuple):
    start: int
    end: int
    sentence: Span


def has_alternative(text: str, answer: str, start: int, end: int, question: str, *, marked: bool) -> bool:
    """Whether the sentence of the answer at `text[start:end]`, or one next to it, offers another value as well."""
    earlier = _last_two_sentences(text, start + 1)
    later = split_sentences(text, end - 1, min(len(text), end + _REACH))[:2]
    if not earlier or not later or end - start > WINDOW:  # `find_values` needs a bounded stretch.
        return False
    own = _Mention(start, end, (earlier[-1][0], later[0][1]))
    around = [*earlier[:-1], own.sentence, *later[1:]]
    mentions = [
        _Mention(left + value.start, left + value.end, (left, right))
        for left, right in around
        for value in find_values(text[left:right])
    ]
    # What the answer's stretch of maths holds besides, as the "4 + 4 =" of "4 + 4 = 8", is no part of any link.
    first = min([start, *(each.start for each in mentions if each.end > start)])
    own = own._replace(start=first)
    before = [each for each in mentions if each.end <= first and _could_replace(text, each, own)]
    after = [each for each in mentions if each.start >= end and _could_replace(text, each, own)]
    if before and _differs(text, before[-1], answer):
        is_singled_out = marked or _is_tied_to(question, text, own)
        if _is_left_open(text, before[-1], own, answer, is_singled_out):
            return True
    return any(_differs(text, each, answer) and _is_offered_after(text, own, each) for each in after)


def _last_two_sentences(text: str, end: int) -> list[Span]:
    """A line that ends in a colon runs on into the last one, and an interjection is passed over."""
    spans = split_sentences(text, max(0, end - _REACH), end)
    if len(spans) > 1 and text[slice(*spans[-2])].rstrip().endswith(":"):
        spans[-2:] = [(spans[-2][0], end)]
    return [span for span in spans[:-1] if not _INTERJECTION.fullmatch(text, *span)][-1:] + spans[-1:]


def _could_replace(text: str, other: _Mention, own: _Mention) -> bool:
    lead_in = text[other.sentence[0] : other.start]
    # "It comes to 9." states its value, preposition or not.
    ends_earlier_sentence = other.sentence[1] <= own.start and not _WORD.search(text, other.end, other.sentence[1])
    if is_setting(lead_in) and not ends_earlier_sentence:
        return False
    if _DENIAL.search(lead_in) or text[other.start : other.end].lower() == "one":
        return False
    return noun_after(text, other.end) in ("", noun_after(text, own.end))


def _result(text: str, mention: _Mention) -> str:
    return _WRAPPING.sub("", text[mention.start : mention.end].rpartition("=")[2])


def _differs(text: str, other: _Mention, answer: str) -> bool:
    value, answer = _result(text, other), _WRAPPING.sub("", answer)
    if numbers_in(value) and numbers_in(answer):
        return numbers_in(value) != numbers_in(answer) or value.startswith("-") != answer.startswith("-")
    return value.strip("()") != answer.strip("()") and bool(numbers_in(value)) == bool(numbers_in(answer))


def _is_tied_to(question: str, text: str, own: _Mention) -> bool:
    """Whether the answer counts something, or its sentence names something from the question."""
    asked, said = (
        {word[:4] for word in _WORD.findall(each.lower()) if word not in FUNCTION_WORDS}
        for each in (question, text[slice(*own.sentence)])
    )
    return not question or bool(noun_after(text, own.end) or asked & said)


def _is_left_open(text: str, other: _Mention, own: _Mention, answer: str, is_singled_out: bool) -> bool:
    """Whether an earlier candidate still stands when the answer is given."""
    link = text[other.end : own.start]
    lead_in = text[max(other.end, own.sentence[0]) : own.start]
    if lead_in.endswith(", or ") and re.search(r"=|\\in\b", text[own.start : own.end]):
        return False  # The words before it, said again in symbols.
    if re.search(ALTERNATIVE, _SETTLES.split(lead_in)[-1], re.I):
        return True
    if _SETTLES.search(link) or _CARRIES_ON.search(link) or "=" in text[other.start : own.end]:
        return False
    if _TENTATIVE.search(text, other.sentence[0], min(other.sentence[1], own.start)):
        return True
    # With no word of doubt, values of different shapes may be one value: 1/2 and 0.5.
    if _shape(_result(text, other)) != _shape(_WRAPPING.sub("", answer)):
        return False
    other_lead_in = text[other.sentence[0] : other.start]
    return not is_singled_out or bool(_CLAIM.search(other_lead_in)) or _is_parallel(other_lead_in, lead_in)


def _is_offered_after(text: str, own: _Mention, other: _Mention) -> bool:
    clause = text[max(own.end, other.sentence[0]) : other.sentence[1]]
    if "=" in text[other.start : other.end] or _EXPLAINS.search(clause):
        return False
    return bool(re.search(ALTERNATIVE, clause, re.I) or _TENTATIVE.search(clause))


def _shape(value: str) -> str:
    return re.sub(r"-?\d[\d,]*(?:\.\d+)?|^\(?[A-H]\)?$", "0", value)


def _is_parallel(one: str, other: str) -> bool:
    """Whether two lead-ins end in the same verb. "Is" counts only with the same subject: "it is", "it is"."""
    first, second = (_WORD.findall(each.lower())[-2:] for each in (one, other))
    return bool(first) and (first == second or (first[-1:] == second[-1:] and first[-1] not in _COPULAS))
