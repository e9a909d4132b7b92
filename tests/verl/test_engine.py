"""What needs veRL's CPU platform, or a Ray of several nodes, and no whole run."""

import sys
from pathlib import Path

from divsearch.training.verl.processes import A_PRIVATE_RAY, NO_TELEMETRY, ON_A_CPU
from tests.verl.running import HERE, STARTS_RAY, Program

pytestmark = STARTS_RAY

# The ranks need all of the first node's GPUs and CPUs. Ray's GPUs are only numbers.
TWO_NODES = """
import ray
from ray.cluster_utils import Cluster
from divsearch import UsageError
from divsearch.config.options import ClusterOptions
from divsearch.training.verl import actors, cluster

small = {"object_store_memory": 80 << 20}
head = {"num_cpus": 6, "num_gpus": 2, "include_dashboard": False, **small}
nodes = Cluster(initialize_head=True, head_node_args=head, connect=True)
try:
    other = nodes.add_node(num_cpus=0, num_gpus=1, **small)
    pool = cluster.reserve_ranks(ClusterOptions(gpus=2))
    assert pool.get_placement_groups() == pool.pgs and ray.available_resources().get("CPU", 0) == 0

    @ray.remote
    class Actor:
        def node(self):
            return ray.get_runtime_context().get_node_id()

    place = actors._place(0.5, "task")
    scorer = Actor.options(num_cpus=0, num_gpus=0.5, scheduling_strategy=place).remote()
    assert ray.get(scorer.node.remote(), timeout=40) == other.node_id
    # As veRL starts its router and its servers, when no CPU is free.
    for options in ({}, {"scheduling_strategy": actors._place(0, "task")}):
        assert ray.get(Actor.options(**options).remote().node.remote(), timeout=40) != other.node_id

    cluster.SECONDS_TO_RESERVE = 1
    try:
        actors._place(1, "embedder")
    except UsageError as error:
        print(error)
finally:
    ray.shutdown()
    nodes.shutdown()
"""


def test_our_changes_to_verls_engine():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp=checks"]
    said = Program([*command, HERE / "engine_checks.py"], GLOO_SOCKET_IFNAME="lo", **ON_A_CPU)
    assert "14 passed" in said.finish()


def test_an_actor_takes_no_gpu_that_the_ranks_need_and_nothing_waits_for_ever():
    Path("ray_bootstrap_config.yaml").write_text("{}")
    variables = A_PRIVATE_RAY | NO_TELEMETRY | {"HOME": str(Path.cwd()), "RAY_AUTH_TOKEN": "a-test"}
    said = Program([sys.executable, "-c", TWO_NODES], **variables).finish()
    assert "No node has 1 GPUs free for the embedder's actor" in said
