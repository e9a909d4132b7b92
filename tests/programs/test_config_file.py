from pathlib import Path

import pytest

from divsearch import UsageError
from divsearch.programs.config_file import ConfigFile

KEY = "sk-written-in-the-file"


def load(text):
    Path("c.yaml").write_text(text)
    return ConfigFile.load(Path("c.yaml"))


def test_a_config_brings_the_server_the_prompt_and_the_arguments(evolve, project, server, capsys):
    config = f"""
        max_iterations: 2
        checkpoint_interval: 10
        diff_based_evolution: false
        llm:
          api_base: {server.url}/
          api_key: {KEY}
          max_tokens: 77
          models: [{{name: small, weight: 0.2}}, {{name: large, weight: 0.8, temperature: 3e-1}}]
        prompt: {{system_message: Make x large., num_top_programs: 3}}
        database: {{feature_dimensions: [size]}}
        evaluator: {{evaluator_args: {{scale: {{by.name: 4}}}}}}
    """
    evaluator = """
        import os
        def evaluate(path, scale):
            assert not os.path.exists("project/config.yaml")
            return {"a": scale["by.name"], "b": 2, "size": 100, "timeout": False}
    """
    project(**{"config.yaml": config}, evaluator=evaluator)
    result = evolve(config="project/config.yaml", base_url=None)
    first, _ = server.samples
    assert result["score"] == 3
    assert [first.body[key] for key in ("model", "temperature", "max_tokens")] == ["large", 0.3, 77]
    assert first.body["messages"][0]["content"] == "Make x large." and "whole new" in first.prompt
    assert first.headers["Authorization"] == f"Bearer {KEY}"
    said = capsys.readouterr().err
    assert "ignored: checkpoint_interval, prompt.num_top_programs, the model small." in said
    assert KEY not in said + "".join(path.read_text() for path in Path("out").iterdir())


@pytest.mark.parametrize("address", ["api_base: 'https://theirs.example/v1', ", ""])
def test_a_configs_key_goes_only_to_its_own_server(address):
    config = load(f"llm: {{{address}api_key: {KEY}, primary_model: m}}")
    config.choose_model(None, may_serve=False)
    assert config.server_options("http://localhost:8000/v1") == {}
    assert "llm.api_key" in config.ignored


@pytest.mark.parametrize(("model", "is_served"), [(None, True), ("m", True), ("my/local", False)])
def test_a_configs_server_is_only_for_its_own_models(model, is_served):
    config = load("llm: {api_base: 'https://theirs.example/v1', primary_model: m}")
    assert config.choose_model(model, may_serve=True) == (model or "m")
    assert ("engine.base_url" in config.options) == is_served


def test_settings_with_another_name_here():
    Path("prompts").mkdir()
    Path("prompts/system_message.txt").write_text("From a template.\n")
    config = load(
        "{full_rewrite_probability: 0.25, early_stopping_patience: 9, file_suffix: .rs, "
        "prompt: {template_dir: prompts, include_artifacts: false}, llm: {top_p: null}, "
        "database: {num_islands: 4, population_size: 10, feature_bins: {a: 3}}}"
    )
    assert config.options == {
        "search.islands": 4,
        "search.elites": 3,
        "search.rewrite": 0.25,
        "search.edit": 0.75,
        "evolve.patience": 9,
        "evolve.least_gain": 0.001,
        "evolve.suffix": ".rs",
        "evolve.system_message": "From a template.",
        "evolve.feedback_characters": 0,
    }
    assert "database.feature_bins.a" in config.ignored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("evaluator: {timeout: soon}", r"evaluator\.timeout cannot be 'soon'"),
        ("max_iterations: -1", "max_iterations cannot be -1"),
        ("llm:\n\ttemperature: 1", "line 2"),
        ("- a list", "not a mapping"),
    ],
)
def test_a_bad_config_is_named_in_its_own_words(text, message):
    with pytest.raises(UsageError, match=message):
        load(text)
