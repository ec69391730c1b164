from onnxferry import Preprocessing
from onnxferry_export.provenance import Provenance
from onnxferry_export.verify.splits import make_splits


def test_calibration_search_and_gate_share_no_image(sample):
    splits = make_splits(
        sample, sample.labels, Preprocessing((28, 28), 1), Provenance().trained_on, lambda *report: None
    )
    parts = [splits.calibration, splits.search, splits.gate.in_memory, sample.test.images]
    assert all(len(part) for part in parts)
    assert len({image.tobytes() for part in parts for image in part}) == sum(map(len, parts))
