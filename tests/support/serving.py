"""A real `onnxferry serve`, on a free loopback port."""

import subprocess
import sys
import time
from contextlib import contextmanager

from onnxferry.system.processes import python_environment


def eventually(check):
    deadline = time.monotonic() + 20
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(model, *options, before="", **environment):
    """Yields the address and the process. `before` is code that runs in it first."""
    program = f"{before}\nfrom onnxferry_cli.main import main; main()"
    command = [sys.executable, "-c", program, "serve", model, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=python_environment() | environment) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.kill()
