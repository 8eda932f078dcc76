"""Small untrained models with one token per character, for offline experiments and tests."""

import json
import re
import string
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from cooper_jax.errors import require
from cooper_jax.nn.families import architecture_of
from cooper_jax.nn.huggingface import write_weights
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.weights import WeightSpec, specs_of, weights_of
from cooper_jax.parallel import Hardware

END, UNKNOWN = "<|end|>", "<|unknown|>"
TAGS = [f"<{slash}{name}>" for name in ("question", "reference_answer", "completion") for slash in ("", "/")]
SYMBOLS = [END, UNKNOWN, "\n", " ", *string.digits, *string.ascii_letters, *string.punctuation]
VOCAB_SIZE = len(SYMBOLS) + len(TAGS)


def parse_sizes(text: str) -> tuple[int, int]:
    """(layers, width) from "3x64"."""
    sizes = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)
    require(
        sizes and int(sizes[2]) % 8 == 0,
        f"Write random:LAYERSxWIDTH with a width divisible by 8, not random:{text}.",
    )
    layers, width = map(int, text.split("x"))
    return layers, width


def tiny_config(layers: int, width: int, heads: int = 4) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",  # Its normalised queries and keys tolerate the high learning rates that toys need.
        "vocab_size": VOCAB_SIZE,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": width // heads,
        "max_position_embeddings": 4096,
        "rope_theta": 1000.0,
        "tie_word_embeddings": True,
        "eos_token_id": 0,
        "pad_token_id": 0,
    }


def write_tiny_model(folder: Path, layers: int = 3, width: int = 64, heads: int = 4, seed: int = 0) -> None:
    """Write an ordinary Hugging Face folder, so that nothing else needs to know that the model is a toy."""
    folder.mkdir(parents=True, exist_ok=True)
    write_tiny_tokenizer(folder)
    config = tiny_config(layers, width, heads)
    (folder / "config.json").write_text(json.dumps(config, indent=2))

    def draw(spec: WeightSpec) -> np.ndarray:
        if spec.initial != "normal":
            return np.full(spec.shape, spec.initial == "ones", np.float32)
        generator = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
        return generator.normal(0.0, 0.5 * spec.shape[-1] ** -0.5, spec.shape).astype(np.float32)

    network = Network(draw, architecture_of(config), Heads(), VOCAB_SIZE, Hardware().place())
    write_weights(folder, specs_of(network), weights_of(network), np.float32)


def write_tiny_tokenizer(folder: Path) -> None:
    vocabulary = {symbol: number for number, symbol in enumerate(SYMBOLS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges=[], unk_token=UNKNOWN))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens([END, UNKNOWN])
    tokenizer.add_tokens(TAGS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END,
        "pad_token": END,
        "unk_token": UNKNOWN,
        "chat_template": "{% for message in messages %}{{ message['content'] + '\\n' }}{% endfor %}",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
