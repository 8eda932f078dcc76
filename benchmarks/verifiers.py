"""The verifiers on a real model's completions, for questions that none of them was trained or tuned on.

    python benchmarks/verifiers.py SVAMP.json OUT/cooper-1 OUT/cooper-2 OUT/cooper-3

The runs are those of benchmarks/mawps.py. Their starting policy answers each question twice: briefly, with the runs'
prompt, and in its own prose, with none. Half of the references are written in the runs' notations. A completion is
right if its last number is the answer. A reward model has a figure for each run.
"""

import argparse
import dataclasses
import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from mawps import CONFIG, NOTATIONS, exact
from rule import run_math_verify

import cooper_jax as cj
from cooper_jax.gating.gate import Gate, GatedScorer
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.storage.folder import RunFolder
from cooper_jax.synthesis.decoys import decoys_for

MAX_NEW_TOKENS = 192


def completions(problems: list[cj.Problem], model: str, prompt: Prompt) -> list[cj.Attempt]:
    """One that is cut off has no final answer to label, so it is left out."""
    sampling = cj.Sampling(temperature=0.7, top_p=0.95, max_new_tokens=MAX_NEW_TOKENS)
    attempts = [rollout.attempt for rollout in cj.Policy.load(model, prompt=prompt).sample(problems, 1, sampling, 0)]
    finished = [each for each in attempts if not each.truncated]
    return [dataclasses.replace(each, label=exact(each.reference_answer, each.completion)) for each in finished]


def figures(accepted: np.ndarray, right: np.ndarray, undecided: np.ndarray) -> list[float]:
    return [right[accepted].mean(), accepted[right].mean(), (accepted == right)[undecided].mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("svamp", type=Path)
    parser.add_argument("runs", type=RunFolder, nargs="+")
    parser.add_argument("--model", default=cj.load_config(CONFIG).model)
    parser.add_argument("--limit", type=int, metavar="N", help="take only the first N questions")
    parser.add_argument("--rows", type=Path, metavar="FILE", help="write every completion and decision here")
    args = parser.parse_args()
    rng = random.Random(0)
    problems = [
        cj.Problem(
            f"{row['Body'].rstrip('.')}. {row['Question']}",
            rng.choice([*NOTATIONS, *["{}"] * len(NOTATIONS)]).format(int(row["Answer"])),
        )
        for row in json.loads(args.svamp.read_text())[: args.limit]
    ]
    prompts = {"brief": cj.load_config(CONFIG).prompt, "prose": Prompt()}
    styled = [(style, row) for style, prompt in prompts.items() for row in completions(problems, args.model, prompt)]
    styles, attempts = np.array([style for style, _ in styled]), [row for _, row in styled]

    accepted = defaultdict(list)
    accepted["math-verify"].append(np.array(run_math_verify(attempts)[0]) == cj.Verdict.CORRECT)
    with cj.RulePool() as rule:
        verdicts = np.array([judgement.verdict for judgement in rule.check(attempts)])
        accepted["The rule"].append(verdicts == cj.Verdict.CORRECT)
        for run in args.runs:
            for name, folder in (("First VerifyRM", run.stage), ("Co-trained VerifyRM", run)):
                model = cj.load_verifier(str(folder.path))
                gate = GatedScorer(Gate(), model, rule, decoys_for(problems, rule), {})
                accepted[name].append(model.score(attempts) > 0.5)
                accepted[f"{name} and the rule"].append(gate.score(attempts) > 0.5)

    right, undecided = np.array([row.label for row in attempts]), verdicts == cj.Verdict.UNDECIDED
    for style in prompts:
        own = styles == style
        print(f"\n{style}: {own.sum()} rows, {right[own].sum()} right.", end=" ")
        print(f"The rule leaves {undecided[own].sum()} undecided, {right[own & undecided].sum()} right.\n")
        print("| Verifier | Precision | Recall | Accuracy where undecided |\n|---|---|---|---|")
        for name, decisions in accepted.items():
            by_run = np.array([figures(each[own], right[own], undecided[own]) for each in decisions])
            cells = (", ".join(f"{value:.3f}" for value in each) for each in by_run.T)
            print(f"| {name} | {' | '.join(cells)} |")
    if args.rows:
        with args.rows.open("w") as file:
            for number, (style, row) in enumerate(styled):
                texts = {name: getattr(row, name) for name in ("question", "reference_answer", "completion", "label")}
                decided = {name: [bool(each[number]) for each in decisions] for name, decisions in accepted.items()}
                print(json.dumps({"style": style, "rule": verdicts[number], **texts, **decided}), file=file)


if __name__ == "__main__":
    main()
