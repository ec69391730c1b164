"""A real `onnxferry serve`, on a free loopback port."""

import subprocess
import sys
from contextlib import contextmanager

from onnxferry.providers.child import python_environment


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
