"""In place of vLLM's GPU process, so that all the rest of vLLM can run on a CPU.

It reads vLLM's own wire format, and stops by vLLM's own rule. The model is `transformers`'.
"""

import numpy as np
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from vllm.lora.peft_helper import PEFTHelper
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, EngineCoreRequest
from vllm.v1.outputs import LogprobsLists
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder


class CpuCore:
    def __init__(self, vllm_config):
        self.config, self.received, self.running, self.is_shut = vllm_config, [], {}, False
        sees = vllm_config.model_config.is_multimodal_model
        self.images = {}  # vLLM sends each once, and then only its name.
        self.model = (
            AutoModelForImageTextToText if sees else AutoModelForCausalLM
        ).from_pretrained(vllm_config.model_config.model)

    def add_request(self, request):
        request = MsgpackDecoder(EngineCoreRequest).decode(MsgpackEncoder().encode(request))
        self.received.append(request)
        features = request.mm_features or ()
        self.images |= {each.identifier: each.data.get_data() for each in features if each.data}
        if request.lora_request and not isinstance(self.model, PeftModel):
            path = request.lora_request.lora_path
            PEFTHelper.from_local_dir(path, None).validate_legal(self.config.lora_config)
            self.model = PeftModel.from_pretrained(self.model, path)
        generator = torch.Generator().manual_seed(request.sampling_params.seed)
        running = Request.from_engine_core_request(request, None)
        self.running[request.request_id] = running, generator

    def get_output(self):
        outputs = [self._advance(*job) for job in reversed(self.running.values())]
        self.abort_requests([output.request_id for output in outputs if output.finished])
        return EngineCoreOutputs(outputs=outputs)

    @torch.no_grad()
    def _advance(self, request, generator):
        parameters, model_config = request.sampling_params, self.config.model_config
        tokens = torch.tensor([list(request.all_token_ids)])
        logits = self.model(tokens, **self._pixels(request, tokens)).logits[0, -1]
        for banned, bias in (parameters.logit_bias or {}).items():
            logits[banned] += bias
        tempered = logits / (parameters.temperature or 1e-6)
        token = torch.multinomial(tempered.softmax(-1), 1, generator=generator).item()
        request.append_output_token_ids(token)
        check_stop(request, model_config.max_model_len)
        log_probs = None
        if parameters.logprobs is not None:
            reported = logits if model_config.logprobs_mode == "raw_logprobs" else tempered
            value = reported.log_softmax(-1)[token].item()
            log_probs = LogprobsLists(np.array([[token]]), np.array([[value]]), np.array([1]))
        return EngineCoreOutput(
            request_id=request.request_id,
            new_token_ids=[token],
            new_logprobs=log_probs,
            finish_reason=request.get_finished_reason(),
            stop_reason=request.stop_reason,
        )

    def _pixels(self, request, tokens):
        """Of a Qwen-VL model."""
        images = [self.images[each.identifier] for each in request.mm_features]
        if not images:
            return {}
        return {
            "pixel_values": torch.cat([each["pixel_values"] for each in images]).float(),
            "image_grid_thw": torch.stack([each["image_grid_thw"] for each in images]),
            "mm_token_type_ids": (tokens == self.model.config.image_token_id).long(),
        }

    def abort_requests(self, request_ids):
        for request_id in request_ids:
            self.running.pop(request_id, None)

    def get_supported_tasks(self):
        return ("generate",)

    def dp_engines_running(self):
        return False

    def reset_mm_cache(self):
        pass

    def shutdown(self):
        self.is_shut = True
