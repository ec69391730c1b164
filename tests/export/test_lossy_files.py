import errno
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support.networks import Network

from onnxferry import Classifier, Preprocessing
from onnxferry.data import Samples
from onnxferry.data.store import PixelStore
from onnxferry.errors import OutputError
from onnxferry.model.metadata import ModelInfo, Tradeoff
from onnxferry.model.probes import probe_images
from onnxferry.system.progress import silent
from onnxferry_export import export, lossy_files
from onnxferry_export.builders import BUILDERS, Builder
from onnxferry_export.fp32 import Fp32
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import clean_up, to_bytes
from onnxferry_export.graph.head import find_head
from onnxferry_export.graph.running import cpu_runner
from onnxferry_export.verify.splits import ExportSplits
from onnxferry_train import load_checkpoint


def test_a_file_that_fails_is_left_out_with_both_figures(run, sample, tmp_path, monkeypatch):
    def spoiled(inputs):
        model = inputs.fp32.model.clone()
        head = find_head(model)
        head.rebuild(model, head.weight, head.bias + 5 * np.eye(10)[0])
        yield BuiltGraph(clean_up(model), "a fault")

    monkeypatch.setitem(BUILDERS, "int8", Builder(spoiled))
    trained = load_checkpoint(run)
    result = export(
        trained.module,
        tmp_path,
        labels=sample.labels,
        preprocessing=trained.spec.preprocessing,
        data=sample,
        checkpoint=run / "checkpoint.safetensors",
    )
    assert not (tmp_path / "model.int8.onnx").exists()
    assert "against fp32's" in result.left_out["int8"]
    assert any("model.int8.onnx is left out" in note for note in Classifier(tmp_path / "model.onnx").info.notes)


def brightest_channel(bias=0.0, scale=40):
    """Twice as sure as the labels of `gated` warrant. A `bias` of 0.7 changes about 1.75% of its answers."""
    network = Network((8, 8), 3).add("GlobalAveragePool").add("Flatten")
    model = network.add("Gemm", 0.3 * scale * np.eye(3), bias * np.eye(3)[0]).finish()
    model.graph.outputs[0].name = "logits"
    return model


def candidate(name, gain=2, **changes):
    model = brightest_channel(**changes)
    work = SimpleNamespace(gain_on_cpu=lambda original: (gain, gain))
    return SimpleNamespace(model=model, content=to_bytes(model), method=name, work=work, is_trained=False)


@pytest.fixture
def gated(monkeypatch):
    """Offers candidates for the int8 file, to a gate of flat colours."""

    def build(candidates, count=900, max_drop=0.5, is_held_out=True, asked_for=None):
        random, preprocessing = np.random.default_rng(0), Preprocessing((8, 8))
        colours = random.integers(0, 256, (count, 3), np.uint8)
        targets = (colours / 255 * 20 + random.gumbel(size=colours.shape)).argmax(axis=1)
        images = np.tile(colours[:, None, None], (1, 8, 8, 1))
        store = PixelStore(Samples(images, targets), preprocessing, silent)
        splits = ExportSplits(images, images, store, targets, is_held_out, targets, {}, None)
        model = brightest_channel()
        fp32 = Fp32(model, model, cpu_runner(to_bytes(model), (8, 8)), 0)
        info = ModelInfo("id", "fp32", tuple("rgb"), preprocessing, fp32.run(probe_images((8, 8, 3))).tolist())
        monkeypatch.setattr(lossy_files, "BUILDERS", {"int8": Builder(lambda inputs: iter(candidates))})
        return lossy_files.build_all(lossy_files.gate_for(fp32, info, splits, max_drop, silent), asked_for)

    return build


GOOD, PASSABLE, BAD = 0.05, 0.7, 1.6


@pytest.mark.parametrize(
    ("offers", "count", "taken", "is_default"),
    [
        ([(GOOD, 3), (0, 2)], 900, 0, True),
        ([(20, 4), (BAD, 3), (GOOD, 2)], 900, 2, True),
        ([(PASSABLE, 3), (GOOD, 2)], 900, 1, True),
        ([(PASSABLE, 3), (PASSABLE, 2)], 900, 0, False),
        ([(PASSABLE, 3), (GOOD, 1.1)], 900, 0, False),
        ([(GOOD, 3), (0, 2)], 60, 0, False),
    ],
    ids=["first", "after failures", "fit to be default", "none is fit", "the fit one is slow", "few images"],
)
def test_the_fastest_file_that_can_be_the_default_is_taken_or_else_the_fastest_that_passes(
    gated, offers, count, taken, is_default
):
    (file,) = gated([candidate(f"offer {n}", gain, bias=bias) for n, (bias, gain) in enumerate(offers)], count).files
    assert file.info.notes[0] == f"made with offer {taken}."
    assert file.info.tradeoff == Tradeoff(is_default, offers[taken][1], offers[taken][1])
    assert ("only when asked for" in file.info.notes[-1]) != is_default


@pytest.mark.parametrize("bias", [BAD, 20])
def test_a_file_that_is_a_little_or_far_beyond_the_limit_is_left_out(gated, bias):
    result = gated([candidate("biased", bias=bias)])
    assert result.files == []
    assert "fp32's" in str(result.left_out["int8"])


def test_no_more_candidates_are_built_where_none_could_be_the_default(gated):
    candidates = iter([candidate("first"), candidate("second")])
    gated(candidates, count=60)
    assert [each.method for each in candidates] == ["second"]


def test_the_callers_limit_reaches_the_gate(gated):
    offers = [candidate("less sure", scale=24)]
    assert "probabilities differ" in str(gated(offers).left_out["int8"])
    assert len(gated(offers, max_drop=3).files) == 1


def test_each_file_has_its_own_temperature_and_measurement(gated):
    result = gated([candidate("surer", scale=44, bias=PASSABLE)])
    (file,) = result.files
    assert result.info.temperature == pytest.approx(2, rel=0.15)
    assert file.info.temperature == pytest.approx(1.1 * result.info.temperature, rel=0.03)
    assert (result.info.validation.agreement, file.info.validation.agreement) == (1, pytest.approx(0.984, abs=0.009))


def test_the_loss_is_estimated_from_calibrated_confidence(gated):
    (file,) = gated([candidate("biased", bias=PASSABLE)]).files
    # The bias is 0.35 in true logits, which span 20: the loss is 0.35² / 4 / 20, and twice that uncalibrated.
    assert float(re.search(r"loses ([\d.]+) points", file.info.notes[1])[1]) == pytest.approx(0.15, abs=0.06)


def test_no_accuracy_is_recorded_from_images_that_may_have_been_trained_on(gated):
    result = gated([candidate("exact")], is_held_out=False)
    assert [info.validation.accuracy for info in (result.info, result.files[0].info)] == [None, None]


def test_a_full_disk_fails_the_export_and_does_not_just_cost_it_a_file(gated):
    def candidates():
        raise OSError(errno.ENOSPC, "No space left on device")
        yield

    with pytest.raises(OutputError, match="No space left"):
        gated(candidates())


def test_a_file_that_was_chosen_for_a_budget_gets_the_benefit_of_the_doubt_and_runs(gated):
    for offer in (candidate("less sure", scale=28), candidate("passable", bias=PASSABLE)):
        assert not any(file.is_worth_running("latency") for file in gated([offer]).files)
        (file,) = gated([offer], asked_for="int8").files
        assert file.is_worth_running("latency")
    assert gated([candidate("bad", bias=2 * BAD)], asked_for="int8").files == []


@pytest.mark.parametrize(("bias", "has_views"), [(0.01, False), (PASSABLE, True)])
def test_views_are_spared_only_for_a_file_whose_logits_hardly_move(gated, bias, has_views):
    (file,) = gated([candidate("near", bias=bias)]).files
    assert any("altered views" in note for note in file.info.notes) == has_views


def test_a_few_images_give_no_estimate_and_a_budgets_file_says_that_it_runs_all_the_same(gated):
    (file,) = gated([candidate("near", bias=GOOD)], count=10, asked_for="int8").files
    assert file.info.notes[1:] == [
        "the model was chosen with it, though 10 images cannot show how many labels it changes."
    ]
