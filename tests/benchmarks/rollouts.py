"""What stored rollouts cost: on disk, in a step, and in the report.

python -m tests.benchmarks.rollouts

The replies are made up. They go through the loop's own call, under the default settings.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from playwright.sync_api import sync_playwright

import divsearch
from divsearch.core.console import muted
from divsearch.runner.collect import Attempts
from divsearch.store.atomic import flush
from divsearch.store.run_folder import RunFolder
from divsearch.training import loop
from tests.support.fixtures import BRIEF_STEPS
from tests.support.tiny_models import save_tiny_model

STEPS, PROBLEMS, ROLLOUTS, ANSWERS = 1000, 8, 16, 3
TOKENS = (300, 16_000)
METHODS = ("grpo", "vpo", "mupo")
CHEAPEST_STEP = 12
"""Seconds, of SmolLM2-135M on two cores."""
# About four characters to a token, with some that JSON and HTML must escape.
TEXT = 'the gold is two rows down, so go RIGHT then LEFT.\n x < 12 "safe" → lava'
WORDS = np.array(TEXT.split(" "))


def real_step(method, model):
    """A run of one step, and the plan and batch that the loop logged."""
    options = BRIEF_STEPS | {"train.batch_size": PROBLEMS, "train.format_steps": 0}
    options |= {"embedder.name": "ngram"} if method == "mupo" else {}
    with mock.patch.object(loop, "_log_rollouts") as logged:
        path = divsearch.train(method, model=model, steps=1, options=options)["path"]
    plan, _, batch, _ = logged.call_args.args
    return RunFolder(Path(path)), plan, batch


def made_up(attempts, tokens, rng):
    def rollout():
        text = " ".join(rng.choice(WORDS, tokens))
        return divsearch.Rollout(
            text=text,
            tokens=(0,) * tokens,
            answers=tuple(text[60 * at : 60 * (at + 1)] for at in range(ANSWERS)),
            rewards_MD=rng.random((ANSWERS, len(attempts.question.problem.components))),
            solved_M=np.zeros(ANSWERS, bool),
            advantage=rng.normal(),
            view={"cluster": 1},
        )

    return Attempts(attempts.question, [rollout() for _ in range(ROLLOUTS)])


def store(run, plan, batch):
    """Each step's seconds, with the flush that a checkpoint adds, as if every step had one."""
    line, seconds = run.history()[0], []
    run.rewind_log(0)
    for step in range(1, STEPS + 1):
        began = time.perf_counter()
        loop._log_rollouts(plan, run, batch, step)
        flush(run.rollouts.path)
        seconds.append(time.perf_counter() - began)
        run.log(line | {"step": step})
    return seconds


def report(runs, browser):
    began = time.perf_counter()
    path = Path(divsearch.write_report(*(run.path for run in runs), overwrite=True)["path"])
    written = time.perf_counter() - began
    page = browser.new_page()
    began = time.perf_counter()
    page.goto(path.resolve().as_uri())
    page.locator("#groups circle").first.wait_for()
    page.click("#later")
    assert not page.inner_text("#step-shown").startswith("Step 1 ")
    opened = time.perf_counter() - began
    shown = int(page.get_attribute("#step", "max")) + 1
    page.close()
    return (
        f"{len(runs)} run(s): {path.stat().st_size / 1e6:.0f} MB with {shown} steps, written in "
        f"{written:.1f} s, opened and moved one step in {opened:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, muted(), sync_playwright() as playwright:
        os.environ["DIVSEARCH_HOME"] = folder
        divsearch.preprocess("maze")
        model = save_tiny_model(Path(folder, "llama"))
        runs, plans, batches = zip(*(real_step(method, model) for method in METHODS), strict=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for tokens in TOKENS:
            rng = np.random.default_rng(0)
            seconds = store(runs[0], plans[0], [made_up(own, tokens, rng) for own in batches[0]])
            size = runs[0].rollouts.path.stat().st_size
            print(
                f"Replies of {tokens:,} tokens: {size / 1e6:.1f} MB "
                f"for {STEPS:,} steps, and {1000 * np.mean(seconds):.1f} ms a step (at most "
                f"{1000 * max(seconds):.0f}), {np.mean(seconds) / CHEAPEST_STEP:.2%} of "
                f"{CHEAPEST_STEP} s"
            )
            for other in runs[1:]:
                shutil.copy(runs[0].rollouts.path, other.rollouts.path)
                shutil.copy(runs[0].metrics, other.metrics)
            for count in (1, len(runs)):
                print(f"  The report of {report(runs[:count], browser)}")
