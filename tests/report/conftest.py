import os
import shutil
from pathlib import Path

import pytest

import divsearch
from tests.support.fixtures import write_json_lines


@pytest.fixture
def answered():
    """Evaluates each problem's replies, on questions whose right answer is `yes`."""

    def run(label, replies, metrics="best@k,pass@k", **flags):
        data = f"data/{len(replies)}"
        rows = [{"question": f"Is {n} a number?", "answer": "yes"} for n in range(len(replies))]
        divsearch.preprocess(
            "qa", source=write_json_lines("q.jsonl", rows), out=data, overwrite=True
        )
        lines = [{"id": n, "completion": text} for n, own in enumerate(replies) for text in own]
        file = write_json_lines(f"{label}.jsonl", lines)
        return divsearch.evaluate(completions=file, data=data, metrics=metrics, **flags)["path"]

    return run


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser):
    """Opens a report, which must log nothing and ask for nothing but itself."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    is_own = ("blob:", Path("report.html").resolve().as_uri())
    page.on(
        "request", lambda request: request.url.startswith(is_own) or trouble.append(request.url)
    )

    def run(*folders):
        divsearch.write_report(*folders)
        page.goto(is_own[1])
        return page

    yield run
    page.close()
    assert trouble == []
