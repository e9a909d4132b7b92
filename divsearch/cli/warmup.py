import divsearch
from divsearch.cli import flags
from divsearch.cli.output import print_json, working


def warmup(
    data: flags.Data = None,
    model: flags.Model = None,
    out: flags.Out = None,
    recipe: flags.Recipe = None,
    assignments: flags.Set = None,
    plugins: flags.Plugins = None,
    trust_code: flags.TrustCode = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Teach a model a task's demonstrations or, without any, the format of its replies."""
    with working():
        result = divsearch.warmup(**flags.keywords(locals()))
    if as_json:
        print_json(result)
