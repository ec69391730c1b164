"""Saved results and baselines. The timings here are made up."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest
from support import cli

from onnxferry import OnnxFerryError
from onnxferry.system.terminal import printable
from onnxferry_bench.saved.baseline import MOST_ATTEMPTS, changes_since, require_same_hardware
from onnxferry_bench.saved.file import Row, SavedRun

MACHINE = {"cpu": "A CPU", "cpu_model": "25 1", "threads": 2, "versions": {"onnxruntime": "1"}}
HOSTILE = "=<script>|[a](b)\x1b[2J\n猫"


def row(seconds=1.0, **changes):
    rounds = [[seconds * noise] * 3 for noise in (1.3, 1, 1.1)]
    usual = Row("m.onnx", "cpu", "A CPU", "fp32", False, 2, 1, {"x": [1, 8]}, 0.1, 0.1, 10**8, 1, 0, None, None, rounds)
    return replace(usual, **changes)


def run(*rows, **changes):
    return replace(
        SavedRun("2027-01-01", "m.onnx", "a" * 64, "generated", MACHINE, {"provider": "auto"}, list(rows)), **changes
    )


def passes(baseline, *attempts):
    later = iter(attempts)
    return all(change.is_within(10) for change in changes_since(baseline, next(later), lambda: next(later), 10))


def test_a_slowdown_must_show_in_every_attempt():
    assert passes(run(row()), run(row(1.09)))
    assert passes(run(row()), run(row(1.5)), run(row(1.5)), run(row(1.0), model="renamed.onnx"))
    assert not passes(run(row()), *[run(row(1.12))] * MOST_ATTEMPTS)


def test_a_device_that_dropped_out_or_a_failed_timing_does_not_pass():
    gpu = row(0.1, device="cuda", device_description="A GPU")
    assert not passes(run(row(), gpu), *[run(row())] * MOST_ATTEMPTS)
    assert passes(run(row(), gpu), run(row(), settings={"provider": "cpu"}))
    assert not passes(run(row()), *[run(row(failure="busy"))] * MOST_ATTEMPTS)


def test_other_hardware_and_other_work_are_refused():
    with pytest.raises(OnnxFerryError, match="other hardware"):
        require_same_hardware(run(row()), MACHINE | {"cpu_model": "26 2"})
    with pytest.raises(OnnxFerryError, match="other hardware"):
        passes(run(row()), run(row(device_description="Another")))
    for other in (run(row(shapes={"x": [1, 4]})), run(row(threads=1)), run(row(), inputs="0123")):
        with pytest.raises(OnnxFerryError, match="other work"):
            passes(run(row()), other)


def test_only_the_same_work_shares_a_table(tmp_path):
    runs = run(row()), run(row(2)), run(row(), model_sha256="b" * 64), run(row(shapes={"x": [1, 9]}))
    for number, each in enumerate(runs):
        each.save(tmp_path / f"{number}.json")
    sections = cli("results", tmp_path / "*.json", "--format", "markdown").stdout.split("### ")[1:]
    assert [section.count("m.onnx on cpu") for section in sections] == [2, 1, 1]


def test_names_stay_text_in_every_format(tmp_path):
    run(row(backend=HOSTILE), model=HOSTILE, machine=MACHINE | {"cpu": HOSTILE}).save(tmp_path / "a.json")
    texts = {
        name: cli("results", tmp_path / "a.json", "--format", name).stdout for name in ("table", "markdown", "html")
    }
    assert not any("\x1b" in text for text in texts.values())
    assert "<script" not in texts["markdown"] + texts["html"]
    assert r"\|\[a\](b)" in texts["markdown"]
    (found,) = csv.DictReader(io.StringIO(cli("results", tmp_path / "a.json", "--format", "csv").stdout))
    assert found["model"] == found["cpu"] == f"'{printable(HOSTILE)}"


@pytest.mark.parametrize(
    "damage",
    [{"format": "other"}, {"format_version": 2}, {"rows": []}, {"rows": [{}]}, {"machine": 1}, {"model": None}],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    run(row()).save(path := tmp_path / "a.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    assert f"Cannot read results from {path}" in cli("results", path).stderr


def test_a_file_of_version_1_opens():
    saved = SavedRun.read(Path(__file__).parents[1] / "formats" / "bench-1.json")
    assert (saved.model, saved.rows[0].shapes_text) == ("encoder.onnx", "attention_mask=1x8, input_ids=1x8")
    assert saved.rows[0].percentiles[0] > 0
