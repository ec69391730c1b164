"""A `Session` on a file with two inputs and two outputs, and no image."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support.accelerators import DML
from support.graphs import LOOKUP, encoder, graph

from onnxferry import Session
from onnxferry.errors import ModelError, ProviderError, SettingError

CONTENT = graph(LOOKUP).SerializeToString()
WORDS = {"input_ids": np.array([[3, 4, 5]]), "attention_mask": np.array([[1, 1, 0]])}


def feeds(rows=4, count=2):
    return {"table": np.arange(3 * rows, dtype=np.float32).reshape(rows, 3), "keys": np.arange(count)[::-1] % rows}


def opened(provider="cpu"):
    return Session(CONTENT, provider, example=feeds())


def assert_right(session, given):
    outputs = session.run(given)
    assert {name: tensor.dtype for name, tensor in outputs.items()} == {"found": np.float32, "squares": np.int64}
    np.testing.assert_array_equal(outputs["found"], given["table"][given["keys"]])
    np.testing.assert_array_equal(outputs["squares"], given["keys"] ** 2)


def test_tensors_go_by_name_and_may_have_any_shape_that_the_graph_takes():
    session = opened()
    for given in (feeds(), feeds(1, 1), feeds(1, 5), feeds(500, 3), feeds(3, 500)):
        assert_right(session, dict(reversed(given.items())))
    assert session.explain().startswith("Running the model on cpu")


def test_threads_can_share_one_session():
    session = opened()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: assert_right(session, feeds(7, count)), range(1, 50)))


def test_an_accelerator_runs_the_file_as_it_is(double):
    events = double(DML)
    session = opened("directml")
    assert_right(session, feeds(9, 5))
    assert (session.provider, {event["batch"] for event in events()}) == ("directml", {None})


@pytest.mark.parametrize("output", [0, 1])
def test_a_device_is_turned_down_if_either_output_is_wrong(double, output):
    double(DML, fault="zeros", output=output)
    with pytest.raises(ProviderError, match="wrong answers"):
        opened("directml")


def test_an_example_that_the_file_cannot_run_is_named():
    with pytest.raises(ModelError, match="fails on those inputs"):
        Session(CONTENT, example=feeds() | {"keys": np.array([99])})
    with pytest.raises(SettingError, match="--shape table=SIZEx3"):
        Session(CONTENT)


def test_a_session_outlives_a_bad_input_but_not_its_closing():
    session = opened()
    with pytest.raises(ProviderError, match="cpu failed while running"):
        session.run(feeds() | {"keys": np.array([99])})
    assert_right(session, feeds())
    session.close()
    with pytest.raises(SettingError, match="closed"):
        session.run(feeds())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"table": feeds()["table"]}, "takes table, keys, and got table"),
        (feeds() | {"more": np.zeros(1)}, "got table, keys, more"),
        (feeds() | {"keys": np.zeros(2, np.int32)}, r"'keys' is int64 \[count\], not int32"),
        (feeds() | {"table": np.zeros((2, 4), np.float32)}, r"cannot have the shape \[2, 4\]"),
        (np.zeros(3), "a dict of arrays"),
    ],
)
def test_a_wrong_input_is_named_and_does_not_cost_the_device(double, given, cause):
    events = double(DML, cpu_delay=0.01)
    session = opened("auto")
    sessions = len(events())
    with pytest.raises(SettingError, match=cause):
        session.run(given)
    assert (session.provider, len(events())) == ("directml", sessions)


def test_a_device_that_compiles_one_shape_refuses_others_by_name(double):
    double("CoreMLExecutionProvider")
    session = opened("coreml")
    with pytest.raises(SettingError, match=r"coreml .* 'keys' must be \[2\], not \[5\]"):
        session.run(feeds(4, 5))
    assert_right(session, feeds())


def test_strings_booleans_infinities_and_random_outputs_pass_their_check(double):
    double(DML)
    model = graph("""
        odd (string[2] text, float[2] x) => (string[2] same, bool[2] big, float[2] logs, float[2] noise) {
            same = Identity(text)
            big = IsInf(x)
            logs = Log(x)
            noise = RandomUniformLike(x)
        }""").SerializeToString()
    example = {"text": np.array(["é", "b"]), "x": np.array([0, np.inf], np.float32)}
    session = pickle.loads(pickle.dumps(Session(model, "directml", example=example)))
    outputs = {name: tensor.tolist() for name, tensor in session.run(example).items()}
    assert (outputs["same"], outputs["big"], outputs["logs"]) == (["é", "b"], [False, True], [-np.inf, np.inf])
    assert "random" in session.explain()


def test_weights_may_be_in_a_side_file_in_the_models_folder(tmp_path):
    apart = encoder(tmp_path / "apart" / "é.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    found, expected = (Session(path, example=WORDS).run(WORDS) for path in (apart, encoder(tmp_path / "whole.onnx")))
    np.testing.assert_array_equal(found["text"], expected["text"])
    with pytest.raises(ModelError, match="give its path"):
        Session(apart.read_bytes(), example=WORDS)
    (tmp_path / "apart" / "weights").rename(tmp_path / "weights")
    with pytest.raises(ModelError, match="not beside it"):
        Session(apart, example=WORDS)
    model = onnx.load(apart, load_external_data=False)
    for location in ("../weights", str(tmp_path / "weights"), "..\\weights", "C:weights"):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        apart.write_bytes(model.SerializeToString())
        with pytest.raises(ModelError, match="outside its folder"):
            Session(apart, example=WORDS)


@pytest.mark.parametrize("change", [lambda table: table.astype(">f4"), lambda table: table.tolist()])
def test_an_input_that_onnx_runtime_would_misread_is_refused(change):
    with pytest.raises(SettingError, match="The input 'table'"):
        opened().run(feeds() | {"table": change(feeds()["table"])})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_a_driver_that_the_parent_used_is_passed_over(double):
    double(DML)
    session = opened(["directml", "cpu"])
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if session.provider == "cpu" and "`spawn`" in session.explain() else 1)
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], session.provider) == (0, "directml")


def test_a_check_that_failed_in_the_background_is_explained_without_an_error():
    session = Session(CONTENT, "npu", example=feeds(), wait=False)
    with pytest.raises(ProviderError, match="Cannot use npu"):
        session.run(feeds())
    assert (session.provider, session.explain()[:14]) == ("none", "Cannot use npu")
