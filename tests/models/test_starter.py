from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM

import divsearch
from divsearch.models.starter.build import shared_pieces
from divsearch.models.starter.tokenizer import commonest_words
from tests.support.fixtures import BRIEF_WARMUP, SMALL_MAZES
from tests.support.tiny_models import tiny_model


def test_the_starter_is_an_ordinary_model_that_reads_any_text(mazes):
    folder = divsearch.warmup(data=mazes, options=BRIEF_WARMUP, out="starter-copy")["path"]
    assert type(AutoModelForCausalLM.from_pretrained(folder)) is LlamaForCausalLM
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert tokenizer.tokenize("<answer> RIGHT(0,1) DOWN(1,1)") == [
        "<answer>",
        " RIGHT(0,1)",
        " DOWN(1,1)",
    ]
    text = " Grüße, 世界 RIGHT(0,1)\n"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert tokenizer.apply_chat_template(chat, tokenize=False).endswith(f"b{tokenizer.eos_token}")


def test_the_warm_up_teaches_both_formats(mazes):
    options = BRIEF_WARMUP | {"warmup.steps": 200}
    for answers in (1, 3):
        result = divsearch.evaluate("starter", data=mazes, answers=answers, options=options)
        assert result["counts"]["unparsed"] < 0.2 * sum(result["counts"].values())
        assert result["metrics"]["pass@30"]["value"] > 0.5


def test_muon_and_the_rotary_base_reach_the_model(mazes):
    def warmed(**changes):
        options = {"warmup": {"steps": 1, "rope_theta": 1e8, **changes}}
        folder = divsearch.warmup(data=mazes, options=options)["path"]
        return AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)

    start, adamw, muon = warmed(lr=1e-12), warmed(), warmed(muon=True)
    assert muon.config.rope_parameters["rope_theta"] == 1e8
    assert torch.equal(muon.lm_head.weight, adamw.lm_head.weight)

    def unevenness(model):
        """Muon moves a matrix about as far in every direction."""
        new, old = (each.model.layers[0].mlp.up_proj.weight for each in (model, start))
        sizes = torch.linalg.svdvals(new - old)
        return sizes.max() / sizes.median()

    assert unevenness(muon) < 2 < unevenness(adamw)


def test_the_cache_is_used_until_the_data_or_the_options_change(mazes, capsys):
    def starter(data=mazes, **changes):
        path = divsearch.warmup(data=data, options={"warmup": {"steps": 2, **changes}})["path"]
        return Path(path), "not cached" in capsys.readouterr().err

    path, made = starter()
    assert made
    assert starter() == (path, False)
    assert starter(seed=1)[1]
    divsearch.preprocess("maze", options=SMALL_MAZES | {"task.train_size": 39})
    assert starter("data/maze")[1]


def test_a_run_adds_its_own_format(mazes):
    planned = divsearch.train("vpo", data=mazes, options={"method.answers": 5}, dry_run=True)
    assert planned["config"]["warmup"]["answers"] == [1, 3, 5]


def test_a_task_without_demonstrations_has_no_starter(letters):
    with pytest.raises(divsearch.UsageError, match=r"no demonstration.*--model"):
        divsearch.train("grpo", data=letters)


def test_a_starter_is_refused_on_another_task(mazes, letters):
    folder = divsearch.warmup(data=mazes, options=BRIEF_WARMUP)["path"]
    with pytest.raises(divsearch.UsageError, match="built for the task 'maze'"):
        divsearch.evaluate(folder, data=letters)


@pytest.mark.slow
def test_warming_up_another_model_teaches_it_the_format(mazes, tiny_llama):
    options = {
        "warmup": {"steps": 80, "lr": 1e-2, "answers": [1], "batch_size": 1, "group_size": 4}
    }
    folder = divsearch.warmup(data=mazes, model=tiny_llama, options=options)["path"]
    assert folder == "models/maze-llama"
    sampling = {"sampling": {"max_tokens": 120, "temperature": 0.5}}
    before, after = divsearch.evaluate(tiny_llama, folder, data=mazes, n=4, options=sampling)
    assert before["counts"]["solved"] + before["counts"]["wrong"] == 0
    assert after["counts"]["solved"] + after["counts"]["wrong"] >= 5


def test_shared_pieces_learn_together_and_fold_away():
    model = tiny_model()
    names = list(model.state_dict())
    with shared_pieces(model, {" wall(1,2)": 0, " UP(1,2)": 1, " lava(3,3)": 2}, False):
        before = model.lm_head.weight.detach()
        model.lm_head.weight[0].sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
    assert list(model.state_dict()) == names
    assert (before - model.lm_head.weight)[:3, 0].tolist() == pytest.approx([2, 1, 0], abs=1e-6)


def test_a_lesson_about_one_cell_reaches_its_neighbours_and_fades_with_distance():
    model = tiny_model()
    words = ["wall(1,1)", "UP(1,2)", "DOWN(2,2)", "LEFT(3,3)", "RIGHT(9,9)", "<route_1>"]
    with shared_pieces(model, {word: token for token, word in enumerate(words)}, True):
        before = model.lm_head.weight.detach()
        model.lm_head.weight[0].sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
    itself, beside, diagonal, further, *unrelated = (before - model.lm_head.weight)[:6, 0].tolist()
    assert itself > beside > diagonal > further > 0.1
    assert unrelated == pytest.approx([0, 0], abs=1e-5)


def test_a_task_without_a_vocabulary_gets_its_commonest_words():
    assert commonest_words(["add 12 and 3", "<b>add 4 and and</b>"])[:2] == [" and", "add"]
