"""The rule by which text with no template is read, and what tasks and plugins then see."""

import pickle
import random

import pytest

from divsearch import Problem, Reply, Task, ToolCall, first_tagged
from divsearch.core.rollout import Rollout
from divsearch.estimators.mupo import MUPO
from divsearch.runner.scoring import read_answers, score_rollouts
from divsearch_tasks import divsearch_tasks
from tests.support.examples import CALL, EXAMPLES
from tests.support.grading import scored

FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
FORMS = {
    "tags": ("<think>", "</think>"),
    "opened by a template": ("", "</think>"),
    "harmony": ("<|channel|>analysis<|message|>", FINAL),
    "harmony, with its first header in the prompt": ("", FINAL),
    "harmony, without special tokens": ("analysis", "assistantfinal"),
    "gemma": ("<|channel>thought\n", "<channel|>"),
    "mistral": ("[THINK]", "[/THINK]"),
    "cohere": ("<|START_THINKING|>", "<|END_THINKING|>"),
}
forms = pytest.mark.parametrize(("opening", "closing"), FORMS.values(), ids=FORMS)
PROBLEM = Problem(id="0", data={}, components=("right",))


def built_in(name, **options):
    task = next(kind for kind in divsearch_tasks() if kind.name == name)(**options)
    if name == "maze":
        return task, next(iter(task.problems("train"))), "<answer>UP DOWN</answer>"
    return task, task.read_row(EXAMPLES[name][0], "0"), Reply.of(EXAMPLES[name][1]).content


@forms
def test_each_models_marks_read_alike(opening, closing):
    reply = Reply.of(f"{opening}We try 5.{closing}It is 7.")
    assert (reply, reply.reasoning, reply.reasoned_first) == ("It is 7.", "We try 5.", True)
    assert reply.text.replace("\n", "") == "<think>We try 5.</think>It is 7."
    assert MUPO().text_to_embed(f"{opening}So.{closing}7").replace("\n", "") == "<think>So.</think>"
    assert pickle.loads(pickle.dumps(reply)).reasoning == "We try 5."
    if opening:
        cut = Reply.of(f"{opening}We try 5.")
        assert (cut, cut.reasoning, cut.reasoned) == ("", "We try 5.", False)


@pytest.mark.parametrize(
    "text",
    [
        "analysis shows that it is 7",
        "analysisResult = 3",
        "print(\"<think>\")\nprint('</think>')",
        'x = re.sub(r"<think>.*</think>", "", y)',
        "Use `<think>` tags, or `<|channel|>final`.",
    ],
)
def test_text_that_only_mentions_a_mark_is_all_content(text):
    assert (Reply.of(text), Reply.of(text).reasoning) == (text, None)


def test_a_thought_that_quotes_its_tag_still_ends():
    assert Reply.of('It wants "<think>" and an answer.\n</think>7') == "7"
    assert Reply.of('I say "four"</think>7') == "7"


def test_a_lone_closing_tag_is_no_reasoning():
    assert not Reply.of("</think>7").reasoned


def test_a_block_has_its_own_thought_or_else_the_replys():
    blocks = (
        "<response_1><think>a</think>1</response_1><response_2><think>cut</response_2>"
        "<response_3>b</think>3</response_3><response_4>4</response_4>"
    )
    for shared in (None, "<response_4>0</response_4>"):
        reply = Reply.of(f"<think>{shared}</think>{blocks}" if shared else blocks)
        parts = [next(reply.tagged(f"response_{n}")) for n in (1, 2, 3, 4)]
        assert parts == ["1", "", "3", "4"]
        assert [part.reasoning for part in parts] == ["a", "cut", "b", shared]
        assert [part.reasoned for part in parts] == [True, False, True, bool(shared)]
        assert (parts[0].text, parts[3].text) == ("<think>a</think>1", "4")


def test_no_closed_thought_reaches_the_content_and_the_whole_text_reads_the_same():
    rng = random.Random(0)
    drafts = ["DRAFT", "<response_1>", "</response_1>", "<answer>", "\n", "```", "<think>"]
    for _ in range(500):
        opening, closing = rng.choice([form for form in FORMS.values() if form[0]])
        thought = "".join(rng.choices(drafts, k=rng.randrange(6)))
        reply = Reply.of(f"{opening}So {thought}{closing}<answer>7</answer>")
        assert reply == Reply.of(reply.text) == "<answer>7</answer>"


@forms
@pytest.mark.parametrize("name", ["maze", *EXAMPLES])
def test_no_task_reads_a_draft(name, opening, closing):
    task, problem, right = built_in(name)

    def read(text, answers=1):
        found = read_answers(task, problem, answers, Rollout(text=text))
        return [answer and answer.strip() for answer in found]

    several = task.format_reply([right] * 2)
    assert read(right) != [None]
    assert read(f"{opening}We try {right} {closing}{right}") == read(right)
    assert read(f"{opening}We try {right} {closing}") == [None]
    assert read(f"{opening}We try {several} {closing}", 2) == [None, None]
    if opening:
        assert read(f"{opening}We try {right}") == [None]


@pytest.mark.parametrize(
    "completion",
    [
        Rollout(text=CALL.removeprefix("<think>")),
        Rollout(text=Reply.of(CALL).content, reasoning="So."),
        Rollout(text="", reasoning="So.", tool_calls=(ToolCall("add", '{"a": 1}'),)),
        Rollout(
            text="<|channel|>analysis<|message|>So.<|end|><|start|>assistant"
            '<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}'
        ),
    ],
)
def test_a_call_after_a_thought_earns_everything_wherever_they_were_given(completion):
    task, problem, _ = built_in("toolrl")
    assert completion.reply.tool_calls == [ToolCall("add", '{"a": 1}')]
    (rollout,) = score_rollouts(task, [(problem, 1, completion)])
    assert rollout.rewards_MD.tolist() == [[1, 1, 1, 1]]


class Plain(Task):
    name = "plain"

    def prompt(self, problem, prompting):
        return "?"

    def score(self, problem, answer):
        return {"right": float(answer == "7")}


class WholeLine(Plain):
    def split_reply(self, problem, reply, answers):
        return [reply.strip() or None]


class ChecksItsOwnFormat(WholeLine):
    sees_reasoning = True

    def score(self, problem, answer):
        return {"right": float(bool(first_tagged(answer, "think")) and answer.endswith("7"))}


@forms
def test_a_plugin_sees_content_unless_it_asks_for_the_reasoning(opening, closing):
    draft = f"{opening}We try <answer>5</answer>{closing}"
    assert scored(Plain(), PROBLEM, f"{draft}<answer>7</answer>").solved_M.all()
    assert scored(WholeLine(), PROBLEM, f"{draft}7").solved_M.all()
    assert scored(ChecksItsOwnFormat(), PROBLEM, f"{draft}7").solved_M.all()
    assert scored(ChecksItsOwnFormat(), PROBLEM, draft).answers == (None,)
