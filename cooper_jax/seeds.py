"""Seeds that follow from what they are for, so that no generator has a state to pass on or to save."""

import hashlib


def derive_seed(seed: int, *purpose: object) -> int:
    """An independent seed for each purpose, the same in every process."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:8]) >> 1
