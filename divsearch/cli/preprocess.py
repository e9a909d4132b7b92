from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import divsearch
from divsearch.cli import flags
from divsearch.cli.output import print_json, working


def preprocess(
    task: Annotated[
        str | None, Argument(metavar="TASK", help="A task from `divsearch plugins list`.")
    ] = None,
    suite: flags.Suite = None,
    source: Annotated[
        str | None,
        Option(
            metavar="PATH|HUB_ID",
            help="A file, a folder or a hub data set. By default, the task's own.",
        ),
    ] = None,
    subset: Annotated[
        str | None, Option(metavar="NAME", help="One of the source's subsets, or configurations.")
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Prepare only this split; a file becomes it. Or the source's own, as in "
            "train_sft,test_sft.",
        ),
    ] = None,
    holdout: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="Hold this share of train out as test, or else as validation."
        ),
    ] = None,
    reward: Annotated[
        list[str] | None,
        Option(
            metavar="FILE.py:FUNCTION", help="For qa: a function that scores an answer. Repeatable."
        ),
    ] = None,
    tools: Annotated[
        Path | None,
        Option(metavar="FILE.py", help="For qa: a file of functions that the model may call."),
    ] = None,
    out: flags.Out = None,
    assignments: flags.Set = None,
    plugins: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Prepare a task's problems in data/TASK."""
    with working():
        result = divsearch.preprocess(**flags.keywords(locals()))
    if as_json:
        print_json(result)
