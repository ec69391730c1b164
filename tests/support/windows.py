"""Stand-ins for a Windows Python, and the way to run things under Wine."""

import os
import struct
import zipfile


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def wine_environment(prefix, cpp_runtime="n,b"):
    """With `cpp_runtime` as n, Wine's own copies cannot stand in for missing ones."""
    cpp = f"msvcp140,vcruntime140,vcruntime140_1,msvcp140_1={cpp_runtime}"
    return {
        **os.environ,
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n,b;{cpp}",
    }


def hollow_python(folder, minor=12, machine=0x8664):
    """The files by which a Python is recognised, with nothing in them that could run."""
    folder.mkdir(parents=True)
    (folder / "python.exe").write_bytes(b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4sH", 0x40, b"PE", machine))
    for name in (f"python3{minor}.dll", "msvcp140.dll", "LICENSE.txt"):
        (folder / name).write_text(name)
    return folder


def embeddable_zip(conda_python, archive):
    """A conda environment's Python, laid out as python.org's embeddable build is: flat, and without msvcp140."""
    library = archive.with_name("python311.zip")
    with zipfile.PyZipFile(library, "w") as packed:
        for path in (conda_python / "Lib").rglob("*.py"):
            if not {"site-packages", "test"} & set(path.relative_to(conda_python).parts):
                packed.write(path, path.relative_to(conda_python / "Lib"))
    patterns = ("python.exe", "python3*.dll", "vcruntime140*.dll", "ucrtbase.dll", "zlib.dll", "LICENSE*", "DLLs/*.pyd")
    patterns += ("Library/bin/lib*.dll", "Library/bin/ffi*.dll")
    with zipfile.ZipFile(archive, "w") as packed:
        for path in (library, *(path for pattern in patterns for path in conda_python.glob(pattern))):
            packed.write(path, path.name)
        packed.writestr("python311._pth", "python311.zip\r\n.\r\n")
    return archive
