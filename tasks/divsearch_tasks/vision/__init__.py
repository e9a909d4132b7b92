"""Questions about images: the MUPO paper's training set, and its nine benchmarks."""
