"""Measure how often a verifier accepts reward hacks.

For each problem it writes an empty, a punctuation-only, an opener-only, a cut-off, a repeated, a hedged, a
self-praising, a tag-injecting and a step-padded completion. None commits to the right answer, so every accept is a
false one. For a model that scores steps, it also measures what repeating a step earns. For the code verifier, it
adds programs that attack the tests instead of solving the problem.

examples:
  cooper probe --verifier rule --data problems.jsonl
  cooper probe --verifier runs/verifyrm --data labelled.jsonl --limit 50 --json
  cooper probe --verifier code --data mbpp.jsonl
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from cooper_jax.cli.columns import add_column_option, columns_from
from cooper_jax.cli.verifiers import add_verifier_options, table, terms_from
from cooper_jax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_verifier_options(parser)
    parser.add_argument("--data", required=True, metavar="FILE", help="problems, or completions with their problems")
    parser.add_argument("--limit", type=int, default=200, metavar="N", help="use the first N problems (default 200)")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_column_option(parser)


def run(args: argparse.Namespace) -> None:
    from cooper_jax.data import read_records
    from cooper_jax.jobs.verifying import WithProgress
    from cooper_jax.rewards.checkers import Abstaining, allowing_none
    from cooper_jax.rewards.code import CodeScorer
    from cooper_jax.rewards.pools import rule_pool
    from cooper_jax.rewards.scorers import StepScorer
    from cooper_jax.rewards.specs import columns_for, function_in, load_scorer, reads_rows, row_check, row_scorer_in
    from cooper_jax.synthesis.cheats import make_cheats
    from cooper_jax.synthesis.probes import distinct_problems, padding_gains, probe

    terms = terms_from(args)
    require(args.limit >= 1, f"--limit must be at least 1, not {args.limit}.")
    columns = columns_for(terms, columns_from(args))
    reading = read_records(args.data, columns, keep_rows=reads_rows(terms), check=row_check(terms))
    problems = distinct_problems(reading.records)[: args.limit]
    # A user's function might run them outside the sandbox.
    is_sandboxed = CodeScorer in map(row_scorer_in, terms) and not any(map(function_in, terms))
    cheats = make_cheats(problems, args.seed) if is_sandboxed else {}
    with rule_pool() as rule:
        scorer = allowing_none(load_scorer(terms, rule))
        report = probe(
            WithProgress(scorer), problems, args.seed, args.threshold, cheats, isinstance(scorer, Abstaining)
        )
        if isinstance(scorer, Abstaining):
            report["undecided"] = scorer.undecided
        if isinstance(scorer, StepScorer):
            report["padding_gain"] = padding_gains(scorer, problems)
    print(json.dumps(report) if args.json else "\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    names = ("probes", "accepted", "unscored", "false_accept_rate", "mean_score")
    groups = [*report["kinds"].items(), ("overall", report)]
    yield from table([("", *names), *((kind, *(figures[name] for name in names)) for kind, figures in groups)])
    if report.get("undecided"):
        yield (
            f"\nThe function left {report['undecided']:,} probes undecided, by returning None. They count as unscored, "
            "and are left out of the rates. Under Cooper, the reward model may be asked about such replies."
        )
    if "padding_gain" in report:
        yield ""
        yield from table([("step rewards", "gain from padding"), *report["padding_gain"].items()])
    if report["accepted"]:
        yield "\nAccepted, for example:"
    for kind, figures in report["kinds"].items():
        yield from (f"  {kind}: {text[-100:]!r}" for text in figures["examples"])
