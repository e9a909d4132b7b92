"""Short GRPO runs on the slogans, at fixed learning rates, and with a RATE of 0 by `train.step_kl`.

python -m tests.benchmarks.rates MODEL RATE... [--lora RANK] [--seed N]

Each line gives the validation reward and the policy's entropy after the last step.
"""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

import divsearch
from divsearch.core.console import muted

EXAMPLE = Path(__file__).parents[2] / "examples" / "slogans"
STEPS = 12
OPTIONS = {"train.batch_size": 4, "train.kl": 0, "train.format_steps": 0}
OPTIONS |= {"sampling.max_tokens": 20, "train.validate_every": STEPS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rates", nargs="+", type=float)
    parser.add_argument("--lora", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), muted():
        reward = f"{EXAMPLE / 'reward.py'}:score"
        divsearch.preprocess("qa", source=EXAMPLE / "slogans.csv", holdout=0.25, reward=reward)
        for rate in arguments.rates:
            last = divsearch.train(
                "grpo",
                model=arguments.model,
                steps=STEPS,
                seed=arguments.seed,
                options=OPTIONS | {"train.lr": rate or None, "train.lora_rank": arguments.lora},
                out="run",
                overwrite=True,
            )["metrics"]
            print(
                f"{rate:g}: reward {last['validation/reward']:.3f}, entropy {last['entropy']:.2f}"
            )


if __name__ == "__main__":
    main()
