"""The Python that goes into a bundle."""

import hashlib
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onnxferry.errors import DownloadError, SettingError, first_line
from onnxferry.system.download import download
from onnxferry.system.progress import Progress
from onnxferry.system.storage import cache_folder, write_whole

EMBEDDABLE_URL = "https://www.python.org/ftp/python/3.11.9/python-3.11.9-embed-amd64.zip"
EMBEDDABLE_SHA256 = "009d6bf7e3b2ddca3d784fa09f90fe54336d5b60f0e0f305c37f400bf83cfd3b"

_MOST_BYTES = 64 * 2**20
_X86_64 = 0x8664
# By name, so that nothing else that its owner keeps in the folder is handed on.
_WANTED = re.compile(
    r"python\.exe|python3\d+\.zip|LICENSE\w*\.txt|(?:DLLs/|Library/bin/)?[\w.-]+\.(?:dll|pyd)"
    r"|Lib/(?!(?:site-packages|test|idlelib|tkinter|turtledemo|ensurepip)/|\w+customize\.py)(?:\w+/)*\w+\.py",
    re.I,
)


@dataclass(frozen=True)
class Interpreter:
    version: str
    files: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> "Interpreter":
        """From an embeddable build, zipped or not, an installed Python, or a conda environment."""
        try:
            if path.suffix.lower() == ".zip":
                with zipfile.ZipFile(path) as archive:
                    files = _chosen(archive.namelist(), archive.read)
            else:
                folder = path.parent if path.suffix.lower() == ".exe" else path
                found = folder.rglob("*") if (folder / "python.exe").exists() else ()
                names = (file.relative_to(folder).as_posix() for file in found)
                files = _chosen(names, lambda name: (folder / name).read_bytes())
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise SettingError(f"Cannot read {path}: {first_line(error)}.") from error
        minor = next((match[1] for name in files if (match := re.fullmatch(r"python3(\d+)\.dll", name))), None)
        if minor is None or "python.exe" not in files:
            raise SettingError(f"{path} is not a whole Python for Windows, with python.exe and python3XX.dll in it.")
        if int(minor) < 11 or _machine(files["python.exe"]) != _X86_64:
            raise SettingError(f"The Python in {path} must be 3.11 or later, and built for x86-64.")
        # With this file, Python ignores the PC's registry, variables and other installations.
        search_path = [f"python3{minor}.zip", ".", "DLLs", "Lib", r"..\packages", ""]
        return cls(f"3.{minor}", files | {f"python3{minor}._pth": "\r\n".join(search_path).encode()})


def embeddable_python(progress: Progress) -> Path:
    """python.org's build, from the cache or downloaded into it."""
    path = cache_folder() / "python" / EMBEDDABLE_URL.rpartition("/")[2]
    if not (path.is_file() and _is_expected(path.read_bytes())):
        try:
            content = download(EMBEDDABLE_URL, _MOST_BYTES, progress)
        except DownloadError as error:
            raise DownloadError(f"{error} Fetch that file another way, and name it with --python.") from error
        if not _is_expected(content):
            raise DownloadError(f"{EMBEDDABLE_URL} sent a file with another SHA-256 than expected, so it is not used.")
        write_whole(path, content)
    return path


def _is_expected(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == EMBEDDABLE_SHA256


def _chosen(names: Iterable[str], read: Callable[[str], bytes]) -> dict[str, bytes]:
    # conda keeps its libraries where only an activated environment finds them.
    return {
        PurePosixPath(name).name if name.startswith("Library/") else name: read(name)
        for name in names
        if _WANTED.fullmatch(name) and not name.startswith("lib/")
    }


def _machine(program: bytes) -> int | None:
    """The processor that a Windows program is for."""
    try:
        (header,) = struct.unpack_from("<I", program, 0x3C)
        return int(struct.unpack_from("<H", program, header + 4)[0])
    except struct.error:
        return None
