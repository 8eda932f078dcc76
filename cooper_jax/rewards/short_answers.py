"""A checker for short answers in words, such as a name, a place or a date.

It confirms a match with the reference or an alias. Other words may name the same thing, so it refutes very little.
"""

import re
import unicodedata
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from cooper_jax.records import Attempt, Domain, Verdict
from cooper_jax.rewards.checkers import finished
from cooper_jax.rewards.scorers import rule_scores
from cooper_jax.rules import Judgement
from cooper_jax.rules.vocabulary import NUMBER_WORDS
from cooper_jax.text.thinking import reply_of

_MARKERS = (
    re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.DOTALL),
    re.compile(r"\\boxed\{(?:\\text\{)?([^{}]*+)\}"),
    re.compile(r"\banswer\**+:[\s*]*+(.*)", re.I),
)
_CLOSING_SENTENCE = re.compile(r"\banswer is\b(.*)", re.I)
# What a reply puts in a marker when it only repeats the format, as in "between <answer> and </answer>".
_FILLER = r"""[\s.…_<>\[\]`'"*]"""
_ECHO = re.compile(rf"{_FILLER}*+(?:(?:your |the )?(?:final )?answer(?: here)?{_FILLER}*+)?|\W++and\W++", re.I)
_WORD = re.compile(
    r"(?<=\d)\s*+[-/:*]\s*+(?=\.?\d)"  # What joins two numbers.
    r"|(?:(?<![\w-])-)?\d++(?:\.\d++)?(?:(?:st|nd|rd|th)\b)?"  # A number keeps its point and its sign.
    r"|[^\W\d_]++[+#]*+|(?<=\w)-(?![\w-])"  # "C++" is not "C", nor "B-" "B".
    r"|!=|[<>=~^+]|[^\x00-\x7f\s]"
)
_BARE_POINT = re.compile(r"(?<![\w.)])\.(?=\d)")
_RAISED = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])")  # Without a mark, 10² would become 102, and 1½ would be 11/2.
_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ACCENT = re.compile("[\u0300-\u0337\u0339-\u036f]")  # All but the stroke of ≠.
_SPELLINGS = str.maketrans({"&": " and ", "%": " percent ", "'": "", "’": "", "≤": "<=", "≥": ">=", "⁄": "/"})
_SPELLINGS |= str.maketrans(dict.fromkeys("−–—‐", "-"))
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_MONTH_NAMES = "january february march april may june july august september october november december"
_NUMBERS = {word: str(number) for word, number in NUMBER_WORDS.items() if number <= 20}
_NUMBERS |= {word: f"{number}th" for number, word in enumerate(_ORDINALS.split(), 1)}
_MONTHS = {name[:length]: name for name in _MONTH_NAMES.split() for length in (3, None)}
_OPENING_WORDS = frozenset(("a", "an", "the", "in", "on", "at"))


class ShortAnswerChecker:
    domain: Domain = "text"
    reads_reference = True
    works_in_threads = True

    def check(self, attempts: Sequence[Attempt]) -> list[Judgement]:
        return list(map(judge_short_answer, attempts))

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return rule_scores(self.check(attempts))

    def submit(self, attempts: Sequence[Attempt]) -> Future[list[Judgement]]:
        return finished(self.check(attempts))

    def unreadable_references(self, references: Sequence[str]) -> list[str]:
        return [reference for reference in references if not normalised(reference)]


def judge_short_answer(attempt: Attempt) -> Judgement:
    references = set(filter(None, map(normalised, (attempt.reference_answer, *attempt.aliases))))
    if not references:
        return Judgement(Verdict.UNDECIDED, None, "the reference has no words", bad_reference=True)
    stated = {normalised(text): text.strip() for text in stated_answers(reply_of(attempt.completion))}
    answer, text = next(iter(stated.items()))
    if not any(stated):
        return Judgement(Verdict.INCORRECT, None, "no answer")
    if attempt.truncated:
        return Judgement(Verdict.UNDECIDED, text, "cut off")
    if stated.keys() <= references:
        return Judgement(Verdict.CORRECT, text, "the same words")
    if len(stated) > 1:
        return Judgement(Verdict.INCORRECT, None, "rival answers")
    if all(_excludes(answer, reference) for reference in references):
        return Judgement(Verdict.INCORRECT, text, "another value")
    return Judgement(Verdict.UNDECIDED, text, "other words")


def stated_answers(reply: str) -> list[str]:
    """What is in answer tags; or else in a box, after "Answer:", after "answer is" in the last line, or the reply."""
    reply = reply.strip()
    found = [list(marker.finditer(reply)) for marker in _MARKERS]
    found.append(list(_CLOSING_SENTENCE.finditer(reply, reply.rfind("\n") + 1)))
    for marks in found:
        if marked := [mark[1] for mark in marks if not _ECHO.fullmatch(mark[1])]:
            return marked
    # One that ends the reply is no echo, but all the answer that there is.
    return [marks[-1][1] for marks in found if marks and not reply[marks[-1].end() :].strip(".$ ")][:1] or [reply]


def normalised(text: str) -> tuple[str, ...]:
    """The words, without case, accents, punctuation or an opening article, and with numbers and dates in one form."""
    text = _RAISED.sub("^", _FRACTION.sub(" ", text))
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold().translate(_SPELLINGS)
    text = _BARE_POINT.sub("0.", _THOUSANDS.sub("", text))
    found = [word.strip() for word in _WORD.findall(text) if not _is_punctuation(word)]
    words = [re.sub(r"(?<=\d)(?:st|nd|rd)$", "th", _NUMBERS.get(word, word)) for word in found]
    for _ in range(2):  # As in "in the".
        words = words[1:] if len(words) > 1 and words[0] in _OPENING_WORDS and len(words[1]) > 1 else words
    return _as_date(words) or tuple(words)


def _is_punctuation(word: str) -> bool:
    return len(word) == 1 and not word.isascii() and unicodedata.category(word).startswith(("P", "Cf"))


def _as_date(words: Sequence[str]) -> tuple[str, ...]:
    """The month and then its numbers, if there is nothing else."""
    months = [_MONTHS[word] for word in words if word in _MONTHS]
    numbers = [word.removesuffix("th").lstrip("0") for word in words if word not in _MONTHS and word != "of"]
    is_date = len(months) == 1 and numbers and all(map(str.isdecimal, numbers))
    return (*months, *sorted(numbers, key=lambda number: len(number) > 2)) if is_date else ()


def _excludes(answer: Sequence[str], reference: Sequence[str]) -> bool:
    """Two whole numbers that differ, dates in different years, or yes against no."""
    if {tuple(answer), tuple(reference)} == {("yes",), ("no",)}:
        return True
    given, wanted = _number_or_year(answer), _number_or_year(reference)
    return bool(given and wanted and given != wanted)


def _number_or_year(words: Sequence[str]) -> str:
    is_year = len(words[-1]) == 4 and bool(_as_date(words))
    return words[-1].lstrip("0") or "0" if words[-1].isdecimal() and (len(words) == 1 or is_year) else ""
