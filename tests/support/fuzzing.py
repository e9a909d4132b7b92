"""Every parser of model text, with replies that it reads and the pieces that it looks for."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from divsearch import JudgeCase, Reply, Task
from divsearch.clients.rubric import fenced, read_ratings
from divsearch.core.sampling import stop_position
from divsearch.estimators.mupo import MUPO
from divsearch.models.chat import OPENED
from divsearch.runner.conventions import split_conventionally
from divsearch.search import edits
from divsearch_tasks import divsearch_tasks
from divsearch_tasks.code.comparing import same_output, same_value
from divsearch_tasks.code.tolerance import tolerance_in
from divsearch_tasks.maths.answers import read_answer
from divsearch_tasks.maths.quantities import as_one, guesses, told_apart_by_case
from divsearch_tasks.vision import extraction
from divsearch_tasks.vision.forms import WANTED, read_form
from tests.support.examples import CALL, EXAMPLES
from tests.support.letters import Letters

ANYWHERE = [
    *" \n\t\r\0.,:;*-_=+/\\'\"`$%#<>()[]{}aA019é٣²½ß İ中😀\ud83d\u200b\u2028\x1c",
    *("<think>", "</think>", "\r\n", "  ", "**", "1e999", "nan", "Infinity", "null", "9" * 40),
    "7" * 4400,
]
PROSE = [
    r"<think>Is it 2?</think> So the answer is \boxed{-1,250.5}.",
    r"**Final answer:** $\frac{1}{2}$, or 3/0 or 50% \[ x = 1.5e3 \times 10^{2} \]",
    "Half of 6 is three.\n#### 3\nQuestion: What else?\nA: 4",
    r"Answer: (B) and \text{C}. Yes, not no. 答案是 D. **12.5 cm** \fbox{[1, 2]}",
    "The correct option is A. a cat, so the answer would be B, D",
    "So \\boxed{5√3 cm²} or \\boxed{0.\\overline{3}}, not 2^10 million, when x = (1, ½)",
    "The answer is St. J. K. Louis, or maybe 4:30 p.m. for $5k",
    "**Yes.** It is longer, and the answer is yes",
]
BLOCK = "<<<<<<< SEARCH\n  a = 1\n=======\n  a = 2\n>>>>>>> REPLACE"
CODE = [
    "```python\ndef add(a, b):\n    # Sum.\n    return a + b\n```",
    "  print(input())\n---\nx=1",
    "~~~py title=a.py\nn = input()\nprint(n)\n~~~\nSo:\n````\n>>> n = input()\n...\n````",
]
REPLIES = [
    f"So.</think><response_1>{CALL}</response_1><response_2>'<think>a</think>'</response_2>",
    "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
    ' to=functions.add<|channel|>commentary <|constrain|>json<|message|>{"a": 1}<|call|>',
    "analysisWe add.assistantfinalIt is 3.",
    "<|channel>thought\nSo.<channel|>Yes. [THINK]Or not.[/THINK] No.",
]
NESTED = CALL.replace("1}", '[1.5, true, {"b": "2"}], "c": null}')


@dataclass(frozen=True)
class Parser:
    read: Callable[[str], object]
    """Gives something true if it found an answer."""
    replies: list[str]

    def __post_init__(self):
        found = re.findall(r"</?\w+>|\\\w+\{?|[<=>`#-]{3,}|\w+|\S", " ".join(self.replies))
        object.__setattr__(self, "pieces", sorted({*found, *self.replies}))

    def piece(self, rng):
        return rng.choice(self.pieces if rng.random() < 0.6 else ANYWHERE)

    def text(self, rng):
        """A heap of pieces, or a real reply with some spliced in, cut out or repeated."""
        if rng.random() < 0.3:
            return "".join(self.piece(rng) for _ in range(rng.randrange(12)))
        text = rng.choice(self.replies)
        for _ in range(rng.randrange(1, 5)):
            at, cut = rng.randrange(len(text) + 1), rng.choice((0, 0, 1, 3, 20))
            text = text[:at] + self.piece(rng) * rng.choice((0, 1, 1, 1, 3)) + text[at + cut :]
        return text

    def pump(self, rng):
        """(start, unit, end): a long run of one unit is what makes a pattern backtrack."""
        reply = rng.choice(self.replies)
        at = rng.randrange(len(reply) + 1)
        unit = "".join(self.piece(rng) for _ in range(rng.choice((1, 1, 2, 3))))
        return reply[:at], unit, rng.choice(("", reply[at:]))


def pumped(start, unit, end, length):
    return start + unit * max(1, length // len(unit)) + end


def _toss(text, sides):
    """By its start, so that a longer run of the same unit is read in the same way."""
    return sum(map(ord, text[:60])) % sides


def _task(name, replies=(), *, scored=True, **options):
    """Code is not run here, nor maths checked: those happen in other processes, under limits."""
    task = next(kind for kind in divsearch_tasks() if kind.name == name)(**options)
    if name == "maze":
        problem, answer = next(iter(task.problems("train"))), "UP DOWN(1,2) left, RIGHT"
    else:
        problem, answer = task.read_row(EXAMPLES[name][0], "0"), EXAMPLES[name][1]

    def read(text):
        count = 3 if _toss(text, 2) and not task.answer_tag else 1
        answers = [a for a in split_conventionally(task, problem, text, count) if a is not None]
        for found in answers if scored else []:
            rewards = task.score(problem, found)
            assert rewards.keys() == set(problem.components)
            assert all(0 <= value <= 1 for value in rewards.values()), rewards
            assert isinstance(task.canonical(problem, found), str | None)
        for found in answers if name in ("humaneval", "livecodebench") else []:
            task.canonical(problem, found)
        return answers

    return Parser(read, [answer, task.format_reply([answer] * 3), *replies])


def _reply(text):
    reply = Reply.of(text)
    parts = [(part.text, part.reasoned) for part in reply.tagged("response_1", strip=True)]
    assert len(reply) <= len(text) and isinstance(reply.text, str)
    return reply.reasoned_first or reply.tool_calls or parts


def _ratings(text):
    fenced([("answer", text)])
    with suppress(ValueError):  # Its way to ask the judge again.
        ratings = read_ratings(text, JudgeCase("Hi.", text[:20]), {"tone": "Kind."}, (1, 5))
        assert all(math.isfinite(value) and 0 <= value <= 1 for value in ratings.values())
        return ratings


def _extraction(text):
    with suppress(ValueError):
        return extraction._read(0, text)


def _form(form, text):
    options = {"A": "a cat", "B": "12.5 cm", "C": "Yes", "D": "1/2"}
    return read_form(text, {"form": form, "options": options, "decimals": _toss(text, 3) or None})


def _maths(text):
    found = read_answer(text, numeric=False)
    return found and told_apart_by_case("r", as_one(guesses(found.latex)).latex)


def _returned(text):
    data = text.encode(errors="replace")
    tolerance = tolerance_in("A relative error of 1e-6 is correct.") if _toss(text, 2) else None
    value = same_value(data, '[1, {"2": 3.5}]', tolerance)
    return [value, same_output(data, "1 2.5\nyes", tolerance)]


@cache
def parsers():
    mupo, task = MUPO(), Letters()
    tagged = ["<answer>3</answer>", *PROSE]
    dictionary = r'[1, {"\u0000": "dict", "value": [[2, {"\u0000": "tuple", "value": [3]}]]}]'
    return {
        "maze": _task("maze"),
        "musique": _task("musique"),
        "eureqa": _task("eureqa"),
        "toolrl": _task("toolrl", [NESTED, "<think>So.</think><response>No.</response>"]),
        "qa exact": _task("qa", PROSE),
        "qa f1, by answer tag": _task("qa", tagged, grading="f1", answer_tag="answer"),
        "qa numeric": _task("qa", PROSE, grading="numeric"),
        "gsm8k": _task("gsm8k", PROSE, scored=False),
        "humaneval": _task("humaneval", CODE, scored=False),
        "livecodebench": _task("livecodebench", CODE, scored=False),
        "reward-model": _task("reward-model", scored=False),
        "a program's result": Parser(_returned, [dictionary, "1.0 25e-1\nyes"]),
        "a statement's tolerance": Parser(
            tolerance_in,
            ["Print it.\n\nThe absolute error is 5*10^{-6}.", "Print at least six decimal places"],
        ),
        "maths": Parser(_maths, PROSE),
        **{
            f"vision {form}": Parser(partial(_form, form), PROSE)
            for form in WANTED
            if form not in ("maths", "integer")
        },
        "edits": Parser(
            lambda text: edits.read_edits("def f():\n    a = 1\n    return a", text, 2),
            [BLOCK, f"<edit_1>{BLOCK}</edit_1><edit_2>{BLOCK}</edit_2>"],
        ),
        "ratings": Parser(_ratings, ['```json\n{"tone": 4}\n```', 'So {"tone": 2.5, "b": "c"}.']),
        "extraction": Parser(_extraction, [r'{"answer": "a\"b\u00e9"}', '{"answer": -1.5}']),
        "stops and embedded text": Parser(
            lambda text: [stop_position(text, ["</a>"]), mupo.text_to_embed(text)],
            [*PROSE, "<a>1</a>"],
        ),
        "a reply": Parser(_reply, REPLIES),
        "a prompt's end": Parser(OPENED.search, ["<think>\n", "<think>\nWell, ", REPLIES[1][:30]]),
        "a plugin's default": Parser(
            lambda text: Task.split_reply(task, None, text, 2),
            [Task.format_reply(task, ["a", "b"])],
        ),
    }
