"""Which int8 files the search offers to the gate, and in what order."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support import noise
from support.networks import Network

from onnxferry_export.graph.work import Work
from onnxferry_export.pruning.pruner import PruningPlan
from onnxferry_export.quantization import int8_search
from onnxferry_export.quantization.int8_search import Int8Search
from onnxferry_export.verify.baseline import Baseline
from onnxferry_export.verify.gate import Gate

IMAGES = 2000


def margins(doubtful, margin):
    """Logits of two classes that are certain, but for the first `doubtful` images."""
    return np.where(np.arange(IMAGES) < doubtful, margin, 12)[:, None].astype("f4") * np.float32([1, 0])


def flipped(logits, count):
    return np.concatenate([logits[:count, ::-1], logits[count:]])


@pytest.fixture
def offered(monkeypatch):
    """The configs offered for a made-up graph: `logits_of` a config, and ever more pruned at each of `depths`."""

    def search(original, logits_of, depths=(), gate_size=3000):
        def build(config):
            products = 1e9 / (1 + config.plan.widths.get("depth", 0))
            return SimpleNamespace(content=config, work=Work(Counter({"int8 weights": 1, "int8 products": products})))

        def runner(config, size):
            logits = original if config is None else logits_of(config)
            return lambda images: logits[images[:, 0, 0]]

        pruner = SimpleNamespace(schedule=lambda *limits: [PruningPlan({"depth": depth}) for depth in depths])
        builder = SimpleNamespace(build=build, pruner=pruner, stages=4, fastest_stem="float")
        monkeypatch.setattr(int8_search, "Int8Builder", lambda *arguments: builder)
        monkeypatch.setattr(int8_search, "to_bytes", lambda model: model)
        monkeypatch.setattr(int8_search, "cpu_runner", runner)
        numbers = np.arange(IMAGES).reshape(-1, 1, 1)
        splits = SimpleNamespace(search=numbers, calibration=numbers, gate=range(gate_size))
        gate = Gate(Baseline(original, 1), gate_size, None, "ab")
        return [built.content for built in Int8Search(None, splits, gate).candidates()]

    return search


def depth(config):
    return config.plan.widths.get("depth", 0)


@pytest.mark.parametrize(("gate_size", "first"), [(3000, [19, 9, 0]), (1500, [9, 3, 0]), (999, [0])])
def test_pruning_may_change_one_label_in_a_hundred_and_fewer_for_a_small_gate(offered, gate_size, first):
    ties = margins(100, 0.001)  # To change these costs no accuracy, and moves no probability.
    configs = offered(ties, lambda config: flipped(ties, depth(config)), [3, 9, 11, 19, 21, 40], gate_size)
    assert [depth(config) for config in configs[: len(first)]] == first


def test_pruning_may_add_a_quarter_to_an_accurate_models_mistakes(offered):
    logits = margins(10, np.log(0.6 / 0.4))  # Four mistakes are expected, and each change adds a fifth of one.
    assert depth(offered(logits, lambda config: flipped(logits, depth(config)), [2, 4, 6, 8])[0]) == 4


def test_pruning_may_not_move_the_probabilities_far_even_if_no_label_changes(offered):
    logits = margins(0, 0)
    # These divisors move 0.2%, 1.8%, 4.7% and 8.3% of the probability.
    assert depth(offered(logits, lambda config: logits / max(1, depth(config)), [2, 3, 4, 5])[0]) == 3


def test_later_files_leave_stages_in_float_starting_with_a_very_sensitive_one(offered):
    logits, errors = margins(0, 0), np.array([1, 1, 20, 1])

    def logits_of(config):
        return logits + np.float32([0, np.sqrt(np.delete(errors, list(config.float_stages)).sum())])

    assert [config.float_stages for config in offered(logits, logits_of)] == [(), (2,), (0, 2), (0, 1, 2)]


def test_a_network_with_dead_channels_is_first_offered_without_them():
    network = Network((12, 12)).conv(8).add("Relu")
    alive = np.arange(64) < 16
    network.add("Conv", network.weights(64, 8, 3, 3) * alive[:, None, None, None], np.zeros(64)).add("Relu")
    model = network.conv(16).pool().linear(3).add("Add", np.array([9.0, 0, 0])).finish()
    model.graph.outputs[0].name = "logits"
    splits = SimpleNamespace(calibration=noise(64, 12, 12, 1), search=noise(64, 12, 12, 1, seed=1), gate=range(3000))
    candidates = Int8Search(model, splits, Gate(Baseline(network.expected, 1), 3000, None, "abc")).candidates()
    pruned, whole = next(candidates), next(built for built in candidates if "layer(s)" not in built.method)
    assert "fewer channels" in pruned.method
    assert pruned.work.counts["int8 products"] < whole.work.counts["int8 products"] / 3
    np.testing.assert_allclose(network.run(pruned.model), network.expected, atol=0.5)
