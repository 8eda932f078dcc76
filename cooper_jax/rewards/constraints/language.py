"""Which language a text is in. The detector draws no random numbers, and its model comes with its package."""

import functools
from typing import Any

_SURE = 0.5  # A few words fit many languages, and none of them gets this probability.
_CHARACTERS_READ = 20_000


def known_languages() -> list[str]:
    """Their ISO 639 codes."""
    return _detector().labels


def is_in(text: str, language: str) -> bool:
    return any(map(str.isalpha, text)) and _likeliest(text)[0] == language


def may_be_english(text: str) -> bool:
    """A reply that is too short to identify passes as English."""
    language, probability = _likeliest(text)
    return language == "en" or probability < _SURE


def _likeliest(text: str) -> tuple[str, float]:
    return _detector().classify(text[:_CHARACTERS_READ].lower())


@functools.cache
def _detector() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
