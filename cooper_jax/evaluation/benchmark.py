"""Benchmark accuracy: sampling each problem, marking the samples, and the statistics of the marks.

`right` is always [problems, samples]. Samples of one problem are alike, so intervals count questions, not samples
or rows. `questions` has each problem's key, and may be left out where no question repeats.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from tqdm.auto import tqdm

from cooper_jax.data import question_keys
from cooper_jax.envs.player import SINGLE_TURN, Player
from cooper_jax.errors import require
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.records import Attempt, Metrics, Problem, Verdict
from cooper_jax.rewards.reasoning import ReasoningJudge
from cooper_jax.rewards.scorers import RuleScorer, Scorer, parts_of, rule_scores
from cooper_jax.rewards.selection import best_of_k, final_answers, pass_at_k, pool_answers, vote
from cooper_jax.roles import Policy
from cooper_jax.roles.origin import Origin
from cooper_jax.rules import RulePool
from cooper_jax.sampling import Sampling
from cooper_jax.sampling.sizes import choose_sizes
from cooper_jax.storage.naming import folder_of

USUAL_NEW_TOKENS = 1024  # For a model that brings no limit of its own.
SAMPLES_PER_ROW = 8  # Fewer would show progress sooner, and leave more rows idle at the end of each batch.
SHARES = ("majority_vote", "truncated", "undecided", "unscored")
BY_SECOND_CHECKER = ("accuracy", "interval", "difference", "difference_interval")

log = logging.getLogger(__name__)


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% confidence interval."""

    mean: float
    low: float
    high: float


def accuracy_interval(right: np.ndarray, questions: Sequence[str] = ()) -> Interval:
    """Wilson's interval, which keeps a width at 0 and 1, on the number of independent samples that these are worth.

    That is p(1 - p) / Var(mean), from one for each question if its samples always agree up to one for each sample.
    """
    mean, (count, variance) = float(right.mean()), _variance_of_mean(right.mean(axis=1), questions)
    if count < 2:
        return Interval(mean, 0.0, 1.0)
    spread = mean * (1 - mean)
    worth = spread / max(variance, spread / right.size) if spread else count
    pull = _student_t(count - 1) ** 2 / worth
    centre, half = (mean + pull / 2) / (1 + pull), math.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
    return Interval(mean, centre - half if mean > 0 else 0.0, centre + half if mean < 1 else 1.0)


def paired_interval(a: ArrayLike, b: ArrayLike, questions: Sequence[str] = ()) -> Interval:
    """The mean of a - b with Student's interval, given two models' accuracies on each of the same problems."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    require(len(a) == len(b) > 0, f"A paired interval needs the same problems twice, not {len(a)} and {len(b)}.")
    mean, (count, variance) = float((a - b).mean()), _variance_of_mean(a - b, questions)
    half = _student_t(count - 1) * math.sqrt(variance * count / (count - 1)) if count > 1 else math.inf
    return Interval(mean, max(mean - half, -1.0), min(mean + half, 1.0))


def _variance_of_mean(values: np.ndarray, questions: Sequence[str]) -> tuple[int, float]:
    """With the number of questions. The errors of one question's rows add up before they are squared."""
    clusters = np.unique(questions, return_inverse=True)[1] if len(questions) else np.arange(len(values))
    errors = np.bincount(clusters, weights=values - values.mean())
    return len(errors), float(np.square(errors).sum()) / len(values) ** 2


def mean_of_intervals(intervals: Sequence[Interval]) -> Interval:
    """The plain mean of independent estimates. On each side, their margins add as standard deviations do."""
    means, lows, highs = np.array(intervals).T
    mean, count = float(means.mean()), len(means)
    return Interval(mean, mean - math.hypot(*(means - lows)) / count, mean + math.hypot(*(highs - means)) / count)


def _student_t(freedom: int) -> float:
    """The two-sided 95% quantile."""
    return float(stdtrit(freedom, 0.975))


def sample_attempts(
    policy: Policy,
    problems: Sequence[Problem],
    samples: int,
    sampling: Sampling,
    seed: int,
    label: str = "",
    player: Player = SINGLE_TURN,
) -> list[Attempt]:
    """`samples` completions of each problem, in order. With `label`, a terminal shows the progress under it."""
    rows = choose_sizes(policy.network, sampling.max_new_tokens).rows * policy.network.placement.batch_shards
    size = max(SAMPLES_PER_ROW * rows // samples, 1)
    attempts: list[Attempt] = []
    with tqdm(total=len(problems), desc=label, unit="problem", disable=None if label else True) as bar:
        for first in range(0, len(problems), size):
            batch = problems[first : first + size]
            attempts += [rollout.attempt for rollout in player.sample(policy, batch, samples, sampling, seed, first)]
            bar.update(len(batch))
    return attempts


def mark(scores: np.ndarray, samples: int) -> np.ndarray:
    """`right`, from a checker's scores. A sample with no score counts as wrong."""
    return (np.asarray(scores) > 0.5).reshape(-1, samples)


@dataclass(frozen=True, eq=False)
class Grades:
    """One model on one file."""

    right: np.ndarray
    majority_vote: float
    truncated: float
    undecided: float  # By the rule, whatever the checker.
    unscored: float  # By the checker.
    scores: np.ndarray | None = None  # A verifier's, for choosing between samples.
    weighted_vote: float = math.nan
    sound: np.ndarray | None = None  # 1 if right by reasoning that a judge accepts; NaN if it gave no verdict.
    questions: Sequence[str] = ()
    parts: Metrics | None = None  # The checker's own figures.
    second: np.ndarray | None = None  # `right`, by a second checker.
    attempts: Sequence[Attempt] = ()

    def samples(self, **notes: Any) -> list[Attempt]:
        """Each with these notes, its number among its problem's, and how it was marked."""
        marks = {"right": self.right, "second_right": self.second, "verifier_score": self.scores}
        columns = {name: np.ravel(values).tolist() for name, values in marks.items() if values is not None}
        columns["sample"] = [row % self.right.shape[1] for row in range(self.right.size)]
        return [
            replace(attempt, extra={**attempt.extra, **notes} | {name: column[row] for name, column in columns.items()})
            for row, attempt in enumerate(self.attempts)
        ]


def grade(
    attempts: Sequence[Attempt],
    samples: int,
    checker: Scorer,
    rule: RulePool,
    verifier: Scorer | None = None,
    judge: ReasoningJudge | None = None,
    second_checker: Scorer | None = None,
) -> Grades:
    judgements = rule.check(attempts)
    scores = rule_scores(judgements) if isinstance(checker, RuleScorer) else checker.score(attempts)
    right, answers = mark(scores, samples), final_answers(attempts, judgements, rule)
    starts = range(0, len(attempts), samples)
    pools = pool_answers([attempts[n].question for n in starts], [answers[n : n + samples] for n in starts], rule)
    further: dict[str, Any] = {"parts": dict(parts_of(checker))}
    if verifier:
        weights = np.reshape(verifier.score(attempts), right.shape)
        further |= {"scores": weights, "weighted_vote": float(np.mean(list(map(vote, right, pools, weights))))}
    if second_checker:
        further["second"] = mark(second_checker.score(attempts), samples)
    if judge:
        further["sound"] = np.zeros(right.shape)
        further["sound"][right] = judge.score([attempts[row] for row in np.flatnonzero(right).tolist()])
    return Grades(
        right,
        majority_vote=float(np.mean(list(map(vote, right, pools)))),
        truncated=float(np.mean([attempt.truncated for attempt in attempts])),
        undecided=float(np.mean([judgement.verdict is Verdict.UNDECIDED for judgement in judgements])),
        unscored=float(np.mean(np.isnan(scores))),
        questions=question_keys(attempts[::samples]),
        attempts=attempts,
        **further,
    )


def summarise(files: Sequence[Grades], baseline: Sequence[Grades] = ()) -> dict[str, Any]:
    """The figures of one file, or their mean over several, in which each file counts once whatever its size."""
    accuracy = mean_of_intervals([accuracy_interval(file.right, file.questions) for file in files])
    samples = files[0].right.shape[1]
    sizes = sorted({2**power for power in range(samples.bit_length())} | {samples})

    def by_k(estimate: Callable[[Any, int], float]) -> dict[str, float]:
        return {str(k): float(np.mean([estimate(file, k) for file in files])) for k in sizes}

    figures: dict[str, Any] = {
        "problems": sum(len(file.right) for file in files),
        "accuracy": accuracy.mean,
        "interval": [accuracy.low, accuracy.high],
        "pass_at_k": by_k(lambda file, k: pass_at_k(file.right, k)),
        **{name: float(np.mean([getattr(file, name) for file in files])) for name in SHARES},
    }
    if len(files) == 1 and files[0].parts:
        figures["parts"] = files[0].parts
    if len(files) == 1:
        figures["unsolved"] = np.flatnonzero(~files[0].right.any(axis=1)).tolist()
    if files[0].scores is not None:
        figures["best_of_k"] = by_k(lambda file, k: best_of_k(file.right, file.scores, k).mean())
        figures["weighted_vote"] = float(np.mean([file.weighted_vote for file in files]))
    if files[0].sound is not None:
        figures["cot_pass_at_k"] = by_k(lambda file, k: pass_at_k(file.sound == 1, k))
        figures["unjudged"] = float(np.mean([np.isnan(np.asarray(file.sound, float)).mean() for file in files]))
    if files[0].second is not None:
        again = summarise(list(map(_by_second_checker, files)), list(map(_by_second_checker, baseline)))
        figures["second_checker"] = {name: again[name] for name in BY_SECOND_CHECKER if name in again}
        figures["second_checker"]["disagreement"] = float(np.mean([(f.right != f.second).mean() for f in files]))
    if baseline:
        pairs = zip(files, baseline, strict=True)
        gain = mean_of_intervals(
            [paired_interval(a.right.mean(axis=1), b.right.mean(axis=1), a.questions) for a, b in pairs]
        )
        figures |= {"baseline": summarise(baseline), "difference": gain.mean}
        figures["difference_interval"] = [gain.low, gain.high]
    return figures


def _by_second_checker(file: Grades) -> Grades:
    return Grades(np.asarray(file.second), math.nan, math.nan, math.nan, math.nan, questions=file.questions)


def settle_inputs(
    models: Sequence[str],
    problems: Sequence[Problem],
    template: str | None,
    max_new_tokens: int,
    player: Player = SINGLE_TURN,
) -> tuple[Prompt, int, tuple[str, ...]]:
    """The prompt, length limit and stop strings of the first model, checked against all before any weights load."""
    origins = [Origin(model, ["policy"]) for model in models]
    trained_with = origins[0].settings.get("prompt")
    prompt = Prompt(**(trained_with or {}) | ({} if template is None else {"template": template}))
    with_messages = sum(bool(problem.messages) for problem in problems)
    require(
        template is None or with_messages < len(problems),
        "--template would change nothing, since every problem brings its own chat messages. Leave it out.",
    )
    if template is not None and with_messages:
        log.warning("--template does not apply to the %d problems that bring their own chat messages.", with_messages)
    if template is None and trained_with is None and not with_messages:
        log.info("%s gets the bare questions. --template can tell it how to give its answer.", models[0])

    folder = folder_of(models[0])
    settings: Mapping[str, Any] = folder.describe().get("settings", {}) if folder.exists() else {}
    own = origins[0].sampling
    limit = max_new_tokens or settings.get("Evaluation.max_new_tokens") or own.get("max_new_tokens") or USUAL_NEW_TOKENS
    for origin in origins:
        require(origin.heads.vocabulary, f"{origin.source} is a reward model. Judge one with `cooper verify`.")
        shown = (player.shown(problem, origin.tokenizer, prompt) for problem in problems)
        longest = max(len(origin.tokenizer.prompt_ids(problem, prompt)) for problem in shown)
        room = origin.architecture.max_positions - longest
        require(
            room >= max(max_new_tokens, 1),
            f"The longest prompt has {longest} tokens, which leaves room for {max(room, 0)} more in {origin.source}. "
            + ("Lower --max-new-tokens." if room > 0 else "Leave out the long problems."),
        )
        limit = min(limit, room)
    return prompt, limit, tuple(own.get("stop") or ())


def grade_model(
    model: str,
    files: Mapping[str, Sequence[Problem]],
    *,
    prompt: Prompt,
    samples: int,
    sampling: Sampling,
    seed: int,
    checker: Scorer,
    rule: RulePool,
    verifier: Scorer | None = None,
    judge: ReasoningJudge | None = None,
    second_checker: Scorer | None = None,
    player: Player = SINGLE_TURN,
) -> list[Grades]:
    """Each file draws its random numbers afresh, so its figures do not depend on the files beside it."""
    policy = Policy.load(model, prompt=prompt)
    grades = []
    for name, problems in files.items():
        attempts = sample_attempts(policy, problems, samples, sampling, seed, name, player)
        grades.append(grade(attempts, samples, checker, rule, verifier, judge, second_checker))
        log.info("%s on %s: %.1f%%", model, name, 100 * grades[-1].right.mean())
    return grades
