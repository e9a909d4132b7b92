"""Every shipped recipe, resolved with a tiny model in place of its own.

Most tasks' data is a download, so a recipe's `task` section is checked against its task's options,
and the rest is resolved on mazes.
"""

from pathlib import Path

import pytest
import yaml

import divsearch
from divsearch.config.recipe import SHIPPED, Recipe
from divsearch.core.environment import VERL
from divsearch.registry.registry import Registry
from divsearch.registry.settings import flatten, section
from tests.support.fixtures import slow
from tests.support.tiny_models import save_tiny_model

RECIPES = sorted(path.stem for path in SHIPPED.glob("*.yaml"))
CASES = [
    (name, method)
    for name in RECIPES
    for method in dict.fromkeys(["grpo", "vpo", *Recipe.load(name).method_names])
]
LAST_CASES = dict(CASES).items()  # One method for each recipe.
LARGEST_BATCH = max(
    section(Recipe.load(name).training(method), "train").get("batch_size", 8)
    for name, method in CASES
)
VPO_PAPERS_METHODS = [
    "grpo",
    "vpo",
    "multi-rlvr",
    "max-at-k",
    "maxrl",
    "gdpo",
    "random-w",
    "goal-conditioned",
]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "qwen3"
    return save_tiny_model(folder, "qwen3", max_position_embeddings=40_960)


@pytest.fixture(scope="module")
def many_mazes(tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("data") / "maze"
    sizes = {"size": 5, "train_size": LARGEST_BATCH, "validation_size": 1, "test_size": 1}
    divsearch.preprocess("maze", out=folder, options={"task": sizes})
    return folder


@pytest.fixture
def resolve(stand_in, many_mazes):
    def run(name, method, **arguments):
        recipe = Recipe.load(name)
        fields = {key: value for key, value in recipe.fields.items() if key != "task"}
        Path("recipe.yaml").write_text(yaml.safe_dump(fields), encoding="utf-8")
        model = stand_in if recipe.model else None
        return divsearch.train(
            method, data=many_mazes, model=model, recipe="recipe.yaml", dry_run=True, **arguments
        )

    return run


def assert_is_followed(name, method, config):
    asked, resolved = flatten(Recipe.load(name).training(method)), flatten(config)
    for key, value in asked.items():
        if key.startswith(("method.", "train.", "sampling.")) and value is not None:
            found = resolved.get(key, resolved.get(f"{key}.name"))
            value = float(value) if isinstance(found, float) else value  # To YAML, 1e-6 is text.
            assert found == value or key == "train.epochs", key


@pytest.mark.parametrize(
    ("name", "method"), [case if case in LAST_CASES else slow(*case) for case in CASES]
)
def test_a_recipe_resolves_for_the_local_backend(resolve, name, method):
    assert_is_followed(name, method, resolve(name, method, backend="local")["config"])


@pytest.mark.verl
@pytest.mark.skipif(bool(VERL.problem()), reason="needs veRL")
@pytest.mark.usefixtures("checked_in_process")
@pytest.mark.parametrize(("name", "method"), CASES)
def test_a_recipe_resolves_for_verl(resolve, name, method):
    planned = resolve(name, method, backend="verl", gpus=4 if Recipe.load(name).model else 0)
    assert_is_followed(name, method, planned["config"])
    train, actor = planned["config"]["train"], planned["verl"]["actor_rollout_ref"]["actor"]
    assert (actor["optim"]["lr"], actor["kl_loss_coef"]) == (train["lr"], train["kl"])


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "starter"])
def test_a_recipe_names_its_task_and_suits_it(name):
    task = section(Recipe.load(name).fields, "task")
    assert "name" in task, "without task.name, it would train on any task's data in silence"
    assert Registry().build(divsearch.Task, task, "task").name == task["name"]


@pytest.mark.parametrize("method", VPO_PAPERS_METHODS)
def test_the_maze_recipe_has_the_papers_settings(resolve, method):
    config = resolve("vpo-maze", method, backend="local")["config"]
    several = method in ("vpo", "multi-rlvr")
    published = {
        "answers": 3 if several else 1,
        "train.steps": 2 * (LARGEST_BATCH // 128),
        "train.group_size": 8,
        "train.ratio": "token",
        "train.clip_low": 0.2,
        "train.clip_high": 0.2,
        "train.dual_clip": 3,
        "train.kl": 1e-3,
        "train.entropy_bonus": 0,
        "train.loss_average": "token",
        "train.dynamic_sampling": False,
        "train.overlong_tokens": 0,
        "sampling.max_tokens": 1024 if several else 512,
        "sampling.top_k": None,
    }
    assert flatten(config).items() >= published.items()


@pytest.mark.parametrize("method", ["grpo", "mupo"])
def test_the_mupo_recipe_has_the_released_scripts_settings(resolve, method):
    published = {
        "train.clip_low": 0.2,
        "train.clip_high": 0.28,
        "train.kl": 0,
        "train.dynamic_sampling": True,
        "train.overlong_tokens": 0,
        "sampling.top_p": 0.99,
    }
    assert flatten(resolve("mupo", method, backend="local")["config"]).items() >= published.items()


@pytest.mark.parametrize("name", ["mupo", "mupo-ablation"])
def test_another_loss_brings_its_own_clips_to_a_mupo_recipe(resolve, name):
    train = resolve(name, "mupo", backend="local", loss="gspo")["config"]["train"]
    assert (train["clip_high"], train["dynamic_sampling"]) == (4e-4, False)


def test_a_recipe_refuses_another_tasks_data(letters):
    with pytest.raises(divsearch.UsageError, match="holds the task 'letters', not 'maze'"):
        divsearch.train("vpo", data=letters, recipe="vpo-maze", dry_run=True)
