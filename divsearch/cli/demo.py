from pathlib import Path
from typing import Annotated

from typer import Option

from divsearch.cli import flags
from divsearch.cli.output import print_json, show, working


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to work. By default, demo/.")
    ] = None,
    seed: flags.Seed = None,
    assignments: flags.Set = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Compare GRPO, group-vpo, VPO and MUPO on mazes. It needs no GPU and no download."""
    with working():
        from divsearch.registry.settings import parse_assignments
        from divsearch.studies.demo import run_demo
        from divsearch.studies.display import demo_display

        results = run_demo(
            out, seed or 0, parse_assignments(assignments or ()), overwrite=overwrite
        )
    if as_json:
        print_json(results)
    else:
        show(demo_display(results))
