"""The units in which a reply is measured. Each count takes a time in proportion to the text's length."""

import re

_WORD = re.compile(r"\w+")
_COMPOUND = re.compile(r"\w++(?:['’.-]\w++)*+")  # "DON'T", "U.S.A" and "WELL-KNOWN" are one word each.
_EMPHASIS = (re.compile(r"\*([^*\n]*+)\*"), re.compile(r"\*\*([^*\n]*+)\*\*"))
_PLACEHOLDER = re.compile(r"\[[^\[\]\n]*+\]")
_OPENERS, _CLOSERS = "\"'“‘([*_", "\"'”’)]*_"
_STOPS = (".", "!", "?", "।", "؟")
_WIDE_STOP = re.compile("[。！？]+")  # These need no space after them.
_TITLES = frozenset(("mr", "mrs", "ms", "dr", "prof", "st", "mt", "gen", "sen", "rev", "vs", "e.g", "i.e", "cf"))
_SHORT_FORM = re.compile(r"(?:[^\W\d]\.)+[^\W\d]|etc|inc|ltd|co|corp|jr|sr|no|approx|ph\.d")


def count_words(text: str) -> int:
    """Runs of letters and digits, so "don't" is two, as it is for IFEval."""
    return len(_WORD.findall(text))


def count_capital_words(text: str) -> int:
    return sum(map(str.isupper, _COMPOUND.findall(text)))


def count_highlights(text: str) -> int:
    return sum(bool(inside.strip()) for marks in _EMPHASIS for inside in marks.findall(text))


def count_placeholders(text: str) -> int:
    return len(_PLACEHOLDER.findall(text))


def count_bullets(text: str) -> int:
    """Lines that open with a dash or one star. As for IFEval, that takes in a rule of dashes and a line in italics."""
    lines = map(str.lstrip, text.split("\n"))
    return sum(line.startswith(("-", "*")) and not line.startswith("**") for line in lines)


def count_sentences(text: str) -> int:
    """A line break alone ends no sentence, and nor does the number of an item in a list."""
    lines = [line.split() for line in _WIDE_STOP.sub("! ", text).split("\n")]
    words = [word for line in lines for place, word in enumerate(line) if place or not _numbers_an_item(line)]
    count, is_open = 0, False
    for word, following in zip(words, [*words[1:], ""], strict=False):
        is_open = is_open or any(map(str.isalnum, word))
        if is_open and _ends_sentence(word, following):
            count, is_open = count + 1, False
    return count + is_open


def divided(text: str, divider: str) -> list[str]:
    """The parts between dividers, which may also open and close the text. Empty if two have nothing between them."""
    parts = [part.strip() for part in text.split(divider)]
    return list(filter(None, parts)) if all(parts[1:-1]) else []


def _numbers_an_item(line: list[str]) -> bool:
    return len(line) > 1 and line[0].strip("*").removesuffix(".").isdecimal() and "." in line[0]


def _ends_sentence(word: str, following: str) -> bool:
    word, following = word.rstrip(_CLOSERS), following.lstrip(_OPENERS)
    if not word.endswith("."):
        return word.endswith(_STOPS)
    stem = word[:-1].lstrip(_OPENERS)
    is_initial = len(stem) == 1 and stem.isupper() and stem != "I"
    if is_initial or stem.lower() in _TITLES:
        return False
    return following[:1].isupper() if stem.endswith(".") or _SHORT_FORM.fullmatch(stem.lower()) else True
