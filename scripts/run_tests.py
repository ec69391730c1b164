"""Set up `.venv` in this folder, then run pytest with any arguments given. Needs only Python."""

import subprocess
import sys

from quickstart import PROGRAMS, ROOT, install

EXTRAS = "cpu,train,heic,serve,dev"

if __name__ == "__main__":
    install(EXTRAS)
    sys.exit(subprocess.call([PROGRAMS / "python", "-m", "pytest", *sys.argv[1:]], cwd=ROOT))
