"""A child process that ends, with everything that it started, when its parent lets go of it or dies."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _JOB_VARIABLE = "ONNXFERRY_JOB_OBJECT"
    _EXTENDED_LIMITS, _KILL_ON_CLOSE, _MAY_ASSIGN = 9, 0x2000, 0x1
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenJobObjectW.restype = wintypes.HANDLE

    @contextmanager
    def _tree(command: Sequence[str], env: Mapping[str, str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
        name = f"onnxferry-{os.urandom(8).hex()}"
        job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, name))
        limits = (wintypes.DWORD * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose flags are at byte 16.
        limits[4] = _KILL_ON_CLOSE
        if not _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)):
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            yield subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                env={**env, _JOB_VARIABLE: name},
                creationflags=subprocess.CREATE_NO_WINDOW,
                **options,
            )
        finally:
            _kernel.CloseHandle(job)

    def follow_parent() -> None:
        """The child's first call. It joins the job itself, since a virtual environment's launcher stands between."""
        job = wintypes.HANDLE(_kernel.OpenJobObjectW(_MAY_ASSIGN, False, os.environ[_JOB_VARIABLE]))
        if not job.value:
            sys.exit("The parent has gone.")
        _kernel.AssignProcessToJobObject(job, wintypes.HANDLE(-1))
        _kernel.CloseHandle(job)
        _kernel.SetErrorMode(0x0003)  # A crash must not wait on a dialog.

else:
    import signal

    _pipes: set[Any] = set()

    @contextmanager
    def _tree(command: Sequence[str], env: Mapping[str, str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
        process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, env=env, start_new_session=True, **options
        )
        assert process.stdin is not None
        _pipes.add(process.stdin)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            _pipes.discard(process.stdin)
            process.stdin.close()

    def follow_parent() -> None:
        """The child's first call. A process watches the pipe, since a thread could not run while a compiler does."""
        if os.fork() == 0:
            os.read(0, 1)
            os.killpg(0, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def _close_inherited_pipes() -> None:
        while _pipes:
            _pipes.pop().close()

    os.register_at_fork(after_in_child=_close_inherited_pipes)


@contextmanager
def process_tree(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, log: BinaryIO
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `command` in `folder` for as long as the block lasts. It must call `follow_parent`."""
    process = None
    try:
        with _tree(command, environment, cwd=folder, stdout=log, stderr=log) as process:
            yield process
    finally:
        if process:
            process.kill()
            process.wait()
