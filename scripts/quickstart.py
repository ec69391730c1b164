"""Set up `.venv` in this folder, then run `onnxferry ship` with any arguments given. Needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def install(extras: str) -> None:
    """Install onnxferry into `.venv`, unless that was done for this `pyproject.toml`."""
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can say so)
        sys.exit("onnxferry needs Python 3.11 or later.")
    done, wanted = ENVIRONMENT / f"installed-{extras}", (ROOT / "pyproject.toml").read_bytes()
    if done.exists() and done.read_bytes() == wanted:
        return
    print(f"Installing onnxferry[{extras}] into {ENVIRONMENT}. PyTorch makes this take some minutes.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    command = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]"]
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    done.write_bytes(wanted)


if __name__ == "__main__":
    install("cpu,train")
    sys.exit(subprocess.call([PROGRAMS / "onnxferry", "ship", *sys.argv[1:]]))
