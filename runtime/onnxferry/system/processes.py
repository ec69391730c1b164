"""Start another Python that imports what this one does."""

import os
import sys
from pathlib import Path


def python_command(module: str) -> list[str]:
    """The command that runs `module`'s `main`; -P keeps the working folder off its path."""
    return [sys.executable, "-P", "-c", f"from {module} import main; main()"]


def python_environment() -> dict[str, str]:
    """An environment in which a child imports what this process does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
