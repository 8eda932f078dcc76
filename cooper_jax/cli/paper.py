"""From files of problems to the table of the Cooper paper.

It collects and labels completions, trains a VerifyRM, trains a policy with each of four rewards, and evaluates them.
The same command again resumes. The table and a report go to --results.

examples:
  cooper paper --rm-data rm_problems.jsonl --data train.jsonl --benchmarks gsm8k.jsonl svamp.json --out runs/paper
  cooper paper --reward-model runs/rm --data train.jsonl --benchmarks gsm8k.jsonl --seeds 0 1 2 --out runs/seeds
"""

import argparse
import dataclasses
import functools
import json
from typing import TYPE_CHECKING

from cooper_jax.cli.run import call
from cooper_jax.errors import require

if TYPE_CHECKING:
    from cooper_jax.paper import Experiment
    from cooper_jax.runs.settings import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, metavar="FILE", help="the problems for RL")
    parser.add_argument(
        "--benchmarks",
        required=True,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="the problems on which each policy is evaluated; a column of the table for each file",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="for the runs, the labelled rows and the samples")
    parser.add_argument("--results", default="results", metavar="DIR", help="default: %(default)s")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--rm-data", metavar="FILE", help="the problems from which to make the reward model")
    source.add_argument("--reward-model", metavar="MODEL", help="or else one that is trained already")
    parser.add_argument(
        "--policy",
        choices=("qwen2.5_1.5b", "llama3.2_1b"),
        default="qwen2.5_1.5b",
        help="which of the paper's two models to train; default: %(default)s",
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="N", help="default: 0")
    parser.add_argument(
        "--writers", nargs="+", default=[], metavar="MODEL", help="of the completions to label; default: the policy"
    )
    parser.add_argument("--judge", metavar="MODEL|URL", help="an LLM that must agree with the rule on those labels")
    parser.add_argument("--second-checker", metavar="SPEC", help="also give the table as this verifier marks it")
    for flags, whose in ((("-b", "--bind"), "every arm that has it"), (("--rm-bind",), "the reward model's run")):
        parser.add_argument(
            *flags, action="append", default=[], metavar="'Name.field=value'", help=f"a setting of {whose}"
        )
    parser.set_defaults(trainings=trainings, check=check)


def trainings(args: argparse.Namespace) -> list["Run"]:
    from cooper_jax.config import load_config
    from cooper_jax.paper import ARMS, VERIFIER

    experiment, verifier = _experiment(args), load_config(VERIFIER, args.rm_bind)
    arms = [experiment.settings(arm) for arm in ARMS]
    rewarded = [dataclasses.replace(run, reward_model=args.reward_model or verifier.model) for run in arms[1:]]
    return [arms[0], *rewarded, *[verifier] * bool(args.rm_data)]


def check(args: argparse.Namespace) -> None:
    from cooper_jax.assistants.loading import check_assistant, check_model
    from cooper_jax.rewards.specs import check_form

    for test, names in ((check_model, [args.reward_model, *args.writers]), (check_assistant, [args.judge])):
        for name in filter(None, names):
            test(name)
    check_form(args.second_checker or "rule")


def run(args: argparse.Namespace) -> None:
    from cooper_jax.paper import ARMS, as_markdown, conduct
    from cooper_jax.parallel import hosts
    from cooper_jax.storage.folder import RunFolder

    trainings(args)
    check(args)
    experiment, results = _experiment(args), RunFolder(args.results)
    hosts.on_first(lambda: _claim(args))
    figures = {"experiment": args.out} | conduct(experiment, call)
    for name, text in {"table.json": json.dumps(figures, indent=2) + "\n", "table.md": as_markdown(figures)}.items():
        hosts.on_first(functools.partial(results.write, name, text))
    runs = [experiment.run_of(arm, seed) for arm in ARMS for seed in args.seeds]
    call(["report", *runs, "--out", str(results.path / "report.html"), "--overwrite"])
    print(as_markdown(figures))


def _experiment(args: argparse.Namespace) -> "Experiment":
    from cooper_jax.paper import Experiment

    return Experiment(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Experiment)})


def _claim(args: argparse.Namespace) -> None:
    """Only the same experiment's results are replaced."""
    from cooper_jax.storage.folder import RunFolder

    results = RunFolder(args.results)
    if any(map(results.has, ("table.json", "table.md", "report.html"))):
        own_line = f'  "experiment": {json.dumps(args.out)},'
        is_ours = results.has("table.json") and own_line in results.lines("table.json")
        require(is_ours, f"{args.results} holds other results. Choose another --results.")
