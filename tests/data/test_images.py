import base64
import itertools
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import divsearch
from divsearch.core import images as images
from divsearch.core.images import decode, stored_image
from divsearch.data.images import perceptual_hash, resemble_any
from tests.support.benchmarks import BASE64, PNG, STAR
from tests.support.fixtures import write_json_lines
from tests.support.hub import serving_hub
from tests.support.prepared import problems_in
from tests.support.shared_data import shared_data
from tests.support.vision import encoded, noise, write_table

RED, WHITE = [255, 0, 0], [255, 255, 255]


def prepare(*cells, name="rows.jsonl"):
    rows = [{"question": "What?", "answer": "a", "image": cell} for cell in cells]
    source = write_json_lines(name, rows)
    return divsearch.preprocess("qa", source=source, options={"task.image": "image"})


def palette():
    image = Image.new("P", (2, 1))
    image.putpalette([*RED, 0, 0, 0])
    image.putpixel((1, 0), 1)
    return encoded(image, transparency=1)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    return encoded(Image.fromarray(np.array([[WHITE], [RED]], "u1")), exif=exif)


@pytest.mark.parametrize(
    ("content", "row"),
    [
        (palette(), [RED, WHITE]),
        (rotated(), [RED, WHITE]),
        (encoded(Image.fromarray(np.array([[[*RED, 255], [0, 0, 0, 0]]], "u1"))), [RED, WHITE]),
        (encoded(Image.fromarray(np.array([[9, 255]], "u1"))), [[9] * 3, WHITE]),
        (encoded(Image.fromarray(np.array([[9 * 257, 65535]], "u2"))), [[9] * 3, WHITE]),
        (encoded(Image.new("CMYK", (2, 1)), "JPEG"), [WHITE, WHITE]),
    ],
    ids=["palette", "rotated", "alpha", "grey", "16-bit", "a CMYK JPEG named .png"],
)
def test_an_image_loads_as_a_viewer_shows_it(content, row):
    Path("a.png").write_bytes(content)
    prepare("a.png")
    ((image,),) = [problem.images for problem in problems_in("data/qa")]
    assert image.size == (2, 1) and np.asarray(stored_image(image)).tolist() == [row]


def test_every_way_to_give_an_image_stores_it_once_and_the_folder_can_move():
    Path("sheets/scans").mkdir(parents=True)
    Path("sheets/scans/a.png").write_bytes(PNG)
    whole = str(Path("sheets/scans/a.png").resolve())
    forms = ["scans/a.png", "scans\\a.png", whole, BASE64, f"data:image/png;base64,{BASE64}"]
    prepare(*forms, "['scans/a.png']", [{"path": "./scans/a.png"}], "", name="sheets/rows.jsonl")
    moved = Path("data/qa").rename("moved")
    (file,) = (moved / "images").iterdir()
    paths = [[image.path for image in problem.images] for problem in problems_in(moved)]
    assert paths == [[str(file.resolve())]] * 7 + [[]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "is not an image"),
        (PNG[:200], "is damaged"),
        (encoded(Image.new("1", (8000, 8000))), "pixels"),
    ],
    ids=["other", "cut", "oversized"],
)
def test_a_bad_image_is_named_with_its_row_and_nothing_is_left(content, cause):
    Path("good.png").write_bytes(PNG)
    Path("bad.png").write_bytes(content)
    with pytest.raises(
        divsearch.UsageError, match=f"rows.jsonl, row 2: the image 'bad.png' .*{cause}"
    ):
        prepare("good.png", "bad.png")
    assert sorted(path.name for path in Path().iterdir()) == ["bad.png", "good.png", "rows.jsonl"]


def test_a_missing_image_is_a_warning_until_a_model_needs_it(cli, server, capsys):
    assert prepare(BASE64, "gone.png", f"{server.url}/a.png")["lacking_pictures"] == 2
    assert "rows.jsonl, row 2, which names 'gone.png'" in " ".join(capsys.readouterr().err.split())
    assert not server.calls
    cli("eval", "--completions", write_json_lines("c.jsonl", [{"id": 1, "completion": "a"}]))
    assert "'1', with 'gone.png'" in cli("eval", "--base-url", server.url, status=2).stderr


def test_an_image_that_changes_after_preparing_is_refused(cli, server):
    prepare(BASE64)
    next(Path("data/qa/images").iterdir()).write_bytes(encoded(noise(16, 16, 1)))
    assert "bytes have changed" in cli("eval", "--base-url", server.url, status=2).stderr


def test_a_zip_member_is_never_written_under_its_own_name(monkeypatch, tmp_path):
    Path("source").mkdir()
    names = ["../escaped.png", str(tmp_path / "absolute.png")]
    with zipfile.ZipFile("source/images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), PNG)
        archive.writestr("bomb.png", bytes(10_000))
    assert not prepare(*names, name="source/rows.jsonl")["lacking_pictures"]
    assert [file.parent for file in Path().rglob("*.png")] == [Path("data/qa/images")]
    monkeypatch.setattr(images, "IMAGE_BYTES", 5000)
    Path("data").rename("earlier")
    with pytest.raises(divsearch.UsageError, match="10,000 bytes, and the limit"):
        prepare("bomb.png", name="source/rows.jsonl")


def test_a_hub_row_finds_the_hubs_images_and_none_of_this_machines(monkeypatch, tmp_path):
    Path("private.png").write_bytes(PNG)
    with zipfile.ZipFile("images.zip", "w") as archive:
        archive.writestr("images/zipped.png", PNG)
    names = ["loose.png", "images/zipped.png", str(tmp_path / "private.png")]
    rows = write_json_lines("rows.jsonl", [STAR | {"image": name} for name in names])
    files = {
        "test.jsonl": rows.read_text(),
        "loose.png": PNG,
        "images.zip": Path("images.zip").read_bytes(),
    }
    with serving_hub(monkeypatch, tmp_path / "hub-cache") as hub:
        hub.publish("example/stars", files)
        divsearch.preprocess("mmstar", source="example/stars")
    assert [bool(p.images[0].digest) for p in problems_in("data/mmstar")] == [True, True, False]


def test_a_tsv_cell_may_refer_to_a_later_row_and_is_never_run():
    other = base64.b64encode(encoded(noise(8, 8))).decode()
    cells = ["2", repr([other, BASE64]), BASE64]
    rows = [STAR | {"index": index, "image": cell} for index, cell in enumerate(cells)]
    divsearch.preprocess("mmstar", source=write_table("a.tsv", rows, "\t"))
    sizes = [[image.size[0] for image in p.images] for p in problems_in("data/mmstar")]
    assert sizes == [[16], [8, 16], [16]]
    rows[0]["image"] = "[open('ran', 'w')]"
    with pytest.raises(divsearch.UsageError, match=r"row 2.*not plain data"):
        divsearch.preprocess("mmstar", source=write_table("b.tsv", rows, "\t"), out="b")
    assert not Path("ran").exists()


def test_real_images_resemble_their_smaller_jpegs_and_not_each_other():
    files = [
        f for name in ("mathvision", "geometry3k") for f in shared_data(name).rglob("*.[jp][pn]g")
    ]
    originals = [decode(file.read_bytes())[0] for file in files]
    smaller = (p.resize((p.width * 2 // 3, p.height * 2 // 3)) for p in originals)
    copies = [perceptual_hash(decode(encoded(p, "JPEG", quality=70))[0]) for p in smaller]
    hashes = list(map(perceptual_hash, originals))
    found = [a and b and resemble_any([a], [b])[0] for a, b in zip(hashes, copies, strict=True)]
    print(len(files), sum(map(bool, found)))
    assert sum(map(bool, found)) >= 0.95 * len(files)
    assert not any(
        resemble_any([a], [b]) for a, b in itertools.combinations(filter(None, hashes), 2)
    )
