"""Eight threads on one `Classifier` for a million calls of mixed sizes, each checked against the serial answer."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from figures.processes import resident_megabytes
from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier

_THREADS, _STAGES, _CALLS = 8, 5, 1_000_000
_SIZES, _SHARES = (0, 1, 2, 3, 7, 33, 100), (0.01, 0.88, 0.05, 0.03, 0.025, 0.004, 0.001)


def report(bench: Workbench) -> None:
    subject = bench.subject("lenet")
    classifier, images = Classifier(subject.model, "cpu"), subject.data.test.images
    serial = np.concatenate([classifier.logits(image[None]) for image in images])

    def work(seed: int) -> tuple[int, int]:
        random, wrong = np.random.default_rng(seed), 0
        sizes = random.choice(_SIZES, _CALLS // (_THREADS * _STAGES), p=_SHARES)
        for start, size in zip(
            random.integers(len(images) - 100, size=len(sizes)).tolist(), sizes.tolist(), strict=True
        ):
            found, expected = classifier.logits(images[start : start + size]), serial[start : start + size]
            wrong += found.tobytes() != expected.tobytes() and not np.allclose(found, expected, atol=1e-4)
        return int(sizes.sum()), wrong

    print_header("Calls", "Images/s", "Wrong answers", "Memory", "Open files", "Threads")
    with ThreadPoolExecutor(_THREADS) as pool:
        for stage in range(_STAGES):
            start = time.perf_counter()
            count, wrong = np.sum(list(pool.map(work, range(stage * _THREADS, (stage + 1) * _THREADS))), axis=0)
            speed, memory = count / (time.perf_counter() - start), resident_megabytes(os.getpid())
            handles = (len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task"))
            print_row(f"{(stage + 1) * _CALLS // _STAGES:,}", f"{speed:,.0f}", wrong, f"{memory:.0f} MB", *handles)
    start = time.process_time()
    time.sleep(2)
    print(f"\nIdle for 2 s afterwards, the process used {1e3 * (time.process_time() - start):.1f} ms of CPU.")
