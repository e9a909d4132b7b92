"""Code that is only for speed on a CPU. Without it, every result is the same up to rounding."""
