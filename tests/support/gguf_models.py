"""A Hugging Face Llama as a GGUF file, and the real servers that load one, on loopback."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil

from tests.support.servers import free_port

PATIENCE = 120


def obstacle(program):
    """Why this server cannot be tried here, if it cannot."""
    if not shutil.which(program):
        return f"{program} is not on the PATH; conda-forge has it"
    if not find_spec("gguf"):
        return "the gguf package is not installed"
    if any(card.isup for name, card in psutil.net_if_stats().items() if name != "lo"):
        return "the servers run only where loopback is the whole network; see CONTRIBUTING.md"
    return None


def write_gguf(folder, file):
    """At float32. Unless the tokenizer is byte-level BPE, send the server token ids, not text."""
    import gguf
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    config = model.config
    if (config.model_type, config.rope_parameters["rope_type"]) != ("llama", "default"):
        raise ValueError(f"{folder} is not a Llama with plain rotary positions")
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    _add_tokenizer(writer, AutoTokenizer.from_pretrained(folder), config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():  # A tied head is left out, as GGUF wants.
        if ".q_proj." in name or ".k_proj." in name:  # GGUF rotates neighbours, and not halves.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(file)


def _add_tokenizer(writer, tokenizer, size):
    from gguf import TokenType

    words = {token: word for word, token in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(words, TokenType.NORMAL) | {
        token: TokenType.CONTROL if added.special else TokenType.USER_DEFINED
        for token, added in tokenizer.added_tokens_decoder.items()
    }
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"].get("merges")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([words.get(token, f"[PAD{token}]") for token in range(size)])
    writer.add_token_types([kinds.get(token, TokenType.UNUSED) for token in range(size)])
    # The format needs a merge, and text has no such pair.
    writer.add_token_merges([" ".join(pair) for pair in merges or [("\x01", "\x01")]])
    writer.add_add_bos_token(False)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    # Or llama.cpp takes GPT-2's, which is an ordinary token here.
    begin = tokenizer.bos_token_id
    writer.add_bos_token_id(tokenizer.eos_token_id if begin is None else begin)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


@contextmanager
def llama_server(file, *flags, threads=1):
    """Gives its address, without `/v1`, and its process. Its log goes beside the file."""
    port, file = free_port(), Path(file)
    command = ["llama-server", "--model", file, "--host", "127.0.0.1", "--port", port]
    command += ["--offline", "--no-webui", "--threads", threads, *flags]
    address = f"http://127.0.0.1:{port}"
    with _serving(command, f"{address}/health", file.with_suffix(".llama.log")) as process:
        yield address, process


@contextmanager
def ollama_server(folder, modelfiles):
    """Gives its address, without `/v1`. It keeps its files in `folder`, and serves each name."""
    host, folder = f"127.0.0.1:{free_port()}", Path(folder)
    variables = {"HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    variables["OLLAMA_MODELS"] = str(folder / "models")
    with _serving(["ollama", "serve"], f"http://{host}", folder / "ollama.log", variables):
        for name, text in modelfiles.items():
            (folder / "Modelfile").write_text(text, encoding="utf-8")
            command = ["ollama", "create", name, "--file", folder / "Modelfile"]
            subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
        yield f"http://{host}"


@contextmanager
def _serving(command, health, log, variables=None):
    with log.open("w") as output:
        process = psutil.Popen(
            list(map(str, command)),
            env=os.environ | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _answers(health):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def _answers(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False
