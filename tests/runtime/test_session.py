"""A `Session` on a file with two inputs and two outputs, and no image."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from support.accelerators import DML

from onnxferry.errors import ModelError, ProviderError, SettingError
from onnxferry.model.onnx_file import ExternalFile
from onnxferry.providers.request import Request
from onnxferry.session import Session

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
lookup (float[rows, 3] table, int64[count] keys) => (float[count, 3] found, int64[count] squares) {
    found = Gather(table, keys)
    squares = Mul(keys, keys)
}
"""
CONTENT = onnx.parser.parse_model(GRAPH).SerializeToString()


def feeds(rows=4, count=2):
    return {"table": np.arange(3 * rows, dtype=np.float32).reshape(rows, 3), "keys": np.arange(count)[::-1] % rows}


def opened(provider="cpu"):
    return Session([ExternalFile.checked_on("lookup.onnx", CONTENT, feeds())], Request.of(provider))


def assert_right(session, given):
    outputs = session.run(given)
    assert {name: tensor.dtype for name, tensor in outputs.items()} == {"found": np.float32, "squares": np.int64}
    np.testing.assert_array_equal(outputs["found"], given["table"][given["keys"]])
    np.testing.assert_array_equal(outputs["squares"], given["keys"] ** 2)


def test_tensors_go_by_name_and_may_have_any_shape_that_the_graph_takes():
    session = opened()
    for given in (feeds(), feeds(1, 1), feeds(1, 5), feeds(500, 3), feeds(3, 500)):
        assert_right(session, dict(reversed(given.items())))
    assert session.explain().startswith("Running lookup.onnx on cpu")


def test_threads_can_share_one_session():
    session = opened()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: assert_right(session, feeds(7, count)), range(1, 50)))


def test_an_accelerator_runs_the_file_as_it_is(double):
    events = double(DML)
    session = opened("directml")
    assert_right(session, feeds(9, 5))
    assert (session.candidate.device.name, {event["batch"] for event in events()}) == ("directml", {None})


@pytest.mark.parametrize("output", [0, 1])
def test_a_device_is_turned_down_if_either_output_is_wrong(double, output):
    double(DML, fault="zeros", output=output)
    with pytest.raises(ProviderError, match="wrong answers"):
        opened("directml")


def test_an_example_that_the_file_cannot_run_is_named():
    with pytest.raises(ModelError, match=r"lookup\.onnx does not run on the CPU.*keys"):
        ExternalFile.checked_on("lookup.onnx", CONTENT, {"table": feeds()["table"]})


def test_a_session_outlives_a_bad_input_but_not_its_closing():
    session = opened()
    with pytest.raises(ProviderError, match="cpu failed while running"):
        session.run(feeds() | {"keys": np.array([99])})
    assert_right(session, feeds())
    session.close()
    with pytest.raises(SettingError, match="closed"):
        session.run(feeds())
