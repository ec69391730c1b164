import pytest
from support import cli, python

from onnxferry_cli.main import COMMANDS

WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, onnx=None, scipy=None); from onnxferry_cli.main import main; main()"
)


def test_commands_work_without_torch_or_say_what_to_install(model, picture):
    for command in (
        ["predict", model, picture],
        ["evaluate", model, "fashion-sample"],
        ["inspect", model],
        ["providers"],
    ):
        assert python("-c", WITHOUT_TORCH, *command).returncode == 0
    table = python("-c", WITHOUT_TORCH, "bench", model, "--batch", 1).stdout
    assert "Left out PyTorch" in table
    assert "answers on 1,000 images" in table
    for command in (["train"], ["ship"], ["export", model]):
        result = python("-c", WITHOUT_TORCH, *command)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert '".[train]"' in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict"],
        ["predict", "m", "i", "--provider", "gpu"],
        ["train", "--size", "big"],
        ["train", "--resume"],
        ["nope"],
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert cli(*arguments).exit_code == 2


def test_a_traceback_needs_debug():
    assert python("-m", "onnxferry_cli", "inspect", "nowhere").stderr.count("\n") == 1
    assert "Traceback" in python("-m", "onnxferry_cli", "inspect", "nowhere", "--debug").stderr


def test_help_loads_nothing_heavy():
    result = python("-X", "importtime", "-m", "onnxferry_cli", "--help")
    assert all(command in result.stdout for command in COMMANDS)
    assert not {"torch", "onnxruntime", "scipy", "matplotlib"} & {
        line.split()[-1] for line in result.stderr.splitlines()
    }


def test_numpy_loads_only_after_main_has_set_its_threads():
    assert python("-c", "import sys, onnxferry_cli.main; print('numpy' in sys.modules)").stdout.strip() == "False"
