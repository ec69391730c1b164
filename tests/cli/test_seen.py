from pathlib import Path

from support import cli, noise, save

from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL


def test_show_looks_at_each_file_once_overwrites_nothing_and_repeats_nothing(tmp_path, monkeypatch):
    for number in range(40):
        save(tmp_path / "in" / str(number) / "page.png", noise(28, 28, seed=number % 30) // 16)
    seen = tmp_path / "seen"
    seen.mkdir()
    (seen / "page-2.seen.png").write_bytes(b"mine")
    looks, exists = [], Path.exists
    monkeypatch.setattr(Path, "exists", lambda path, **options: looks.append(path) or exists(path, **options))

    def show():
        looks.clear()
        assert cli("predict", MODEL, tmp_path / "in", "--provider", "cpu", "--show", seen).exit_code == 0
        assert sum(path.parent == seen for path in looks) == 31
        return {path.name: path.read_bytes() for path in seen.iterdir()}

    first = show()
    assert len(first) == len(set(first.values())) == 31
    assert first["page-2.seen.png"] == b"mine"
    assert show() == first
