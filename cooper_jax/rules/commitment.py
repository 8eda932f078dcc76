"""Decides from the words around an answer whether the writer stands by it."""

import re

from cooper_jax.rules.sentences import closing_sentence, numbers_in

_WINDOW = 240
_OPENERS = r"(?:[\s$*_:\"'(]|\\[\[(]|\\\$){0,12}"
_CLOSERS = r"(?:[ \t$*_\"']|\s?\\[\])]){0,12}"

# Anywhere earlier in the answer's sentence.
_DOUBT_BEFORE = re.compile(
    r"\b(?:maybe|perhaps|possibly|probably|guess(?:ing)?|unsure|not (?:sure|certain|true that)|suppose|tempting"
    r"|(?:might|may|could|would) (?:think|say|expect|assume|argue|claim)|(?:do not|don't) (?:think|know|believe)"
    r"|(?:wrong|incorrect|false) (?:answer|to|that)|whether the answer|if the answer|doubt that"
    r"|otherwise,? (?:the answer|it) is)\b",
    re.I,
)
_CONCLUSION = re.compile(r"\b(?:but|however|therefore|thus|hence|so)\b", re.I)
# Directly before the answer.
_UNDONE_BEFORE = re.compile(
    r"(?:\b(?:(?:not|never|cannot|\w+n't)(?: be| equal(?: to)?)?|(?:might|may|could)(?: also| well)? be|neither|nor"
    r"|(?:more|less|fewer|greater|larger|smaller|other|rather) than|instead of|except|anything but|between|among|one of"
    r"|(?:half|thirds?|quarters?|fifths?|square|root|cube|reciprocal|multiple|factor|opposite) of"
    r"|(?:rules?|ruled|ruling) out|(?:reject|discard|exclude|eliminate)[sd]?"
    r"|twice|double|triple|minus|negative|plus|unlike|example|e\.g\.|(?:previously|earlier) (?:said|got|wrote))"
    rf"|\\neq?|≠|!=|\\pm|±|~~|\d{_CLOSERS},? or){_OPENERS}\Z"
    r"|(?:\\(?:sqrt|frac)\{|[\^_]\{|(?<![-\s])-|[\s$]-(?!\s)|\d\s?(?:[-+/]|\\times|\\cdot)\s?)\Z",
    re.I,
)
_LISTED_BEFORE = re.compile(r"(?:^|[:,]|\b(?:is|are))[\s$]*-?\d+\$?(?:,|,? and) \$?\Z")
_BOUND_BEFORE = re.compile(rf"\b(?:at (?:least|most)|up to|(?:is|are) (?:over|under|above|below)){_OPENERS}\Z", re.I)
# Directly after it.
_UNDONE_AFTER = re.compile(
    rf"{_CLOSERS}(?:\?|\.\.\.|…|[-+/^×]\s?\d|\\(?:times|cdot|pi|sqrt)"
    r"|(?:plus|minus|squared|cubed|factorial|divided by|(?:over|times) [a-z])\b"
    r"|(?:is|was|would be|seems) (?:wrong|incorrect|false|not|a mistake|impossible|too)\b|(?:isn't|cannot|can't) "
    r"|(?:[a-z]+ ){0,2}\(?or (?:more|less|fewer|so|something|not|higher|lower|greater|above|below)\b"
    r"|or\b|(?:,|,? ?and) \$?-?\d+\$?(?:[.,](?!\d)|\s*\Z)|,? ?which is (?:an? )?(?:trap|mistake|error)"
    r"|(?:more|less|fewer) than (?:that|this|it|\d)|if\b[^.]{0,120}\b(?:otherwise|else|if)\b"
    r"|[,(]? ?(?:maybe|perhaps|possibly|probably|I guess)\b)",
    re.I,
)
# Anywhere after it.
_RETRACTION = re.compile(
    r"\b(?:(?:that|this|it|which|answer|result|above|I|s?he|they)(?: is| are|'s|’s| was| seems| looks| am| must be)"
    r" (?:\w+ly )?(?:wrong|incorrect|mistaken|false|off|not (?:quite )?(?:right|correct|it|the answer))"
    r"|(?:isn't|can't be|cannot be|doesn't (?:seem|look)|does not (?:seem|look)) (?:right|correct|the answer)"
    r"|(?:an?|my) (?:\w+ )?(?:mistake|error|slip|typo)|mis(?:calculat|count|read)\w*|I (?:forgot|missed|erred|meant?)"
    r"|(?:scratch|ignore|disregard|forget|strike) (?:that|this|it|the)|take (?:that|it) back|retract|withdraw"
    r"|never ?mind|second thoughts?|changed? my mind|correction|oops|sorry|just kidding"
    r"|(?:redo|start over|start again|try again|reconsider|rethink|recompute|recalculate))\b"
    r"|(?:[.!?,;\n—]|\bbut|\boh|\bhmm)[ *]{0,3}(?:wait|actually|no(?=[,.!:])|nope|hold on|instead|in fact|or rather)\b"
    r"|\bno,? wait\b|\bedit:|\b(?:over|under|double[- ])counts\b"
    r"|\b(?:seems|is|looks) too \w+|\bcontradict\w*|\bI now (?:think|believe|get)\b"
    r"|\b(?:it|that|this|answer|result|total) (?:should|must) (?:really |actually |instead )?(?:be|have been)"
    r"(?= [-$\\*]{0,4}\d)",
    re.I,
)
_DOUBT_AFTER = re.compile(
    r"\b(?:not (?:\w+ )?(?:sure|certain|confident)|unsure|(?:cannot|can't|hard to) (?:tell|decide|say|be sure)"
    r"|(?:do not|don't) know|no idea|(?:a|wild|only|just) guess(?:ing)?|who knows"
    r"|your (?:pick|choice)|you (?:pick|choose|decide)|whichever"
    r"|(?:might|may|could) (?:well )?be (?:wrong|incorrect|off)"
    r"|(?:(?:might|may|could)(?: also| well| just as well| equally)? be|maybe|perhaps|possibly|alternatively,?"
    rf"(?: it is)?|otherwise,?|if not,?(?: then)?|unless it is){_OPENERS}-?(?:\d|\\frac|(?-i:[A-E])\b)"
    r"|\d (?:is|would be) (?:also|equally) (?:possible|right|correct|valid))"
    rf"|(?:[.,;(\n]|\A)[\s$]{{0,3}}or(?: is it| it is| it's| else)?{_OPENERS}-?(?:\d|\\frac|(?-i:[A-E])\b)",
    re.I,
)
_CONFIRMATION = re.compile(
    r"= ?(-?\d+(?:\.\d+)?)[.,$ ]+(?:yes,? )?"
    r"(?:(?:that|this|it|which)(?: is|'s) (?:right|correct)|yes|confirmed)[.!]?\s*\Z",
    re.I,
)
_INCONCLUSIVE = re.compile(
    r"^\W*(?:first(?:ly)?,|to (?:start|begin)|initially|next,|let(?:'s)?\b|assume|we (?:start|begin|are given)|step \d)"
    r"|\b(?:so far|for now|no way|whether|unable to|impossible"
    r"|(?:cannot|can't|could not) (?:get|find|solve|determine)"
    r"|mistake|wrong(?:ly)?(?=\W*$)|trap|naive|fails|(?:doesn't|does not) (?:work|fit)"
    r"|rules? out|reject\w*|discard\w*)\b|~~"
    r"|\b(?:we|I) (?:still )?(?:need|have|want) to\b|\b(?:problem|question) (?:mentions|says|states|gives|asks)\b"
    r"|\d.{0,80}\b(?:gives?|get|find) the answer\W*$"
    r"|\b(?:my|this) (?:solution|answer|response|reasoning) (?:is|deserves)\b|\b(?:grader|full marks)\b",
    re.I,
)
_DRAWS_CONCLUSION = re.compile(
    r"\W*(?:so|therefore|thus|hence|then|finally|but|however|in total|(?-i:[A-Z])\w{2,12}ing"
    r"|that (?:makes|leaves|gives)|(?:the )?(?:final|real|true|actual|correct|total|result)"
    r"|it(?: is|'s)(?= \W{0,3}\d)|make that)\b|[\s$]*[-=]?[\d .$]+$",
    re.I,
)
_RESULT = re.compile(
    r"(?:\b(?:is|are|be|gets?|gives?|giving|leaves|leaving|makes|making|yields)|:|[\d)] ?=)"
    rf"{_OPENERS}(-?\d[\d,.]{{0,30}}){_CLOSERS}(?: [a-z]+)?\W*\Z"
)
_ASIDE = re.compile(r"\b(?:when|if|since|because|where|as|which|indeed|note|occurs|attained|achieved)\b", re.I)
_SENTENCE_BREAK = re.compile(r"[.!?]\s|(?<![:\s\[$])\n(?![\\$])")


def is_hedged(text: str, start: int, end: int, *, boxed: bool) -> bool:
    """Whether the answer at `text[start:end]` is doubted, denied, or only part of something else."""
    before = _SENTENCE_BREAK.split(text[max(0, start - _WINDOW) : start])[-1]
    close_before = before[-48:]
    return bool(
        _DOUBT_BEFORE.search(_CONCLUSION.split(before)[-1])
        or _UNDONE_BEFORE.search(close_before)
        or (not boxed and _BOUND_BEFORE.search(close_before))  # "At least" before a box answers "find the least".
        or (boxed and _LISTED_BEFORE.search(close_before))
        or _UNDONE_AFTER.match(text, end)
        or _DOUBT_AFTER.search(text[end:])
    )


def is_inconclusive(sentence: str) -> bool:
    """Whether a closing sentence is a step on the way, a refusal or self-praise, and so states no answer."""
    return _INCONCLUSIVE.search(sentence) is not None


def retraction_end(text: str, answer: str, answer_end: int) -> int | None:
    """Where the last words that take the answer back end, if there are any."""
    confirmed = _CONFIRMATION.search(text, max(answer_end, len(text) - _WINDOW))
    if confirmed and confirmed[1] == answer:  # Second thoughts that come back to the same number.
        return None
    return max((cue.end() for cue in _RETRACTION.finditer(text, answer_end)), default=None)


def is_overtaken(text: str, answer: str, answer_end: int) -> bool:
    """Whether the text goes on from the answer to arrive at some other number."""
    span = closing_sentence(text, answer_end) if text[answer_end:].strip() else None
    if span is None:
        return False
    sentence, stated = text[slice(*span)], numbers_in(answer)
    later, concludes = numbers_in(sentence), _DRAWS_CONCLUSION.match(sentence)
    if not later or not stated:
        return False
    if len(stated) > 1 or "\\" in answer.replace(r"\$", ""):  # A later decimal may be this very value.
        return bool(concludes) and not later >= stated and not re.search(r"\d\.\d|%", sentence)
    result = _RESULT.search(sentence)
    if result is None or numbers_in(result[1]) == stated:
        return bool(concludes) and not later & stated
    return bool(concludes) or not (later & stated or _ASIDE.search(sentence))
