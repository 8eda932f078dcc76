"""Text to ids and back. The only importer of transformers."""

import functools
import json
import os
import re
import sys
import tempfile
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.nn.architecture import Vision
from cooper_jax.nn.tiles import PLACEHOLDER, Cut, Cutter
from cooper_jax.records import Message, Problem
from cooper_jax.text.chat import ChatTemplate, is_prefilled, text_of, with_image_marks, with_image_parts
from cooper_jax.text.guarding import MARK, Guard, reading_marks, without_marks
from cooper_jax.text.thinking import is_tag, open_thought

_FILES: tuple[str, ...] = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "merges.txt")
_FILES += ("special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
_PROCESSOR, _IMAGE_PROCESSOR = "processor_config.json", "preprocessor_config.json"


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
    split_images: bool | None = None  # Into tiles, beside the whole image. None leaves it to the model's processor.

    def __post_init__(self) -> None:
        require("{question}" in self.template, "Prompt.template must contain {question}.")
        require(self.max_tokens > 0, "Prompt.max_tokens must be positive.")

    @property
    def chosen(self) -> dict[str, Any]:
        """Its fields, but for any that it leaves to the model."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def messages(self, question: str) -> list[Message]:
        turns: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        for shown, answer in self.examples:
            turns += [self._ask(shown), {"role": "assistant", "content": answer}]
        return [*turns, self._ask(question)]

    def turns(self, problem: Problem) -> list[Message]:
        """Its own chat, or else its question's. Any images have their places, so more turns may be put around it."""
        turns = list(problem.messages or self.messages(problem.question))
        if not problem.images:
            return turns
        first_user = next((number for number, turn in enumerate(turns) if turn["role"] == "user"), 0)
        return with_image_marks(turns, len(problem.images), first_user if problem.messages else -1)

    def _ask(self, question: str) -> Message:
        return {"role": "user", "content": fill(self.template, question=question)}


def _options(problem: Problem) -> dict[str, Any]:
    return {**({"tools": problem.tools} if problem.tools else {}), **(problem.template_options or {})}


class Asked(NamedTuple):
    """A prompt as the model gets it."""

    ids: np.ndarray
    opening: str  # What it has already written of the model's turn: a message to continue, or an opened thought.
    end: tuple[int, ...]  # The token with which the model should end that turn, if there is one.


class Tokenizer:
    """Control tokens are the special ones, and any other added token that the chat template writes.

    Those that only mark out turns and sequences are left out of decoded text. The rest, such as a thought's tags, stay.
    """

    def __init__(
        self, folder: Path, eos_ids: Sequence[int] = (), context: int = sys.maxsize, vision: Vision | None = None
    ) -> None:
        """`eos_ids` are the model's own end tokens, which may be more than the tokenizer knows of."""
        self.context = context  # The most tokens that the model reads.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would say that PyTorch is missing.
        from transformers import AutoTokenizer

        require((folder / "tokenizer.json").exists() or (folder / "vocab.json").exists(), f"{folder} has no tokenizer.")
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The Rust backend raises the base class.
            raise InputError(f"Cannot read the tokenizer in {folder}: {error}") from error
        names = (*_FILES, _PROCESSOR, _IMAGE_PROCESSOR, "chat_template.json") if vision else _FILES
        self._files = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
        self._vision = vision
        self._backend = self._tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self.size: int = max(self._backend.get_vocab().values()) + 1
        self.pad_id: int | None = self._tokenizer.pad_token_id
        self._template = ChatTemplate(self._tokenizer) if self._tokenizer.chat_template else None

        added = self._backend.get_added_tokens_decoder()
        special = {number: token.content for number, token in added.items() if token.special}
        source = self._template.source if self._template else ""
        written = {n: token.content for n, token in added.items() if token.content.strip() and token.content in source}
        self._controls: dict[int, str] = special | {n: text for n, text in written.items() if not is_tag(text)}

        own = [] if self._tokenizer.eos_token_id is None else [self._tokenizer.eos_token_id]
        after_reply, after_question = map(self._markers, self._template.after_turns() if self._template else ("", ""))
        self._turn_end = tuple(([n for n in after_reply if n in (*own, *eos_ids)] or after_reply)[:1])
        self.eos_ids: tuple[int, ...] = tuple(dict.fromkeys([*own, *eos_ids, *self._turn_end]))

        unknown = self._backend.token_to_id(getattr(self._backend.model, "unk_token", None) or "")
        named = self._tokenizer.bos_token_id, self._tokenizer.unk_token_id, unknown, self.pad_id
        framing = {*named, *self.eos_ids, *after_reply, *after_question} & self._controls.keys()
        self._silent = {number: special[number] for number in framing & special.keys()}
        self._guard_message, self._guard_text = Guard(self._controls.values()), Guard(special.values())
        self._guard_reply = Guard([*(self._controls[number] for number in framing), *[PLACEHOLDER] * bool(vision)])

    def ask(self, problem: Problem, prompt: Prompt | None = None) -> Asked:
        prompt = prompt or Prompt()
        options = _options(problem)
        cuts = [self._cutter.cut(image, prompt.split_images) for image in problem.images]
        if not (self._template and (prompt.chat or problem.messages)):
            require(not options.get("tools"), "A problem has tools, which only a chat template can show a model.")
            require(not cuts, "A problem has images, which only a chat template can show a model.")
            return self._ask_plainly(problem, prompt)
        messages = list(map(with_image_parts, prompt.turns(problem))) if cuts else prompt.turns(problem)
        messages, options = list(map(self._guarded, messages)), self._guard_message(options)
        text = self._template.render(messages, options)
        opening = without_marks(self._template.opening(messages, options, text))
        ids = self._ids_with_images(text, cuts) if cuts else self._ids([text], bos=False)[0]  # It writes its own BOS.
        return Asked(ids, opening, self._turn_end or self.eos_ids[:1])

    def go_on(self, problem: Problem, prompt: Prompt, last_token: int, messages: Sequence[Message]) -> Asked:
        """The ids to put after a turn that ended with `last_token`, so that the model answers these messages next."""
        messages = list(map(self._guarded, messages))
        if self._template and (prompt.chat or problem.messages):
            text, opening = self._template.after_reply(messages, self._guard_message(_options(problem)))
        else:
            text, opening = "".join(f"\n\n{text_of(message)}" for message in messages), ""
        (ids,) = self._ids([text], bos=False)
        if last_token in self.eos_ids:  # The model has ended its turn itself, so the template need not.
            end = next((place for place, token in enumerate(ids.tolist()) if token in self.eos_ids), None)
            if end is not None and not self._decode([ids[:end].tolist()], ())[0].strip():
                ids = ids[end + 1 :]
        return Asked(ids, without_marks(opening), self._turn_end or self.eos_ids[:1])

    def takes_tools(self, problem: Problem, prompt: Prompt) -> bool:
        """Whether a chat template will show this problem's tools, and their results."""
        return bool(self._template and (prompt.chat or problem.messages) and self._template.takes_tools)

    def prompt_ids(self, problem: Problem, prompt: Prompt | None = None) -> np.ndarray:
        return self.ask(problem, prompt).ids

    def encode(self, texts: Sequence[str], bos: bool = False) -> list[np.ndarray]:
        """Plain text: a special token spelt out in it stays text. `bos` adds one if this tokenizer uses one."""
        return self._ids(self._guard_text(list(texts)), bos)

    def encode_reply(self, text: str) -> np.ndarray:
        """As the model would write it: with the control tokens that `decode` keeps, such as a thought's tags."""
        return self._ids([self._guard_reply(text)], bos=False)[0]

    def decode(self, sequences: Sequence[np.ndarray], stops: Sequence[str] = ()) -> list[str]:
        """A token that is part of one of `stops` is never left out."""
        return self._decode([tokens.tolist() for tokens in sequences], self._silent.keys() - self.stop_tokens(stops))

    def stop_tokens(self, stops: Sequence[str]) -> dict[int, str]:
        """The tokens that these stop strings name, among those that decoded text leaves out."""
        return {n: text for n, text in self._silent.items() if any(text in s or text.startswith(s) for s in stops)}

    def can_write(self, text: str) -> bool:
        """False if the tokenizer lacks one of its characters, or if an end token comes before its end."""
        ids = self._backend.encode(text, add_special_tokens=False).ids
        (written,) = self._decode([ids], ())
        return "".join(written.split()) == "".join(text.split()) and not set(ids[:-1]) & set(self.eos_ids)

    def count(self, text: str) -> int:
        return len(self.encode([text])[0])

    def fits(self, text: str, limit: int) -> bool:
        return len(text.encode()) <= limit or self.count(text) <= limit  # No token is shorter than a byte.

    def tail(self, text: str, limit: int) -> str:
        """The text of the last `limit` tokens."""
        return text if self.fits(text, limit) else self.decode([self.encode([text])[0][-limit:]])[0]

    @functools.cached_property
    def pieces(self) -> list[str]:
        """The text that each id adds in the middle of a sequence, where decoders keep its leading space."""
        anchor = self.encode(["a"])[0].tolist()
        start = len(self._backend.decode(anchor))
        return [text[start:] for text in self._decode([[*anchor, i] for i in range(self.size)], self._silent)]

    @property
    def default_template(self) -> str:
        templates = self._tokenizer.chat_template or ""
        return str(templates.get("default", "")) if isinstance(templates, dict) else templates

    def save(self, folder: Path, split_images: bool | None = None) -> None:
        """The origin's own files, with any settings that only transformers 5 knows put as 4 has them."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self._files.items():
            (folder / name).write_bytes(content)
        if self._image_settings:  # So that transformers cuts images as the model was trained to see them.
            chosen = {} if split_images is None else {"do_image_splitting": split_images}
            rest = json.loads(self._files.get(_PROCESSOR, b"{}"))
            rest.pop("image_processor", None)
            for name, values in {_IMAGE_PROCESSOR: self._image_settings | chosen, _PROCESSOR: rest}.items():
                (folder / name).write_text(json.dumps(values, indent=2) + "\n")
        settings = json.loads(self._files.get("tokenizer_config.json", b"{}"))
        if settings.get("tokenizer_class") == "TokenizersBackend":
            settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        if isinstance(settings.get("extra_special_tokens"), list):
            settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
        if isinstance(templates := self._tokenizer.chat_template, dict):  # They may have been in a subfolder.
            settings["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]
            (folder / "chat_template.jinja").unlink(missing_ok=True)
        (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")

    @property
    def _image_settings(self) -> dict[str, Any]:
        """transformers 5 keeps them inside the processor's, and 4 in a file of their own."""
        whole, own = (json.loads(self._files.get(name, b"{}")) for name in (_PROCESSOR, _IMAGE_PROCESSOR))
        return whole.get("image_processor") or own

    @functools.cached_property
    def _cutter(self) -> Cutter:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        if self._vision is None:
            raise InputError(
                "The data has images, and this model cannot see them. Use one that can, such as "
                "HuggingFaceTB/SmolVLM-256M-Instruct, or take the images out of the file."
            )
        require(self._image_settings, f"The model has a vision tower, but no {_IMAGE_PROCESSOR}.")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _IMAGE_PROCESSOR).write_text(json.dumps(self._image_settings))
            processor = AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
        return Cutter(processor, self._image_settings, self._vision)

    def _ids_with_images(self, text: str, cuts: Sequence[Cut]) -> np.ndarray:
        first, *rest = text.split(PLACEHOLDER)
        require(len(rest) == len(cuts), "The model's chat template does not show each of a problem's images once.")
        (ids,) = self._ids([first + "".join(cut.text + after for cut, after in zip(cuts, rest, strict=True))], False)
        places, own = ids == self._cutter.vision.placeholder, np.concatenate([cut.ids() for cut in cuts])
        require(places.sum() == len(own), f"The image_token_id of config.json is not the tokenizer's {PLACEHOLDER}.")
        ids[places] = own
        return ids

    def _ask_plainly(self, problem: Problem, prompt: Prompt) -> Asked:
        """Here `Prompt` does a chat template's work, so the control tokens that it spells out are real."""
        own = list(map(self._guarded, problem.messages or ()))
        messages = own or prompt.messages(self._guard_message(problem.question))
        text = "\n\n".join(map(text_of, messages))
        thought = open_thought(text)
        is_opened = is_tag(thought.partition("\n")[0].rstrip())  # In the middle of a line, a tag is only mentioned.
        opening = text_of(messages[-1]) if is_prefilled(messages) else thought if is_opened else ""
        return Asked(self._ids([text], bos=True)[0], without_marks(opening), self.eos_ids[:1])

    def _guarded(self, message: Message) -> Message:
        guard = self._guard_reply if message["role"] == "assistant" else self._guard_message
        guarded, whole = guard(message), guard(text_of(message))
        return guarded if text_of(guarded) == whole else {**guarded, "content": whole}  # One spans two parts.

    def _markers(self, text: str) -> list[int]:
        """The control tokens in a template's own text, except a thought's tags."""
        ids = self._backend.encode(text, add_special_tokens=False).ids
        return [number for number in ids if number in self._controls and not is_tag(self._controls[number])]

    def _ids(self, texts: Sequence[str], bos: bool) -> list[np.ndarray]:
        if len(texts) > 1 and any(MARK in text for text in texts):  # No text's ids may depend on its neighbours.
            return [self._ids([text], bos)[0] for text in texts]
        backend = self._marked_backend if texts and MARK in texts[0] else self._backend
        return [np.array(each.ids, np.int32) for each in backend.encode_batch_fast(texts, add_special_tokens=bos)]

    def _decode(self, sequences: Sequence[list[int]], left_out: Container[int]) -> list[str]:
        kept = [[number for number in ids if number not in left_out] for ids in sequences]
        return self._backend.decode_batch(kept, skip_special_tokens=False)

    @functools.cached_property
    def _marked_backend(self) -> Any:
        return reading_marks(self._backend, self._controls.values())
