"""A run's records, split into training and held-out ones before any slow work."""

import logging
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from cooper_jax.data import overlap, question_keys, read_attempts, split_by_question, without_questions
from cooper_jax.data.batches import Share
from cooper_jax.errors import require
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.records import Attempt, Problem
from cooper_jax.rewards.checkers import Checker
from cooper_jax.runs.questions import divided, keys_of
from cooper_jax.runs.settings import Files, Run
from cooper_jax.runs.sources import read_files
from cooper_jax.storage.migration import format_1_split

REFERENCES_TO_CHECK = 200
TOKENS_PER_TURN = 64  # More than any chat template adds around one message.

log = logging.getLogger(__name__)


class Data(NamedTuple):
    records: Sequence[Any]
    held_out: Sequence[Any]
    shares: Sequence[Share] = ()  # Of each file's training records, if the files have weights.
    reward_records: Sequence[Attempt] = ()


def load_data(run: Run, tokenizer: Tokenizer, seen: set[str]) -> Data:
    """Of a new run. `seen` are the questions that its models have trained on. Each file holds out an equal number."""
    files = _read(run, run.data, tokenizer, is_new=True)
    records = _joined(files)
    if not run.held_out:
        return _data(run, files, records, [])
    if run.eval_data:
        others, seen = _read(run, run.eval_data, tokenizer, is_new=True), seen | keys_of(records)
        counts = zip(others.items(), _equal_parts(run.held_out, len(others)), strict=True)
        chosen = [row for (name, rows), count in counts for row in _to_evaluate(rows, seen, count, name)]
        return _data(run, files, records, _with_copies(_joined(others), chosen)[1] if len(others) > 1 else chosen)
    counts = zip(files.items(), _equal_parts(run.held_out, len(files)), strict=True)
    splits = [_split(rows, seen, count, name) for (name, rows), count in counts]
    chosen = [row for _, rows in splits for row in rows]
    return _data(run, files, *(_with_copies(records, chosen) if len(files) > 1 else splits[0]))


def _with_copies(records: Sequence[Any], chosen: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """(the rest, all records of the chosen questions), since several files may have the same one."""
    return divided(records, set(question_keys([*records, *chosen])[len(records) :]))


def load_data_again(run: Run, tokenizer: Tokenizer, kept: set[str] | None) -> Data:
    """The same, for a run that has begun and held out `kept`. That is None in format 1."""
    files = _read(run, run.data, tokenizer, is_new=False)
    records = _joined(files)
    if not run.held_out:
        return _data(run, files, records, [])
    rows = _joined(_read(run, run.eval_data, tokenizer, is_new=False)) if run.eval_data else records
    rest, held_out = format_1_split(rows, run.held_out, not run.eval_data) if kept is None else divided(rows, kept)
    if run.eval_data and (shared := overlap(records, held_out)):
        log.warning("This run began with %d evaluation questions in its training data, and keeps them.", shared)
    return _data(run, files, records if run.eval_data else rest, held_out)


def _data(run: Run, files: Mapping[str, Sequence[Any]], records: Sequence[Any], held_out: Sequence[Any]) -> Data:
    shares = []
    if isinstance(run.data, Mapping):
        trained = set(map(id, records))
        for name, weight in run.data.items():
            shares.append(Share(sum(id(row) in trained for row in files[name]), weight))
            require(shares[-1].size, f"Every question of {name} is held out. Add more, or lower Run.held_out.")
    return Data(records, held_out, shares, _reward_data(run, held_out))


def _joined(files: Mapping[str, Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(files.values()))


def _equal_parts(total: int, parts: int) -> list[int]:
    return [max((total + part) // parts, 1) for part in reversed(range(parts))]


def _split(records: list[Any], seen: set[str], wanted: int, source: str) -> tuple[list[Any], list[Any]]:
    questions = _count_questions(records, up_to=5 * wanted)
    require(questions > 1, f"{source} has one question, so none can be held out. Bind Run.held_out = 0 or add more.")
    count, fresh = max(min(wanted, questions // 5), 1), _unseen(records, seen, source)
    available = _count_questions(fresh, up_to=count + 1)
    if min(count, available) < wanted:
        reason = "A model of this run has trained on all the others."
        if available >= count:
            reason = f"The file has {questions}, and a run holds out at most a fifth of them."
        log.info(
            "Holding out %d of the questions in %s, though Run.held_out asks for %d of them. %s",
            *(min(count, available), source, wanted, reason),
        )
    if len(fresh) == len(records):
        return split_by_question(records, count)
    held_out = split_by_question(fresh, count)[1] if available > count else fresh
    return without_questions(records, held_out), held_out


def _read(run: Run, files: Files, tokenizer: Tokenizer, is_new: bool) -> dict[str, list[Any]]:
    read = read_files(run, files)
    if run.recipe.reads == "attempts":
        return {name: _labelled(rows, name) for name, rows in read.items()}
    return {name: _short_enough(run, rows, name, tokenizer, is_new) for name, rows in read.items()}


def _short_enough(run: Run, problems: list[Problem], source: str, tokenizer: Tokenizer, is_new: bool) -> list[Problem]:
    most = run.prompt.max_tokens
    limit, cure = f"Prompt.max_tokens = {most}", "Raise it"
    if most >= tokenizer.context:
        most = tokenizer.context - 1
        limit, cure = f"the {most} tokens that the model can reply to", "Use a model with a longer context"
    kept = _within_length(problems, tokenizer, run, most)
    too_long = f"{len(problems) - len(kept)} of the {len(problems)} prompts of {source} are longer than"
    require(
        len(kept) >= (len(problems) / 2 if is_new else 1),
        f"{too_long} {limit}. {cure}, or take those rows out of the file.",
    )
    if len(kept) < len(problems):
        log.warning("%s %s, and are left out.", too_long, limit)
    return kept


def _to_evaluate(rows: list[Any], seen: set[str], wanted: int, source: str) -> list[Any]:
    """Of a file that is only evaluated on."""
    fresh = _unseen(rows, seen, source)
    available = _count_questions(fresh, up_to=wanted + 1)
    reasons = ["Run.held_out allows no more."] * (available > wanted)
    if left_out := len(rows) - len(fresh):
        reasons.append(f"A model of this run trains or has trained on {left_out} of its rows, so those are left out.")
    if reasons:
        log.info("Evaluating on %d of the questions in %s. %s", min(wanted, available), source, " ".join(reasons))
    return split_by_question(fresh, wanted)[1] if available > wanted else fresh


def _unseen(rows: Sequence[Any], seen: set[str], source: str) -> list[Any]:
    fresh, _ = divided(rows, seen)
    require(
        fresh,
        f"Every question of {source} is one that this run trains on, or that a model of it was trained on, so none is "
        "held out. Bind Run.eval_data to a file of other questions, or Run.held_out = 0 to train without evaluating.",
    )
    return fresh


def _reward_data(run: Run, held_out: Sequence[Any]) -> list[Attempt]:
    """Without the held-out questions."""
    if not run.reward_data:
        return []
    name = type(run.recipe).__name__
    require(getattr(run.recipe, "reads_reward_data", False), f"@{name} has no use for --reward-data. Leave it out.")
    return without_questions(_labelled(read_attempts(run.reward_data), run.reward_data), held_out)


def _labelled(attempts: list[Attempt], source: str) -> list[Attempt]:
    unlabelled = sum(attempt.label is None and not attempt.step_labels for attempt in attempts)
    require(not unlabelled, f"{unlabelled} rows of {source} have no label. Label them with `cooper label`.")
    return attempts


def check_references(records: Sequence[Any], rule: Checker, rule_pays: bool) -> None:
    """Look at an even sample now. The rest are counted as they are used, in rule/bad_references."""
    sample = [record.reference_answer for record in even_sample(records, REFERENCES_TO_CHECK)]
    if unreadable := set(rule.unreadable_references(list(filter(None, sample)))):
        count = sum(reference in unreadable for reference in sample)
        shown = ", ".join(repr(reference[:60]) for reference in sorted(unreadable)[:3])
        found = f"The rule cannot read {count} of {len(sample)} sampled references, such as {shown}."
        require(
            not rule_pays or count <= len(sample) / 2,
            f"{found} It is this run's reward, and would reward no answer to those problems. `cooper data FILE` lists "
            "them. Name the column of short answers with Columns.reference_answer, or choose another reward.",
        )
        log.warning("%s", found)


def even_sample(records: Sequence[Any], about: int) -> Sequence[Any]:
    return records[:: max(len(records) // about, 1)]


def _count_questions(records: Sequence[Any], up_to: int) -> int:
    """The beginning of a large file is enough to show that it has that many."""
    if len(set(question_keys(records[: 20 * up_to]))) >= up_to:
        return up_to
    return min(len(set(question_keys(records))), up_to)


def _within_length(problems: list[Problem], tokenizer: Tokenizer, run: Run, most: int) -> list[Problem]:
    prompt, player = run.prompt, run.player()
    overhead = len(tokenizer.prompt_ids(Problem("?", ""), prompt))

    def fits(problem: Problem) -> bool:
        problem = player.shown(problem, tokenizer, prompt)
        # No token is shorter than a byte, so most prompts need no tokenising.
        texts = [str(message["content"]) for message in problem.messages] if problem.messages else [problem.question]
        has_more = problem.tools or problem.template_options or problem.images
        is_text = not (has_more or any(len(message) > 2 for message in problem.messages or ()))
        if is_text and overhead + sum(len(text.encode()) + TOKENS_PER_TURN for text in texts) <= most:
            return True
        return len(tokenizer.prompt_ids(problem, prompt)) <= most

    return list(filter(fits, problems))
