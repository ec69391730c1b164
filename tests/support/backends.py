"""Backends that a benchmark's child process can import."""

import numpy as np

from onnxferry_bench.backends.base import Runner


def open_constant():
    return Runner(lambda batch: np.eye(10)[[0] * len(batch)])


def open_talkative():
    print("Libraries print what they like.", flush=True)
    return open_constant()
