from dataclasses import asdict
from typing import Annotated

from typer import Option

from divsearch.cli import flags
from divsearch.cli.output import print_json, show, working
from divsearch.core.errors import UsageError


def doctor(
    smoke: Annotated[
        bool, Option("--smoke", help="Also take two real training steps, as the flags below say.")
    ] = False,
    backend: flags.Backend = None,
    model: Annotated[
        str | None, Option(metavar="M", help="The model to try. By default, a tiny one.")
    ] = None,
    gpus: flags.Gpus = None,
    nodes: flags.Nodes = None,
    ray_address: flags.RayAddress = None,
    assignments: flags.Set = None,
    plugins: flags.Plugins = None,
    as_json: flags.Json = False,
) -> None:
    """Say what this machine has, what it lacks, and which backend would train."""
    with working():
        from divsearch.doctor.examination import examine
        from divsearch.doctor.smoke import smoke_test
        from divsearch.registry.plugin_files import gather_plugin_files
        from divsearch.registry.registry import Registry
        from divsearch.registry.settings import given, parse_assignments
        from divsearch.report.listings import findings_table

        hardware = given(gpus=gpus, nodes=nodes, ray_address=ray_address)
        if not smoke and (backend or model or hardware or assignments):
            raise UsageError("These flags shape the smoke test.", "Pass --smoke too.")
        options = parse_assignments(assignments or ())
        findings = examine(Registry(gather_plugin_files(plugins or ())))
    if not as_json:
        show(findings_table(findings))
    if smoke:
        with working():
            findings.append(smoke_test(backend, model, hardware, options))
        if not as_json:
            show(findings_table(findings[-1:]))
    if as_json:
        print_json([asdict(finding) for finding in findings])
