"""VerifyRM: a reward model that reads a question, its reference answer and a completion."""

import dataclasses
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cooper_jax.errors import require
from cooper_jax.excerpts import count_cuts, reply_excerpt, score_excerpts, to_train_on, without_thinking
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.records import Attempt
from cooper_jax.roles.exporting import export
from cooper_jax.roles.model import Model, probabilities, scalars
from cooper_jax.training.packing import Example, share_prefix

# The text around the question, the reference and the completion. Published VerifyRM checkpoints expect exactly this.
TEMPLATE = ("<question>", "</question>\n<reference_answer>", "</reference_answer>\n<completion>", "</completion>")
_TAG = re.compile(r"<(?=\s*/?\s*(?:question|reference_answer|completion)\s*>)", re.IGNORECASE)
_SCORING = (
    "{% if reference_answer is not defined or messages|length < 2 or messages[-1].role != 'assistant' %}"
    "{{ raise_exception('Give a question and a reply as a chat, and the keyword reference_answer.') }}{% endif %}"
)


@dataclasses.dataclass(frozen=True)
class VerifierInput:
    max_tokens: int = 8192  # Or the model's context. A longer input keeps its answers, in training and scoring alike.

    def __post_init__(self) -> None:
        require(self.max_tokens >= 48, "VerifierInput.max_tokens must be at least 48.")


class VerifyRM(Model):
    KIND = "VerifyRM"
    HOW_TO_TRAIN = "Train a VerifyRM from it first, as in `cooper train verifyrm_smollm2_cpu --data FILE --out RUN`."

    def _take_settings(self, saved: Mapping[str, Any], *, input: VerifierInput | None = None) -> None:
        self.input = input or VerifierInput(**saved.get("input", {}))

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"input": dataclasses.asdict(self.input)}

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """The probability that each attempt is correct."""
        return score_excerpts(attempts, self._excerpt, lambda excerpts: probabilities(self._logits(excerpts)))

    def export(self, folder: str | os.PathLike[str]) -> None:
        export(self.network, self.origin, self.settings, folder, _chat_template(self.tokenizer))

    def examples(self, attempts: Sequence[Attempt]) -> list[Example]:
        """One example for each attempt, with its label, except a right one whose answer the model would not see."""
        return self._examples(to_train_on(attempts, self._excerpt))

    def pairs(self, pairs: Sequence[tuple[Attempt, Attempt]]) -> list[Example]:
        """One example for each (right, wrong) pair that the model can tell apart. Both take the same path to tokens."""
        examples = []
        for pair in pairs:
            sequences = self._tokens(list(filter(None, map(self._excerpt, pair))))
            if len({tokens.tobytes() for tokens in sequences}) == 2:
                right, wrong = share_prefix(sequences)
                examples.append(dataclasses.replace(_labelled(right, True), rival=_labelled(wrong, False)))
        return examples

    def _excerpt(self, attempt: Attempt) -> Attempt | None:
        parts = _parts(without_thinking(attempt))

        def fits(text: str) -> bool:
            if sum(len(part.encode()) for part in parts) <= self._room:  # No token is shorter than a byte.
                return True
            return self.tokenizer.fits(text, self._shares(*map(len, self.tokenizer.encode(parts)))[2])

        # A completion that is too long only because its tags are escaped keeps its score.
        return reply_excerpt(attempt, lambda text: fits(_as_text(text))) or reply_excerpt(attempt, fits)

    def _logits(self, attempts: Sequence[Attempt]) -> np.ndarray:
        unlabelled = [dataclasses.replace(attempt, label=None) for attempt in attempts]
        return np.array([values[-1] for values in self.read(scalars, self._examples(unlabelled))], np.float64)

    def _examples(self, attempts: Sequence[Attempt]) -> list[Example]:
        """Attempts at one question share the work on it."""
        sequences, by_question = self._tokens(attempts), defaultdict(list)
        for number, attempt in enumerate(attempts):
            by_question[attempt.question].append(number)
        examples = {}
        for numbers in by_question.values():
            for number, example in zip(numbers, share_prefix([sequences[n] for n in numbers]), strict=True):
                examples[number] = _labelled(example, attempts[number].label)
        return [examples[number] for number in range(len(attempts))]

    def _tokens(self, attempts: Sequence[Attempt]) -> list[np.ndarray]:
        parts = list(map(_parts, attempts))
        texts = ["".join(tag + text for tag, text in zip(TEMPLATE, [*row, ""], strict=True)) for row in parts]
        return [
            tokens if len(tokens) <= self._limit else self._shorten(row)
            for tokens, row in zip(self.tokenizer.encode(texts, bos=True), parts, strict=True)
        ]

    def _shorten(self, parts: Sequence[str]) -> np.ndarray:
        """Keep every tag, and the end of each part, which is where the answers are."""
        count_cuts(1)
        tags, encoded = self._tags, self.tokenizer.encode(parts)
        shares = zip(encoded, self._shares(*map(len, encoded)), strict=True)
        question, reference, completion = (tokens[max(len(tokens) - share, 0) :] for tokens, share in shares)
        return np.concatenate([tags[0], question, tags[1], reference, tags[2], completion, tags[3]])

    def _shares(self, question: int, reference: int, completion: int) -> tuple[int, int, int]:
        """The room that each part gets, from their lengths in tokens."""
        room = self._room
        reference = min(reference, max(room // 3, room - question - completion))
        room -= reference
        question = min(question, max(room // 4, room - completion))
        return question, reference, room - question

    @property
    def _limit(self) -> int:
        return min(self.input.max_tokens, self.network.architecture.max_positions)

    @property
    def _room(self) -> int:
        return max(self._limit - sum(map(len, self._tags)), 0)

    @functools.cached_property
    def _tags(self) -> list[np.ndarray]:
        return self.tokenizer.encode(TEMPLATE[:1], bos=True) + self.tokenizer.encode(TEMPLATE[1:])


def balanced(examples: Sequence[Example]) -> list[Example]:
    """Weighted so that right and wrong count alike. Otherwise the commoner label drags every score past 0.5."""
    counts = Counter(member.targets.label for example in examples for member in example.members)

    def weighted(example: Example) -> Example:
        weight = counts.total() / len(counts) / counts[example.targets.label]
        rival = example.rival and weighted(example.rival)
        return dataclasses.replace(example.given(label_weight=weight), rival=rival)

    return list(map(weighted, examples))


def _chat_template(tokenizer: Tokenizer) -> str:
    """A finished chat becomes the input that the model was trained on. A prompt keeps the base model's template."""
    own = tokenizer.default_template
    if _SCORING in own:
        return own
    starts_with_bos = len(tokenizer.encode([""], bos=True)[0]) > 0
    escapes = "".join(f"|replace('<{name}>', '&lt;{name}>')" for name in re.findall("<(.*?)>", "".join(TEMPLATE)))
    parts = "messages[-2].content", "reference_answer|string", "messages[-1].content.split('</think>')[-1]"
    tagged = "".join(f"{{{{ {tag!r} ~ ({part})|trim{escapes} }}}}" for tag, part in zip(TEMPLATE, parts, strict=False))
    scoring = _SCORING + "{{ bos_token }}" * starts_with_bos + tagged + TEMPLATE[-1]
    prompting = own.removesuffix("\n") or "{{ messages|map(attribute='content')|join('\\n\\n') }}"
    return f"{{% if add_generation_prompt %}}\n{prompting}{{% else %}}{scoring}{{% endif %}}"


def _parts(attempt: Attempt) -> list[str]:
    return [_as_text(text) for text in (attempt.question, attempt.reference_answer, attempt.completion)]


def _as_text(text: str) -> str:
    """Outer whitespace would betray who wrote the text, and a tag in it could forge a reference."""
    return _TAG.sub("&lt;", text.strip())


def _labelled(example: Example, label: bool | None) -> Example:
    return example if label is None else example.given(label=float(label))
