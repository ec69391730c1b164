"""Any ONNX file on a device that has proved itself on it. Nothing here knows what the tensors mean."""

import ctypes
import logging
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from onnxferry.arrays import Tensors
from onnxferry.errors import ProviderError, SettingError
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.providers.base import Candidate
from onnxferry.providers.request import Request
from onnxferry.providers.selection import Choice, choose
from onnxferry.system.ort import describe_failure

_log = logging.getLogger(__name__)


class Session:
    """Chooses among `files`, which are forms of one model, and among the devices. Threads may share one.

    It chooses again if the device is lost, and in the child after a fork.
    """

    def __init__(self, files: Sequence[OnnxFile], request: Request) -> None:
        self.request = request
        self._files = files
        self._signature = files[0].signature
        self._lock = threading.Lock()
        self._closed = False
        self._choice: Choice | None = choose(files, request)
        _instances.add(self)

    @property
    def candidate(self) -> Candidate:
        """The file that runs, and its device."""
        return self._chosen().candidate

    def explain(self) -> str:
        """What runs the model, and the verdict on every candidate."""
        choice = self._chosen()
        candidate = choice.candidate
        lines = [f"Running {candidate.file.name} on {candidate.device.name} ({candidate.device.description})."]
        return "\n".join(lines + [f"{'*' if each.candidate is candidate else '-'} {each}" for each in choice.verdicts])

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        outputs, _ = self.dispatch([feeds[name] for name in self._signature.inputs])
        return dict(zip(self._signature.outputs, outputs, strict=True))

    def dispatch(
        self, inputs: Tensors, alone: bool = False, failed: Sequence[Candidate] = ()
    ) -> tuple[Tensors, Candidate]:
        """`run` by position, which also tells what ran this very call. `alone` keeps to the calling thread."""
        choice = self._choice or self._chosen()
        try:
            return (choice.engine.run_alone(inputs) if alone else choice.engine.run(inputs)), choice.candidate
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            self._recover(choice, error, failed)
        return self.dispatch(inputs, alone, (*failed, choice.candidate))

    def close(self) -> None:
        """Release the engine and its threads."""
        with self._lock:
            self._closed, self._choice = True, None

    def _recover(self, lost: Choice, error: Exception, failed: Sequence[Candidate]) -> None:
        """Choose again after a device fails. It gets one more chance, as it may only have slept."""
        device = lost.candidate.device
        problem = f"{device.name} failed while running the model: {describe_failure(error)}"
        if device.is_cpu:
            raise ProviderError(f"{problem}.") from error
        with self._lock:
            if len(self.request.providers) == 1:
                self._choice = None
                raise ProviderError(f"{problem}. The next call opens it again.") from error
            if self._choice is lost:
                self._choice = None
                avoid = [*failed, lost.candidate] if lost.candidate in failed else ()
                self._choice = choose(self._files, self.request, avoid)
                _log.warning("%s. Now using %s.", problem, self._choice.candidate.device.name)

    def _chosen(self) -> Choice:
        with self._lock:
            if self._closed:
                raise SettingError("This model is closed.")
            self._choice = self._choice or choose(self._files, self.request)
            return self._choice


_instances: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _reopen_after_fork() -> None:
    for session in _instances:
        # An engine's threads do not survive a fork, and freeing it would wait for them for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session._choice))
        session._choice, session._lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_after_fork)
