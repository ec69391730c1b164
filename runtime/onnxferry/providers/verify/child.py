"""Use a provider in a child process, where a plugin or compiler that hangs or aborts cannot take the app with it."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar, cast

from onnxferry.errors import ProviderError, first_line
from onnxferry.providers.base import Candidate, Outcome
from onnxferry.providers.verify.trial import run_trial
from onnxferry.providers.verify.watch import POLL_SECONDS, Watch
from onnxferry.system.process_tree import follow_parent, process_tree
from onnxferry.system.processes import python_command, python_environment
from onnxferry.system.storage import cache_folder

JOB_VARIABLE = "ONNXFERRY_TRIAL"
HOOK_FLAG = "_onnxferry_hook"
"""Set on `sys` by our PyInstaller hook, which turns a child aside before the app's code runs."""

Result = TypeVar("Result")


class NoChildError(Exception):
    """No child process can be started here."""

    def as_problem(self) -> str:
        return f"not tried: {self}; name the provider to try it in this process"


def run_trial_in_child(candidate: Candidate, timeout: float, watch: Watch) -> Outcome:
    try:
        return in_child(partial(_passed_trial, candidate), timeout, watch)
    except ProviderError as error:
        return Outcome(str(error))


def _passed_trial(candidate: Candidate) -> Outcome:
    outcome = run_trial(candidate)
    if outcome.problem:
        raise ProviderError(outcome.problem)
    return outcome


def in_child(job: Callable[[], Result], timeout: float, watch: Watch) -> Result:
    """What `job` returns. A crash or a time-out is a ProviderError, like the job's own."""
    command = _command()
    try:
        with tempfile.TemporaryDirectory(prefix="onnxferry-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            # Files, not pipes: providers print what they like, and a full pipe would stall them.
            (folder / "job").write_bytes(pickle.dumps(job))
            status = _wait_for(command, folder, timeout, watch)
            if status == 0 and (folder / "result").exists():
                result = pickle.loads((folder / "result").read_bytes())
            else:
                result = ProviderError(
                    f"it crashed ({f'signal {-status}' if status < 0 else f'exit code {status:#x}'})"
                )
            if not isinstance(result, ProviderError):
                return cast(Result, result)
            clue = _last_complaint(folder / "log")
    except OSError as error:
        raise NoChildError(f"no child process could be started ({first_line(error)})") from error
    raise ProviderError(f"{result}; its log says: {clue}" if clue else str(result))


def _command() -> list[str]:
    if getattr(sys, HOOK_FLAG, False):
        return [sys.executable]
    frozen = getattr(sys, "frozen", False) or "__compiled__" in globals()
    if frozen or not Path(sys.executable or "").name.lower().startswith("python"):
        raise NoChildError("this app is frozen or embeds Python, so no child process can try it safely")
    return python_command(__name__)


def _wait_for(command: list[str], folder: Path, timeout: float, watch: Watch) -> int:
    environment, deadline = {**python_environment(), JOB_VARIABLE: str(folder)}, time.monotonic() + timeout
    environment["ONNXFERRY_CACHE"] = str(cache_folder().absolute())
    with (folder / "log").open("wb") as log, process_tree(command, environment, folder, log) as process:
        while time.monotonic() < deadline:
            watch.check()
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
    raise ProviderError(f"it timed out after {timeout:g} s")


def _last_complaint(log: Path) -> str:
    # On Windows, ONNX Runtime logs in UTF-16 beside other libraries' 8-bit text.
    text = log.read_bytes()[-20_000:].replace(b"\0", b"").decode(errors="replace")
    lines = re.findall(
        r"(?im)^(?!.*provider bridge).*(?:error|fail|fatal|required|\[E:).*$", re.sub(r"\x1b\[[0-9;]*m", "", text)
    )
    return str(lines[-1]).strip()[-300:].rstrip(". ") if lines else ""


def main() -> NoReturn:
    follow_parent()
    folder = Path(os.environ[JOB_VARIABLE])
    tempfile.tempdir = str(folder)  # The parent clears up, however this process ends.
    job = pickle.loads((folder / "job").read_bytes())
    (folder / "job").unlink()  # It holds the model, which a killed parent would leave behind.
    try:
        result = job()
    except ProviderError as error:
        result = error
    (folder / "result").write_bytes(pickle.dumps(result))
    os._exit(0)  # Some drivers hang while unloading.
