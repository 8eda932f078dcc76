"""When two questions, or two data sets, are the same: splits, overlap and fingerprints."""

import hashlib
import heapq
import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeVar

from cooper_jax.errors import require
from cooper_jax.records import Attempt, Problem

R = TypeVar("R", bound=Problem | Attempt)


def _question_key(record: Problem | Attempt, salt: str = "") -> bytes:
    # All white space goes, since copies of one problem differ as "beach ." and "beach." do.
    bare = "".join(unicodedata.normalize("NFC", record.question).casefold().split())
    return hashlib.blake2b(f"{salt} {bare}".encode(errors="surrogatepass"), digest_size=16).digest()


def split_by_question(records: Sequence[R], held_out: int, seed: int = 0) -> tuple[list[R], list[R]]:
    """(train, held out), each in input order, with every record of `held_out` distinct questions in the second.

    The questions with the smallest seeded hashes are held out, so the order of the rows does not matter.
    """
    require(held_out >= 0, f"The number of held-out questions cannot be {held_out}.")
    if held_out == 0:
        return list(records), []
    keys = [_question_key(record, str(seed)) for record in records]
    distinct = set(keys)
    require(
        held_out < len(distinct),
        f"Holding out {held_out} of {len(distinct)} distinct questions leaves none to train on. "
        "Hold out fewer, or bring more data.",
    )
    chosen = set(heapq.nsmallest(held_out, distinct))
    return (
        [record for record, key in zip(records, keys, strict=True) if key not in chosen],
        [record for record, key in zip(records, keys, strict=True) if key in chosen],
    )


def overlap(a: Iterable[Problem | Attempt], b: Iterable[Problem | Attempt]) -> int:
    """How many distinct questions are in both, whatever their case and spacing."""
    return len(set(map(_question_key, b)).intersection(map(_question_key, a)))


def without_questions(records: Iterable[R], others: Iterable[Problem | Attempt]) -> list[R]:
    taken = set(map(_question_key, others))
    return [record for record in records if _question_key(record) not in taken]


def duplicates(records: Sequence[Problem | Attempt]) -> int:
    """How many records repeat an earlier one's question, whatever its case and spacing."""
    return len(records) - len(set(map(_question_key, records)))


def fingerprint(records: Iterable[Problem | Attempt]) -> str:
    """A hash of the records' content and order. The file's format and unused columns do not change it."""
    digest = hashlib.sha256()
    for record in records:
        if isinstance(record, Problem):
            messages = json.dumps([dict(turn) for turn in record.messages], sort_keys=True) if record.messages else ""
            kind, body, rest = "problem", record.solution or "", messages
        else:
            kind, body, rest = "attempt", record.completion, f"{record.label} {record.truncated}"
            if record.steps or "rationale" in record.extra:
                rest += json.dumps([record.steps, record.step_labels, record.extra.get("rationale")])
        question, reference = record.question, record.reference_answer
        # The lengths keep text that moves from one field to the next from hashing alike.
        text = f"{kind} {len(question)} {len(reference)} {len(body)} {len(rest)} {question}{reference}{body}{rest}"
        digest.update(text.encode(errors="surrogatepass"))
    return digest.hexdigest()[:32]
