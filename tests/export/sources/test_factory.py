import json

import numpy as np
import torch
from support import cli, noise

from onnxferry import Classifier

IMAGES = noise(5, 28, 28, 1)


def test_a_factory_exports_and_benchmarks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nowhere")
    (tmp_path / "my_nets.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n    def forward(self, x):\n        return super().forward(x.flatten(1))\n"
        "def build():\n    return Net(784, 2)\n"
    )
    weights = torch.nn.Linear(784, 2)
    torch.save(weights.state_dict(), "w.pt")
    source = ["my_nets:build", "--weights", "w.pt"]
    assert "--size, --mean, --std" in cli("export", *source, "--labels", "a,b").stderr
    framing = ["--size", 28, "--channels", 1, "--mean", 0, "--std", 1]
    assert cli("export", *source, "--labels", "a,b", *framing, "--out", "m").exit_code == 0
    np.testing.assert_allclose(
        Classifier("m").logits(IMAGES), weights(torch.tensor(IMAGES).flatten(1) / 255).detach(), atol=1e-5
    )
    report = json.loads(cli("bench", "m", "--source", *source, "--batch", 1, "--json").stdout)
    assert report["results"][0]["name"] == "PyTorch eager"
