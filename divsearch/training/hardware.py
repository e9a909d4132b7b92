"""Which backend trains, and on how many devices."""

import socket
from urllib.parse import urlsplit

from divsearch.config.options import ClusterOptions
from divsearch.core.console import warn
from divsearch.core.environment import VERL, VLLM
from divsearch.core.errors import UsageError, describe
from divsearch.registry.settings import Tree, flatten

BACKENDS = ("auto", "local", "verl")

CONNECT_SECONDS = 5


def choose_backend(
    asked: str, device: str, cluster: ClusterOptions, verl_keys: Tree, local_method: str = ""
) -> tuple[str, str | None]:
    """The backend, and under `auto` the reason for it. `verl_keys` are those of `--set`."""
    demand = _demand_for_verl(cluster, verl_keys)
    if asked == "local" and demand:
        raise UsageError(
            f"The local backend trains on one device, and {demand}.",
            "Use --backend verl, or leave that out.",
        )
    if asked != "auto":
        return asked, None
    if demand:
        return "verl", demand
    if local_method:
        return "local", f"veRL cannot run {local_method}"
    if device not in ("auto", "cuda"):
        return "local", f"the model trains on the device '{device}'"
    if lack := VERL.problem() or VLLM.problem():
        return "local", lack
    import torch

    if not torch.cuda.is_available():
        return "local", "there is no CUDA device"
    return "verl", "veRL, vLLM and a CUDA device are present"


def _demand_for_verl(cluster: ClusterOptions, verl_keys: Tree) -> str | None:
    demands = {
        f"--gpus is {cluster.gpus}": (cluster.gpus or 0) > 1,
        f"--nodes is {cluster.nodes}": cluster.nodes > 1,
        "--ray-address is given": cluster.ray_address,
        f"cluster.cpu_ranks is {cluster.cpu_ranks}": cluster.cpu_ranks > 1,
        "a Ray actor is given GPUs": cluster.scorer_gpus or cluster.embedder_gpus,
        **{f"verl.{key} is set": True for key in flatten(verl_keys)},
    }
    return next((demand for demand, is_made in demands.items() if is_made), None)


def size_cluster(asked: ClusterOptions, device: str, *, dry_run: bool) -> ClusterOptions:
    """`asked`, with `gpus` settled. A dry run only warns of what this machine lacks."""
    VERL.require("The verl backend")
    _check_request(asked, device)
    import torch

    present = torch.cuda.device_count()
    gpus = asked.gpus
    if gpus is None:
        on_cpu = device == "cpu" or (device == "auto" and not present)
        gpus = 0 if on_cpu else max(1, present - (0 if asked.nodes > 1 else asked.actor_gpus))
    if gpus and asked.cpu_ranks > 1:
        raise UsageError(
            "cluster.cpu_ranks is set, and this run would train on GPUs.",
            "Leave it out, or pass --gpus 0.",
        )
    cluster = asked.model_copy(update={"gpus": gpus})
    try:
        _check_machine(cluster, present)
    except UsageError as error:
        if not dry_run:
            raise
        warn(f"this could not run here. {error}")
    return cluster


def _check_request(asked: ClusterOptions, device: str) -> None:
    if device not in ("auto", "cuda", "cpu"):
        raise UsageError(
            f"veRL cannot train on the device '{device}'.",
            "Set engine.device to auto, and choose GPUs with CUDA_VISIBLE_DEVICES.",
        )
    if asked.gpus is not None and device == ("cpu" if asked.gpus else "cuda"):
        raise UsageError(
            f"--gpus is {asked.gpus} and engine.device is {device}.",
            "Leave one out. Several ranks on a CPU are --set cluster.cpu_ranks=N.",
        )


def _check_machine(cluster: ClusterOptions, present: int) -> None:
    needed = (cluster.gpus or 0) + cluster.actor_gpus
    if cluster.ray_address:
        _check_address(cluster.ray_address)
    elif cluster.nodes > 1:
        raise UsageError(
            f"--nodes {cluster.nodes} needs a Ray cluster that spans them.",
            "Start one, as `divsearch docs scaling` shows, and name it with --ray-address.",
        )
    elif needed > present:
        actors = f", {cluster.actor_gpus} of them for actors," if cluster.actor_gpus else ","
        fewer = "Ask for fewer" if present else "Leave --gpus out to train on the CPU"
        raise UsageError(
            f"Too few GPUs: the run needs {needed}{actors} and this machine has {present}.",
            f"{fewer}, or name a cluster with --ray-address. `divsearch doctor` shows the devices.",
        )
    if cluster.gpus:
        from divsearch.models.devices import check_driver

        check_driver()
        VLLM.require("Training on GPUs with veRL")


def _check_address(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    fix = "Give --ray-address the HOST:PORT that `ray start --head` printed"
    if "://" in address:
        raise UsageError(
            f"{address} is the address of Ray's client or dashboard, not of its head.",
            f"{fix}, and run this on one of the cluster's nodes.",
        )
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not of the form HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UsageError(f"No Ray answers at {address} ({describe(error)}).", f"{fix}.") from error
