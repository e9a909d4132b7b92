import divsearch
from divsearch.cli import flags
from divsearch.cli.output import print_json, working


def examples(out: flags.Out = None, as_json: flags.Json = False) -> None:
    """Copy the files that the guides use into ./examples."""
    with working():
        written = divsearch.examples(out=out)
    if as_json:
        print_json(written)
