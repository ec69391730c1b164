import re
import shutil

import cv2
from support import python


def test_the_readmes_program_runs(pytestconfig, run, picture, classifier, tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (pytestconfig.rootpath / "README.md").read_text("utf-8"), re.S)
    shutil.copytree(run, tmp_path / "run")
    for name in ("shoe.jpg", "a.png"):
        shutil.copy(picture, tmp_path / name)
    result = python("-c", program, cwd=tmp_path)
    assert result.stdout.startswith(classifier.predict(picture).label), result.stderr


def test_the_app_sorts_pictures(pytestconfig, model, picture, classifier):
    (picture.parent / "notes.txt").write_text("not a picture")
    result = python(
        pytestconfig.rootpath / "examples" / "sort_pictures.py", model, picture.parent, env={"PYTHONUTF8": "1"}
    )
    assert result.stdout.endswith(f"(unreadable): notes.txt\n{classifier.predict(picture).label}: boot.png\n")


def test_a_module_of_ones_own_exports_and_compares(pytestconfig, tmp_path):
    result = python(pytestconfig.rootpath / "examples" / "export_own_module.py", tmp_path / "model")
    accuracies = dict(re.findall(r"(.*) on cpu: .* ([\d.]+)% right", result.stdout))
    assert accuracies["model.onnx"] == accuracies["PyTorch eager"], result.stderr
    assert float(accuracies["model.onnx"]) > 70


def test_a_video_gets_a_line_for_each_change_of_label(pytestconfig, model, sample, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "clothes.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (448, 448))
    for target in (1, 1, 1, 9, 9):
        picture = cv2.resize(sample.test.images[sample.test.targets == target][0], (448, 448))
        video.write(cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR))
    video.release()
    result = python(pytestconfig.rootpath / "examples" / "label_video.py", model, tmp_path / "clothes.avi")
    assert result.stdout.splitlines() == ["Frame 0: Trouser", "Frame 3: Ankle boot"], result.stderr
