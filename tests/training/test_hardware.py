"""Which backend trains, and what is refused before Ray starts. These need no extra."""

import socket
import sys
from pathlib import Path

import pytest

from divsearch.config.options import ClusterOptions
from divsearch.core import environment as extras
from divsearch.doctor.examination import examine
from divsearch.models.devices import Placement
from divsearch.registry.registry import Registry
from divsearch.training.hardware import choose_backend, size_cluster

SUPPORTED = {"verl": "0.9.1", "vllm": "0.24.0"}


@pytest.fixture
def machine(monkeypatch):
    def pretend(gpus=0, old_driver=False, **versions):
        found = SUPPORTED | versions
        monkeypatch.setattr(extras, "installed_version", lambda name: found.get(name, "1"))
        monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
        monkeypatch.setattr("torch.cuda.is_available", lambda: gpus > 0 and not old_driver)

    return pretend


@pytest.mark.parametrize(
    ("has", "backend", "reason"),
    [
        ({"gpus": 1}, "verl", "veRL, vLLM and a CUDA device are present"),
        ({"gpus": 0}, "local", "no CUDA device"),
        ({"gpus": 1, "vllm": None}, "local", "vllm is not installed"),
        ({"gpus": 1, "verl": "0.9.0"}, "local", "supports only 0.9.1"),
    ],
)
def test_auto_takes_verl_only_when_everything_is_there(machine, has, backend, reason):
    machine(**has)
    chosen, why = choose_backend("auto", "auto", ClusterOptions(), {})
    assert chosen == backend and reason in why


def test_the_cpu_can_be_chosen_beside_a_gpu_that_torch_cannot_use(machine):
    machine(gpus=1, old_driver=True)
    assert any("cannot start CUDA" in finding.found for finding in examine(Registry()))
    assert Placement.choose("cpu").device.type == "cpu"


def test_by_default_every_gpu_trains_that_no_actor_has(machine):
    machine(gpus=8)
    asked = ClusterOptions(scorer_gpus=0.5, embedder_gpus=0.25)
    assert size_cluster(asked, "auto", dry_run=False).gpus == 7


@pytest.mark.parametrize(
    ("has", "flags", "cause", "fix"),
    [
        ({"verl": None}, "--backend verl", "verl is not installed", "pip install '.[verl]'"),
        ({"verl": "0.8.0"}, "--backend verl", "0.8.0, and divsearch supports only", "'.[verl]'"),
        ({"gpus": 2, "vllm": None}, "--gpus 2", "vllm is not installed", "pip install '.[vllm]'"),
        ({"gpus": 2}, "--gpus 4", "needs 4, and this machine has 2", "Ask for fewer"),
        ({"gpus": 2}, "--gpus 2 --set cluster.scorer_gpus=1", "1 of them for actors", "fewer"),
        ({}, "--backend verl --gpus 1", "this machine has 0", "Leave --gpus out"),
        ({"gpus": 1, "old_driver": True}, "--gpus 1 --backend verl", "cannot start CUDA", "driver"),
        ({"gpus": 1, "old_driver": True}, "", "cannot start CUDA", "engine.device=cpu"),
        ({"gpus": 2}, "--gpus 2 --backend local", "one device", "--backend verl"),
        ({}, "--nodes 2", "needs a Ray cluster", "--ray-address"),
        ({}, "--ray-address ray://127.0.0.1:10001", "Ray's client", "HOST:PORT"),
        ({}, "--ray-address CLOSED", "No Ray answers", "HOST:PORT"),
    ],
)
def test_what_cannot_run_is_refused_with_its_fix(
    cli, letters, tiny_llama, machine, has, flags, cause, fix
):
    machine(**has)
    before = set(sys.modules)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        flags = flags.replace("CLOSED", f"127.0.0.1:{not_listening.getsockname()[1]}").split()
        request = ("--method=grpo", "--data", letters, "--model", tiny_llama, *flags)
        message = cli("train", *request, status=2).stderr.splitlines()[-1]
    assert cause in message and fix in message
    assert not {"ray", "verl"} & (set(sys.modules) - before)
    assert not Path("runs").exists()
