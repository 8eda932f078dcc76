"""Time Cooper's steps at a real model's size, with random weights, so that nothing has to be downloaded.

    python benchmarks/accelerator.py OUT
    python benchmarks/accelerator.py OUT --problems 8 -b 'Run.profile = True'

So many of the model's tokens end a completion that lengths are geometric, with a long tail. A checker that decides
by a hash gives every group right, wrong and undecided answers, so both models are updated. No checkpoint is written.
"""

import argparse
import itertools
import json
import logging
import zlib
from pathlib import Path
from string import ascii_letters

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers

import cooper_jax as cj
from cooper_jax.config import ROOT
from cooper_jax.nn.families import architecture_of
from cooper_jax.nn.huggingface import write_weights
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.weights import WeightSpec, specs_of, weights_of
from cooper_jax.parallel import Hardware
from cooper_jax.runs import progress

SPACE = "Ġ"  # As a byte-level tokenizer writes it.
PROMPT_TOKENS = 60, 240
COLUMNS = {
    "Step": "time/step_s",
    "Sampling": "time/policy_sample_s",
    "Reference": "time/policy_read_s",
    "Policy update": "time/policy_update_s",
    "Scoring": "time/reward_read_s",
    "Reward model update": "time/reward_update_s",
    "Host": "time/host_s",
    "Tokens": "tokens/sampled",
    "Decode steps": "sampler/decode_steps",
    "Sampled tokens a second": "time/sampled_tokens_per_s",
    "MFU": "time/mfu",
    "Sampler's gap": "policy/sampler_gap",
}


def check(completion: str) -> bool | None:
    return (True, False, None)[zlib.crc32(completion.strip().encode()) % 3]


def vocabulary(size: int) -> tuple[list[str], list[tuple[str, str]]]:
    """A byte-level BPE whose tokens are words. A completion is then as long for the reward model as for the policy."""
    tokens = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    spellings = (word for length in itertools.count(1) for word in itertools.product(ascii_letters, repeat=length))
    merges = [(SPACE + "".join(word[:-1]), word[-1]) for word in itertools.islice(spellings, size - len(tokens))]
    return tokens + ["".join(pair) for pair in merges], merges


def write_model(folder: Path, sizes: dict, mean_tokens: int, heads: Heads) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokens, merges = vocabulary(count := sizes["vocab_size"])
    words = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    words.pre_tokenizer, words.decoder = tokenizers.pre_tokenizers.ByteLevel(False), tokenizers.decoders.ByteLevel()
    words.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": "{{ messages[-1].content }}"}
    settings |= dict.fromkeys(("eos_token", "pad_token", "unk_token"), tokens[0])
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    config = sizes | {"eos_token_id": list(range(count // mean_tokens)), "pad_token_id": 0}
    config |= {"architectures": ["Qwen2ForSequenceClassification"]} if heads.scalar else {}

    def draw(spec: WeightSpec) -> jax.Array:
        if spec.initial != "normal" and spec.name != "score.weight":
            return jnp.full(spec.shape, spec.initial == "ones", jnp.bfloat16)
        key = jax.random.key(zlib.crc32(spec.name.encode()))
        return (jax.random.normal(key, spec.shape) * 0.5 * spec.shape[-1] ** -0.5).astype(jnp.bfloat16)

    network = Network(draw, architecture_of(config), heads, count, Hardware().place())
    write_weights(folder, specs_of(network), weights_of(network), jnp.bfloat16)
    (folder / "config.json").write_text(json.dumps(config))


def write_problems(file: Path, count: int, vocab_size: int) -> None:
    rng, words = np.random.default_rng(0), np.array(vocabulary(vocab_size)[0][vocab_size // 2 :])

    def text(length: int) -> str:
        return "".join(rng.choice(words, length)).replace(SPACE, " ").strip()

    rows = [{"question": text(rng.integers(*PROMPT_TOKENS)), "answer": text(1)} for _ in range(count)]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--config", default="cooper_qwen2.5_1.5b", help="its model must be in models/sizes.json")
    parser.add_argument("--problems", type=int, default=64, help="in a step")
    parser.add_argument("--mean-tokens", type=int, default=500)
    parser.add_argument("--steps", type=int, default=4, help="the first of them compiles")
    parser.add_argument("-b", "--bind", action="append", default=[], metavar="BINDING")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("cooper_jax").setLevel(logging.INFO)

    sizes = json.loads((ROOT / "models" / "sizes.json").read_text())[cj.load_config(args.config).model]
    write_model(args.out / "policy", sizes, args.mean_tokens, Heads())
    write_model(args.out / "reward", sizes, args.mean_tokens, Heads(vocabulary=False, scalar=True))
    write_problems(args.out / "problems.jsonl", args.problems * args.steps, sizes["vocab_size"])
    values = {
        "Run.model": str(args.out / "policy"),
        "Run.reward_model": str(args.out / "reward"),
        "Run.data": str(args.out / "problems.jsonl"),
        "Run.checker": f"python:{Path(__file__).absolute()}:check",
        "Run.batch_size": args.problems,
        "Run.steps": args.steps,
        "Run.held_out": 0,
        "Prompt.template": "{question}",
    }
    progress.Saver.start = lambda *_: None
    bindings = [f"{name} = {value!r}" for name, value in values.items()]
    rows = cj.train(cj.load_config(args.config, [*bindings, *args.bind]), args.out / "run")

    device = jax.devices()[0]
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**30
    print(f"{jax.device_count()} x {device.device_kind}, JAX {jax.__version__}, {peak:.1f} GiB at the peak\n")
    print(f"| | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for row in rows:
        figures = np.array([row.get(name) for name in COLUMNS.values()], float)
        print(f"| {row['step']} | {' | '.join(f'{figure:.6g}' for figure in figures)} |")


if __name__ == "__main__":
    main()
