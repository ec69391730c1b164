import pytest

from onnxferry.model.labels import read_labels


@pytest.mark.parametrize(
    ("name", "text"), [("l.txt", "\ufeffT-shirt, plain\r\n\r\n 猫 \r\n"), ("l.json", '["T-shirt, plain", "猫"]')]
)
def test_labels_are_read_in_order(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == ("T-shirt, plain", "猫")
