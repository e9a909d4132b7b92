"""One made-up question in each vision task's layouts: the hub's, its own, and VLMEvalKit's."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow
import pyarrow.parquet

from tests.support.vision import encoded, noise, write_table

PNG = encoded(noise(16, 16))
HUB_IMAGE, BASE64 = {"bytes": PNG, "path": None}, base64.b64encode(PNG).decode()


@dataclass(frozen=True)
class Benchmark:
    right: str
    wrong: str
    hub: tuple[str, dict]
    own: tuple[str, dict, str]
    """With where its image lies."""
    tsv: tuple[str, dict] | None

    def write(self, layout, folder):
        name, row, *image = getattr(self, layout)
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if layout == "hub":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
        elif layout == "tsv":
            write_table(path, [{"index": 7, "image": BASE64} | row], "\t")
        else:
            path.write_text(json.dumps(row))
            Path(folder, image[0]).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, image[0]).write_bytes(PNG)
        return folder


VERSE = {"problem_version": "Vision Only", "question": "", "answer": "B"}
VERSE |= {"question_for_eval": "SECRET\nChoices:\nA:1\nB:2", "question_type": "multi-choice"}
SUBJECT = {"subject": "Plane Geometry", "subfield": "Angle"}
VISTA = {"question": "How far?", "answer": "1.2", "answer_type": "float"}
ABOUT = {"metadata": {"task": "figure question answering", "skills": ["arithmetic reasoning"]}}
VISION = {"id": "3", "question": "Which?\n<image1>", "options": ["4", "5"], "answer": "B"}
VISION |= {"subject": "counting", "level": 1}
LOGIC = {"question": "Which are odd?", "answer": "B, D"}
WE = {"ID": "2steps_1", "key": "2steps_1", "question": "The area?", "answer": "B"}
STAR = {"question": "Which?\nOptions: A: A cat, B: A dog", "answer": "B", "category": "perception"}
ILLUSION = {"category": "VD", "subcategory": "illusion", "visual_input": "1", "set_id": "0"}
ILLUSION |= {"figure_id": "0", "question_id": "0", "question": "Is it longer?", "gt_answer": "1"}
VET = {"question": "What is x?", "answer": "-1<AND>-5"}

BENCHMARKS = {
    "geometry3k": Benchmark(
        "13",
        "12",
        (
            "data/test-00000-of-00001.parquet",
            {"images": [HUB_IMAGE], "problem": "<image>Find x.", "answer": "13"},
        ),
        (
            "val/1/data.json",
            {"problem_text": "Find x.", "choices": ["12", "13"], "answer": "B"},
            "val/1/img_diagram.png",
        ),
        None,
    ),
    "hallusionbench": Benchmark(
        "Yes",
        "No",
        ("data/image-00000-of-00001.parquet", ILLUSION | {"image": HUB_IMAGE}),
        (
            "HallusionBench.json",
            [ILLUSION | {"filename": "./VD/0_0.png"}],
            "hallusion_bench/VD/0_0.png",
        ),
        (
            "HallusionBench.tsv",
            {"index": "VD_illusion_1_0_0_0", "question": "Is it longer?", "answer": "Yes"},
        ),
    ),
    "logicvista": Benchmark(
        "D and B",
        "B",
        ("data/test-00000-of-00001.parquet", LOGIC | {"image": HUB_IMAGE, "skill": ["spatial"]}),
        ("data/dataset.json", {"v1_0": LOGIC | {"imagename": "v1_0.png"}}, "data/images/v1_0.png"),
        ("LogicVista.tsv", LOGIC | {"skill": "spatial"}),
    ),
    "mathverse": Benchmark(
        "B",
        "A",
        ("testmini.parquet", VERSE | {"image": HUB_IMAGE, "metadata": SUBJECT}),
        ("testmini.json", [VERSE | {"image": "version_6/1.png"}], "images/version_6/1.png"),
        ("MathVerse_MINIVOnly.tsv", VERSE | {"metadata": repr(SUBJECT)}),
    ),
    "mathvision": Benchmark(
        "5",
        "A",
        (
            "data/test-00000-of-00001.parquet",
            VISION | {"image": "images/3.jpg", "decoded_image": HUB_IMAGE},
        ),
        ("data/test.jsonl", VISION | {"image": "images/3.jpg"}, "images/3.jpg"),
        (
            "MathVision.tsv",
            {"question": "Which?\n(A) 4\n(B) 5", "choices": "['4', '5']", "answer": "B"},
        ),
    ),
    "mathvista": Benchmark(
        "1.24",
        "1.3",
        (
            "data/testmini-00000-of-00001.parquet",
            VISTA | ABOUT | {"precision": 1.0, "decoded_image": HUB_IMAGE},
        ),
        (
            "data/testmini.json",
            {"1": VISTA | ABOUT | {"precision": 1, "image": "images/1.jpg"}},
            "data/images/1.jpg",
        ),
        (
            "MathVista_MINI.tsv",
            VISTA | {"answer_option": "", "choices": "", "skills": "['a', 'b']"},
        ),
    ),
    "mmstar": Benchmark(
        "a dog",
        "A",
        ("mmstar.parquet", STAR | {"index": 0, "image": PNG}),
        ("questions.json", [STAR | {"image": "0.png"}], "0.png"),
        ("MMStar.tsv", STAR | {"question": "Which?", "A": "None", "B": "A dog", "C": ""}),
    ),
    "mmvet": Benchmark(
        "right",
        "wrong",
        ("data/test-00000-of-00001.parquet", VET | {"image": HUB_IMAGE, "capability": "ocr,math"}),
        (
            "mm-vet.json",
            {"v1_0": VET | {"imagename": "v1_0.png", "capability": ["ocr"]}},
            "images/v1_0.png",
        ),
        ("MMVet.tsv", VET | {"category": "ocr,math"}),
    ),
    "wemath": Benchmark(
        "B",
        "A",
        ("testmini.parquet", WE | {"option": "A. 1;B. 2", "image_path": HUB_IMAGE}),
        (
            "testmini.json",
            [WE | {"option": "A. 1;B. 2", "image_path": "2steps/1.png"}],
            "2steps/1.png",
        ),
        ("WeMath.tsv", WE | {"A": "1", "B": "2"}),
    ),
}
