"""Text to ids and back. The only importer of transformers."""

import copy
import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.records import Message, Problem


def fill(template: str, **parts: object) -> str:
    """Unlike `format`, it leaves other braces alone, as in \\boxed{}. A part's own text is never filled in."""
    return re.sub(r"\{(\w+)\}", lambda name: str(parts.get(name[1], name[0])), template)


@dataclass(frozen=True)
class Prompt:
    """How a question becomes a prompt. A problem that brings its own chat messages uses only `max_tokens`."""

    template: str = "{question}"
    system: str = ""  # Empty keeps the chat template's default.
    examples: tuple[tuple[str, str], ...] = ()  # (question, answer) turns shown first.
    chat: bool = True  # False, or a tokenizer with no chat template, gives plain text.
    max_tokens: int = 1024  # Training leaves out longer prompts, and counts them. They are never cut.

    def __post_init__(self) -> None:
        require("{question}" in self.template, "Prompt.template must contain {question}.")
        require(self.max_tokens > 0, "Prompt.max_tokens must be positive.")

    def messages(self, question: str) -> list[Message]:
        turns: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        for shown, answer in self.examples:
            turns += [self._ask(shown), {"role": "assistant", "content": answer}]
        return [*turns, self._ask(question)]

    def _ask(self, question: str) -> Message:
        return {"role": "user", "content": fill(self.template, question=question)}


class Tokenizer:
    def __init__(self, folder: Path, eos_ids: Sequence[int] = ()) -> None:
        """`eos_ids` are the model's own end tokens, which may be more than the tokenizer knows of."""
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would say that PyTorch is missing.
        from transformers import AutoTokenizer

        require((folder / "tokenizer.json").exists() or (folder / "vocab.json").exists(), f"{folder} has no tokenizer.")
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The Rust backend raises the base class.
            raise InputError(f"Cannot read the tokenizer in {folder}: {error}") from error
        self._backend = self._tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        own = [] if self._tokenizer.eos_token_id is None else [self._tokenizer.eos_token_id]
        self.eos_ids: tuple[int, ...] = tuple(dict.fromkeys([*own, *eos_ids]))
        self.size: int = max(self._backend.get_vocab().values()) + 1
        self.pad_id: int | None = self._tokenizer.pad_token_id
        special = [token.content for token in self._backend.get_added_tokens_decoder().values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def prompt_ids(self, problem: Problem, prompt: Prompt | None = None) -> np.ndarray:
        prompt = prompt or Prompt()
        messages = problem.messages or prompt.messages(self.defuse(problem.question))
        if not (self._tokenizer.chat_template and (prompt.chat or problem.messages)):
            text = "\n\n".join(message["content"] for message in messages)
            return np.array(self._backend.encode(text).ids, np.int32)
        try:
            text = self._tokenizer.apply_chat_template(list(messages), tokenize=False, add_generation_prompt=True)
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template refused a prompt: {error}") from error
        # The template writes its own BOS.
        return np.array(self._backend.encode(text, add_special_tokens=False).ids, np.int32)

    def encode(self, texts: Sequence[str], bos: bool = False) -> list[np.ndarray]:
        """Plain text: a special token spelt out in it stays text. `bos` adds one if this tokenizer uses one."""
        encodings = self._plain_backend.encode_batch_fast(list(texts), add_special_tokens=bos)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, sequences: Sequence[np.ndarray]) -> list[str]:
        return self._backend.decode_batch([tokens.tolist() for tokens in sequences], skip_special_tokens=True)

    def tail(self, text: str, limit: int) -> str:
        """The text of the last `limit` tokens."""
        if len(text.encode()) > limit and len(tokens := self.encode([text])[0]) > limit:
            return self.decode([tokens[-limit:]])[0]
        return text

    def defuse(self, text: str) -> str:
        """Break up special tokens, so that a text cannot end its own turn."""
        return self._special.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    @functools.cached_property
    def pieces(self) -> list[str]:
        """The text that each id adds in the middle of a sequence, where decoders keep its leading space."""
        anchor = self.encode(["a"])[0].tolist()
        start = len(self._backend.decode(anchor))
        return [text[start:] for text in self._backend.decode_batch([[*anchor, i] for i in range(self.size)])]

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)

    @functools.cached_property
    def _plain_backend(self) -> Any:
        backend = copy.deepcopy(self._backend)
        backend.encode_special_tokens = True
        return backend
