"""Train SmolVLM to box the white cell of a blood smear, and compare it with one box for every image.

    python benchmarks/smears.py boxes.jsonl OUT

Each row of the file has an `image` of BCCD, and `objects`, each with a `label` and a `box`.
"""

import argparse
import json
import resource
from pathlib import Path

import numpy as np

from cooper_jax.config import load_config
from cooper_jax.data import Columns, read_problems, split_by_question
from cooper_jax.launch import train
from cooper_jax.rewards.geometry import iou

QUESTION = "Give the box of the purple cell."
# The model knows no boxes. Without made-up examples it writes almost none that overlaps, and so earns nothing.
EXAMPLES = tuple((QUESTION, box) for box in ("[140, 60, 350, 250]", "[310, 220, 520, 430]", "[90, 190, 280, 400]"))
HELD_OUT = 14


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with (data := args.out / "rows.jsonl").open("w") as file:
        for row in map(json.loads, args.boxes.read_text().splitlines()):
            (box,) = [each["box"] for each in row["objects"] if each["label"] == "WBC"]
            image = args.boxes.absolute().parent / row["image"]
            print(json.dumps({"question": QUESTION, "image": str(image), "box": box}), file=file)

    bindings = {"Run.data": str(data), "Run.held_out": HELD_OUT, "Prompt.examples": EXAMPLES}
    rows = train(load_config("grpo_boxes_cpu", bindings), args.out / "run")
    split = split_by_question(read_problems(str(data), Columns(reference_answer="-"), keep_rows=True), HELD_OUT)
    trained, held_out = ([problem.row["box"] for problem in part] for part in split)
    blind = np.mean([iou(np.mean(trained, axis=0), box) for box in held_out])
    print(f"Held-out IoU: {rows[0]['eval/reward']:.3f} before, and {rows[-1]['eval/reward']:.3f} after.")
    print(f"The mean training box, given for every image: {blind:.3f}.")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB.")


if __name__ == "__main__":
    main()
