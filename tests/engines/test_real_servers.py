"""The `openai` engine against llama.cpp's and Ollama's servers.

The model gives the same known logits whatever it reads, so the letters that come back show how
they were sampled. Both servers start with settings of their own, which a request must overrule.
"""

import json
import string
from collections import Counter
from contextlib import ExitStack
from urllib.request import Request as Post
from urllib.request import urlopen

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import divsearch
from divsearch.core.engine import Request
from divsearch.core.messages import as_messages
from divsearch.core.sampling import Sampling
from divsearch.engines.openai import OpenAIEngine
from tests.support.fixtures import json_lines
from tests.support.gguf_models import llama_server, obstacle, ollama_server, write_gguf
from tests.support.installing import ROOT
from tests.support.templates import templated_tokenizer
from tests.support.tiny_models import constant_logits_model, tiny_model

pytestmark = [pytest.mark.servers, pytest.mark.slow]

LETTERS = string.ascii_letters + string.digits
# More than the usual top-k of 40, with some under the usual min-p. A penalty divides a logit, so
# they are far from 0.
LOGITS_V = np.linspace(14, 10, len(LETTERS))
CONTEXT, REPLIES, TOKENS = 512, 16, 250
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}{{ mark }}"
LLAMA_CPP_FLAGS = (
    f"--ctx-size {CONTEXT} --parallel 1 --alias m --repeat-penalty 1.3 --presence-penalty 1 "
    "--frequency-penalty 1 --typical 0.7 --xtc-probability 0.5 --dynatemp-range 0.5"
)
MODELFILE = """FROM {file}
TEMPLATE "{template}"
PARAMETER num_ctx {context}
PARAMETER num_thread 1
PARAMETER min_p 0.05
PARAMETER repeat_penalty 1.3
"""
PLAIN = "{{ range .Messages }}{{ .Content }}{{ end }}"
THINKER = (
    "{{ range .Messages }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
    "{{ end }}{{ if .Think }}<think>{{ end }}"
)


def save_with_bytes(model, folder):
    """Gives the tokenizer, which has a token for each byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(alphabet)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    fast = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=TEMPLATE
    )
    fast.save_pretrained(folder)
    model.save_pretrained(folder)
    return fast


def needs(program):
    if reason := obstacle(program):
        pytest.skip(reason)


@pytest.fixture(scope="module")
def known_model(tmp_path_factory):
    pytest.importorskip("gguf")
    folder, alphabet = tmp_path_factory.mktemp("known"), sorted(pre_tokenizers.ByteLevel.alphabet())
    logits = dict(zip(map(alphabet.index, LETTERS), LOGITS_V, strict=True))
    save_with_bytes(constant_logits_model(logits), folder)
    return write_gguf(folder, folder / "known.gguf")


@pytest.fixture(scope="module")
def llama_cpp(known_model):
    needs("llama-server")
    with llama_server(known_model, *LLAMA_CPP_FLAGS.split()) as (address, _):
        yield f"{address}/v1"


@pytest.fixture(scope="module")
def ollama(known_model, tmp_path_factory):
    needs("ollama")
    modelfiles = {
        name: MODELFILE.format(file=known_model, template=template, context=CONTEXT)
        for name, template in (("m", PLAIN), ("thinker", THINKER))
    }
    with ollama_server(tmp_path_factory.mktemp("ollama"), modelfiles) as address:
        yield f"{address}/v1"


@pytest.fixture(params=["llama_cpp", "ollama"])
def either(request):
    return request.getfixturevalue(request.param)


def sample(url, seeds=range(REPLIES), prompt="?", model="m", extra_body=None, **settings):
    engine = OpenAIEngine(base_url=url, concurrency=2, retries=0, extra_body=extra_body or {})
    sampling = Sampling(**{"max_tokens": TOKENS} | settings)
    engine.check(model, sampling)
    return engine.generate([Request(as_messages(prompt), seeds)], sampling)[0]


def stated_distribution(temperature=1.0, top_k=None, top_p=1.0):
    probs_V = np.exp(LOGITS_V[:top_k] / temperature)
    probs_V /= probs_V.sum()
    probs_V = probs_V[probs_V.cumsum() - probs_V < top_p]
    return probs_V / probs_V.sum()


def assert_follow(replies, probs_V):
    counts, allowed = Counter("".join(reply.text for reply in replies)), LETTERS[: len(probs_V)]
    assert counts.total() == REPLIES * TOKENS
    assert set(counts) == set(allowed)
    assert chisquare([counts[letter] for letter in allowed], probs_V * counts.total()).pvalue > 1e-4


@pytest.mark.parametrize(
    "settings",
    [{}, {"temperature": 1.6}, {"top_k": 50}, {"top_p": 0.8}, {"top_k": 9, "temperature": 0.3}],
    ids=str,
)
def test_a_server_samples_as_the_settings_say(either, settings):
    assert_follow(sample(either, **settings), stated_distribution(**settings))


def test_top_p_comes_after_the_temperature(llama_cpp):
    settings = {"temperature": 0.5, "top_p": 0.8}
    assert_follow(sample(llama_cpp, **settings), stated_distribution(**settings))


def test_ollama_is_refused_a_top_p_that_it_would_take_before_the_temperature(ollama, monkeypatch):
    settings = {"temperature": 0.5, "top_p": 0.8}
    with pytest.raises(divsearch.UsageError, match="top-p before the temperature"):
        sample(ollama, **settings)
    # If this fails, Ollama has changed, and the refusal can go.
    monkeypatch.setattr("divsearch.clients.ollama.check_sampling", lambda _: None)
    found = set("".join(reply.text for reply in sample(ollama, **settings)))
    assert len(found) == len(stated_distribution(top_p=0.8)) > len(stated_distribution(**settings))


def test_a_reply_follows_its_seed_and_its_limit(either):
    first, again, other = sample(either, [2**40 + 7, 2**40 + 7, 0], max_tokens=20)
    assert first.text == again.text != other.text == sample(either, [0], max_tokens=20)[0].text
    assert (len(first.text), first.token_count, first.truncated) == (20, 20, True)
    assert sample(either, [1], temperature=0, max_tokens=9)[0].text == LETTERS[0] * 9
    (looping,) = sample(either, [1], temperature=0, max_tokens=99)  # Ollama breaks a loop off.
    assert looping.truncated and set(looping.text) == {LETTERS[0]}


def test_extra_fields_overrule_ours(either):
    kept = int((LOGITS_V - LOGITS_V[0] >= np.log(0.3)).sum())
    assert_follow(sample(either, extra_body={"min_p": 0.3}), stated_distribution(top_k=kept))
    (reply,) = sample(either, [0], extra_body={"stop": "a"})
    assert "a" not in reply.text and not reply.truncated


def test_a_prompt_that_does_not_fit_is_not_cut(either):
    (reply,) = sample(either, [0], prompt="x" * 2 * CONTEXT, max_tokens=4)
    assert reply.too_long and not reply.error


def test_the_templates_arguments_reach_llama_cpp(llama_cpp):
    plain, marked = (
        sample(llama_cpp, [0], max_tokens=1, chat_template_args=arguments)[0]
        for arguments in ({}, {"mark": "12345"})
    )
    assert marked.reported_prompt_tokens == plain.reported_prompt_tokens + 5


def test_ollama_thinks_only_if_it_is_let(ollama):
    def reply(**arguments):
        return sample(ollama, [0], model="thinker", max_tokens=9, chat_template_args=arguments)[0]

    thoughtful, direct = reply(), reply(enable_thinking=False)
    assert thoughtful.reported_prompt_tokens == direct.reported_prompt_tokens + len("<think>")
    with pytest.raises(divsearch.UsageError, match="cannot pass 'mark'"):
        reply(mark="1")


def test_an_evaluation_records_what_the_server_did(either, letters):
    options = {"sampling.max_tokens": 12, "sampling.top_k": 3, "engine.concurrency": 2}
    result = divsearch.evaluate("m", data=letters, base_url=either, k=3, options=options)
    said = "".join(line["completion"] for line in json_lines(f"{result['path']}/samples.jsonl"))
    assert result["sampling"]["top_k"] == 3 and set(said) == set(LETTERS[:3])


@pytest.mark.parametrize("tied", [False, True])
def test_a_converted_model_gives_the_same_probabilities(tmp_path, tied):
    needs("llama-server")
    model, prompt = tiny_model(tie_word_embeddings=tied), [5, 80, 31, 7, 200, 14]
    save_with_bytes(model, tmp_path)
    file = write_gguf(tmp_path, tmp_path / "random.gguf")
    body = {"prompt": prompt, "n_predict": 1, "n_probs": 5, "temperature": 0}
    with llama_server(file, "--cache-type-k", "f32", "--cache-type-v", "f32") as (address, _):
        reply = json.load(urlopen(Post(f"{address}/completion", json.dumps(body).encode())))
    found = {
        top["id"]: top["logprob"] for top in reply["completion_probabilities"][0]["top_logprobs"]
    }
    values, tokens = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).topk(5)
    assert found == pytest.approx(
        dict(zip(tokens.tolist(), values.tolist(), strict=True)), abs=2e-3
    )


CALL = '<tool_call>\n{"name": "multiply", "arguments": {"a": 6, "b": 7}}\n</tool_call>'
WITH_TOOLS = (
    "{{ range .Tools }}{{ .Function.Name }}{{ end }}{{ range .Messages }}{{ .Content }}"
    "{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{'name': '{{ .Function.Name }}', "
    "'arguments': {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}{{ end }}"
).replace("'", '"')


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """A model under Qwen's template whose every turn is one call."""
    pytest.importorskip("gguf")
    folder, tokenizer = tmp_path_factory.mktemp("caller"), templated_tokenizer("qwen2_5")
    tokenizer.add_tokens([CALL])
    call, end = tokenizer.convert_tokens_to_ids(CALL), tokenizer.eos_token_id
    model = tiny_model(vocab_size=len(tokenizer), eos_token_id=end, max_position_embeddings=4096)
    with torch.no_grad():
        reading, writing = model.model.embed_tokens.weight, model.lm_head.weight
        for parameter in (*model.model.layers.parameters(), reading, writing):
            parameter.zero_()
        reading[:, 0], reading[call, :2] = 1, torch.tensor([0, 1])
        writing[call, 0] = writing[end, 1] = 9
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return write_gguf(folder, folder / "caller.gguf")


@pytest.mark.parametrize("program", ["llama-server", "ollama"])
def test_a_servers_tool_calls_are_run_and_their_results_are_read(caller, tmp_path, program):
    needs(program)
    shop = ROOT / "examples" / "tools"
    divsearch.preprocess("qa", source=shop / "shop.csv", tools=shop / "tools.py")
    with ExitStack() as stack:
        if program == "ollama":
            modelfile = f'FROM {caller}\nTEMPLATE """{WITH_TOOLS}"""\nPARAMETER num_thread 1\n'
            address = stack.enter_context(ollama_server(tmp_path, {"m": modelfile}))
        else:
            address, _ = stack.enter_context(llama_server(caller, "--alias", "m", "--jinja"))
        results = [
            divsearch.evaluate(
                "m", base_url=f"{address}/v1", k=1, limit=1, options={"task.max_turns": turns}
            )
            for turns in (1, 2)
        ]
    (line,) = json_lines(f"{results[1]['path']}/samples.jsonl")
    said = [(turn["role"], turn["content"]) for turn in line["turns"]]
    assert said == [("assistant", ""), ("tool", "42"), ("assistant", "")]
    assert "tool_call" not in line["completion"]  # The server's own parser took it.
    assert results[1]["prompt_tokens"] > 2 * results[0]["prompt_tokens"] + len("42")
