"""What the person who unzips a bundle sees: its launchers, and a note on using them."""

import importlib.metadata
import io
import zipfile
from importlib.resources import files

import distlib

_RUN = r'"%~dp0python\python.exe" -m'

_CLASSIFY = """\
import sys
from pathlib import Path

from onnxferry_cli.main import main

try:
    if len(sys.argv) == 1:
        sys.exit(print("Drop pictures, or folders of them, on Classify.exe."))
    sys.argv[1:1] = ["predict", str(Path(sys.executable).parents[1] / {model!r})]
    main()
finally:
    if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        input("Press Enter to close.")
"""

_NOTE = """\
An image classifier, with all that it needs. Nothing is installed, and no picture leaves this PC.
It needs 64-bit Windows 10 or 11. Extract the whole zip first.

Classify.exe         Drop pictures or folders on it.
Check providers.cmd  Shows which devices on this PC can run the model, and why the others cannot.
Benchmark.cmd        Times the model on each of them.
onnxferry.cmd        The whole command line. To save results:
                         .\\onnxferry predict {model} C:\\photos --out labels.csv

The first run tries each device, which can take minutes. The licences folder holds each part's terms.
"""

_NPU_NOTE = """
The CPU and the GPU work offline. For the Ryzen AI NPU, run "Set up the NPU.cmd" once, with a network, on
Windows 11 24H2 or later. It fetches Microsoft's windowsml package, which may not be passed on in a bundle,
and has Windows Update deliver the NPU's provider.
"""


def launchers(model: str, withheld: str | None) -> dict[str, bytes]:
    """`model` is its path in the bundle; `withheld` is the requirement that the PC must fetch for its NPU."""
    windows_model = model.replace("/", "\\")
    on_model = f'"%~dp0{windows_model}"'
    texts = {
        "README.txt": _NOTE.format(model=windows_model) + _NPU_NOTE * bool(withheld),
        "onnxferry.cmd": f"@{_RUN} onnxferry_cli %*\n",
        "Check providers.cmd": f"@{_RUN} onnxferry_cli providers {on_model}\n@pause\n",
        "Benchmark.cmd": f"@{_RUN} onnxferry_cli bench {on_model}\n@pause\n",
    }
    if withheld:
        texts["Set up the NPU.cmd"] = (
            f'@{_RUN} pip install --no-deps --upgrade --target "%~dp0packages" {withheld}\n'
            f"@if not errorlevel 1 {_RUN} onnxferry_cli providers {on_model} --install\n@pause\n"
        )
    licence = importlib.metadata.distribution("distlib").read_text("licenses/LICENSE.txt") or ""
    return {
        **{name: text.replace("\n", "\r\n").encode() for name, text in texts.items()},
        "Classify.exe": _program(_CLASSIFY.format(model=model)),
        "licences/distlib-launcher.txt": licence.encode(),
    }


def _program(source: str) -> bytes:
    """The launcher that pip makes for scripts. A batch file would run what follows the & in a dropped file's name."""
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.writestr("__main__.py", source)
    stub = files(distlib).joinpath("t64.exe").read_bytes()
    return stub + b"#!<launcher_dir>\\python\\python.exe\r\n" + script.getvalue()
