"""How the caller follows a choice of device, and stops it."""

import threading
from dataclasses import dataclass, field

from onnxferry.system.progress import Progress, silent

POLL_SECONDS = 0.05


class StoppedError(BaseException):
    """The session was closed. It is no Exception, so that nothing takes it for a device's failure."""


@dataclass(frozen=True)
class Watch:
    progress: Progress = silent
    is_in_background: bool = False
    stop: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def step(self, task: str) -> None:
        self.check()
        self.progress(task, 0, 0)
