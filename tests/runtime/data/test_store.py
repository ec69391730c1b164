import numpy as np
from support import class_folders

from onnxferry import Preprocessing
from onnxferry.data import load_data, store


def test_a_large_store_gives_the_same_pixels_from_its_file(tmp_path, monkeypatch):
    samples, preprocessing = load_data(class_folders(tmp_path, {"a": 9, "b": 9})).split("all"), Preprocessing((20, 24))
    monkeypatch.setattr(store, "MAX_MEMORY_BYTES", 100)
    on_disk, rows = store.PixelStore(samples, preprocessing), np.array([17, 0, 5, 5])
    assert on_disk.in_memory is None
    np.testing.assert_array_equal(on_disk.take(rows), samples.pixels(preprocessing)[rows])
