"""evolve@N beside best@N on test mazes, with a random mutator in place of a model.

python -m tests.benchmarks.evolve_mazes
"""

import contextlib
import tempfile

from tests.support.mutators import gain_over_best
from tests.support.servers import ScriptedServer


def main():
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home), ScriptedServer() as server:
        for mazes, k in (400, 30), (400, 150), (100, 600):
            low, high = gain_over_best(server, "test", mazes, k)
            print(f"{mazes} mazes, N = {k}: {(low + high) / 2:+.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
