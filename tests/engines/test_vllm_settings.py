"""What the vllm engine refuses before vLLM is imported. These need no extra."""

import json
import os
import sys
from dataclasses import make_dataclass
from pathlib import Path
from unittest.mock import Mock

import pytest

import divsearch
from divsearch.config.options import ClusterOptions
from divsearch.engines.vllm.adapter import Adapter
from divsearch.engines.vllm.engine import VllmEngine
from divsearch.training.verl.processes import worker_variables


def write_adapter(**changes):
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 8} | changes))
    Path("lora/adapter_model.safetensors").touch()


@pytest.fixture
def refusal(cli, letters, tiny_llama, monkeypatch):
    def run(*flags, version="0.24.0", gpus=1):
        monkeypatch.setattr("divsearch.core.environment.installed_version", lambda package: version)
        monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
        monkeypatch.setattr("torch.cuda.is_available", lambda: gpus > 0)
        told = cli("eval", tiny_llama, f"--data={letters}", "--engine=vllm", *flags, status=2)
        assert not Path("evals").exists()
        return told.stderr.splitlines()[-1]

    return run


def test_a_missing_extra_another_version_and_too_few_gpus_are_refused(refusal):
    assert "vllm is not installed" in refusal(version=None)
    assert "pip install '.[vllm]'" in refusal(version=None)
    assert "is 0.9.0, and divsearch supports only 0.24.0" in refusal(version="0.9.0")
    assert "--engine local" in refusal(gpus=0)
    assert "is 4, and torch sees 2" in refusal("--set=engine.tensor_parallel_size=4", gpus=2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("sampling.temperature=2.5", "from 0.01 to 2.0"),
        ("sampling.temperature=0.001", "from 0.01 to 2.0"),
        ("engine.extra_args.generation_config=auto", "divsearch decides"),
        ("engine.extra_args.trust_remote_code=true", "divsearch decides"),
        ("engine.adapter=nowhere", "no readable adapter_config.json"),
    ],
)
def test_a_setting_that_vllm_would_bend_is_refused(refusal, setting, message):
    assert message in refusal(f"--set={setting}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora_alpha": 0}, "lora_alpha 0, so it would change nothing"),
        ({"use_dora": True}, "DoRA"),
        ({"r": 1024}, "a rank above 512"),
        ({"alpha_pattern": {"q_proj": 2}}, "alpha_pattern"),
    ],
)
def test_an_adapter_that_would_not_be_applied_as_it_trained_is_refused(refusal, changes, message):
    """User report 25."""
    write_adapter(**changes)
    assert message in refusal("--set=engine.adapter=lora")


@pytest.fixture
def start(tiny_llama, monkeypatch):
    """Gives the arguments and the environment in which vLLM would start on an 80 GB GPU."""
    from divsearch.models.source import ModelSource

    def run(scorers_gigabytes):
        source, sampling, seen = ModelSource.open(str(tiny_llama)), divsearch.Sampling(), {}
        engine = VllmEngine()
        vllm = Mock(EngineArgs=make_dataclass("Arguments", engine.arguments(source, sampling)))
        vllm.LLM = lambda **arguments: seen.update(arguments, **os.environ) or Mock()
        monkeypatch.setitem(sys.modules, "vllm", vllm)
        monkeypatch.setattr("torch.cuda.memory_reserved", lambda _: scorers_gigabytes)
        monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (79 - scorers_gigabytes, 80))
        engine.load(source, sampling)
        engine.close()
        return seen

    return run


def test_vllm_asks_only_for_what_a_reward_model_has_left(start):
    assert start(0)["gpu_memory_utilization"] == 0.9
    assert 0.6 * 80 < start(15)["gpu_memory_utilization"] * 80 < 79 - 15
    with pytest.raises(divsearch.UsageError, match="no room on the GPU"):
        start(75)


def test_vllm_starts_without_the_sampler_that_needs_a_compiler(start):
    assert start(0)["VLLM_USE_FLASHINFER_SAMPLER"] == "0"
    assert "VLLM_USE_FLASHINFER_SAMPLER" not in os.environ
    assert worker_variables(ClusterOptions(gpus=1))["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


def test_an_adapter_takes_the_smallest_slot_that_holds_it():
    write_adapter(r=24)
    assert Adapter.open("lora").slot_rank == 32


def test_a_model_beside_an_unmerged_adapter_is_refused(cli, letters):
    """User report 25."""
    from tests.support.tiny_models import save_tiny_model

    (save_tiny_model(Path("merged")) / "lora_adapter").mkdir()
    flags = [f"--data={letters}", "--k=1", "--set=sampling.max_tokens=1"]
    assert "untrained weights" in cli("eval", "merged", *flags, status=2).stderr
