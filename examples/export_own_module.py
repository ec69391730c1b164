"""Train a module of your own, export it, and compare it with PyTorch: python examples/export_own_module.py OUT"""

import sys

import torch
from torch import nn

from onnxferry import Preprocessing
from onnxferry.data import load_data
from onnxferry_bench import compare
from onnxferry_export import export

data = load_data("fashion-sample")
preprocessing = Preprocessing(size=(28, 28), channels=1, mean=[0.29], std=[0.35])
images = torch.from_numpy(preprocessing.normalise(data.train.pixels(preprocessing)))
targets = torch.from_numpy(data.train.targets)

module = nn.Sequential(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 12 * 12, 10))
optimiser = torch.optim.Adam(module.parameters())
for rows in torch.randint(len(images), (200, 64)):
    optimiser.zero_grad()
    nn.functional.cross_entropy(module(images[rows]), targets[rows]).backward()
    optimiser.step()

export(module, sys.argv[1], labels=data.labels, preprocessing=preprocessing, data=data)
comparison = compare(module, sys.argv[1], data=data, batch_sizes=[1])
for result in comparison.results:
    time = "timing failed" if comparison.timing_failure else f"{result.timings[0].p50 * 1e6:.0f} us"
    print(f"{result.name} on {result.device}: {time}, {result.accuracy:.1%} right")
