"""One attempt to one judgement."""

from cooper_jax.records import Attempt, Verdict
from cooper_jax.rules.extraction import extract_answer
from cooper_jax.rules.references import reference_value
from cooper_jax.rules.results import Judgement


def judge(attempt: Attempt) -> Judgement:
    reference = reference_value(attempt.reference_answer)
    answer = extract_answer(attempt.completion, attempt.truncated, question=attempt.question)
    if not reference or answer is None:
        return Judgement(Verdict.UNDECIDED, None, "no final answer", not reference)
    try:
        same = float(reference.replace(",", "")) == float(answer.text.replace(",", ""))
    except ValueError:
        return Judgement(Verdict.UNDECIDED, answer.text, "not a number")
    return Judgement(Verdict.CORRECT if same else Verdict.INCORRECT, answer.text, "numbers")
