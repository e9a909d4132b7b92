from pathlib import Path
from typing import Annotated

from typer import Option

import divsearch
from divsearch.cli import flags
from divsearch.cli.output import print_json, working


def train(
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="grpo, vpo, group-vpo, mupo, multi-rlvr, novelty, expert-iteration, max-at-k, "
            "maxrl, gdpo, random-w, goal-conditioned, or a plugin's estimator. With --model, vpo "
            "by default.",
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Prepared data. By default, the only one in data/. Repeatable."),
    ] = None,
    model: flags.Model = None,
    backend: flags.Backend = None,
    loss: flags.Loss = None,
    steps: flags.Steps = None,
    epochs: flags.Epochs = None,
    seed: flags.Seed = None,
    gpus: flags.Gpus = None,
    nodes: flags.Nodes = None,
    ray_address: flags.RayAddress = None,
    gpu_memory: Annotated[
        float | None,
        Option(
            metavar="GIB", help="Plan memory for GPUs of this size. By default, this machine's."
        ),
    ] = None,
    recipe: flags.Recipe = None,
    out: flags.Out = None,
    label: Annotated[str | None, Option(metavar="TEXT", help="The run's name in tables.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Check the request, print its settings and costs, and write nothing.",
        ),
    ] = False,
    assignments: flags.Set = None,
    plugins: flags.Plugins = None,
    trust_code: flags.TrustCode = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Train a model by reinforcement learning, into a folder of runs/."""
    with working():
        result = divsearch.train(**flags.keywords(locals()))
    if as_json:
        print_json(result)
    elif dry_run:
        import yaml

        whole_verl = {"verl": result["verl"]} if "verl" in result else {}
        print(yaml.safe_dump(result["config"] | whole_verl, sort_keys=False), end="")
