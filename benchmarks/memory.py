"""Peak memory of training and of predicting, as the data grows: python benchmarks/memory.py COUNT...

Each COUNT is a number of generated 96x96 JPEGs; decoded, 100,000 of them are 2.8 GB. Not for Windows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def generate(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for label in (0, 1):
        (folder / str(label)).mkdir(parents=True)
        for number in range(count // 2):
            coarse = random.integers(0, 200, (6, 6, 3), np.uint8) + np.uint8(50 * label)
            Image.fromarray(coarse).resize((96, 96)).save(folder / str(label) / f"{number}.jpg")


def measure(*arguments: str | Path) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "onnxferry_cli", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{arguments[0]} {megabytes:,.0f} MB in {time.perf_counter() - start:.0f} s"


def main(counts: list[int]) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            data, run = Path(scratch, "data"), Path(scratch, "run")
            generate(data, count)
            training = measure("train", data, "--out", run, "--model", "compact", "--recipe", "fast", "--epochs", "1")
            measure("export", run)
            print(f"{count:,} images: {training}; {measure('predict', run, data, '--format', 'jsonl')}", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
