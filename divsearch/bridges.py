"""Tasks and rewards for people who keep their own trainer."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from divsearch.config.judge import settle_judge
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.estimator import Estimator, Step
from divsearch.core.group import Group, lowest_rewards, missing_lowered
from divsearch.core.messages import Message, TextPart, as_chat, images_in
from divsearch.core.problem import Problem, Prompting, Split
from divsearch.core.rollout import Rollout
from divsearch.data.folder import DataFolder
from divsearch.estimators.base import ZScored
from divsearch.registry.plugin_files import gather_plugin_files
from divsearch.registry.registry import Registry
from divsearch.registry.settings import as_tree, check_keys, section
from divsearch.runner.collect import Question
from divsearch.runner.fitting import check_images
from divsearch.runner.scoring import check_rubric, score_rollouts

WRONG_ANSWER = "0"
"""Scored to learn how low rewards go, since a blank reply may come before any other."""


class Bridge:
    """Prepared data as prompts, and a method's reward for each reply to one.

    `options` holds `task.*`, `method.*` and `judge.*`. With `terse`, prompts are the starter's.
    """

    def __init__(
        self,
        data: str | Path | None = None,
        method: str = "grpo",
        *,
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
        terse: bool = False,
        plugins: Sequence[str | Path] = (),
        trust_code: bool = False,
    ) -> None:
        self._data, settings = DataFolder.pick(data), as_tree(options)
        check_keys(
            settings, {name: section(settings, name) for name in ("task", "method", "judge")}
        )
        registry = Registry(gather_plugin_files(plugins, [self._data.path], trust_code=trust_code))
        estimator = registry.build(
            Estimator, section(settings, "method") | {"name": method}, "method"
        )
        if not isinstance(estimator, ZScored) or not estimator.rewards_each_alone:
            raise UsageError(
                f"{method} weighs a whole group, and a reward function sees replies one by one.",
                "Use grpo, vpo, multi-rlvr or random-w, or call divsearch.advantages in your loop.",
            )
        judge = settle_judge({}, settings, check=True)
        self._task = self._data.task(registry, section(settings, "task") | {"judge": judge})
        self._task.load(trust_code=trust_code)
        self._estimator, self._seed = estimator, seed
        self._prompting = Prompting(answers=estimator.answers_per_rollout, terse=terse)
        self._splits: dict[Split, dict[str, Problem]] = {}
        self._lowest: dict[str, float] = {}
        self._tried: set[str] = set()

    def trl_rows(self, split: Split = "train") -> list[dict[str, Any]]:
        """For `datasets.Dataset.from_list`. `images`, if there are any, holds paths."""
        rows = []
        for problem, messages in self._prompts(split):
            row: dict[str, Any] = {"prompt": as_chat(messages), "divsearch": [split, problem.id]}
            if self._data.has_images:
                row["prompt"] = [{"role": m.role, "content": _typed(m)} for m in messages]
                row["images"] = [part.path for part in images_in(messages)]
            rows.append(row)
        return rows

    def trl_reward(
        self,
        completions: Sequence[Any],
        divsearch: Sequence[Sequence[Any]],
        trainer_state: Any = None,
        **_: Any,
    ) -> list[float | None]:
        """A reward function for TRL's `GRPOTrainer`. A reply that the grader fails on gets None."""
        said = [
            Rollout(text=each) if isinstance(each, str) else Rollout.of_message(each[-1])
            for each in completions
        ]
        problems = [self._problems(split)[name] for split, name in divsearch]
        step = trainer_state.global_step if trainer_state else 0
        pairs = list(zip(problems, self._rollouts(problems, said), strict=True))
        groups: dict[str, list[tuple[Problem, Rollout]]] = {}
        for problem, rollout in pairs:
            groups.setdefault(problem.id, []).append((problem, rollout))
        lowest = {name: lowest_rewards(group) for name, group in groups.items()}
        return [None if r.failed else self._reward(p, r, step, lowest[p.id]) for p, r in pairs]

    def write_verl_parquet(self, path: str | Path, split: Split = "train") -> None:
        """For veRL's `data.train_files`, with prompts that ask for the method's m answers."""
        import pyarrow.parquet

        rows = [
            {
                "data_source": self._task.name,
                "prompt": as_chat(messages),
                "reward_model": {"style": "rule", "ground_truth": ""},
                "extra_info": {"id": problem.id, "split": split, "index": index},
            }
            | ({"images": [{"image": p.path} for p in images_in(messages)]} if image else {})
            for image in [self._data.has_images]
            for index, (problem, messages) in enumerate(self._prompts(split))
        ]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)

    def compute_score(
        self, solution_str: str, extra_info: Mapping[str, Any], **_: Any
    ) -> dict[str, float]:
        """A reward function for veRL. Its keys are the same on every problem, as veRL needs."""
        problem = self._problems(extra_info["split"])[extra_info["id"]]
        (rollout,) = self._rollouts([problem], [Rollout(text=solution_str)])
        if rollout.failed:
            raise DivsearchError(f"Problem '{problem.id}' could not be scored ({rollout.failure}).")
        reward = self._reward(problem, rollout, 0, {})
        return {"score": reward, "acc": float(rollout.solved_M.any())}

    def _problems(self, split: Split) -> dict[str, Problem]:
        if split not in self._splits:
            read = self._data.problems(split, self._task)
            problems = list(map(self._task.for_training, read)) if split == "train" else read
            check_rubric(self._task, problems)
            for problem in problems:
                self._estimator.check_problem(problem)
            self._splits[split] = {problem.id: problem for problem in problems}
        return self._splits[split]

    def _prompts(self, split: Split) -> list[tuple[Problem, Sequence[Message]]]:
        check_images(problems := list(self._problems(split).values()))
        return [(p, Question(p, self._prompting).messages(self._task)) for p in problems]

    def _rollouts(self, problems: Sequence[Problem], said: Sequence[Rollout]) -> list[Rollout]:
        pairs, answers = zip(problems, said, strict=True), self._prompting.answers
        scored = score_rollouts(self._task, [(p, answers, each) for p, each in pairs])
        for name, reward in lowest_rewards(zip(problems, scored, strict=True)).items():
            self._lowest[name] = min(reward, self._lowest.get(name, reward))
        return scored

    def _lowest_so_far(self, problem: Problem) -> Mapping[str, float]:
        """Stands in for the lowest rewards of a group that the trainer does not show."""
        if not self._tried.issuperset(problem.components):
            self._tried.update(problem.components)
            reply = self._task.format_reply([WRONG_ANSWER] * self._prompting.answers)
            self._rollouts([problem], [Rollout(text=reply)])
        return self._lowest

    def _reward(
        self, problem: Problem, rollout: Rollout, index: int, lowest: Mapping[str, float]
    ) -> float:
        """Random weights come from the step and the problem, so a group's replies share them."""
        if None in rollout.answers:
            rollout = missing_lowered(problem, rollout, lowest or self._lowest_so_far(problem))
        group = Group.of(problem, self._prompting, [rollout])
        step = Step(index=index, total=index + 1, seed=self._seed)
        return float(self._estimator.rollout_rewards(group, step)[0])


def _typed(message: Message) -> list[dict[str, Any]]:
    return [
        {"type": "text", "text": part.text} if isinstance(part, TextPart) else {"type": "image"}
        for part in message.parts
    ]


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any],
    *,
    data: str,
    method: str = "grpo",
    options: Mapping[str, Any] | None = None,
    **_: Any,
) -> dict[str, float]:
    """`Bridge.compute_score`, for veRL to load by name. `data` is the prepared folder."""
    settings = json.dumps(dict(options or {}), default=_plain)
    return _bridge(data, method, settings).compute_score(solution_str, extra_info)


def _plain(container: Any) -> Any:
    """veRL's settings come in OmegaConf's own mappings and lists."""
    return dict(container) if isinstance(container, Mapping) else list(container)


@cache
def _bridge(data: str, method: str, options: str) -> Bridge:
    return Bridge(data, method, options=json.loads(options))
