import json

import numpy as np
import pytest
import torch
from tokenizers.processors import TemplateProcessing

import divsearch
from divsearch.core.estimator import unit_rows
from divsearch.embedders.ngram import Ngram
from divsearch.embedders.sentence_transformers import ENTRY_BYTES, SentenceTransformers, VectorCache
from divsearch.estimators.clustering import cosine_distances
from divsearch.registry.registry import Registry
from tests.support.tiny_models import END, byte_tokenizer, tiny_model


def test_ngrams_see_words_and_their_order():
    texts = ["up up left down", "UP  up left down", "down left up up", "cats purr loudly", ""]
    vectors = Ngram().embed(texts)
    distances = cosine_distances(vectors)[0]
    assert 0 == distances[1] < distances[2] < distances[3]
    assert not vectors[4].any()


@pytest.mark.download
def test_a_pretrained_model_sees_meaning():
    embedder = SentenceTransformers(model="sentence-transformers/all-MiniLM-L6-v2")
    vectors = embedder.embed(
        ["Sum both values.", "Add the two numbers.", "Sum the cat's lives.", ""]
    )
    distances = cosine_distances(vectors)[0]
    assert distances[1] < distances[2]
    assert np.isfinite(vectors).all()


def test_a_missing_folder_names_its_option():
    with pytest.raises(divsearch.UsageError, match=r"does not exist.*embedder\.model"):
        SentenceTransformers(model="./nowhere").load()


@pytest.fixture(scope="module")
def qwen3_embedding(tmp_path_factory):
    """A tiny model laid out as Qwen3-Embedding is: its last token is also its padding."""
    folder = tmp_path_factory.mktemp("models") / "embedding"
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="$A <|end|>", special_tokens=[("<|end|>", END)]
    )
    tokenizer.eos_token = "<|reply|>"
    tokenizer.save_pretrained(folder)
    tiny_model("qwen3").save_pretrained(folder)
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules)
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": 32,
            "pooling_mode_mean_tokens": False,
            "pooling_mode_lasttoken": True,
        },
        "config_sentence_transformers.json": {
            "prompts": {"query": "Instruct: find it\nQuery:", "document": ""},
            "default_prompt_name": None,
        },
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return str(folder)


@pytest.mark.parametrize(("batch_size", "max_tokens"), [(1, None), (3, None), (3, 5)])
def test_qwen3_pools_its_last_real_token(qwen3_embedding, batch_size, max_tokens):
    texts, model = ["add them", "a", "draw a long line first", ""], tiny_model("qwen3").model
    tokens = [[*text.encode()[: (max_tokens or 99) - 1], END] for text in texts]
    last = [model(torch.tensor([row])).last_hidden_state[0, -1].detach() for row in tokens]
    embedder = SentenceTransformers(
        model=qwen3_embedding, batch_size=batch_size, max_tokens=max_tokens, device="cpu"
    )
    np.testing.assert_allclose(embedder.embed(texts), unit_rows(np.array(last)), atol=1e-5)


def test_an_ensembles_distance_is_the_mean_of_its_members(qwen3_embedding):
    members = ["ngram", {"name": "sentence-transformers", "model": qwen3_embedding}]
    built = Registry().build(divsearch.Embedder, {"name": "ensemble", "members": members}, "e")
    ensemble = Registry().build(divsearch.Embedder, json.loads(json.dumps(built.spec())), "e")
    texts = ["up up left", "up down", "left left left left", "cats purr"]
    each = [cosine_distances(member.embed(texts)) for member in built.members]
    assert not np.allclose(*each)
    found = cosine_distances(ensemble.embed(texts))
    np.testing.assert_allclose(found, np.mean(each, axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("room", "encoded"),
    [(9, ["ab", "c"]), (2, ["ab", "c", "b"]), (0, ["ab", "ac", "ab"])],
)
def test_the_cache_encodes_only_what_it_does_not_hold(room, encoded):
    calls = []

    def encode(texts):
        calls.append("".join(texts))
        return [[ord(text)] for text in texts]

    cache = VectorCache(encode, megabytes=room * (4 + ENTRY_BYTES) / 2**20)
    for texts in ("aba", "ac", "ab"):
        assert cache.embed(list(texts)).tolist() == [[ord(text)] for text in texts]
    assert calls == encoded
