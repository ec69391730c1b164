import json
import shlex

from support import class_folders, cli


def test_ship_goes_from_pictures_to_a_model_and_its_next_command_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "模型 é", {"猫": 20, "Größe": 20})
    result = cli("ship", "模型 é", "--recipe", "fast", "--epochs", 3)
    assert result.exit_code == 0
    assert all(
        text in result.stdout for text in ("PyTorch eager", "model.int8.onnx", "6 images are too few", "rests on 6")
    )
    assert "p99" in result.stdout or "Timing failed" in result.stdout
    suggestion = next(line for line in result.stdout.splitlines() if " evaluate " in line)
    evaluation = json.loads(cli(*shlex.split(suggestion.replace("\\", "/"))[1:], "--json").stdout)
    # The folder has no splits, and the model has seen most of it.
    assert (evaluation["split"], evaluation["count"], evaluation["accuracy"]) == ("test", 8, 1)
    (run,) = (tmp_path / "runs").iterdir()
    assert "Größe" in (run / "report.html").read_text("utf-8")
    again = cli("ship", "模型 é", "--out", run)
    assert (again.exit_code, again.stdout) == (1, "")
    assert "--force" in again.stderr
