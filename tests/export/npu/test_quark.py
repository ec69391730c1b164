import sys

import pytest
from support.tiny_module import LABELS, PREPROCESSING, tiny

from onnxferry import OnnxFerryError
from onnxferry_export import export


def test_without_quark_the_note_says_which_chips_still_work(tmp_path, monkeypatch, sample):
    monkeypatch.setitem(sys.modules, "quark", None)
    assert "Strix and Krackan" in export(tiny(), tmp_path, labels=LABELS, preprocessing=PREPROCESSING).left_out["npu"]
    with pytest.raises(OnnxFerryError, match=r"\.\[quark\].*Strix and Krackan"):
        export(tiny(), tmp_path, labels=LABELS, preprocessing=PREPROCESSING, data=sample, target="ryzen-ai")
