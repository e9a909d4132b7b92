"""Starting a private Ray, or joining the user's."""

import os
import secrets
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

from divsearch.config.options import ClusterOptions
from divsearch.core.errors import UsageError, describe
from divsearch.registry.settings import Tree, given, merge
from divsearch.training.plan import Plan
from divsearch.training.verl.processes import worker_variables


@contextmanager
def on_ray(plan: Plan, settings: Tree, scratch: Path) -> Iterator[None]:
    """Leaving ends this job's actors, and Ray itself only if it was started here."""
    assert plan.cluster
    cluster, asked = plan.cluster, settings["ray_kwargs"]["ray_init"]
    variables = worker_variables(cluster)
    if plan.engine.threads:
        variables["OMP_NUM_THREADS"] = str(plan.engine.threads)
    runtime = merge(
        get_ppo_ray_runtime_env(), {"env_vars": variables}, given(**asked["runtime_env"])
    )
    arguments = given(**asked) | {"runtime_env": runtime}
    try:
        if cluster.ray_address:
            _attach(cluster, arguments)
            _check_resources(cluster, cpu_was_chosen=plan.engine.device == "cpu")
        else:
            _start(cluster, arguments, scratch)
        yield
    finally:
        ray.shutdown()


def _start(cluster: ClusterOptions, arguments: Tree, scratch: Path) -> None:
    home = str(Path.home())
    # torch's TCP store would listen on every interface.
    variables = {"HOME": home, "DIST_INIT_METHOD": (scratch / "rendezvous").as_uri()}
    ours = {
        "num_cpus": max(os.cpu_count() or 1, cluster.cpus_per_rank * cluster.ranks + 1),
        "include_dashboard": False,
        "_temp_dir": str(scratch / "ray"),
        "runtime_env": {"env_vars": variables},
    }
    # Ray probes cloud metadata addresses, even with usage statistics off, unless its home holds
    # this file. Only its daemons get that home.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(scratch)}
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Or each would look in its own home.
    try:
        ray.init(**merge(ours, arguments))
    finally:
        os.environ["HOME"] = home


def _attach(cluster: ClusterOptions, arguments: Tree) -> None:
    try:
        ray.init(**arguments)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"The Ray cluster at {cluster.ray_address} cannot be joined ({describe(error)}).",
            "Run this on one of its nodes, in the environment that started it.",
        ) from error


def _check_resources(cluster: ClusterOptions, *, cpu_was_chosen: bool) -> None:
    """Ray would wait for ever for what is not there."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not cluster.gpus and not cpu_was_chosen and any(node.get("GPU") for node in nodes):
        raise UsageError(
            "The cluster has GPUs, and this machine has none to count them by.",
            "Give --gpus the number on each node, or 0 to train on CPUs.",
        )
    per_node = {"GPU": cluster.gpus or 0, "CPU": cluster.cpus_per_rank * cluster.ranks_per_node}
    free = ray.available_resources()
    for kind, count in per_node.items():
        total = count * cluster.nodes + (cluster.actor_gpus if kind == "GPU" else 0)
        fitting = sum(node.get(kind, 0) // count for node in nodes) if count else cluster.nodes
        if fitting < cluster.nodes or free.get(kind, 0) < total:
            sizes = ", ".join(f"{node.get(kind, 0):g}" for node in nodes)
            raise UsageError(
                f"Too few {kind}s: the run needs {total}, {count} on each of {cluster.nodes} "
                f"nodes. The cluster's nodes have {sizes}, and {free.get(kind, 0):g} are free.",
                "Ask for less with --gpus and --nodes, or add nodes. `ray status` shows them.",
            )
