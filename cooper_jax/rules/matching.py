"""Compares two normalised texts as values, under each way in which their notation can be read."""

import re
from functools import partial
from itertools import product

from cooper_jax.rules import algebra
from cooper_jax.rules.comparison import compare
from cooper_jax.rules.notation import TEXT_MARK, normalise, squeeze
from cooper_jax.rules.quantities import Quantity
from cooper_jax.rules.questions import has_variable, wants_yes_or_no
from cooper_jax.rules.values import Bracketed, Text, read
from cooper_jax.rules.words import is_same_phrase, same_words, yes_or_no

_ASKS_FOR_FORM = re.compile(r"\b(?:express|simplif|convert|write|reduce|expand|factor|rationali[sz]e)", re.I)
_DEFINITION = re.compile(r"([A-Za-z])\(([a-z])\) ?=")
_POWER = r"(?:\^\{?[23]\}?)?"
_LETTER_UNIT = re.compile(
    rf"(?<=[\d}}])( ?)([mgshLlNJWVA])(?={_POWER}(?:/[A-Za-z]+{_POWER})?(?:$|[,;]| {TEXT_MARK}?(?:and|or)\b))"
)
_MEASURING = (
    r"\b(?i:long|far|tall|high|wide|deep|heavy|length|distance|height|width|area|perimeter|volume|mass|weigh\w*|time"
    r"|speed|force|newtons?|current|amp\w*|\w*(?:met(?:er|re)|gram|lit(?:er|re))s?|seconds|minutes?|hours?|[ck]m|kg|ml)\b"
)
_FREE_LETTER = re.compile(r"\\[A-Za-z]+|([CcK](?!_)|[kn])")
_AMOUNT = r"\d[\d,]*(?:\.\d+)?"
_DEBIT = re.compile(rf"([$€£¥]?) ?({_AMOUNT})-|(?:\(([$€£¥]) ?|([$€£¥]) ?\()({_AMOUNT})\)")
_BRACKETED_AMOUNT = re.compile(rf"\(({_AMOUNT} ?%?)\)")
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(\d+),(?!\d00\b)(\d+)(?![\d,.])|(?<![\d,.])(0),(\d+)(?![\d,.])")
_LAKHS = re.compile(r"(?<![\d,.])\d\d?(?:,\d\d)+,\d{3}(?![\d,])")
_THOUSANDS_POINT = re.compile(r"(?<![\d,.])([1-9]\d{0,2})\.(?!000)(\d{3})(?![\d,.])")


def same_value(reference: str, answer: str, question: str) -> bool | None:
    """True: the same. False: different however they are read. None: it cannot be told."""
    if squeeze(reference) == squeeze(answer) or is_same_phrase(reference, answer):
        return True
    if (expected := yes_or_no(reference)) and (given := yes_or_no(answer)):
        # After "Yes, the least is 5" the rest is part of the answer, unless the question asks no more than yes or no.
        is_enough = not re.search(r"\d", reference) or wants_yes_or_no(question)
        return same_words(expected, given) and (is_enough or None)
    if debit := _DEBIT.fullmatch(reference):  # As accountants write it.
        reference = "-" + "".join(debit.groups(""))
    same = _compare(*with_letter_units(reference, answer, question), question)
    bracketed = _BRACKETED_AMOUNT.fullmatch(reference)  # That may be a debit too.
    if bracketed and isinstance(read(answer), Quantity) and _compare(f"-{bracketed[1]}", answer, question) is not same:
        return None
    if not same and (continental := _in_continental_notation(reference, answer, question)) is not False:
        return continental
    return None if same and _repeats_question(answer, reference, question) else same


def with_letter_units(reference: str, answer: str, question: str) -> tuple[str, str]:
    """Marks the "m" of "5 m" as a unit, unless it is a variable. In "5m" it may mean million, so that needs a sign."""

    def mark(found: re.Match[str], other: str) -> str:
        space, letter = found.groups()
        elsewhere = _LETTER_UNIT.sub("", f"{reference};{answer}").replace(TEXT_MARK, " in ")
        if has_variable(question, letter) or has_variable(elsewhere, letter) or "$" in found.string:
            return found[0]
        is_plain = space and (letter not in "NA" or found.string == reference)
        is_signalled = re.search(rf"{_MEASURING}|[\d}}] {TEXT_MARK}?{letter}\b", f"{question} {other}")
        return f" {TEXT_MARK}{letter}" if is_plain or is_signalled else found[0]

    return (
        _LETTER_UNIT.sub(partial(mark, other=answer), reference),
        _LETTER_UNIT.sub(partial(mark, other=reference), answer),
    )


def _compare(reference: str, answer: str, question: str) -> bool | None:
    expected = read(reference)
    if isinstance(expected, Text) and algebra.is_needed(reference):
        return algebra.proves_equal(reference, answer) or None
    same = compare(expected, read(_in_letter_of(reference, answer)), question)
    if same is None:  # These readings are likely but not certain, so they can only accept.
        again = _with_all_signs(reference), _with_all_signs(_with_constant_of(reference, answer, question))
        return (again != (reference, answer) and compare(read(again[0]), read(again[1]), question)) or None
    return same


def _with_all_signs(text: str) -> str:
    """Spells out the four points of "(±1, ±2)"."""
    first, *pieces = re.split(r"\\pm(?![A-Za-z])", text)
    if not 2 <= len(pieces) <= 3 or not isinstance(read(text), Bracketed):
        return text
    return ",".join(first + "".join(map(str.__add__, signs, pieces)) for signs in product("+-", repeat=len(pieces)))


def _with_constant_of(reference: str, answer: str, question: str) -> str:
    """Gives an arbitrary constant, or the integer of "nπ", the letter that the reference has for it."""
    expected, given = (set(_FREE_LETTER.findall(text)) - {""} for text in (reference, answer))
    letters = expected | given
    if len(expected) != 1 or len(given) != 1 or any(has_variable(question, letter) for letter in letters):
        return answer
    if not (letters <= set("CcK") and "x" in reference) and not (letters <= set("kn") and r"\pi" in reference):
        return answer
    return _FREE_LETTER.sub(lambda token: min(expected) if token[1] else token[0], answer)


def _in_continental_notation(reference: str, answer: str, question: str) -> bool | None:
    """Whether they agree if "7,5" is a decimal, and "1.250" or "1,25,000" a whole number. False if not."""

    def readings(text: str) -> list[str]:
        return [
            text,
            _DECIMAL_COMMA.sub(r"\1\3.\2\4", text),
            _THOUSANDS_POINT.sub(r"\1\2", text),
            _LAKHS.sub(lambda number: number[0].replace(",", ""), text),
        ]

    pairs = dict.fromkeys((one, other) for one in readings(reference) for other in readings(answer))
    for one, other in list(pairs)[1:]:
        if isinstance(read(one), Quantity) and isinstance(read(other), Quantity):
            same = _compare(one, other, question)
            # The reference "7,5" may be two roots and "1,125" a thousand and more, but "0,125" is neither.
            is_sure = re.match(r"-?0,\d\d", reference) if one != reference else "." in one and "." in other
            if same is not False:
                return (same and bool(is_sure) and not re.search(r"[1-9]\d*[.,]\d{3}\b", answer)) or None
    return False


def _in_letter_of(reference: str, answer: str) -> str:
    """Rewrites "f(t) = 2t" as "f(x) = 2x" if the reference defines f(x)."""
    expected, given = _DEFINITION.match(reference), _DEFINITION.match(answer)
    if not expected or not given or expected[1] != given[1] or re.search(rf"(?<![\\a-z]){expected[2]}", answer):
        return answer
    return re.sub(r"\\[A-Za-z]+|[a-z]", lambda token: expected[2] if token[0] == given[2] else token[0], answer)


def _repeats_question(answer: str, reference: str, question: str) -> bool:
    """Whether the answer is copied from a question that asks to have it worked out or put in another form."""
    tight = squeeze(answer)
    if re.fullmatch(r"-?[\d,]+(?:\.0+)?", tight) or not re.search(r"[\d^(]", tight):
        return False
    is_simple = len(re.findall(r"[-+*^(]", tight[1:])) == 0
    if is_simple and not _ASKS_FOR_FORM.search(question):
        return False
    asked = squeeze(normalise(question))
    is_copied = re.search(rf"(?<![\d.]){re.escape(tight)}(?!\.?\d)", asked) is not None
    return is_copied and squeeze(reference) not in (tight.rstrip("%°"), tight.lstrip("$"))
