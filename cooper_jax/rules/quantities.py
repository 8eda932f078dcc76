"""Numbers and expressions with their units: how they are read, and when two are the same."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from cooper_jax.rules.evaluation import are_equal, real_value
from cooper_jax.rules.expressions import Tree, UnreadableError, contains, parse, variables
from cooper_jax.rules.notation import TEXT_MARK, looks_like_word
from cooper_jax.rules.vocabulary import FRACTION_WORDS, NUMBER_WORDS, SCALES, UNIT_SPELLINGS

_CURRENCIES = {"$": "dollars", "€": "euros", "£": "gbp", "¥": "yen"}
_SIGN_WORDS = {"%": " percent", "°C": " celsius", "°F": " fahrenheit", "°": " degrees"}
_TRAILING_SIGN = re.compile(rf"(%|°)(?: ?{TEXT_MARK}?([CF])\b)?(?=$| {TEXT_MARK}?[a-z]{{2}})")
_WORD = re.compile(rf"{TEXT_MARK}[A-Za-z]+|(?<![\\A-Za-z_])[A-Za-z]{{2,}}")
_UNIT_SHAPE = re.compile(r"(?:[A-Za-z/.' -]|\^\{?[23]\}?)+")
# After a number these change what it says, so they cannot be dropped as the name of what is counted.
_QUALIFIER = re.compile(
    r"\b(?:or|and|not|no|never|maybe|perhaps|probably|possibly|guess|least|most|than|plus|minus|negative|below|above"
    r"|under|over|times \w+|divided|factorial|remainder|mod|modulo|pi|root|power|doubled|tripled|halved"
    rf"|{'|'.join(sorted(FRACTION_WORDS))}|wrong|incorrect|is|if"
    rf"|unless|but|except|tens|ish|lakhs?|crores?|[a-z]+illions?|bn|(?:{'|'.join([*SCALES, *NUMBER_WORDS])})s?)\b"
    r"|^(?:squared|cubed|more|less|fewer|[a-z])$",
)
_DECIMAL = re.compile(r"[-+]?\d*\.(\d+)")
_ASKED_UNIT = re.compile(r"\b(?:how many|number of|in)(?: more)? ((?:square |cubic )?[a-z]+)\b[^.?]*(?:\?|\.?\s*$)")
_FULL_FLOAT_DIGITS = 15


class Unit(NamedTuple):
    dimension: str
    size: Fraction


_PERCENT, _DEGREES, _RADIANS = (Unit(*UNIT_SPELLINGS[name]) for name in ("percent", "degrees", "radians"))


@dataclass(frozen=True)
class Quantity:
    text: str  # The figure as written, without its unit.
    tree: Tree
    unit: Unit | None = None
    noun: str = ""  # Words after it that are no known unit: "apples".
    scale: str = ""  # "million", which `tree` already includes.


def read_quantity(text: str) -> Quantity | None:
    text = _TRAILING_SIGN.sub(lambda sign: _SIGN_WORDS.get(sign[1] + (sign[2] or ""), sign[0]), _with_digits(text))
    money = re.match(r"(-?) ?([$€£¥]) ?", text)
    if money:
        text = money[1] + text[money.end() :]
    cut = next((word.start() for word in _WORD.finditer(text) if _opens_unit(word[0])), len(text))
    figure, words = text[:cut].strip(" -" if text[cut - 1 : cut] == "-" and text[0] != "-" else " "), text[cut:]
    words = " ".join(words.replace(TEXT_MARK, " ").split()).replace("per cent", "percent")
    if words and (not _UNIT_SHAPE.fullmatch(words) or words == "M"):
        return None
    try:
        tree = parse(re.sub(r"^(-?\d{1,3})((?: \d{3})+)$", lambda found: found[0].replace(" ", ""), figure))
    except UnreadableError:
        return None
    words = words.lower()
    scale = ""
    if (first := words.partition(" ")[0].removesuffix("s")) in SCALES:
        scale, words, tree = first, words.partition(" ")[2], _scaled(tree, Fraction(SCALES[first]))
    unit, noun = _read_unit(words)
    if _QUALIFIER.search(noun) and not (unit and noun in ("more", "less")):
        return None
    if unit is None and money:
        unit = Unit(*UNIT_SPELLINGS[_CURRENCIES[money[2]]])
    return Quantity(figure, tree, unit, noun, scale)


def same_quantity(reference: Quantity, answer: Quantity, question: str) -> bool | None:
    same = _same_amount(reference, answer, question.lower())
    in_other_letters = variables(answer.tree) - variables(reference.tree)
    return None if same is False and in_other_letters else same


def _same_amount(reference: Quantity, answer: Quantity, question: str) -> bool | None:
    expected, given = reference.unit, answer.unit
    if _is_unfinished(answer, reference, question):
        return False if are_equal(reference.tree, answer.tree) is False else None
    if expected != given and _PERCENT in (expected, given):
        return _same_percentage(reference, answer, question)
    if _DEGREES in (expected, given) and expected != given:
        degrees, other = (reference, answer) if expected == _DEGREES else (answer, reference)
        if other.unit == _RADIANS or (other.unit is None and contains(other.tree, r"\pi")):
            return _unless_rounded(("multiply", degrees.tree, r"\pi", Fraction(1, 180)), other.tree, "", other.text)
    same = _unless_rounded(reference.tree, answer.tree, reference.text, answer.text)
    if expected and given and expected != given:
        if expected.dimension != given.dimension:
            return None if same or same is None else False
        return _unless_rounded(reference.tree, _scaled(answer.tree, given.size / expected.size), reference.text, "")
    # A bare number is in the unit that the question asks for.
    if (stated := expected or given) and expected != given and (asked := _asked_unit(question, stated)):
        bare, measured = (answer, reference) if expected else (reference, answer)
        converted = are_equal(bare.tree, _scaled(measured.tree, stated.size / asked.size))
        return None if same is not False or converted is not False else False
    if reference.scale != answer.scale and same is False and reference.text == answer.text:
        scale = reference.scale or answer.scale
        if re.search(rf"\b(?:in|many) {scale}", question) and not (reference.scale and answer.scale):
            return True
        return None if scale in question else False
    return None if same and _count_different_things(reference, answer) else same


def _count_different_things(one: Quantity, other: Quantity) -> bool:
    """True of "4 cats" against "4 dogs" or "4 km", but not against "4" or "4 black cats"."""
    first, second = ({word[:3] for word in each.noun.split()} for each in (one, other))
    if first and second:
        return not (first <= second or second <= first)
    counted, measured = (one, other) if first else (other, one)
    return bool(counted.noun and not counted.unit and measured.unit and measured.unit.dimension != "dollars")


def is_rounding(exact: Tree, decimal: str) -> bool:
    """Whether the decimal is the exact value rounded or cut short."""
    found, value = _DECIMAL.fullmatch(decimal), real_value(exact)
    return found is not None and value is not None and abs(value - Fraction(decimal)) * 10 ** len(found[1]) < 1


def _unless_rounded(reference: Tree, answer: Tree, reference_text: str, answer_text: str) -> bool | None:
    """Equality, except that a rounding is neither accepted nor called wrong: we do not know what was asked for."""
    same = are_equal(reference, answer)
    if same is not False:
        return same
    if is_rounding(answer, reference_text):
        # A reference such as 0.6666666666666666 is a float that stands for the exact value.
        is_float = len(reference_text.lstrip("-0.").replace(".", "")) >= _FULL_FLOAT_DIGITS
        return True if is_float and not isinstance(answer, Fraction) else None
    return None if is_rounding(reference, answer_text) else False


def _same_percentage(reference: Quantity, answer: Quantity, question: str) -> bool | None:
    """One is a percentage and the other is not: 50% may match 0.5 or 50, but never both."""
    percentage, plain = (reference, answer) if reference.unit == _PERCENT else (answer, reference)
    if plain.unit or plain.noun:
        return None
    as_points = _unless_rounded(reference.tree, answer.tree, reference.text, answer.text)
    as_share = _unless_rounded(_scaled(percentage.tree, Fraction(1, 100)), plain.tree, "", plain.text)
    if as_points is False and as_share is False:
        return None if is_rounding(_scaled(plain.tree, Fraction(100)), percentage.text) else False
    wants_points = re.search(r"(?:what|how many|the|as an?|in|nearest)(?: \w+)? percent", question) is not None
    size = abs(real_value(plain.tree) or Fraction(0))
    if as_points:
        about_percent = plain is answer or re.search("percent|%", question)
        return True if wants_points or (about_percent and size > 1) else None
    if as_share:
        return True if plain is answer or (size <= 1 and not wants_points and "how many" not in question) else None
    return None


def _is_unfinished(answer: Quantity, reference: Quantity, question: str) -> bool:
    """Whether the answer is a calculation still to be done, where the reference is its result."""
    if not _is_finished_number(reference.tree) or _is_finished_number(answer.tree, whole=reference.tree):
        return False
    tree = answer.tree
    while isinstance(tree, tuple) and tree[0] == "negate":
        tree = tree[1]
    if not isinstance(tree, tuple):
        return False
    if tree[0] == "multiply" and len(tree) == 3 and isinstance(tree[2], tuple) and tree[2][:2] == ("power", 10):
        return False  # Scientific notation.
    if tree[0] in ("add", "multiply") or any(contains(tree, name) for name in ("add", "multiply")):
        return not answer.scale
    # 2^{10}, 5! or 8/4 may be a fair way to write a number, but not when it is built from the question's own.
    return set(re.findall(r"\d+", answer.text)) <= set(re.findall(r"\d+", question))


def _is_finished_number(tree: Tree, whole: Tree | None = None) -> bool:
    if isinstance(tree, tuple) and tree[0] == "negate":
        return _is_finished_number(tree[1], whole)
    if isinstance(tree, tuple) and tree[0] == "divide" and all(isinstance(part, Fraction) for part in tree[1:]):
        return not (isinstance(whole, Fraction) and whole.denominator == 1)
    return isinstance(tree, Fraction)


def _scaled(tree: Tree, factor: Fraction) -> Tree:
    return tree * factor if isinstance(tree, Fraction) else ("multiply", tree, factor)


def _with_digits(text: str) -> str:
    """Turns a leading "forty-two" into 42."""
    names = "|".join(NUMBER_WORDS)
    found = re.match(rf"{TEXT_MARK}?(negative |minus )?({names})(?:(?<=ty)[- ]({names}))?(?= |$)", text, re.I)
    if found is None:
        return text
    value = sum(NUMBER_WORDS[word.lower()] for word in found.groups()[1:] if word)
    return f"{'-' if found[1] else ''}{value}{text[found.end() :]}"


def _opens_unit(word: str) -> bool:
    return word.startswith(TEXT_MARK) or word.lower() in UNIT_SPELLINGS or looks_like_word(word)


def _read_unit(words: str) -> tuple[Unit | None, str]:
    """The unit that the words open with, and the words that are left."""
    found = re.match(
        r"(?:(square|sq\.?|cubic) )?(?:degrees? (?=[cf]))?([a-z]+(?:/[hs]\b)?)\.? ?(?:\^\{?([23])\}?|(squared|cubed))?"
        r"(?: ?(?:per |an? |/ ?)([a-z]+))?",
        words,
    )
    if found is None or found[2] not in UNIT_SPELLINGS or (found[2] == "in" and found.end() < len(words)):
        return None, words
    dimension, size = UNIT_SPELLINGS[found[2]]
    if raised := found[1] or found[3] or found[4]:
        power = 3 if raised in ("3", "cubic", "cubed") else 2
        dimension, size = f"{dimension}^{power}", size**power
    if dimension == "length" and (period := UNIT_SPELLINGS.get(found[5] or "")) and period[0] == "time":
        return Unit("speed", size / period[1]), words[found.end() :].strip()
    return Unit(dimension, size), words[found.start(5) if found[5] else found.end() :].strip()


def _asked_unit(question: str, stated: Unit) -> Unit | None:
    """The unit that the question asks for, if it is another of the same dimension."""
    phrases = (_ASKED_UNIT.match(question, start.start()) for start in re.finditer(r"\b(?:how|number|in) ", question))
    asked = [unit for phrase in phrases if phrase and (unit := _read_unit(phrase[1])[0])]
    others = [unit for unit in asked if unit.dimension == stated.dimension]
    return others[0] if others and stated not in others else None
