"""Run a trial in a child process, where a compiler that hangs or aborts cannot take the app with it."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import NoReturn

from onnxferry.errors import first_line
from onnxferry.providers.base import Candidate, Outcome
from onnxferry.providers.verify.trial import run_trial
from onnxferry.system.processes import python_command, python_environment

JOB_VARIABLE = "ONNXFERRY_TRIAL"
HOOK_FLAG = "_onnxferry_hook"
"""Set on `sys` by our PyInstaller hook, which turns a child aside before the app's code runs."""

_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class NoChildError(Exception):
    """No child process can be started here."""


def run_trial_in_child(candidate: Candidate, timeout: float) -> Outcome:
    command = _command()
    try:
        with tempfile.TemporaryDirectory(prefix="onnxferry-", ignore_cleanup_errors=True) as folder:
            return _supervise(command, candidate, Path(folder), timeout)
    except OSError as error:
        raise NoChildError(f"no child process could be started ({first_line(error)})") from error


def _command() -> list[str]:
    if getattr(sys, HOOK_FLAG, False):
        return [sys.executable]
    frozen = getattr(sys, "frozen", False) or "__compiled__" in globals()
    if frozen or not Path(sys.executable or "").name.lower().startswith("python"):
        raise NoChildError("this app is frozen or embeds Python, so no child process can try it safely")
    return python_command(__name__)


def _supervise(command: list[str], candidate: Candidate, folder: Path, timeout: float) -> Outcome:
    # Files, not pipes: providers print what they like, and a full pipe would stall them.
    (folder / "job").write_bytes(pickle.dumps(candidate))
    environment = {**python_environment(), JOB_VARIABLE: str(folder)}
    with (folder / "log").open("wb") as log:
        try:
            status = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                timeout=timeout,
                creationflags=_NO_WINDOW,
            ).returncode
        except subprocess.TimeoutExpired:
            return Outcome(f"it timed out after {timeout:g} s")
    if status == 0 and (folder / "outcome").exists():
        outcome = Outcome(**json.loads((folder / "outcome").read_bytes()))
    else:
        code = f"signal {-status}" if status < 0 else f"exit code {status:#x}"
        outcome = Outcome(f"it crashed ({code})")
    if outcome.problem and (clue := _last_complaint(folder / "log")):
        return replace(outcome, problem=f"{outcome.problem}; its log says: {clue}")
    return outcome


def _last_complaint(log: Path) -> str:
    # On Windows, ONNX Runtime logs in UTF-16 beside other libraries' 8-bit text.
    text = log.read_bytes()[-20_000:].replace(b"\0", b"").decode(errors="replace")
    lines = re.findall(
        r"(?im)^(?!.*provider bridge).*(?:error|fail|fatal|required|\[E:).*$", re.sub(r"\x1b\[[0-9;]*m", "", text)
    )
    return str(lines[-1]).strip()[-300:].rstrip(". ") if lines else ""


def main() -> NoReturn:
    folder = Path(os.environ[JOB_VARIABLE])
    tempfile.tempdir = str(folder)  # The parent clears up, however this process ends.
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x0003)  # A crash must not wait on a dialog.
    outcome = run_trial(pickle.loads((folder / "job").read_bytes()))
    (folder / "outcome").write_text(json.dumps(asdict(outcome)))
    os._exit(0)  # Some drivers hang while unloading.
