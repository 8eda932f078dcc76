"""When two questions, or two data sets, are the same: splits, overlap and fingerprints."""

import hashlib
import heapq
import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeVar

from cooper_jax.data.chats import SYSTEM_ROLES, earlier_turns
from cooper_jax.errors import require
from cooper_jax.records import Attempt, Problem
from cooper_jax.text.chat import text_of

R = TypeVar("R", bound=Problem | Attempt)

# What editors and web pages put in place of plain characters. Unicode's own folding would also turn 2² into 22.
_TYPOGRAPHY = {
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a\u201b\u2032\u2039\u203a\u00b4\u02bc"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb"), '"'),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"), ""),  # Invisible.
    **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)},
    0x2026: "...",
    0x2044: "/",
    0x3002: ".",
}


def _spelling(text: str) -> str:
    # All white space goes, since copies of one problem differ as "beach ." and "beach." do.
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def _folded(text: str) -> str:
    spelling = _spelling(text)
    return spelling if spelling.isascii() else spelling.translate(_TYPOGRAPHY)


def _hash(text: str, salt: str = "") -> bytes:
    return hashlib.blake2b(f"{salt} {text}".encode(errors="surrogatepass"), digest_size=16).digest()


def _asked(record: Problem | Attempt) -> str:
    question = _folded(record.question)
    if record.images:
        question = " ".join([question, *(image.digest for image in record.images)])
    if not (record.messages and (turns := earlier_turns(record.messages))):
        return question
    said = [(turn["role"], _folded(text_of(turn)), turn.get("tool_calls")) for turn in turns]
    return json.dumps([said, question], sort_keys=True)


def _system_prompt(record: Problem | Attempt) -> str:
    return "".join(_folded(text_of(turn)) for turn in record.messages or () if turn["role"] in SYSTEM_ROLES)


def question_key(record: Problem | Attempt) -> str:
    """16 hex digits for a question, its images and the turns before it, whatever their case, spacing and typography.

    A problem and its attempts share it. So do copies under other system prompts, since training on one gives away
    the rest.
    """
    return _hash(_asked(record))[:8].hex()


def question_keys(records: Sequence[Problem | Attempt]) -> list[str]:
    """Each record's `question_key`, but copies get keys of their own where the system prompt changes the answer."""
    return [key[:8].hex() for key in _keys(records)]


def _keys(records: Sequence[Problem | Attempt], salt: str = "") -> list[bytes]:
    keys = [_hash(_asked(record), salt) for record in records]
    first: dict[bytes, Problem | Attempt] = {}
    several_answers, several_prompts = set(), set()
    for key, record in zip(keys, records, strict=True):
        if record.messages and (other := first.setdefault(key, record)) is not record:
            if _folded(other.reference_answer).replace(",", "") != _folded(record.reference_answer).replace(",", ""):
                several_answers.add(key)
            if _system_prompt(other) != _system_prompt(record):
                several_prompts.add(key)
    divided = several_answers & several_prompts
    return [
        _hash(f"{key.hex()} {_system_prompt(record)}") if key in divided else key
        for key, record in zip(keys, records, strict=True)
    ]


def split_by_question(records: Sequence[R], held_out: int, seed: int = 0) -> tuple[list[R], list[R]]:
    """(train, held out), each in input order, with every record of `held_out` distinct questions in the second.

    The questions with the smallest seeded hashes are held out, so the order of the rows does not matter.
    """
    require(held_out >= 0, f"The number of held-out questions cannot be {held_out}.")
    if held_out == 0:
        return list(records), []
    keys = _keys(records, str(seed))
    ranks = _ranks(records, keys, str(seed))
    require(
        held_out < len(ranks),
        f"Holding out {held_out} of {len(ranks)} distinct questions leaves none to train on. "
        "Hold out fewer, or bring more data.",
    )
    chosen = set(heapq.nsmallest(held_out, ranks, key=ranks.__getitem__))
    return (
        [record for record, key in zip(records, keys, strict=True) if key not in chosen],
        [record for record, key in zip(records, keys, strict=True) if key in chosen],
    )


def _ranks(records: Sequence[Problem | Attempt], keys: Sequence[bytes], salt: str) -> dict[bytes, bytes]:
    """Each question's place in the queue for being held out: the hash of its text as it is spelt.

    Stored runs were split by that hash. Of several spellings the first in the queue counts, and chats that end in
    the same words go by their keys.
    """
    spelt = [
        _hash(_spelling(record.question), salt) if record.messages or not record.question.isascii() else key
        for record, key in zip(records, keys, strict=True)
    ]
    owners = dict(zip(spelt, keys, strict=True))
    shared = {rank for rank, key in zip(spelt, keys, strict=True) if owners[rank] != key}
    ranks: dict[bytes, bytes] = {}
    for rank, key in zip(spelt, keys, strict=True):
        own = key if rank in shared else rank
        if ranks.setdefault(key, own) > own:
            ranks[key] = own
    return ranks


def overlap(a: Iterable[Problem | Attempt], b: Iterable[Problem | Attempt]) -> int:
    """How many distinct questions are in both."""
    first = list(a)
    keys = _keys([*first, *b])
    return len(set(keys[len(first) :]).intersection(keys[: len(first)]))


def without_questions(records: Iterable[R], others: Iterable[Problem | Attempt]) -> list[R]:
    own = list(records)
    keys = _keys([*own, *others])
    taken = set(keys[len(own) :])
    return [record for record, key in zip(own, keys, strict=False) if key not in taken]


def duplicates(records: Sequence[Problem | Attempt]) -> int:
    """How many records repeat an earlier one's question."""
    return len(records) - len(set(_keys(records)))


def fingerprint(records: Iterable[Problem | Attempt]) -> str:
    """A hash of the records' content and order. The file's format and unused columns do not change it."""
    digest = hashlib.sha256()
    for record in records:
        # A field adds nothing while it is empty, so that stored fingerprints outlive the addition of fields.
        if isinstance(record, Problem):
            messages = json.dumps([dict(turn) for turn in record.messages], sort_keys=True) if record.messages else ""
            kind, body, rest = "problem", record.solution or "", messages
            if record.tools or record.template_options:
                rest += json.dumps([record.tools, record.template_options], sort_keys=True, default=dict)
        else:
            kind, body, rest = "attempt", record.completion, f"{record.label} {record.truncated}"
            if record.steps or "rationale" in record.extra:
                rest += json.dumps([record.steps, record.step_labels, record.extra.get("rationale")])
        if record.aliases:
            rest += json.dumps({"aliases": record.aliases})
        if record.images:
            rest += json.dumps({"images": [image.digest for image in record.images]})
        question, reference = record.question, record.reference_answer
        # The lengths keep text that moves from one field to the next from hashing alike.
        text = f"{kind} {len(question)} {len(reference)} {len(body)} {len(rest)} {question}{reference}{body}{rest}"
        digest.update(text.encode(errors="surrogatepass"))
    return digest.hexdigest()[:32]
