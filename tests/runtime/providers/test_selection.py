import pytest
from support.accelerators import DML, FP32

from onnxferry import Classifier, OnnxFerryError


@pytest.mark.parametrize(("delay", "winner"), [("cpu_delay", "directml"), ("device_delay", "cpu")])
def test_auto_takes_the_faster_device(double, delay, winner):
    double(DML, **{delay: 0.02})
    assert Classifier(FP32).provider == winner


@pytest.mark.parametrize(("listed", "cause"), [(True, "no device 3, only directml:0"), (False, "no such adapter")])
def test_a_device_index_that_does_not_exist_is_an_error(double, listed, cause):
    double(DML, listed=listed)
    with pytest.raises(OnnxFerryError, match=cause):
        Classifier(FP32, "directml:3")


def test_a_list_is_tried_in_order(double, caplog):
    double(DML, device_delay=0.02)
    assert Classifier(FP32, ["cuda", "directml", "cpu"]).provider == "directml"
    assert "Passed over cuda" in caplog.text
