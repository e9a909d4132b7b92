"""Packs 26 circles into the unit square, so that the sum of their radii is large."""

# EVOLVE-BLOCK-START
import math


def pack():
    """A grid of 25, and one more in a gap. Each circle in turn grows as far as it can."""
    left, right, bottom, top = 0.11, 0.87, 0.12, 0.9
    centres = [
        (left + (right - left) * column / 4, bottom + (top - bottom) * row / 4)
        for row in range(5)
        for column in range(5)
    ]
    centres.append((0.21, 0.22))
    radii = [0.0] * len(centres)
    for most in (0.05, 0.08, 1.0):
        for i, (x, y) in enumerate(centres):
            gaps = [math.dist((x, y), c) - radii[j] for j, c in enumerate(centres) if j != i]
            radii[i] = max(0, min(most, x, y, 1 - x, 1 - y, *gaps))
    return [(x, y, radius) for (x, y), radius in zip(centres, radii, strict=True)]


# EVOLVE-BLOCK-END


def circles():
    """The check allows no overlap at all, so each radius gives up more than rounding can add."""
    return [(float(x), float(y), max(0.0, float(radius) - 1e-12)) for x, y, radius in pack()]
