"""Real architectures with a few thousand random weights."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from divsearch.models.devices import Placement
from divsearch.models.policy import Policy
from divsearch.models.starter.tokenizer import build_tokenizer

CPU = Placement(torch.device("cpu"), torch.float32)
END, VOCABULARY = 256, 258
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,  # Large enough for a wrong mask or position to show.
    "bos_token_id": None,
    "eos_token_id": END,
    "pad_token_id": None,
}
WINDOW = {"sliding_window": 4}
MIXED = {"layer_types": ["sliding_attention", "full_attention"]} | WINDOW
EXPERTS = {"num_experts_per_tok": 2}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# Windows are shorter than prompts, and caps are low enough to matter.
FAMILIES = {
    "mistral": WINDOW,
    "phimoe": WINDOW | EXPERTS | {"num_local_experts": 4},
    "gemma2": MIXED
    | {
        "query_pre_attn_scalar": 8,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
        "attn_implementation": "eager",
    },
    "gemma3_text": MIXED | {"query_pre_attn_scalar": 8},
    "gpt_oss": MIXED | EXPERTS | {"num_local_experts": 4, "max_position_embeddings": 131072},
    "qwen3_5_text": DELTA,
    "qwen3_5_moe_text": DELTA
    | EXPERTS
    | {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
}
ACCELERATORS = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


def byte_tokenizer():
    return build_tokenizer([], 1024)


def tiny_model(architecture="llama", **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture, **(SHAPE | FAMILIES.get(architecture, {}) | changes)
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # As drawn, a state forgets almost all within one token.
            parameter.data -= 4
    return model


def tiny_policy(architecture="llama", *, shared=True, placement=CPU, **changes):
    return Policy.of(tiny_model(architecture, **changes), placement, share_prompt=shared)


def save_tiny_model(folder, architecture="llama", **changes):
    tiny_model(architecture, **changes).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def constant_logits_model(logits):
    """A real Llama whose logits are these, by token id, whatever it reads. Others are far below."""
    model = tiny_model()
    with torch.no_grad():
        for parameter in model.model.layers.parameters():
            parameter.zero_()
        model.model.embed_tokens.weight.fill_(1000.0)
        model.lm_head.weight.fill_(-100 / SHAPE["hidden_size"])
        for token, logit in logits.items():
            model.lm_head.weight[token] = logit / SHAPE["hidden_size"]
    return model


def stock_log_probs(model, prompt, reply, temperature=1.0):
    """One unpadded sequence through the model, with nothing of ours in the way."""
    logits = model(torch.tensor([[*prompt, *reply]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(reply)), list(reply)]


def save_classifier(folder, architecture="llama", *, chat=True, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **(SHAPE | changes))
    model = AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = tokenizer.chat_template if chat else None
    tokenizer.save_pretrained(folder)
    return model
