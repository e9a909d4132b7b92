"""`group-vpo` on Countdown at three fixed learning rates, and with none given.

python -m experiments.rates

Each line gives the exact pass@16 on the validation puzzles, since sampling noise would hide a tenth
of the gain.
"""

from dataclasses import replace

from experiments.arms import ARMS
from experiments.run import enter_folder, prepared
from experiments.tuned import exact_validation, trained

RATES = (None, 3e-6, 1e-5, 3e-5)
STEPS = 30


def main() -> None:
    enter_folder()
    arm = ARMS["countdown-group-vpo-tuned"]
    data, start = prepared(arm)
    print(f"Before RL: {exact_validation(str(start), data)[1]}")
    for rate in RATES:
        run = trained(
            replace(arm, options={"train.steps": STEPS, "train.lr": rate}), 0, data, start
        )
        print(f"{rate or 'Default'}: {exact_validation(run, data)[1]}", flush=True)


if __name__ == "__main__":
    main()
