import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import divsearch
from divsearch import Prompting, UsageError
from divsearch_tasks.multihop.eureqa import EureqaTask
from divsearch_tasks.multihop.musique import MusiqueTask
from tests.support.fixtures import json_lines, write_json_lines
from tests.support.grading import evaluated, prepared_ids, rewards_of, scored
from tests.support.shared_data import shared_data

MUSIQUE, EUREQA = MusiqueTask(), EureqaTask()
CHAIN = ["Ada_Lovelace", "Lord_Byron", "The_Corsair", "Mercury_(planet)", "Zürich", "London"]


def musique_row(name="q", support=(3, 1), **changes):
    return {
        "id": name,
        "question": "Where?",
        "answer": "New York City",
        "answer_aliases": ["NYC"],
        "paragraphs": [{"idx": i, "title": f"T{i}", "paragraph_text": "a\nb"} for i in range(6)],
        "question_decomposition": [{"paragraph_support_idx": i} for i in support],
    } | changes


def cites(support, answer="NYC"):
    return f"<support>{support}</support><answer>{answer}</answer>"


def eureqa_row(number=0, **changes):
    masks = [f"Thing {letter}" for letter in "UVWXYZ"]
    row = {"idx": number, "question": ["One.", "Two."], "entity_masks": masks, "entities": CHAIN}
    return row | changes


def names(*entities):
    return "".join(f"<entity_{t}>{e}</entity_{t}>" for t, e in zip("ABCDE", entities, strict=False))


TWO_HOPS = MUSIQUE.read_row(musique_row(), "q")
FIVE_LINKS = EUREQA.read_row(eureqa_row(), "0")


@pytest.mark.parametrize(
    ("reply", "ours", "published"),
    [
        (cites("1, 3"), [1, 1, 1, 1, 1], [1, 1, 1, 1, 1]),
        (cites("[3], [3] and [1]."), [1, 1, 1, 1, 1], [1, 1, 1, 1, 1]),
        (cites("1", "the new york"), [0, 1, 0.5, 0.5, 0.8], [0, 1, 1, 1, 0.8]),
        ("<answer>junk</answer>", [0, 0, 0, 0, 0], [0, 0, 1, 1, 0]),
        (cites("0,2,3,1"), [0, 0, 0, 0, 1], [1, 1, 1, 1, 1]),
        (cites("0,2,4,5,3,1"), [0, 0, 0, 0, 1], [0, 0, 1, 1, 1]),
        (cites("-3, 1.5, T1, ³"), [0, 0, 0, 0, 1], [0, 0, 1, 1, 1]),
        (f"<think>{cites('0', 'Rome')}</think>{cites('3,1')}", [1] * 5, [1] * 5),
        (cites("3,1", " "), [0] * 5, [0] * 5),
        ("<support>3,1</support>NYC", [0] * 5, [0] * 5),
    ],
)
def test_musiques_reward(reply, ours, published):
    assert rewards_of(MUSIQUE, TWO_HOPS, reply) == ours
    assert rewards_of(MusiqueTask(published_reward=True), TWO_HOPS, reply) == published


def test_musique_weighs_the_answer_as_three_hops_and_votes_on_it_alone():
    assert TWO_HOPS.weights_D * 7 == pytest.approx([1, 1, 1, 1, 3])
    reply = MUSIQUE.format_reply([cites("1", "The NYC!"), "nothing", cites("3,1", "nyc")])
    rollout = scored(MUSIQUE, TWO_HOPS, "<think><response_1>x</response_1></think>" + reply, 3)
    assert rollout.answers == ("nyc", None, "nyc")
    assert rollout.solved_M.tolist() == [False, False, True]


def test_musiques_prompt_shows_each_paragraph_on_a_line_and_every_tag():
    one, five = (MUSIQUE.prompt(TWO_HOPS, Prompting(answers=m)) for m in (1, 5))
    assert "\n[5] T5: a b\n" in one and "Where?" in one and "<response" not in one
    assert all(f"</response_{i}>" in five for i in range(1, 6))
    assert "NYC" not in one + five


def test_musiques_test_split_is_the_papers_300():
    from datasets import Dataset

    hops = [2, 3, 4] * 110
    rows = [musique_row(f"{h}hop-{i}", range(h)) for i, h in enumerate(hops)]
    Path("up").mkdir()
    dev = write_json_lines("up/musique_ans_v1.0_dev.jsonl", rows)
    manifest = divsearch.preprocess("musique", source="up", out="paper")
    ids = prepared_ids("paper", "test")
    assert Counter(name[0] for name in ids) == {"2": 100, "3": 100, "4": 100}
    assert sum(manifest["left_out"].values()) == 30

    def shuffled(names):
        return list(Dataset.from_dict({"id": names}).shuffle(seed=42)["id"])

    buckets = [[row["id"] for row in rows if row["id"][0] == hop] for hop in "234"]
    assert ids == shuffled([name for bucket in buckets for name in shuffled(bucket)[:100]])

    for source, count, size in [("up", 0, 330), (dev, None, 330), (dev, 2, 6)]:
        options = {"task.test_per_hop": count}
        made = divsearch.preprocess("musique", source=source, options=options, overwrite=True)
        assert made["splits"] == {"test": size}


@pytest.mark.parametrize(
    ("task", "row", "field"),
    [
        ("musique", musique_row("b", answer=" "), "'answer' is empty"),
        ("musique", musique_row("b", support=[9, 1]), "names paragraph 9"),
        ("musique", musique_row("b", support=range(5)), "has 5 hops"),
        ("musique", musique_row("b", paragraphs=[{"idx": 0}]), "'paragraphs.0.title' is missing"),
        ("eureqa", eureqa_row(entities=CHAIN[:5]), "'entities' has 5 entries"),
        ("eureqa", eureqa_row(question=[]), "'question' is empty"),
    ],
)
def test_a_bad_row_is_named(task, row, field):
    good = musique_row() if task == "musique" else eureqa_row()
    with pytest.raises(UsageError, match=rf"rows\.jsonl, (row|line) 2.*{field}"):
        divsearch.preprocess(task, source=write_json_lines("rows.jsonl", [good, row]))


def test_gold_scores_1_and_an_empty_reply_0_on_real_musique_rows():
    file = shared_data("musique/musique.jsonl")
    divsearch.preprocess("musique", source=file, out="data")
    replies = []
    for row in json_lines(file):
        support = ", ".join(str(h["paragraph_support_idx"]) for h in row["question_decomposition"])
        replies += [(row["id"], cites(support, row["answer"])), (row["id"], "")]
    samples = evaluated("data", replies)
    outcomes = Counter((s["sample"], s["status"], *s["rewards"][0].values()) for s in samples)
    assert outcomes == {(0, "solved", 1, 1, 1, 1, 1): 133, (1, "unparsed", 0, 0, 0, 0, 0): 133}


@pytest.mark.parametrize(
    ("reply", "rewards"),
    [
        (names(*CHAIN), [1, 1, 1, 1, 1]),
        (names("ada lovelace", "Byron", "Corsair", "mercury planet", "Zurich"), [1, 0, 1, 1, 0]),
        ("<ENTITY_b>Lord_Byron</Entity_B>", [0, 1, 0, 0, 0]),
        (names(*CHAIN[1:]), [0, 0, 0, 0, 0]),
        (" ".join(CHAIN), [0, 0, 0, 0, 0]),
    ],
)
def test_eureqas_reward(reply, rewards):
    assert rewards_of(EUREQA, FIVE_LINKS, reply) == rewards


def test_eureqas_prompt_maps_tags_to_masks_and_hides_the_entities():
    prompt = EUREQA.prompt(FIVE_LINKS, Prompting(answers=2))
    assert "One.\nTwo." in prompt and "entity_E: Thing Y" in prompt and "</response_2>" in prompt
    assert "Byron" not in prompt and "Thing Z" not in prompt


def test_eureqas_split_is_the_papers():
    Path("up/data").mkdir(parents=True)
    write_json_lines("up/data/questions_hard_5-00000.jsonl", map(eureqa_row, range(1363)))
    with pytest.raises(UsageError, match="needs questions_normal_5"):
        divsearch.preprocess("eureqa", source="up")
    write_json_lines("up/data/questions_normal_5-00000.jsonl", map(eureqa_row, range(428)))
    write_json_lines("up/data/questions_hard_4-00000.jsonl", [{"another": "depth"}])

    sizes = divsearch.preprocess("eureqa", source="up", out="paper")["splits"]
    assert (sizes["train"] + sizes["validation"], sizes["test"]) == (1109, 682)
    test = prepared_ids("paper", "test")
    assert test == [f"hard-{i}" for i in np.random.default_rng(0).permutation(1363)[681:]]
    assert not set(test) & {*prepared_ids("paper", "train"), *prepared_ids("paper", "validation")}

    options = {"task.hard_questions": "test"}
    sizes = divsearch.preprocess("eureqa", source="up", options=options)["splits"]
    assert (sizes["train"] + sizes["validation"], sizes["test"]) == (428, 1363)


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("task", "truth", "reply"),
    [
        (
            MUSIQUE,
            {"answer": "NYC", "answer_aliases": [], "supporting_indices_ordered": [3, 1]},
            cites("1,3"),
        ),
        (EUREQA, {"chain_entities": CHAIN[:5], "entity_masks": [*"UVWXY"]}, names(*CHAIN)),
    ],
    ids=["musique", "eureqa"],
)
def test_a_folder_in_the_vpo_authors_layout_opens_as_it_is(task, truth, reply, as_json):
    import pyarrow.parquet

    truth = truth | {"num_hops": 2}
    row = {
        "data_source": task.name,
        "ability": "reasoning",
        "prompt": [{"role": "user", "content": "Their wording."}],
        "reward_model": {"style": "rule", "ground_truth": json.dumps(truth) if as_json else truth},
        "extra_info": {"split": "test", "index": 7, "task_id": 7},
    }
    Path("theirs").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "theirs/test.parquet")
    assert [sample["status"] for sample in evaluated("theirs", [("7", reply)])] == ["solved"]

    problem = task.read_row(row, "7")
    (one,), (three,) = (task.prompt(problem, Prompting(answers=m)) for m in (1, 3))
    assert one.content == "Their wording."
    assert three.content.startswith(one.content) and "</response_3>" in three.content


@pytest.mark.parametrize(("task", "problem"), [(MUSIQUE, TWO_HOPS), (EUREQA, FIVE_LINKS)])
def test_any_text_is_graded_and_only_an_answer_earns(task, problem):
    tags = ["think", "support", "answer", "entity_A", "entity_B", "response_1", "response_2"]
    pieces = [f"<{slash}{tag}>" for tag in tags for slash in ("", "/")]
    pieces += [*"13,[ \n_", "9" * 5000, "NYC", "the", CHAIN[0], cites("3"), names(CHAIN[0])]
    rng, earned = random.Random(0), 0
    for _ in range(1500):
        reply = "".join(rng.choices(pieces, k=rng.randint(0, 14)))
        rollout = scored(task, problem, reply, rng.choice([1, 2]))
        assert ((rollout.rewards_MD >= 0) & (rollout.rewards_MD <= 1)).all()
        for answer, rewards_D in zip(rollout.answers, rollout.rewards_MD, strict=True):
            assert answer or not rewards_D.any()
            earned += rewards_D.any()
    assert earned > 100


def test_an_answer_is_read_as_on_other_tasks_unless_the_reward_is_the_published_one():
    gold = TWO_HOPS.gold["answer"]
    replies = [
        f"<answer>\\boxed{{\\text{{{gold}}}}}</answer>",
        f"<answer>Oz</answer> Wait, no. <answer>{gold}</answer>",
        f"<answer>{gold}</answer> or <answer>Oz</answer>",
    ]
    for task, full in ((MusiqueTask(), [1, 1, 0]), (MusiqueTask(published_reward=True), [0, 0, 1])):
        assert [rewards_of(task, TWO_HOPS, reply)[-1] == 1 for reply in replies] == full
