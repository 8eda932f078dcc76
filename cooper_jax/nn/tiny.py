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
from cooper_jax.nn.families import architecture_of, family_of
from cooper_jax.nn.huggingface import write_weights
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.tiles import BORDER, PLACEHOLDER, WHOLE
from cooper_jax.nn.weights import WeightSpec, specs_of, weights_of
from cooper_jax.parallel import Hardware

END, UNKNOWN = "<|end|>", "<|unknown|>"
TAGS = [f"<{slash}{name}>" for name in ("question", "reference_answer", "completion") for slash in ("", "/")]
SYMBOLS = [END, UNKNOWN, "\n", " ", *string.digits, *string.ascii_letters, *string.punctuation]
VOCAB_SIZE = len(SYMBOLS) + len(TAGS)
IMAGE_TOKENS = [PLACEHOLDER, BORDER, WHOLE]
SEES = "+vision"
TILE = 16  # Pixels.

_TEMPLATE = "{% for message in messages %}{{ message['content'] + '\\n' }}{% endfor %}"
_TEMPLATE_WITH_IMAGES = (
    "{% for message in messages %}{% for part in message['content'] %}"
    "{{ part if part is string else part['text'] or '<image>' }}{% endfor %}{{ '\\n' }}{% endfor %}"
)


def parse_sizes(text: str) -> tuple[int, int]:
    """(layers, width) from "3x64" or "3x64+vision"."""
    sizes = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text.removesuffix(SEES))
    require(
        sizes and int(sizes[2]) % 8 == 0,
        f"Write random:LAYERSxWIDTH with a width divisible by 8, not random:{text}.",
    )
    layers, width = map(int, text.removesuffix(SEES).split("x"))
    return layers, width


def tiny_config(layers: int, width: int, heads: int = 4, sees: bool = False) -> dict[str, Any]:
    if sees:
        text = tiny_config(layers, width, heads) | {"model_type": "llama", "tie_word_embeddings": False}
        text |= {"architectures": None, "vocab_size": VOCAB_SIZE + len(IMAGE_TOKENS)}
        tower = {"image_size": TILE, "patch_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
        tower |= {"hidden_size": 32, "intermediate_size": 64}
        return {"model_type": "idefics3", "image_token_id": VOCAB_SIZE, "text_config": text, "vision_config": tower}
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


def write_tiny_model(
    folder: Path, layers: int = 3, width: int = 64, heads: int = 4, seed: int = 0, sees: bool = False
) -> None:
    """Write an ordinary Hugging Face folder, so that nothing else needs to know that the model is a toy."""
    folder.mkdir(parents=True, exist_ok=True)
    write_tiny_tokenizer(folder, sees)
    config = tiny_config(layers, width, heads, sees)
    (folder / "config.json").write_text(json.dumps(config, indent=2))

    def draw(spec: WeightSpec) -> np.ndarray:
        if spec.initial != "normal":
            return np.full(spec.shape, spec.initial == "ones", np.float32)
        generator = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
        return generator.normal(0.0, 0.5 * spec.shape[-1] ** -0.5, spec.shape).astype(np.float32)

    network = Network(draw, architecture_of(config), Heads(), VOCAB_SIZE, Hardware().place())
    write_weights(folder, specs_of(network), weights_of(network), np.float32, family_of(config).prefix)


def write_tiny_tokenizer(folder: Path, sees: bool = False) -> None:
    vocabulary = {symbol: number for number, symbol in enumerate(SYMBOLS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges=[], unk_token=UNKNOWN))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens([END, UNKNOWN])
    tokenizer.add_tokens(TAGS)
    if sees:
        tokenizer.add_special_tokens(IMAGE_TOKENS)
        processor = {"image_processor_type": "Idefics3ImageProcessor", "do_image_splitting": False}
        sides = dict.fromkeys(("size", "max_image_size"), {"longest_edge": TILE})  # noqa: RUF024
        (folder / "preprocessor_config.json").write_text(json.dumps(processor | sides, indent=2))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END,
        "pad_token": END,
        "unk_token": UNKNOWN,
        "chat_template": _TEMPLATE_WITH_IMAGES if sees else _TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
