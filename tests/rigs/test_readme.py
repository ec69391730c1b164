import re
import shlex
import shutil
import subprocess

from support import class_folders


def test_the_readmes_commands_work_from_the_wheel_outside_the_checkout(rig, pytestconfig, tmp_path):
    photos = class_folders(tmp_path / "photos", {"sandal": 30, "shoe": 30})
    shutil.copy(photos / "shoe" / "0.png", tmp_path / "shoe.jpg")
    readme = (pytestconfig.rootpath / "README.md").read_text("utf-8")
    outputs = {}
    for line in re.findall(r"^onnxferry (?:ship|predict|bundle) .*", readme, re.M):
        program, command, *arguments = shlex.split(line, comments=True)
        arguments += ["--python", rig("windows")] * (command == "bundle")  # In place of a download.
        result = subprocess.run(
            [rig("newcomer") / "bin" / program, command, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        outputs[command] = result.stdout
    assert (tmp_path / "run" / "report.html").exists()
    assert outputs["predict"].splitlines()[1].startswith("shoe ")
    assert (tmp_path / "app.zip").exists()
