import json

import numpy as np
import pytest
from support import cli
from support.accelerators import DML
from support.graphs import encoder

SHAPE = ("--shape", "input_ids=1x8")


@pytest.fixture
def file(tmp_path):
    return encoder(tmp_path / "encoder.onnx", save_as_external_data=True, location="weights", size_threshold=0)


def test_bench_sweeps_batches_and_threads_and_keeps_what_it_measured(file, tmp_path):
    options = "--batch", "1,4", "--threads", "1,2", "--profile", "--save", tmp_path / "kept.json", "--json"
    rows = json.loads(cli("bench", file, *SHAPE, "--provider", "cpu", *options).stdout)["results"]
    assert [(row["threads"], [each["batch"] for each in row["timings"]]) for row in rows] == [(1, [1, 4]), (2, [1, 4])]
    assert all(20e6 < each["peak_memory_bytes"] < 300e6 for row in rows for each in row["timings"])
    assert {"Gather", "MatMul", "Einsum"} <= {each["operator"] for each in rows[0]["profile"]}
    text = (tmp_path / "kept.json").read_text()
    assert json.loads(text)["rows"][1]["shapes"] == {"input_ids": [4, 8], "attention_mask": [4, 8]}
    assert tmp_path.name not in text
    assert cli("results", tmp_path / "kept.json").stdout.count("input_ids=") == 2


def test_given_inputs_run_on_each_device(file, tmp_path, double):
    double(DML)
    np.savez(tmp_path / "in.npz", input_ids=[[1, 2], [3, 4]], attention_mask=[[1, 1], [1, 0]])
    rows = json.loads(cli("bench", file, "--inputs", tmp_path / "in.npz", "--json").stdout)["results"]
    found = [(row["device"], row["node_share"], row["timings"][0]["batch"]) for row in rows]
    assert found == [("cpu", 1, 2), ("directml", 0.75, 2)]


@pytest.mark.parametrize("command", ["bench", "providers"])
def test_a_free_dimension_is_asked_for(file, command):
    result = cli(command, file)
    assert (result.exit_code, "--shape input_ids=1xSIZE" in result.stderr) == (1, True)


def test_providers_and_inspect_take_it_too(file):
    assert json.loads(cli("providers", file, *SHAPE, "--json").stdout)["candidates"][0]["works"]
    assert "int64 [batch, length]" in cli("inspect", file).stdout
    assert json.loads(cli("inspect", file, "--json").stdout)["side_files"] == ["weights"]


def test_save_replaces_only_its_own_files(file):
    before = file.read_bytes()
    assert "so it stays" in cli("bench", file, *SHAPE, "--save", file).stderr
    assert file.read_bytes() == before
