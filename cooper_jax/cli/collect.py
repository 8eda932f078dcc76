"""Sample completions from one or more models, in input order.

The same command again resumes after an interruption. FILE.progress, beside the output, records the settings.

examples:
  cooper collect --model Qwen/Qwen2.5-1.5B-Instruct --data problems.jsonl --out completions.jsonl --samples 4
  cooper collect --model runs/a --model runs/b --data problems.csv --out greedy.jsonl --temperature 0
"""

import argparse
import json
from pathlib import Path

from cooper_jax.cli.columns import add_column_option, columns_from
from cooper_jax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        required=True,
        metavar="MODEL",
        help="a hub name, a Hugging Face folder or a run folder; repeat it for several models",
    )
    parser.add_argument("--data", required=True, metavar="FILE", help="the problems")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the JSON Lines file to write")
    parser.add_argument("--samples", type=int, default=1, metavar="N", help="for each problem and model (default 1)")
    parser.add_argument("--temperature", type=float, default=1.0, metavar="T", help="0 is greedy (default 1)")
    parser.add_argument("--top-p", type=float, default=1.0, metavar="P", help="default 1")
    parser.add_argument("--max-new-tokens", type=int, default=512, metavar="N", help="default 512")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--limit", type=int, metavar="N", help="use only the first N problems")
    parser.add_argument("--overwrite", action="store_true", help="start again, replacing --out")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_column_option(parser)


def run(args: argparse.Namespace) -> None:
    from cooper_jax.data import read_problems
    from cooper_jax.scoring.collecting import Collection, collect

    config = Collection(args.samples, args.temperature, args.top_p, args.max_new_tokens, args.seed)
    require(args.limit is None or args.limit >= 1, f"--limit must be at least 1, not {args.limit}.")
    problems = read_problems(args.data, columns_from(args))[: args.limit]
    report = collect(args.model, problems, args.out, config, inputs=[args.data], overwrite=args.overwrite)
    if args.json:
        print(json.dumps(report))
        return
    earlier = f" ({report['resumed']:,} from an earlier run)" if report["resumed"] else ""
    print(f"{report['out']}: {report['rows']:,} rows{earlier}; {report['truncated']:,} cut off by the length limit")
