"""Model folders that always write the same tokens, under any chat template."""

import contextlib
import json

import numpy as np
import tokenizers

from cooper_jax.nn.families import architecture_of
from cooper_jax.nn.huggingface import write_weights
from cooper_jax.nn.network import EMBEDDING, VOCABULARY_HEAD, Heads, Network
from cooper_jax.nn.tiny import SYMBOLS, tiny_config
from cooper_jax.nn.weights import specs_of, weights_of
from cooper_jax.parallel import Hardware
from cooper_jax.records import Finish
from cooper_jax.sampling import Sample

SIZE = 120  # Of every vocabulary, so that the models share their compiled programs.
TURNS = "{% for m in messages %}<|from|>{{ m.role }}\n{{ m.content }}<|over|>\n{% endfor %}"
CHAT = TURNS + "{% if add_generation_prompt %}<|from|>assistant\n{% endif %}"
OPENS_THOUGHT = TURNS + "{% if add_generation_prompt %}<|from|>assistant\n<think>\n{% endif %}"


def write_tokenizer(folder, template=CHAT, special=(), added=()):
    """Its EOS is <|end|>, which is not what ends a turn."""
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = {symbol: number for number, symbol in enumerate(SYMBOLS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token=SYMBOLS[1]))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens([*SYMBOLS[:2], "<|from|>", "<|over|>", *special])
    tokenizer.add_tokens([text for text in added if tokenizer.token_to_id(text) is None])
    tokenizer.add_tokens([f"<spare {number}>" for number in range(SIZE - tokenizer.get_vocab_size())])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SYMBOLS[0], "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def write_model(folder, script, template=CHAT, special=(), positions=1280):
    """Each piece of `script` is a token that leads to the next. The last leads to itself, and others to the first."""
    ids = list(map(write_tokenizer(folder, template, special, script).token_to_id, script))
    following = np.full(SIZE, ids[0])
    following[ids] = [*ids[1:], ids[-1]]
    table = np.eye(SIZE, 128, dtype=np.float32)
    given = {EMBEDDING: table, VOCABULARY_HEAD: 3 * np.eye(SIZE, dtype=np.float32)[following].T @ table}
    config = tiny_config(1, 128) | {"vocab_size": SIZE, "tie_word_embeddings": False}
    config["max_position_embeddings"] = positions
    (folder / "config.json").write_text(json.dumps(config))

    def weight(spec):
        return given.get(spec.name, np.full(spec.shape, spec.initial == "ones", np.float32))

    network = Network(weight, architecture_of(config), Heads(), SIZE, Hardware(fsdp=1).place())
    write_weights(folder, specs_of(network), weights_of(network), np.float32)
    return folder


def sessions_that_say(script):
    """To put in `Engine.session`'s place. `script(prompt, sample number)` is cut off if it ends in dots."""

    class Session:
        def __init__(self, tokenizer):
            self.tokenizer, self.unfinished = tokenizer, []

        def add(self, requests, first=False):
            self.unfinished += requests

        def advance(self):
            requests, self.unfinished = self.unfinished, []
            return [(each, self.sample(each)) for each in requests]

        def sample(self, request):
            text = script(self.tokenizer.decode([request.prompt])[0], request.sample)
            tokens = np.append(self.tokenizer.encode([text])[0], 0).astype(np.int32)
            finish = Finish.LENGTH if text.endswith("...") else Finish.EOS
            return Sample(tokens, np.full(len(tokens), -1.0, np.float32), finish, text)

    return lambda engine, network, tokenizer, *_: contextlib.nullcontext(Session(tokenizer))
