"""A GPU run's settings and requests, through veRL's real vLLM server and vLLM's real front end."""

import asyncio
import uuid
from types import SimpleNamespace

import pytest

import divsearch
from divsearch.core.engine import Request
from divsearch.core.environment import VLLM
from divsearch.core.messages import as_messages
from divsearch.core.sampling import Sampling
from divsearch.models.source import ModelSource
from tests.support.tiny_models import END, stock_log_probs, tiny_model

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.skipif(bool(VLLM.problem()), reason="no vllm extra"),
    pytest.mark.usefixtures("vllm_cores", "checked_in_process"),
]
ROLLOUT = "verl.actor_rollout_ref.rollout"


class Stepped:
    """vLLM's synchronous engine, where veRL expects the asynchronous one."""

    def __init__(self, engine):
        self.engine = engine

    async def generate(self, prompt, sampling_params, request_id, **rest):
        self.engine.add_request(request_id, prompt, sampling_params, **rest)
        while self.engine.has_unfinished_requests():
            for output in self.engine.step():
                yield output


@pytest.fixture
def launch(letters, tiny_llama, monkeypatch):
    """veRL's server, built from a dry run, as far as the point where it would need a GPU."""
    from omegaconf import OmegaConf
    from verl.workers.rollout.replica import RolloutMode
    from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer
    from vllm import AsyncEngineArgs
    from vllm.platforms import current_platform
    from vllm.v1.engine.llm_engine import LLMEngine

    class Server(vLLMHttpServer):
        async def run_server(self, args):
            self.arguments = AsyncEngineArgs.from_cli_args(args)
            self.vllm_config = self.arguments.create_engine_config()
            self.engine = Stepped(LLMEngine.from_vllm_config(self.vllm_config))

    monkeypatch.setattr("ray.get_runtime_context", lambda: SimpleNamespace(get_job_id=lambda: "1"))
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setattr(type(current_platform), "is_sleep_mode_available", lambda _: True)

    def run(options, model=tiny_llama):
        planned = divsearch.train(
            "vpo", data=letters, model=model, gpus=2, options=options, dry_run=True
        )
        config = OmegaConf.create(planned["verl"])
        worker = config.actor_rollout_ref
        server = Server(worker.rollout, worker.model, RolloutMode.HYBRID, [], 0, 0, 2, 1, "0,1")
        asyncio.run(server.launch_server())
        return server, config

    return run


@pytest.mark.parametrize("merge", [True, False])
def test_vllm_accepts_the_arguments_that_verl_makes_of_our_settings(launch, merge):
    options = {
        "train.lora_rank": 8,
        "sampling.max_tokens": 16,
        "verl.actor_rollout_ref.model.lora.merge": merge,
        f"{ROLLOUT}.tensor_model_parallel_size": 2,
        f"{ROLLOUT}.gpu_memory_utilization": 0.4,
    }
    server, config = launch(options)
    model = server.vllm_config.model_config
    assert model.max_model_len == config.actor_rollout_ref.rollout.max_model_len < 1024
    assert (str(model.dtype), model.logprobs_mode) == ("torch.bfloat16", "processed_logprobs")
    assert server.vllm_config.parallel_config.tensor_parallel_size == 2
    assert server.arguments.gpu_memory_utilization == 0.4
    assert server.arguments.enable_prefix_caching
    assert (server.vllm_config.lora_config is None) == merge


def test_our_requests_come_back_as_completions(launch, tiny_llama, vllm_cores):
    from divsearch.training.verl.engine import ServerEngine

    server, config = launch({"sampling.max_tokens": 40})

    async def generate(route, **request):
        return await server.generate(request_id=uuid.uuid4().hex, **request)

    chat, messages = ModelSource.open(str(tiny_llama)).chat, as_messages("Hello.")
    client = SimpleNamespace(config=config, generate=generate)
    sampling = Sampling(max_tokens=40, temperature=0.7, stop=("a",))
    engine = ServerEngine(client, ModelSource.open(str(tiny_llama)), server.config.max_model_len)
    (replies,) = engine.generate([Request(messages, range(80))], sampling)

    (prompt,), model = chat.encode_prompts([messages], Sampling()), tiny_model()
    assert [request.sampling_params.seed for request in vllm_cores[0].received] == list(range(80))
    endings = set()
    for reply in replies:
        expected = stock_log_probs(model, prompt, reply.tokens, 0.7).tolist()
        assert reply.log_probs_T.tolist() == pytest.approx(expected, abs=1e-4)
        ending = "token" if reply.tokens[-1] == END else "a" if "a" in reply.text else "limit"
        assert reply.truncated == (ending == "limit") and "a" not in reply.text[:-1]
        endings.add(ending)
    assert endings == {"token", "a", "limit"}


def test_images_reach_vllm_through_verls_server(launch, vllm_cores, monkeypatch):
    from divsearch.training.verl.engine import ServerEngine
    from tests.support.vision import noise, save_tiny_vlm, showing

    monkeypatch.setattr("ray.put", lambda images: images)
    model = save_tiny_vlm("vlm", "qwen3_vl")
    server, config = launch({"sampling.max_tokens": 4}, model)

    async def generate(route, **request):
        return await server.generate(request_id=uuid.uuid4().hex, **request)

    chat, sampling = ModelSource.open(model).chat, Sampling(max_tokens=4)
    messages = showing(noise(24, 16), noise(16, 16), "Why?")
    engine = ServerEngine(
        SimpleNamespace(config=config, generate=generate), ModelSource.open(model), 200
    )
    engine.generate([Request(messages, [0])], sampling)
    (received,) = vllm_cores[0].received
    assert [received.prompt_token_ids] == chat.encode_prompts([messages], sampling)
    assert set(received.sampling_params.logit_bias) == set(chat.banned_ids)
