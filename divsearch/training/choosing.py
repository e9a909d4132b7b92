"""Which backend trains."""

from divsearch.config.options import ClusterOptions
from divsearch.core.errors import UsageError
from divsearch.core.extras import VERL, VLLM
from divsearch.registry.settings import Tree, flatten

BACKENDS = ("auto", "local", "verl")


def choose_backend(
    asked: str, device: str, cluster: ClusterOptions, verl_keys: Tree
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
    if device not in ("auto", "cuda"):
        return "local", f"engine.device is {device}"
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
