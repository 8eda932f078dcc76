"""Measure a model's accuracy on benchmark files, with 95% intervals.

The defaults are the Cooper paper's protocol. A model that was trained here is prompted as it was in training; tell
any other how to give its answer with --template.

examples:
  cooper eval --model runs/cooper --data gsm8k.jsonl svamp.json math500.jsonl
  cooper eval --model Qwen/Qwen2.5-1.5B-Instruct --data gsm8k.jsonl --template '{question} Answer in \\boxed{}.'
  cooper eval --model runs/cooper --baseline runs/sft --data problems.jsonl --held-out 64 --json
  cooper eval --model runs/cooper --data gsm8k.jsonl --samples 16 --verifier runs/prm
"""

import argparse
import dataclasses
import json
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cooper_jax.cli.columns import add_column_option, columns_from
from cooper_jax.cli.verifiers import table
from cooper_jax.errors import require
from cooper_jax.records import Attempt, Problem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, nargs="+", action="extend", help="hub names, Hugging Face folders or run folders"
    )
    parser.add_argument("--data", required=True, nargs="+", action="extend", metavar="FILE", help="the problems")
    parser.add_argument("--baseline", metavar="MODEL", help="compare with this model, on the same prompts and seed")
    parser.add_argument("--template", metavar="TEXT", help="the prompt, with {question} where the question goes")
    parser.add_argument(
        "--environment", metavar="SPEC", help="python:FILE:NAME, dialogue:MODEL, or none for a single reply"
    )
    parser.add_argument("--tools", nargs="+", default=[], metavar="SPEC", help="calculator, python or python:FILE:NAME")
    parser.add_argument("--call-marks", nargs=2, metavar="TEXT", help="as Episodes.call_marks; default: a run's own")
    parser.add_argument("--samples", type=int, metavar="N", help="for each problem (default 8, or 1 if greedy)")
    parser.add_argument("--temperature", type=float, metavar="T", help="0 is greedy (default 0.7)")
    parser.add_argument("--top-p", type=float, metavar="P", help="default 0.95")
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help="default: a run's own limit, or else 1024")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--checker", metavar="SPEC", help="rule (the default), or any verifier of `cooper verify`")
    parser.add_argument("--second-checker", metavar="SPEC", help="mark the same samples with this too")
    parser.add_argument("--verifier", metavar="SPEC", help="choose among the samples: best-of-N and a weighted vote")
    parser.add_argument("--judge", metavar="MODEL|URL", help="check the reasoning of right samples, for CoT-Pass@K")
    parser.add_argument(
        "--judge-votes", choices=("any", "majority", "all"), help="of 3, for reasoning to pass (default majority)"
    )
    parser.add_argument("--held-out", type=int, metavar="N", help="use only N questions, chosen as training does")
    parser.add_argument("--limit", type=int, metavar="N", help="use only the first N problems of each file")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write every sample and its marks as JSON Lines")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace an existing file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_column_option(parser)
    parser.set_defaults(check=check)


def check(args: argparse.Namespace) -> None:
    """What can be known before the models exist."""
    from cooper_jax.jobs.outputs import check_format
    from cooper_jax.rewards.specs import check_form

    _check_options(args)
    for spec in _scorers(args):
        check_form(spec)
    if args.out:
        check_format(args.out)


def run(args: argparse.Namespace) -> None:
    _check_options(args)
    from cooper_jax.data import write_records
    from cooper_jax.jobs.outputs import check_output
    from cooper_jax.rewards.specs import model_in
    from cooper_jax.runs.questions import trained_on

    if args.out:
        check_output(args.out, args.data, args.overwrite)
    judges = map(model_in, [*_scorers(args), *filter(None, [args.judge])])
    seen = trained_on(filter(None, [*args.model, args.baseline, *judges]))
    files, left_out = {}, {}
    for source in args.data:
        files[source], left_out[source] = _read(source, args, seen)
    samples: dict[tuple[str, str], list[Attempt]] = {}  # By model and file.
    reports = [_evaluate(model, files, left_out, args, samples) for model in args.model]
    if args.out:
        write_records((sample for each in samples.values() for sample in each), args.out, overwrite=True)
    if args.json:
        print(json.dumps(reports[0] if len(reports) == 1 else {"models": reports}))
    else:
        print("\n\n".join("\n".join(_lines(report)) for report in reports))


def _evaluate(
    model: str,
    files: Mapping[str, Sequence[Problem]],
    left_out: Mapping[str, int],
    args: argparse.Namespace,
    samples: dict[tuple[str, str], list[Attempt]],
) -> dict[str, Any]:
    from cooper_jax.assistants.address import without_secrets
    from cooper_jax.assistants.loading import load_assistant
    from cooper_jax.evaluation.benchmark import grade_model, settle_inputs, summarise
    from cooper_jax.evaluation.held_out import Evaluation
    from cooper_jax.rewards.checkers import allowing_none
    from cooper_jax.rewards.pools import rule_pool
    from cooper_jax.rewards.reasoning import ReasoningJudge
    from cooper_jax.rewards.specs import load_scorer
    from cooper_jax.roles import GenRM, LikelihoodRM, ProcessRM, Reviewer
    from cooper_jax.sampling import Sampling

    options = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(Evaluation)}
    options["samples"] = args.samples or (1 if args.temperature == 0 else None)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    protocol = Evaluation(**given)
    models = [model] if args.baseline is None else [model, args.baseline]
    problems = [problem for file in files.values() for problem in file]
    with rule_pool() as rule:
        player, *_ = (_player(each, args) for each in models)
        prompt, limit, stop = settle_inputs(models, problems, args.template, protocol.max_new_tokens, player)
        sampling = Sampling(protocol.temperature, top_p=protocol.top_p, max_new_tokens=limit, stop=stop)
        shared: dict[str, Any] = {"prompt": prompt, "samples": protocol.samples, "sampling": sampling}
        shared |= {"seed": protocol.seed, "checker": allowing_none(load_scorer(protocol.checker, rule)), "rule": rule}
        shared["player"] = player.loaded()
        selection: dict[str, Any] = {"tools": args.tools} if args.tools else {}
        selection |= {"environment": without_secrets(args.environment)} if args.environment else {}
        if args.judge is not None:
            shared["judge"] = ReasoningJudge(load_assistant(args.judge), args.judge_votes or "majority", protocol.seed)
            selection |= {"judge": without_secrets(args.judge), "judge_votes": shared["judge"].needs}
        if args.verifier is not None:
            shared["verifier"] = load_scorer(args.verifier, rule)
            is_blind = isinstance(shared["verifier"], ProcessRM | GenRM | Reviewer | LikelihoodRM)
            selection |= {"verifier": without_secrets(args.verifier), "verifier_is_given_reference": not is_blind}
        if args.second_checker is not None:
            shared["second_checker"] = allowing_none(load_scorer(args.second_checker, rule))
            selection["second_checker"] = without_secrets(args.second_checker)
        grades = grade_model(model, files, **shared)
        baseline = [] if args.baseline is None else grade_model(args.baseline, files, **shared)
    for name, own in zip(models, (grades, baseline), strict=False) if args.out else ():
        samples |= {(name, file): each.samples(model=name, data=file) for file, each in zip(files, own, strict=True)}

    used = dataclasses.replace(protocol, max_new_tokens=limit, checker=without_secrets(str(protocol.checker)))
    return {
        "model": model,
        **({"baseline_model": args.baseline} if baseline else {}),
        "protocol": dataclasses.asdict(used) | {"template": prompt.template, "stop": stop} | selection,
        **summarise(grades, baseline),
        "files": [
            {"data": name, "trained_on": left_out[name], **summarise([grades[n]], baseline[n : n + 1])}
            for n, name in enumerate(files)
        ],
    }


def _player(model: str, args: argparse.Namespace) -> Any:
    """With a run's own limits. Its environment must be named again, since a folder's text should start no code."""
    from cooper_jax.envs.player import Player
    from cooper_jax.envs.protocol import Episodes
    from cooper_jax.storage.naming import folder_of

    settings = folder_of(model).describe().get("settings", {}) if folder_of(model).exists() else {}
    own = [
        ("--environment", *filter(None, [settings.get("Run.environment")])),
        ("--tools", *settings.get("Run.tools", ())),
    ]
    named = " ".join(shlex.join(option) for option in own if len(option) > 1)
    named += " --checker environment" * any(
        "environment" in str(settings[n]) for n in settings if n.endswith(".reward")
    )
    require(
        args.environment or args.tools or not named,
        f"{model} was trained in episodes. Add {named}, or --environment none to see it give a single reply.",
    )
    limits = {name.partition(".")[2]: value for name, value in settings.items() if name.startswith("Episodes.")}
    limits |= {"call_marks": args.call_marks} if args.call_marks else {}
    return Player.of("" if args.environment in (None, "none") else args.environment, args.tools, Episodes(**limits))


def _scorers(args: argparse.Namespace) -> list[str]:
    return [args.checker or "rule", *filter(None, (args.second_checker, args.verifier))]


def _check_options(args: argparse.Namespace) -> None:
    for name, least in (("samples", 1), ("max_new_tokens", 1), ("held_out", 1), ("limit", 1), ("seed", 0)):
        value = getattr(args, name)
        require(value is None or value >= least, f"--{name.replace('_', '-')} must be at least {least}, not {value}.")
    require(0 <= (args.temperature or 0) < math.inf, f"--temperature must be 0 or more, not {args.temperature}.")
    require(args.top_p is None or 0 < args.top_p <= 1, f"--top-p must be above 0 and at most 1, not {args.top_p}.")
    require(args.template is None or "{question}" in args.template, "--template must contain {question}.")
    require(args.judge is not None or not args.judge_votes, "--judge-votes needs --judge.")
    is_played = args.environment not in (None, "none")
    require(is_played or "environment" not in _scorers(args), "The scorer `environment` needs --environment.")
    require(len(set(args.data)) == len(args.data), "--data names a file twice, which would count twice in the mean.")


def _read(source: str, args: argparse.Namespace, seen: set[str]) -> tuple[Sequence[Problem], int]:
    """The problems to evaluate, and how many were left out because a model has trained on them."""
    from cooper_jax.data import duplicates, read_problems, split_by_question
    from cooper_jax.envs.player import check_row
    from cooper_jax.rewards.specs import columns_for, reads_rows, row_check
    from cooper_jax.runs.questions import divided

    specs = _scorers(args)
    columns, keep_rows = columns_for(specs, columns_from(args)), reads_rows(specs) or bool(args.environment)
    is_needed = specs != ["environment"]
    suits_scorers = row_check(specs)

    def check(record: Problem | Attempt) -> None:
        suits_scorers(record)
        check_row(args.environment or "", record)

    rows = read_problems(source, columns, keep_rows, needs_reference=lambda _: is_needed, check=check)
    problems, trained = divided(rows, seen)
    left_out = len(trained)
    require(
        problems,
        f"Every question of {source} was trained on by a model named here, or by one that it started from. "
        "Evaluate on a file of other questions.",
    )
    if args.held_out:
        questions = len(problems) - duplicates(problems)
        require(left_out or args.held_out < questions, f"{source} has only {questions} questions. Lower --held-out.")
        problems = split_by_question(problems, args.held_out)[1] if args.held_out < questions else problems
    return problems[: args.limit], left_out


def _lines(report: dict[str, Any]) -> Iterator[str]:
    protocol = report["protocol"]
    samples = protocol["samples"]
    yield (
        f"{report['model']}: {samples} x up to {protocol['max_new_tokens']:,} tokens for each problem, temperature "
        f"{protocol['temperature']:g}, top-p {protocol['top_p']:g}. Figures are percentages.\n"
    )
    rows = [(file["data"], file) for file in report["files"]] + [("mean", report)] * (len(report["files"]) > 1)

    def columns(figures: dict[str, Any]) -> dict[str, str]:
        shares = {f"pass@{samples}": figures["pass_at_k"][str(samples)], "majority": figures["majority_vote"]}
        if "best_of_k" in figures:
            shares |= {f"best of {samples}": figures["best_of_k"][str(samples)], "weighted": figures["weighted_vote"]}
        shares = (shares if samples > 1 else {}) | {name: figures[name] for name in ("truncated", "undecided")}
        if second := figures.get("second_checker"):
            shares |= {"second checker": second["accuracy"], "they disagree": second["disagreement"]}
        if "cot_pass_at_k" in figures:
            shares |= {f"CoT-pass@{samples}": figures["cot_pass_at_k"][str(samples)], "unjudged": figures["unjudged"]}
        return {
            "problems": f"{figures['problems']:,}",
            "accuracy": f"{100 * figures['accuracy']:.2f}",
            "95% interval": " to ".join(f"{100 * end:.1f}" for end in figures["interval"]),
            **{name: f"{100 * share:.1f}" for name, share in shares.items()},
        }

    def comparison(figures: dict[str, Any]) -> dict[str, str]:
        return {
            "baseline": f"{100 * figures['baseline']['accuracy']:.2f}",
            "difference": f"{100 * figures['difference']:+.2f}",
            "paired 95% interval": " to ".join(f"{100 * end:+.1f}" for end in figures["difference_interval"]),
            **(
                {"by the second": f"{100 * second['difference']:+.2f}"}
                if (second := figures.get("second_checker"))
                else {}
            ),
        }

    yield from table([("", *columns(report)), *((name, *columns(row).values()) for name, row in rows)])
    if protocol.get("verifier_is_given_reference"):
        yield "\nThis verifier is given the reference answer. If it reads it, no real use could choose so well."
    if "baseline" in report:
        yield f"\nAgainst {report['baseline_model']}:\n"
        yield from table([("", *comparison(report)), *((name, *comparison(row).values()) for name, row in rows)])
    for file in report["files"]:
        if "parts" in file:
            yield f"\n{file['data']}: " + ", ".join(f"{name} {value:.3f}" for name, value in file["parts"].items())
        if file["trained_on"]:
            yield f"\n{file['trained_on']:,} problems of {file['data']} were trained on, and are left out."
        if file["unscored"]:
            yield f"\nThe checker gave no score to {file['unscored']:.1%} of {file['data']}. They count as wrong."
