from pathlib import Path

from onnxferry.system.storage import write_whole


def test_a_file_that_a_virus_scanner_holds_for_a_moment_is_still_written(tmp_path, monkeypatch):
    real, refusals = Path.replace, [PermissionError(13, "The file is in use")] * 2

    def replace(source, target):
        if refusals:
            raise refusals.pop()
        return real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    write_whole(tmp_path / "file", b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]
