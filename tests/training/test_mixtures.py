from collections import Counter
from pathlib import Path

import pytest

import divsearch
from divsearch import Problem
from divsearch.training import batches
from divsearch.training.mixture import Part, mixed_batch, shares_of
from tests.support.fixtures import sets
from tests.support.runs import history, weights

BRIEF = {"train.batch_size": 4, "train.group_size": 4, "sampling.max_tokens": 12, "train.lr": 1e-3}
BRIEF |= {"train.validate_every": 2, "train.validate_k": 2, "train.format_steps": 0}


@pytest.mark.parametrize("asked", [(), (5, 2, 1), (1, 1, 30)])
def test_each_part_gives_its_share_and_goes_through_its_own_epochs(asked):
    parts = [
        Part(name, None, [Problem(id=str(n), data={}) for n in range(size)], ()).named()
        for name, size in (("a", 400), ("b", 300), ("c", 500))
    ]
    shares, seen = shares_of(parts, asked), Counter()
    for number in range(60):
        batch = mixed_batch(parts, shares, 7, number, seed=0)
        counts = Counter(problem.id[0] for problem in batch)
        assert len(batch) == 7 and all(abs(counts[n] - 7 * shares[n]) < 1 for n in shares)
        seen.update(problem.id for problem in batch)
    assert max(seen.values()) == 1
    for name, share in shares.items():
        assert sum(key[0] == name for key in seen) / 420 == pytest.approx(share, abs=0.025)
    assert mixed_batch(parts, shares, 7, 3, seed=0) != mixed_batch(parts, shares, 7, 3, seed=1)


def test_episodes_mix_with_single_turns_and_the_run_resumes(
    cli, letters, echoes, terse_llama, monkeypatch
):
    command = ["train", "--method=group-vpo", "--data", letters, "--data", echoes, "--steps=3"]
    command += ["--model", terse_llama, *sets(BRIEF, {"train.shares": "3,1"})]
    cli(*command, "--out=whole")
    line = history("whole")[1]
    assert (line["task/letters/rollouts"], line["task/echo/rollouts"]) == (12, 4)
    assert {"task/letters/reward/digits", "task/echo/reward/turns", "task/echo/turns"} <= set(line)
    by_task = [line[f"validation/task/{name}/best@2"] for name in ("letters", "echo")]
    assert line["validation/best@2"] == pytest.approx(0.75 * by_task[0] + 0.25 * by_task[1])

    def interrupted(parts, shares, size, number, seed):
        if number == 2:
            raise KeyboardInterrupt
        return mixed_batch(parts, shares, size, number, seed)

    with monkeypatch.context() as patch:
        patch.setattr(batches, "mixed_batch", interrupted)
        cli(*command, status=130)
    (run,) = Path("runs").glob("letters+echo-*")
    assert (
        "1 data set" in cli("train", "--resume", "--out", run, "--data", letters, status=2).stderr
    )
    cli("train", "--resume")
    assert weights(run) == weights("whole") and history(run) == history("whole")

    results = divsearch.evaluate(run, k=[1, 2])
    assert [result["task"]["name"] for result in results] == ["letters", "echo"]
    seen = divsearch.evaluate(run, data=echoes, split="train", k=1)["overlap"]
    assert seen["problems"] == 8


def test_mistakes_are_named(cli, letters, echoes, mazes, terse_llama):
    def refusal(*more):
        return cli("train", "--method=grpo", "--data", *more, status=2).stderr

    model = ["--model", terse_llama]
    assert "2 data sets" in refusal(letters, "--data", echoes, "--set=train.shares=1,2,3", *model)
    assert "Give each folder once" in refusal(letters, "--data", letters, *model)
    assert "built for the task 'maze'" in refusal(mazes, "--data", echoes)
