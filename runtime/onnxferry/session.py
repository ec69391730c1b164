"""Any ONNX file on a device that has proved itself on it. Nothing here knows what the tensors mean."""

import atexit
import ctypes
import logging
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray

from onnxferry.arrays import Tensors
from onnxferry.errors import ProviderError, SettingError, first_line
from onnxferry.model.example_inputs import input_shapes
from onnxferry.model.external_file import CpuReference, ExternalFile, Feeds, VettedOnnx
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.providers.base import Candidate
from onnxferry.providers.request import Request
from onnxferry.providers.selection import Choice, choose
from onnxferry.providers.verify.watch import StoppedError, Watch
from onnxferry.system.ort import describe_failure
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath

PENDING, NONE = "pending", "none"
_SECONDS_TO_STOP = 5

_log = logging.getLogger(__name__)


class Session:
    """An ONNX file on the best device that gives the CPU's answers for `example`. Threads may share one.

    It chooses again if the device is lost, and in the child after a fork.

    Args:
        model: the path or the bytes of any ONNX file. A `Classifier` passes the files that are forms of one model.
        example: typical inputs, by name. They can be generated if no dimension but the batch is free.
        wait: False returns at once, and checks the accelerators in the background.
        progress: hears of each step in the choice of a device.

    The other arguments are `Classifier`'s.
    """

    def __init__(
        self,
        model: StrPath | bytes | tuple[OnnxFile, ...],
        provider: str | Sequence[str] = "auto",
        precision: str = "auto",
        goal: str = "latency",
        threads: int | None = None,
        *,
        example: Feeds | None = None,
        cache_dir: StrPath | None = None,
        probe_timeout: float | None = None,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> None:
        self.request = request = Request.of(provider, precision, goal, threads, cache_dir, probe_timeout)
        if not callable(progress or silent):
            raise SettingError("progress must be a function of a task's name, the work done and the total.")
        self._files = model if isinstance(model, tuple) else (_with_reference(model, example, request.threads),)
        self._inputs, self._outputs = self._files[0].signature.inputs, self._files[0].signature.outputs
        self._dtypes = self._files[0].onnx.numeric_dtypes if isinstance(self._files[0], ExternalFile) else None
        self._waits, self._progress, self._step = wait, progress or silent, ""
        self._lock, self._watch = threading.Lock(), Watch(self._report)
        self._choice: Choice | None = None
        self._background: threading.Thread | None = None
        self._background_error: Exception | None = None
        self._failure: str | None = None
        if wait or request.providers == ("cpu",):
            self._choice = choose(self._files, request, self._watch)
            self._announce(self._choice)
        else:
            if not request.providers:
                self._choice = choose(self._files, replace(request, providers=("cpu",)), self._watch)
            self._background = threading.Thread(target=self._choose_in_background, name="onnxferry", daemon=True)
            self._background.start()
        _instances.add(self)

    @property
    def candidate(self) -> Candidate:
        """The file that runs, and its device."""
        return self._chosen().candidate

    @property
    def provider(self) -> str:
        """The device that runs the model, such as `cpu` or `cuda:1`, or `pending` while calls would wait for one."""
        return self._status or self.candidate.device.name

    @property
    def precision(self) -> str:
        return self._status or self.candidate.precision

    def explain(self) -> str:
        """What runs the model, and the verdict on every candidate."""
        if (status := self._status) == NONE:
            return self._failure or "This model is closed."
        if status:
            names = ", ".join(self.request.providers) or "a device"
            return f"Nothing runs yet: calls wait for {names}. {self._step}".rstrip()
        is_checking, choice = self._background is not None, self._chosen()
        candidate = choice.candidate
        lines = [f"Running {candidate.file.name} on {candidate.device.name} ({candidate.device.description})."]
        lines += [f"{'*' if each.candidate == candidate else '-'} {each}" for each in choice.verdicts]
        if isinstance(candidate.file, ExternalFile) and any(candidate.file.is_random):
            lines.append("- Some outputs are random, so no check could compare their values.")
        return "\n".join(lines + [f"- Still checking the other devices. {self._step}".rstrip()] * is_checking)

    def run(self, feeds: Feeds) -> dict[str, NDArray[Any]]:
        """From arrays by input name to arrays by output name."""
        try:
            inputs = [feeds[name] for name in self._inputs]
            # ONNX Runtime would misread some other types in silence.
            is_plain = [tensor.dtype for tensor in inputs] == self._dtypes and len(inputs) == len(feeds)
        except (AttributeError, LookupError, TypeError):
            is_plain = False
        if not is_plain:
            self._require_inputs(feeds)
        return dict(zip(self._outputs, self.dispatch(inputs)[0]))  # noqa: B905

    def dispatch(
        self, inputs: Tensors, alone: bool = False, failed: Sequence[Candidate] = ()
    ) -> tuple[Tensors, Candidate]:
        """`run` by position, which also tells what ran this very call. `alone` keeps to the calling thread."""
        choice = self._choice or self._chosen()
        try:
            return (choice.engine.run_alone(inputs) if alone else choice.engine.run(inputs)), choice.candidate
        except SettingError:
            raise
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            self._require_inputs(self._files[0].signature.feeds(inputs))
            self._recover(choice, error, failed)
        return self.dispatch(inputs, alone, (*failed, choice.candidate))

    def close(self) -> None:
        """Release the engine and its threads, and end any check that is under way."""
        self._stop_checks()
        with self._lock:
            self._choice = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Session, **self.request.as_options(), wait=self._waits), (self._files,)

    @property
    def _status(self) -> str | None:
        """What stands for the device while there is none, for a caller who must not wait."""
        if self._waits or self._choice:
            return None
        return NONE if self._failure or self._watch.stop.is_set() else PENDING

    def _report(self, task: str, done: int, total: int) -> None:
        self._step = f"{task}..."
        try:
            self._progress(task, done, total)
        except Exception:  # An app's display must not cost it the device.
            _log.exception("The progress callback failed.")

    def _announce(self, choice: Choice) -> None:
        self._report(f"Running {choice.candidate.file.name} on {choice.candidate.device.name}", 1, 1)

    def _choose_in_background(self) -> None:
        watch = replace(self._watch, is_in_background=True)
        try:
            choice = choose(self._files, self.request, watch, current=self._choice)
            with self._lock:
                watch.check()
                self._choice, self._background = choice, None
            self._announce(choice)
        except StoppedError:
            pass
        except Exception as error:  # Calls that wait get it. Any others stay on the CPU.
            self._background_error, self._failure = error, None if self._choice else str(error)
            _log.warning("%s", error)
            self._report(first_line(error), 1, 1)
        finally:
            self._background = None

    def _stop_checks(self) -> None:
        self._watch.stop.set()
        if (thread := self._background) and thread is not threading.current_thread():
            thread.join(_SECONDS_TO_STOP)

    def _require_inputs(self, feeds: Feeds) -> None:
        if isinstance(self._files[0], ExternalFile):
            self._files[0].onnx.require_inputs(feeds)

    def _recover(self, lost: Choice, error: Exception, failed: Sequence[Candidate]) -> None:
        """Choose again after a device fails. It gets one more chance, as it may only have slept."""
        device = lost.candidate.device
        problem = f"{device.name} failed while running the model: {describe_failure(error)}"
        if device.is_cpu or "INVALID_ARGUMENT" in str(error):
            raise ProviderError(f"{problem}.") from error
        with self._lock:
            if len(self.request.providers) == 1:
                self._choice = None
                raise ProviderError(f"{problem}. The next call opens it again.") from error
            if self._choice is lost:
                self._choice = None
                self._choice = self._choose([*failed, lost.candidate] if lost.candidate in failed else ())
                _log.warning("%s. Now using %s.", problem, self._choice.candidate.device.name)

    def _chosen(self) -> Choice:
        if (thread := self._background) and self._choice is None and thread is not threading.current_thread():
            thread.join()
        with self._lock:
            if self._choice is None and (error := self._background_error):
                self._background_error = None
                raise error
            self._choice, self._failure = self._choice or self._choose(), None
            return self._choice

    def _choose(self, avoid: Sequence[Candidate] = ()) -> Choice:
        # Under the lock, so with no callback, which might ask for the provider.
        watch = replace(self._watch, progress=silent)
        try:
            watch.check()
            return choose(self._files, self.request, watch, avoid)
        except StoppedError:
            raise SettingError("This model is closed.") from None


def _with_reference(model: StrPath | bytes, example: Feeds | None, threads: int) -> ExternalFile:
    onnx = VettedOnnx.read(model)
    if example is not None:
        return CpuReference(onnx, threads).on_example(example)
    shapes = input_shapes(onnx.header.inputs, {})
    return CpuReference(onnx, threads).on_generated(shapes)


_instances: "weakref.WeakSet[Session]" = weakref.WeakSet()


@atexit.register
def _stop_background_checks() -> None:
    for session in list(_instances):
        if session._background:
            session._stop_checks()


def _reopen_after_fork() -> None:
    for session in _instances:
        # An engine's threads do not survive a fork, and freeing it would wait for them for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session._choice))
        if session._background and not session.request.providers:  # The child must not wait for a compiler either.
            session.request = replace(session.request, providers=("cpu",))
        session._choice, session._lock, session._background = None, threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_after_fork)
