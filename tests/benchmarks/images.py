"""Time and memory of `preprocess virl39k`, on rows with a different image each, from a zip.

python -m tests.benchmarks.images [ROWS]
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path


def write_source(folder, count):
    """Each image is 480 × 360, and about 40 kB."""
    import numpy as np
    import pyarrow.parquet
    from PIL import Image

    file = io.BytesIO()
    pixels = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype="u1")
    Image.fromarray(pixels).resize((480, 360)).save(file, "JPEG")
    rows = [
        {"question": f"<image>What is {n}?", "answer": "\\boxed{1}", "image": [f"images/{n}.jpg"]}
        for n in range(count)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "39Krelease.parquet")
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        for n, row in enumerate(rows):  # Bytes after a JPEG's end make it another file.
            archive.writestr(row["image"][0], file.getvalue() + b"%d" % n)


def main(count):
    with tempfile.TemporaryDirectory() as name:
        writer = multiprocessing.Process(target=write_source, args=(Path(name), count))
        writer.start()
        writer.join()
        started = time.perf_counter()
        command = [sys.executable, "-m", "divsearch", "preprocess", "virl39k", "--source=."]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=name).pid, 0)
        assert status == 0
        seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 2**20
        print(f"{count:,} rows: {seconds:.0f} s, and {peak:.2f} GiB (target 2 at 40,000)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40_000)
