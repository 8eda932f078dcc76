"""`cooper plan`, and what the TPU compiler makes of our programs. libtpu is loaded in other processes only."""

import dataclasses
import importlib.util
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from cooper_jax.cli import main
from cooper_jax.config import ROOT, built_in_configs, load_config
from cooper_jax.launch import train
from cooper_jax.nn.families import architecture_of
from cooper_jax.parallel.chips import Slice
from cooper_jax.planning.measuring import measure
from cooper_jax.planning.plan import Plan, lower_run
from cooper_jax.planning.programs import Program
from cooper_jax.roles import engine
from cooper_jax.sampling import sampler
from cooper_jax.training import learner

needs_libtpu = pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs the tpu extra")
SIZES = json.loads((ROOT / "models/sizes.json").read_text())
GIB = 2**30
METHODS = "ppo_clip_delta", "reviewing", "tango", "gar", "apo", "vstar", "spin", "score", "rlpr", "meml"


def output_of(*arguments):
    finished = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return json.loads(finished.stdout)


def plan(config, tpu):
    return output_of("-m", "cooper_jax", "plan", config, "--tpu", tpu, "--json")


@pytest.mark.parametrize(
    ("name", "chips", "topology"),
    [
        ("v5e-1", 1, (1, 1)),
        ("v5litepod-8", 8, (2, 4)),
        ("V6E-16", 16, (4, 4)),
        ("v6e-256", 256, (16, 16)),
        ("v4-8", 4, (2, 2, 1)),
        ("v4-32", 16, (2, 2, 4)),
        ("v5p-128", 64, (4, 4, 4)),
    ],
)
def test_googles_names_give_the_slice(name, chips, topology):
    assert (Slice.parse(name).chips, Slice.parse(name).topology) == (chips, topology)


@pytest.mark.parametrize("tpu", ["v3-8", "v5e", "v5e-3", "v4-4", "a100"])
def test_an_unknown_tpu_is_refused(tpu, capsys):
    assert main(["plan", "cooper_tiny", "--tpu", tpu]) == 2
    assert tpu in capsys.readouterr().err


@pytest.mark.parametrize(
    "refusal",
    [
        "Ran out of memory in memory space hbm. Used 40.50G of 15.75G hbm.",
        "The total memory required for HLO temporaries (40.50G) exceeds available HBM (15.75G).",
    ],
)
def test_a_program_that_the_compiler_refuses_is_sized_from_its_message(refusal):
    class Refused:
        def compile(self, options):
            raise jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: {refusal}")

    ((_, need),) = measure([("big", Program("big", "", Refused(), held=GIB))], exact=False).values()
    assert need.total == 39.5 * GIB and need.exact


def test_every_preset_has_its_sizes(tmp_path):
    models = set()
    for preset in set((ROOT / "models").glob("*.gin")) - {ROOT / "models/tiny.gin"}:
        (tmp_path / "config.gin").write_text(f'include "models/{preset.name}"\nRun.recipe = @Grpo\n')
        models.add(load_config(str(tmp_path / "config.gin")).model)
    assert models == set(SIZES) and len(models) == 10


def test_the_sizes_are_those_of_the_published_configs(shared_data):
    def sizes(config):
        names = "vocab_size width mlp_width layers heads kv_heads head_width tied_embeddings qkv_bias qk_norm"
        return [getattr(architecture_of(config), name) for name in names.split()]

    ours = {name.partition("/")[2].removesuffix("-Instruct"): config for name, config in SIZES.items()}
    files = list(shared_data.glob("model_configs/*/config.json"))
    assert files
    for file in files:
        assert sizes(ours[re.sub("-(Base|Instruct)$", "", file.parent.name)]) == sizes(json.loads(file.read_text()))


@pytest.mark.slow
def test_the_programs_of_a_plan_are_those_that_training_runs(
    tmp_path, tiny_policy_folder, tiny_reward_folder, monkeypatch
):
    """With prompts that fill the limit, and rows that hold any sequence, a real step has the largest shapes too."""
    rows = [{"question": f"{n} and then what is it?", "answer": "1"} for n in range(2)]
    (tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    bindings = "Run.held_out = 0", "Run.batch_size = 2", "Prompt.max_tokens = 32", "Hardware.row_length = 128"
    run = load_config(
        "frozen_rm_tiny", [*bindings, "Hardware.fsdp = 2", "Hardware.tensor = 2", "Hardware.decode_rows = 8"]
    )
    sources = {"model": tiny_policy_folder, "reward_model": tiny_reward_folder, "data": tmp_path / "data.jsonl"}
    run = dataclasses.replace(run, steps=1, eval_data="", **{name: str(path) for name, path in sources.items()})
    planned = {program.lowered.as_text() for _, program in lower_run(run, jax.devices())[2]}

    ran = set()
    jitted = {
        sampler: ("lay_out", "prefill", "copy_pages", "decode"),
        learner: ("accumulate", "apply"),
        engine: ("read_batch",),
    }
    for module, names in jitted.items():
        for name in names:
            function = getattr(module, name)
            monkeypatch.setattr(module, name, lambda *a, f=function: ran.add(f.lower(*a).as_text()) or f(*a))
    train(run, tmp_path / "run")
    assert len(ran) == 8 and len(planned - ran) == len(ran - planned) == 0


@needs_libtpu
def test_a_7b_policy_does_not_fit_four_small_chips():
    result = plan("cooper_qwen2.5_7b", "v5e-4")
    weights = 7_615_616_512  # From the model's card. Each has a float32 copy and two moments.
    assert result["models"]["policy"]["bytes"] == pytest.approx(weights * 12 / 4, rel=1e-3)
    assert not result["fits"] and result["peak_bytes_per_chip"] > result["bytes_per_chip"]
    assert any("Lora.rank" in remedy for remedy in result["advice"])


@needs_libtpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "tpu"),
    [
        pytest.param("cooper_qwen2.5_1.5b_lora", "v5e-1", marks=pytest.mark.ci),
        ("cooper_qwen2.5_1.5b", "v5e-8"),
        ("cooper_qwen2.5_1.5b", "v6e-4"),
        ("cooper_qwen2.5_7b", "v6e-16"),
    ],
)
def test_the_configs_fit_their_slices(config, tpu):
    result = plan(config, tpu)
    largest = max(result["programs"].values(), key=lambda program: program["bytes"])
    assert result["fits"] and largest["exact"]
    assert {"policy: decode", "policy: gradient", "reward: gradient"} < set(result["programs"])
    assert result["peak_bytes_per_chip"] == largest["bytes"] + sum(each["bytes"] for each in result["models"].values())
    assert result["peak_bytes_per_chip"] > 6 * GIB  # Two models of 1.5B weights, at the very least.


@needs_libtpu
@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_the_related_methods_fit_eight_chips(method):
    result = plan(f"{method}_qwen2.5_1.5b", "v5e-8")
    assert result["fits"] and any(name.endswith(": gradient") for name in result["programs"])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_the_related_methods_lower_on_eight_devices(method):
    """As much of a plan as needs no TPU compiler."""
    _, models, programs = lower_run(load_config(f"{method}_qwen2.5_1.5b"), jax.devices())
    assert any(name.endswith(": gradient") for name, _ in list(programs))
    per_weight = [model["bytes"] * 8 / 1_543_714_304 for model in models.values()]  # From the model's card.
    if method == "vstar":  # LoRA: two float32 bases with their adapters, and a snapshot of one's adapters alone.
        assert list(map(int, per_weight)) == [4, 4, 0]
    else:  # A trained weight has two moments, and a frozen one none.
        assert per_weight[0] == pytest.approx(12, rel=0.01) and set(map(round, per_weight)) <= {4, 12}


@needs_libtpu
@pytest.mark.slow
@pytest.mark.ci
def test_training_holds_the_splash_kernel_and_decoding_gathers_no_weights():
    texts = output_of(Path(__file__).with_name("compiled_text.py"), "cooper_qwen2.5_1.5b", "v5e-8")

    def largest_gather(text):
        shapes = re.findall(r"= (.*?) all-gather(?:-start)?\(", text)
        sizes = [size for shape in shapes for size in re.findall(r"(?:bf16|f32)\[([\d,]+)\]", shape)]
        return max((math.prod(map(int, size.split(","))) for size in sizes), default=0)

    kernels = re.findall(
        r"%(splash_mha_[a-z]+)\S* = .*custom_call_target=\"tpu_custom_call\"", texts["policy: gradient"]
    )
    assert set(kernels) == {"splash_mha_fwd", "splash_mha_dq", "splash_mha_dkv"}
    smallest_kernel = 256 * 1536
    assert largest_gather(texts["policy: gradient"]) >= smallest_kernel  # So the search does find gathered weights.
    # Outside its loop, decoding gathers the log-probs for the host to read.
    assert largest_gather("\n".join(line for line in texts["policy: decode"].splitlines() if "/while/" in line)) == 0
    assert largest_gather(texts["policy: decode"]) == 8 * 512 * 64


def estimate(capsys, config, *target):
    jax.devices()  # Or the plan would settle their number for all later tests.
    assert main(["plan", config, *target, "--estimate", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_long_name_stays_apart_from_its_shape(capsys, monkeypatch):
    programs = {"assistant or scorer: decode": {"exact": False, "bytes": 1, "shape": "2048 rows"}}
    result = Plan(None, "h100", True, {"fsdp": 1}, True, 2, 3, {"policy": {"bytes": 1, "source": "mine"}}, programs, [])
    monkeypatch.setattr("cooper_jax.planning.make_plan", lambda *_: result)
    assert main(["plan", "cooper_tiny", "--gpu", "h100"]) == 0
    assert "assistant or scorer: decode  2048 rows" in capsys.readouterr().out


def test_an_estimate_counts_the_assistant_and_says_what_it_is(capsys):
    result = estimate(capsys, "cooper_paper_qwen2.5_1.5b", "--tpu", "v5e-8")
    assert result["estimated"] and result["fits"] and not result["programs"]["policy: decode"]["exact"]
    # From the models' cards: bfloat16 for the assistant, and float32 with two moments for the policy.
    assert result["models"]["assistant or scorer"]["bytes"] == pytest.approx(7_615_616_512 * 2 / 8, rel=1e-2)
    assert result["models"]["policy"]["bytes"] == pytest.approx(1_543_714_304 * 12 / 8, rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "target", "fits"),
    [
        ("cooper_qwen2.5_1.5b", "--tpu v5e-8", True),
        ("cooper_qwen2.5_1.5b", "--gpu h100", True),
        ("cooper_qwen2.5_1.5b", "--gpu a100-40", False),
        ("cooper_qwen2.5_1.5b_lora", "--tpu v5e-1", True),
        ("cooper_qwen2.5_1.5b_lora", "--gpu l4", True),
        ("cooper_qwen2.5_7b", "--tpu v5e-4", False),
        *((name, "--tpu v5e-8", True) for name, file in built_in_configs().items() if file.parent.name == "paper"),
        *((f"{method}_qwen2.5_1.5b", "--tpu v5e-8", True) for method in METHODS),
    ],
)
def test_the_configs_fit_by_estimate(capsys, config, target, fits):
    result = estimate(capsys, config, *target.split())
    assert result["fits"] == fits == (not result["advice"])
