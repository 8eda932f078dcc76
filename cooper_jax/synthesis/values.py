"""Seeded changes to one answer value: a plausible different one, or the same one in another form."""

import random
import re
from decimal import Decimal
from fractions import Fraction

from cooper_jax.rules.vocabulary import NUMBER_WORDS

_PLAIN_NUMBER = r"\d+(?:\.\d+)?|(?<![\w.])\.\d+"
_GROUPED_NUMBER = r"\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+(?!\d)(?:\.\d+)?"
NUMBER = re.compile(f"{_GROUPED_NUMBER}|{_PLAIN_NUMBER}")
_LONGEST_VALUE = 400  # Longer text is not a value, and Python refuses to parse very long integers.

_WRAPPER = r"(?:[\s$*({\[]|\\(?:text|textbf|mathrm|mathbf)\{)*"
_CHOICE = re.compile(_WRAPPER + r"([A-J])(?:[\s$*)}\].]*|[).:]\}?\s.*)", re.DOTALL)
_TRUTH = re.compile(_WRAPPER + r"(yes|no|true|false)(?:[\s$*)}\].!]*|,\s.*)", re.IGNORECASE | re.DOTALL)
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_SYMBOL_SLIPS = {"+": "-", "-": "+", "<": ">", ">": "<", r"\sin": r"\cos", r"\cos": r"\sin", r"\pi": r"2\pi"}
_UNIT_POWER = re.compile(r"(?:\\(?:text|mathrm|mbox)\{[^{}]*\}?|\b(?:[ckm]m|ft|in|units?)|\d m)\^\{?$")
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}|(\d+)\s*/\s*(\d+)")
_UP_TO_TWENTY = [word for word, number in NUMBER_WORDS.items() if number <= 20]
_TENS = [word for word, number in NUMBER_WORDS.items() if number >= 20]


def near_miss(value: str, rng: random.Random) -> str | None:
    """`value` with one part changed and its notation kept. In an expression the change may, rarely, cancel out."""
    if len(value) > _LONGEST_VALUE:
        return None
    if choice := _CHOICE.fullmatch(value):
        letters = [letter for letter in "ABCDEFGHIJ" if letter <= max("D", choice[1]) and letter != choice[1]]
        return _put(value, choice.span(1), rng.choice(letters))
    if truth := _TRUTH.fullmatch(value):
        word, opposite = truth[1], _OPPOSITES[truth[1].lower()]
        cased = opposite.upper() if word.isupper() else opposite.title() if word.istitle() else opposite
        return _put(value, truth.span(1), cased)
    value = _with_braces(value)
    if numbers := _numbers(value):
        number = rng.choice(numbers)
        return _put(value, number.span(), _other_number(number[0], rng))
    is_prose = "\\" not in value and re.search(r"[A-Za-z]{3}", value)
    if not is_prose and (symbols := [symbol for symbol in _SYMBOL_SLIPS if symbol in value]):
        symbol = rng.choice(symbols)
        return value.replace(symbol, _SYMBOL_SLIPS[symbol], 1)
    return None


def surely_other(value: str, rng: random.Random) -> str:
    """A value that differs beyond doubt, for use with no rule at hand: a near miss if that is safe, else any number."""
    simple = re.fullmatch(r"-?\d+", value) or _CHOICE.fullmatch(value) or _TRUTH.fullmatch(value)
    if simple and (near := near_miss(value, rng)):
        return near
    digits = re.sub(r"\D", "", value)
    while (other := str(rng.randrange(1_001, 99_999, 2))) in digits:
        pass
    return other


def equivalent_form(value: str, rng: random.Random, latex: bool) -> str | None:
    """The same value in other notation. `latex` says whether it stands where LaTeX is read."""
    if len(value) > _LONGEST_VALUE:
        return None
    braced = _with_braces(value)
    numbers = _numbers(braced)
    forms: list[str] = []
    if word := _CHOICE.fullmatch(value) or _TRUTH.fullmatch(value):
        forms = [word[1], f"({word[1]})"] if len(word[1]) == 1 else [word[1].lower(), word[1].title(), word[1].upper()]
        forms += [rf"\text{{{form}}}" for form in forms if latex]
    elif (fraction := _FRACTION.fullmatch(braced.removeprefix("-"))) and len(numbers) == 2:
        top, bottom = (int(group) for group in fraction.groups() if group)
        forms = _fraction_forms(Fraction(top, bottom), rng, latex) if bottom else []
        forms = ["-" * value.startswith("-") + form for form in forms]
    elif len(numbers) == 1 and not re.search(r"[\^_]|sqrt|frac", braced):
        alone = numbers[0][0] == braced.removeprefix("-")
        forms = [_put(braced, numbers[0].span(), form) for form in _number_forms(numbers[0][0], rng, latex, alone)]
    elif latex:
        forms = [braced.replace(r"\frac", r"\dfrac"), braced.replace(r"\dfrac", r"\frac"), braced.replace(", ", ",")]
        if tuple_ := re.fullmatch(r"\(([^()]*)\)", braced):
            forms.append(rf"\left({tuple_[1]}\right)")
    forms = [form for form in forms if form != value]
    return rng.choice(forms) if forms else None


def in_words(value: str) -> str | None:
    """A whole number under 100, as English writes it."""
    if not re.fullmatch(r"[0-9]{1,2}", value):
        return None
    tens, units = divmod(int(value), 10)
    return _UP_TO_TWENTY[int(value)] if tens < 2 else _TENS[tens - 2] + f"-{_UP_TO_TWENTY[units]}" * bool(units)


def numbers_in(text: str) -> set[Decimal]:
    """By value, so that 1,200 and 1200.0 are one number. Signs are left out."""
    return {Decimal(re.sub(r"[^\d.]", "", number)) for number in NUMBER.findall(text)}


def mentions(text: str, value: str) -> list[re.Match[str]]:
    """Where `value` stands on its own in `text`: 18 in "$18." but not in "180", "1.18" or "x18"."""
    if not value:
        return []
    spellings = {value}
    if NUMBER.fullmatch(value) and len(value) <= _LONGEST_VALUE and "." not in value:
        whole = int(re.sub(r"\D", "", value))
        spellings |= {str(whole), f"{whole:,}"}
    either = "|".join(re.escape(spelling) for spelling in sorted(spellings))
    return list(re.finditer(rf"(?<![0-9A-Za-z_])(?<!\d[.,])(?:{either})(?![0-9A-Za-z_]|[.,]\d)", text))


def _put(text: str, span: tuple[int, int], new: str) -> str:
    return text[: span[0]] + new + text[span[1] :]


def _with_braces(value: str) -> str:
    r"""\frac12 holds two numbers, and \sqrt2 cannot take a second digit."""
    value = re.sub(r"(\\[dt]?frac|\\sqrt)\s*(\d)", r"\1{\2}", value)
    return re.sub(r"(\\[dt]?frac\{\d+\})\s*(\d)", r"\1{\2}", value)


def _numbers(value: str) -> list[re.Match[str]]:
    """The numbers that carry the value, so not subscripts or the powers of units."""
    found = re.finditer(_PLAIN_NUMBER, value) if re.search(r"[(\[]", value) else NUMBER.finditer(value)  # (3,331)
    before = ((number, value[: number.start()]) for number in found)
    return [number for number, text in before if not text.endswith(("_", "_{")) and not _UNIT_POWER.search(text)]


def _other_number(text: str, rng: random.Random) -> str:
    places = len(text.partition(".")[2])
    digits = str(int(re.sub(r"\D", "", text)))
    old, size = int(digits), len(digits)
    unit = 10 ** (size - len(digits.rstrip("0"))) if old else 1  # Round numbers mostly stay round.
    at = rng.randrange(size)
    candidates = [
        old + rng.choice((-1, 1)),
        old + rng.choice((-1, 1)) * rng.randint(1, 9) * unit,
        old + rng.choice((-1, 1)) * rng.randint(1, 9) * unit,
        rng.choice((old * 2, old // 2, old * 3, old * 10, old // 10)),
        int(digits[:at] + str(rng.randrange(10)) + digits[at + 1 :]),
        int(digits[:at] + digits[at : at + 2][::-1] + digits[at + 2 :]),
        rng.randrange(10 ** (size - 1), 10**size),
    ]
    new = rng.choice([number for number in candidates if number > 0 and number != old] or [old + 1])
    whole, decimals = divmod(new, 10**places)
    separator = re.search(r"\{,\}|,\\!|,", text)
    written = f"{whole:,}".replace(",", separator[0] if separator else "")
    return f"{written}.{decimals:0{places}d}" if places else written


def _number_forms(text: str, rng: random.Random, latex: bool, alone: bool) -> list[str]:
    plain = re.sub(r"[^\d.]", "", text)
    number = Fraction(plain)
    if number.denominator > 1:
        return [plain + "0", *(_fraction_forms(number, rng, latex) if alone else [])]
    whole = number.numerator
    forms = [str(whole), f"{whole:,}", f"{whole}.0", f"{whole}.00"]
    if alone:
        forms += [rng.choice(_fraction_forms(number, rng, latex))]
        forms += [rf"\text{{{word}}}" if latex else word for word in _UP_TO_TWENTY[whole : whole + 1]]
    return forms


def _fraction_forms(number: Fraction, rng: random.Random, latex: bool) -> list[str]:
    styles = ["{}/{}", r"\frac{{{}}}{{{}}}", r"\dfrac{{{}}}{{{}}}"] if latex else ["{}/{}"]
    factors = [rng.randint(2, 5)] if number.denominator == 1 else [1, rng.randint(2, 5)]
    forms = [style.format(number.numerator * k, number.denominator * k) for style in styles for k in factors]
    decimal = Decimal(number.numerator) / number.denominator
    return [*forms, f"{decimal:f}"] if number.denominator > 1 and Fraction(decimal) == number else forms
