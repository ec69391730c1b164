"""A zip of any other kind of data set. It is unpacked into the cache."""

import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from onnxferry.data.readers.split_names import split_named
from onnxferry.data.readers.unpacked import require_room, unpacked
from onnxferry.errors import DataError, first_line
from onnxferry.image.files import is_clutter, is_image_name
from onnxferry.system.progress import Progress

_UTF_8_FLAG = 0x800


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unzipped(path: Path, progress: Progress) -> Path:
    """The folder that holds its data, under the zip's own name, which may say that it is for training."""
    try:
        folder = unpacked(path, lambda folder: _unpack(path, folder / path.stem, progress)) / path.stem
    except (zipfile.BadZipFile, EOFError, NotImplementedError, RuntimeError, zlib.error) as error:
        raise DataError(f"Cannot unpack {path}: {first_line(error)}.") from error
    while len(inside := [each for each in folder.iterdir() if not is_clutter(each.name)]) == 1:
        if not inside[0].is_dir():
            return folder if is_image_name(inside[0].name) else inside[0]
        if split_named(inside[0].name) is not None:
            break
        folder = inside[0]
    return folder


def _unpack(path: Path, folder: Path, progress: Progress) -> None:
    folder.mkdir()
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        require_room(path, sum(member.file_size for member in members), len(members))
        for done, member in enumerate(members):
            name = PureWindowsPath(_name(member))
            if name.anchor or any(":" in part or not part.rstrip(". ") for part in name.parts):
                raise DataError(f"{path} holds {member.filename!r}, which leads outside it, so it is refused.")
            target = folder.joinpath(*name.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("xb") as file:
                shutil.copyfileobj(source, file)
            if done % 64 == 0:
                progress("Unpacking", done, len(members))


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 and does not say so."""
    with suppress(UnicodeError):
        return member.filename if member.flag_bits & _UTF_8_FLAG else member.filename.encode("cp437").decode()
    return member.filename
