from support import python

from onnxferry.system.ort import installed_builds


def test_the_runtime_is_light_and_silent(model, picture):
    heavy = {"torch", "onnx", "click", "rich", "scipy", "onnxferry_train", "urllib.request"}
    code = "import sys, onnxferry; onnxferry.Classifier(sys.argv[1]).predict(sys.argv[2])"
    code += f"; assert not {heavy} & set(sys.modules)"
    result = python("-c", code, model, picture)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_no_runtime_gets_the_command_that_installs_one(model):
    code = "import sys; sys.modules['onnxruntime'] = None; from onnxferry_cli.main import main; main()"
    result = python("-c", code, "predict", model, "x.png")
    assert result.returncode == 1
    assert 'ONNX Runtime is not installed: run `pip install ".[cpu]"`' in result.stderr


def test_two_runtimes_are_noticed(tmp_path):
    for name in ("onnxruntime-1.32.0", "onnxruntime_directml-1.24.4", "onnxruntime_ep_webgpu-0.5.0"):
        (tmp_path / f"{name}.dist-info").mkdir()
    assert installed_builds(tmp_path) == ["onnxruntime", "onnxruntime-directml"]
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").touch()
    result = python("-m", "onnxferry_cli", "providers", cwd=tmp_path)
    assert "pip uninstall -y onnxruntime onnxruntime-directml" in result.stderr
