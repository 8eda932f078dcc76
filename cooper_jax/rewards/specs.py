"""Scorers from the short strings that configs and commands hold, such as "rule-first:MODEL".

A spec is first turned into a loader, which finds its mistakes, and only then loaded, which may take minutes.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, TypeAlias, cast

import numpy as np

from cooper_jax.assistants.address import is_url, without_secrets
from cooper_jax.assistants.loading import check_assistant, load_assistant, may_be_model
from cooper_jax.data.columns import NO_COLUMN, Columns
from cooper_jax.errors import InputError, require, suggest
from cooper_jax.records import Attempt, Problem
from cooper_jax.rewards.checkers import Checker, ScorerChecker
from cooper_jax.rewards.choices import ChoiceScorer
from cooper_jax.rewards.code import CodeScorer
from cooper_jax.rewards.controls import CoinScorer, MajorityScorer
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.rewards.instructions import InstructionScorer
from cooper_jax.rewards.intent import IntentScorer
from cooper_jax.rewards.judge import JudgeScorer
from cooper_jax.rewards.marking import Judged
from cooper_jax.rewards.rubrics import ImplicitRubricScorer, RubricScorer
from cooper_jax.rewards.scorers import (
    BySource,
    FormatScorer,
    LengthScorer,
    OutcomeScorer,
    RowScorer,
    RuleFirst,
    RuleScorer,
    Scorer,
    WeightedSum,
)
from cooper_jax.rewards.short_answers import ShortAnswerChecker
from cooper_jax.rewards.signatures import Signature
from cooper_jax.rewards.trip_wires import TripWires
from cooper_jax.rewards.verif import MeanVerifScorer, VerifScorer
from cooper_jax.rewards.vision import BlocksScorer, BoxScorer, ClassScorer, PathScorer
from cooper_jax.rewards.world import WorldScorer
from cooper_jax.rules import RulePool
from cooper_jax.user_code import function_named, import_function

Terms: TypeAlias = str | Mapping[str, float]  # One spec, or a sum: {spec: weight}.
RewardSpec: TypeAlias = Terms | Mapping[str, Terms]  # The same for every row, or by the row's source.

REWARD_MODEL, GATED = "reward_model", "gated:reward_model"  # A run's own, bare and behind the gate.
ENVIRONMENT = "environment"  # What an episode's environment returned.
# The built-in scorers that read their row's own columns.
ROW_SCORERS: dict[str, type[RowScorer]] = {
    "code": CodeScorer,
    "instructions": InstructionScorer,
    "verif": VerifScorer,
    "verif-mean": MeanVerifScorer,
    "intent": IntentScorer,
    "trip-wires": TripWires,
    "rubric": RubricScorer,
    "implicit-rubric": ImplicitRubricScorer,
    "blocks": BlocksScorer,
    "class": ClassScorer,
    "iou": BoxScorer,
    "path": PathScorer,
    "world": WorldScorer,
}
# What is precise enough to be a run's checker. A judge's opinion is not, and a share is no verdict.
CHECKERS = ("rule", "code", "instructions", "instructions:loose", "short-answer", "world:binary")
_JUDGED = ("judge", "soft-judge", *(name for name, kind in ROW_SCORERS.items() if issubclass(kind, Judged)))
_FORMS = {
    **{name: kind.FORM for name, kind in ROW_SCORERS.items()},
    "rule": "rule",
    "choice": "choice",
    "short-answer": "short-answer",
    "judge": "judge:MODEL or judge:URL",
    "soft-judge": "soft-judge:MODEL or soft-judge:URL",
    "rule-first": "rule-first:SPEC",
    "python": "python:module_or_file.py:function",
    "format": "format or format:REGEX",
    "length": "length:N, where N is a positive number of characters",
    ENVIRONMENT: ENVIRONMENT,
    "random": "random",
    "majority": "majority",
}


def load_scorer(
    reward: RewardSpec, rule: Checker, placement: Any = None, named: Mapping[str, Scorer] = MappingProxyType({})
) -> Scorer:
    """A spec may be, or end in, a key of `named`, which holds scorers already loaded."""
    return loader(reward, rule, placement, named)()


def loader(reward: RewardSpec, rule: Checker, placement: Any, named: Mapping[str, Any]) -> Callable[[], Scorer]:
    """Any mistake in its form is found now. A spec that several sources share is loaded once."""

    @functools.cache
    def of_spec(spec: str, abstention: float) -> Callable[[], Scorer]:
        return functools.cache(_loader(spec, rule, placement, named, abstention))

    def of_sum(terms: Mapping[str, float]) -> Callable[[], Scorer]:
        loaders = []
        for spec, weight in terms.items():
            is_number = isinstance(weight, int | float) and math.isfinite(weight)
            require(is_number, f"The weight of {without_secrets(spec)} must be a finite number, not {weight!r}.")
            # As in TRL, a function that leaves a row to the other terms adds nothing to it.
            load = of_spec(spec, 0.0 if len(terms) > 1 and function_in(spec) else math.nan)
            if weight:  # A term that is switched off costs nothing, and its missing scores spoil nothing.
                loaders.append((float(weight), load))
        require(loaders, "A reward needs at least one term whose weight is not 0, such as rule.")
        if len(loaders) == 1 and loaders[0][0] == 1.0:
            return loaders[0][1]
        return lambda: WeightedSum([(weight, load()) for weight, load in loaders])

    sums = {source: of_sum(terms) for source, terms in sums_in(reward).items()}
    return (lambda: BySource({name: load() for name, load in sums.items()})) if by_source(reward) else sums[""]


def check_form(spec: str) -> None:
    """A path is left alone, since an earlier command of the job may be about to write it."""
    if "/" not in spec:
        with RulePool() as rule:
            _loader(spec, rule, None, {})


def by_source(reward: RewardSpec) -> Mapping[str, Terms]:
    """Empty if one reward serves every row."""

    def is_reward(value: object) -> bool:  # "0.1" is a weight that was put in quotes by mistake.
        return isinstance(value, Mapping) or (isinstance(value, str) and not re.fullmatch(r"[-\d.]+", value))

    has_sources = isinstance(reward, Mapping) and all(map(is_reward, reward.values()))
    return cast(Mapping[str, Terms], reward) if has_sources else {}


def sums_in(reward: RewardSpec) -> dict[str, Mapping[str, float]]:
    """Each source's {spec: weight}. The source "" stands for all."""
    sources = by_source(reward) or {"": cast(Terms, reward)}
    return {source: {terms: 1.0} if isinstance(terms, str) else terms for source, terms in sources.items()}


def specs_in(reward: RewardSpec, source: str | None = None) -> list[str]:
    """All of them, or those that score one source's rows."""
    return [spec for own, terms in sums_in(reward).items() if source is None or own in ("", source) for spec in terms]


def innermost(spec: str) -> str:
    """The scorer that decides what the rule does not accept."""
    return re.sub(r"^(rule-first:)+", "", spec)


def model_in(spec: str) -> str | None:
    """The local model that a spec loads, if any."""
    kind, _, argument = innermost(spec).partition(":")
    source = argument if kind in _JUDGED else "" if kind in _FORMS else innermost(spec)
    return source if may_be_model(source) else None


def function_in(spec: str) -> tuple[str, str] | None:
    """(module or file, name) of the Python function that a spec loads, if any."""
    return function_named(innermost(spec))


def row_scorer_in(spec: str) -> type[RowScorer] | None:
    return ROW_SCORERS.get(innermost(spec).partition(":")[0])


def is_row_scorer(spec: str) -> bool:
    """Whether the whole spec names one, in a form that it takes."""
    kind, _, argument = spec.partition(":")
    return kind in ROW_SCORERS and ROW_SCORERS[kind].takes(argument)


def is_checker(spec: str) -> bool:
    return spec in CHECKERS or (spec.startswith("code:") and is_row_scorer(spec)) or bool(function_named(spec))


def row_checker(spec: str, placement: Any) -> Checker:
    return ScorerChecker(_load_row_scorer(spec, placement).score, spec)


def row_check(specs: Iterable[str]) -> Callable[[Problem | Attempt], None]:
    """What refuses a record whose columns do not suit these."""
    specs = list(map(innermost, specs))
    kinds = list(dict.fromkeys(filter(None, map(row_scorer_in, specs))))

    def check(record: Problem | Attempt) -> None:
        for kind in kinds:
            kind.check_row(record.row or {})
        if "choice" in specs:
            ChoiceScorer.check_record(record)

    return check


def columns_for(specs: Iterable[str], columns: Columns) -> Columns:
    """Scorers that read their own columns need no reference, and a column that looks like one may hold their tests."""
    specs = list(specs)
    if any(map(row_scorer_in, specs)) and not any(map(reads_reference, specs)):
        return replace(columns, reference_answer=columns.reference_answer or NO_COLUMN)
    return columns


def signature_in(spec: str) -> Signature | None:
    function = function_in(spec)
    return Signature.of(import_function(*function), ":".join(function)) if function else None


def reads_rows(specs: Iterable[str]) -> bool:
    """Whether any of these needs each record's columns as they stand."""
    return any(
        spec == ENVIRONMENT or row_scorer_in(spec) or ((found := signature_in(spec)) and found.form != "in order")
        for spec in specs
    )


def reads_reference(spec: str, checker: str = "rule") -> bool:
    """`checker` is what stands for the rule, and teaches the run's reward model."""
    spec = checker if spec in ("rule", REWARD_MODEL, GATED) else spec
    if spec.startswith("python:") and (signature := signature_in(spec)):
        return signature.reads_reference
    return spec.partition(":")[0] not in ("format", "length", "random", "majority", ENVIRONMENT, *ROW_SCORERS)


def _loader(
    spec: str, rule: Checker, placement: Any, named: Mapping[str, Scorer], abstention: float = math.nan
) -> Callable[[], Scorer]:
    if spec in named:
        return lambda: named[spec]
    kind, _, argument = spec.partition(":")
    shown = without_secrets(spec)
    if spec == "rule" or (isinstance(rule, ScorerChecker) and spec == rule.spec):  # Its verdicts then serve twice.
        return lambda: RuleScorer(rule)
    if spec == "short-answer":
        return (lambda: RuleScorer(rule)) if isinstance(rule, ShortAnswerChecker) else ShortAnswerChecker
    if spec == "choice":
        return ChoiceScorer
    if spec == ENVIRONMENT:
        return CoinScorer if _is_plan(placement) else OutcomeScorer  # A plan's episodes return nothing.
    if spec == "random":
        return CoinScorer
    if spec == "majority":
        require(rule.domain == "maths", "The majority reward compares answers by the maths rule. Unbind Run.checker.")
        return lambda: MajorityScorer(cast(RulePool, rule))
    if kind == "format":
        try:
            pattern = re.compile(argument, re.DOTALL) if argument else None
        except re.error as error:
            raise InputError(f"The pattern in {shown!r} is not a regular expression: {error}.") from None
        return lambda: FormatScorer(pattern)
    if kind == "length" and argument.isdecimal() and int(argument) > 0:
        return lambda: LengthScorer(int(argument))
    if kind in ("judge", "soft-judge") and argument:
        check_assistant(argument)
        return lambda: _load_judge(argument, placement, soft=kind == "soft-judge")
    if kind == "rule-first" and argument:
        load_fallback = _loader(argument, rule, placement, named)
        return lambda: RuleFirst(rule, load_fallback())
    if is_row_scorer(spec):
        return lambda: _load_row_scorer(spec, placement)
    if function := function_named(spec):
        scorer = FunctionScorer(import_function(*function), argument, abstention=abstention)
        if placement is not None:
            from cooper_jax.parallel import hosts

            scorer.divide = hosts.divide
            if _is_plan(placement) and scorer.signature.form != "in order":
                return CoinScorer  # A plan's rows have no columns.
        return lambda: scorer

    if kind in _FORMS:
        raise InputError(f"Cannot read the scorer {shown!r}. Write {_FORMS[kind]}.")
    require(not is_url(spec), f"An endpoint scores as a judge. Write judge:{shown} or soft-judge:{shown}.")
    require(
        may_be_model(spec),
        f"{shown!r} is not a scorer, a hub name (owner/name) or a folder that exists. "
        + suggest(kind, [*_FORMS, *named]),
    )
    return lambda: _load_reward_model(spec, placement)


def _load_row_scorer(spec: str, placement: Any) -> Scorer:
    kind, _, argument = spec.partition(":")
    if _is_plan(placement):  # A plan's rows have no columns, but a judge still takes its memory.
        return _load_judge(argument, placement) if kind in _JUDGED else CoinScorer()
    return ROW_SCORERS[kind](argument, placement)


def _load_judge(source: str, placement: Any, soft: bool = False) -> Scorer:
    return (_PlannedJudge if _is_plan(placement) else JudgeScorer)(load_assistant(source, placement), soft)


class _PlannedJudge(JudgeScorer):
    """A plan's made-up replies hold no verdict, and with no scores there would be no update to size."""

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        super().score(attempts)
        return CoinScorer().score(attempts)


def _is_plan(placement: Any) -> bool:
    if placement is None:  # JAX then stays unloaded.
        return False
    from cooper_jax.roles.engine import is_planning

    return is_planning()


def _load_reward_model(source: str, placement: Any) -> Scorer:
    from cooper_jax.roles import load_verifier

    return load_verifier(source, placement)
