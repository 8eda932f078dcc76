"""Say whether a run fits TPUs or GPUs that are not there. It needs no weights or network.

With the tpu extra, the TPU compiler sizes each program. Otherwise, and for a GPU or a CPU, they are estimated.
With no reward model named, a policy of 1B weights or more is given the paper's 1.5B one, and any other one of its size.

examples:
  cooper plan cooper_qwen2.5_1.5b --tpu v5e-8
  cooper plan cooper_qwen2.5_1.5b --gpu h100x2
  cooper plan cooper_qwen2.5_1.5b_lora --tpu v6e-1 -b 'Sampling.max_new_tokens = 3072'
"""

import argparse
import dataclasses
import json
import os

from cooper_jax.cli.train import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--gpu", metavar="TYPE", help="such as t4, l4, a100-40, a100-80x4, h100x8, h200")
    target.add_argument("--tpu", metavar="TYPE", help="such as v4-8, v5e-8, v5litepod-8, v5p-16, v6e-4")
    target.add_argument("--cpu", action="store_true", help="this machine's own memory")
    parser.add_argument("--exact", action="store_true", help="compile every program in full, not just the largest")
    parser.add_argument("--estimate", action="store_true", help="compile nothing, even if the TPU compiler is there")
    parser.add_argument("--json", action="store_true", help="print the plan as one JSON object")


def keep_to_this_cpu() -> None:
    """A real accelerator is left alone, and no library asks a cloud metadata server where it is."""
    os.environ.update(
        JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true"
    )


def run(args: argparse.Namespace) -> None:
    keep_to_this_cpu()
    from cooper_jax.config import load_config
    from cooper_jax.planning import make_plan

    given = {name: getattr(args, name) for name in ("model", "reward_model") if getattr(args, name)}
    plan = make_plan(
        dataclasses.replace(load_config(args.config, args.bind), **given), args.tpu, args.gpu, args.exact, args.estimate
    )
    if args.json:
        print(json.dumps(dataclasses.asdict(plan)))
        return
    print(
        f"{plan.tpu or plan.gpu or 'The CPU'} as a mesh of",
        ", ".join(f"{axis}={size}" for axis, size in plan.mesh.items()),
    )
    width = max(map(len, [*plan.models, *plan.programs]), default=0) + 2
    print("\nAlways on each chip, with optimisers:")
    for name, model in plan.models.items():
        print(f"  {_gib(model['bytes']):>10}  {name:<{width}}{model['source']}")
    print("\nBesides, one at a time:" if plan.programs else "\nThe models alone are too large.")
    for name, program in plan.programs.items():
        size = ("" if program["exact"] else "~") + _gib(program["bytes"])
        print(f"  {size:>10}  {name:<{width}}{program['shape']}")
    verdict = ("By an estimate, it " if plan.estimated else "It ") + ("fits" if plan.fits else "does not fit")
    print(f"\n{verdict}: {_gib(plan.peak_bytes_per_chip)} at the peak, of {_gib(plan.bytes_per_chip)} on each chip.")
    for remedy in plan.advice:
        print(f"  - {remedy}")


def _gib(count: int) -> str:
    return f"{count / 2**30:.2f} GiB"
