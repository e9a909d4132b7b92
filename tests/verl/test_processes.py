"""Stopping a run ends all of its processes, and leaves another Ray alone."""

import signal
import sys
from pathlib import Path

import psutil
import pytest

from divsearch.training.verl.processes import A_PRIVATE_RAY, NO_TELEMETRY
from tests.support.fixtures import BRIEF_STEPS, sets
from tests.support.kills import steps_logged
from tests.verl.running import PATIENCE, STARTS_RAY, Program, on_verl

pytestmark = STARTS_RAY
HEAD = """
import pathlib, sys, ray
address = ray.init(address="local", num_cpus=2, include_dashboard=False).address_info["address"]
pathlib.Path("address.partial").write_text(address)
pathlib.Path("address.partial").rename("address")
sys.stdin.read()
assert ray.get(ray.remote(lambda: 7).remote()) == 7
assert ray.available_resources()["CPU"] >= 1
assert all(group["state"] == "REMOVED" for group in ray.util.placement_group_table().values())
"""


@pytest.fixture
def other_ray(tmp_path):
    """The variables that lead to a Ray on loopback, which must still work afterwards."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"RAY_AUTH_TOKEN": "a-test", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    private = A_PRIVATE_RAY | NO_TELEMETRY | variables | {"HOME": str(tmp_path)}
    head = Program([sys.executable, "-c", HEAD], **private)
    try:
        head.wait_until(Path("address").exists)
        yield variables | {"RAY_ADDRESS": Path("address").read_text()}
    finally:
        head.process.communicate(timeout=PATIENCE)
    assert head.process.returncode == 0, head.messages


@pytest.fixture
def endless(letters, tiny_llama):
    return ("--method=grpo", "--data", letters, "--model", tiny_llama, "--steps=9999", "--out=run")


def test_ctrl_c_ends_a_private_ray_and_no_other(other_ray, endless):
    program = on_verl(*endless, *sets(BRIEF_STEPS), **other_ray)
    program.wait_until(lambda: steps_logged("run"))
    workers = [p for p in program.descendants() if p.name().startswith("ray::")]
    assert len(workers) >= 3
    assert {worker.nice() for worker in workers} == {psutil.Process().nice()}
    program.process.send_signal(signal.SIGINT)
    assert "Stopped" in program.finish(status=130)
    assert Path(f"run/checkpoints/step-{steps_logged('run'):06}").is_dir()


def test_a_killed_run_leaves_the_cluster_that_it_joined(other_ray, endless):
    attached = (*endless, *sets(BRIEF_STEPS), f"--ray-address={other_ray['RAY_ADDRESS']}")
    too_many = on_verl(*attached, "--set=cluster.cpu_ranks=3", **other_ray)
    assert "Too few CPUs: the run needs 3" in too_many.finish(status=2)
    assert not Path("run").exists()

    program = on_verl(*attached, **other_ray)
    program.wait_until(lambda: steps_logged("run") > 1)
    program.process.kill()
    psutil.wait_procs(program.descendants(), 60)
    assert program.descendants() == []
