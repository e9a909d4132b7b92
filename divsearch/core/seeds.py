"""Hashes and seeds that are the same in every process and on every machine."""

import hashlib
import json

import numpy as np

SEED_RANGE = 2**31
"""Of the seeds that others are given. Some servers and games keep one in 32 bits, with a sign."""


def content_hash(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: str | int) -> int:
    """A 63-bit seed that depends on `parts` alone, so that batching and resuming cannot move it."""
    return int(content_hash(parts)[:16], 16) >> 1


def derive_rng(*parts: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))


def stratified_seed(shift: int, number: int) -> int:
    """Its `point_of` is that term of van der Corput's sequence, moved round by the seed `shift`.

    So every aligned block of 2ʲ points is evenly spaced, and each point alone is uniform.
    """
    return (shift + int(f"{number:063b}"[::-1], 2)) % 2**63


def point_of(seed: int) -> float:
    """In [0, 1), from the seed's highest bits."""
    return (seed >> 10) / 2**53
