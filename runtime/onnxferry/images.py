"""Turn whatever holds a picture into an upright, opaque, 8-bit grey or RGB Pillow image."""

import io
import os
import stat
from contextlib import ExitStack
from typing import IO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from onnxferry.arrays import Pixels
from onnxferry.bit_depth import BRIGHTEST, load_eight_bit
from onnxferry.errors import ImageError, OnnxFerryError, first_line, needs_extra
from onnxferry.transparency import opaque

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | Pixels

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_JPEG_PIXELS = 260_000_000
MAX_IMAGE_SIDE = 2**17
MAX_IMAGE_BYTES = 2**30
SHRINK_ABOVE_PIXELS = 3_000_000

# A closed list, because some of Pillow's other readers start programs such as Ghostscript.
_FORMATS = ("PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypheis", b"ftypmif1")
_TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def describe(source: object) -> str:
    """A name for `source` in messages."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the image"


def decode(source: ImageSource, shortest_side: int, white_level: int | None = None) -> Image.Image:
    """Read `source`. A large photo is shrunk on the way, to no less than `shortest_side`."""
    try:
        with ExitStack() as files:
            return _plain(_open(source, files), shortest_side, white_level, ours=not isinstance(source, Image.Image))
    except ImageError as error:
        raise ImageError(f"Cannot read {describe(source)}: {error}.") from None
    except OnnxFerryError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds of error on damaged files.
        raise ImageError(f"Cannot read {describe(source)}: {first_line(error)}.") from error


def _open(source: ImageSource, files: ExitStack) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray):
        return from_array(source)
    if isinstance(source, str | os.PathLike):
        return _from_file(files.enter_context(_open_file(source)))
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(io.BytesIO(source))
    if hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        return _from_file(io.BytesIO(source.read()))
    raise ImageError(
        f"wanted a path, bytes, a binary file, a Pillow image or a uint8 array, not {type(source).__name__}"
    )


def _open_file(path: str | os.PathLike[str]) -> IO[bytes]:
    # No Path is made, since Python 3.11 interns each one's parts, which adds up over many files.
    kind = os.stat(path).st_mode  # noqa: PTH116
    if not stat.S_ISREG(kind):  # Opening a pipe would wait for ever.
        raise ImageError("it is a folder, not an image" if stat.S_ISDIR(kind) else "it is not a file")
    return open(path, "rb")  # noqa: PTH123


def from_array(array: Pixels) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)):
        raise ImageError(
            "wanted a uint8 array (0 to 255) shaped [height, width] or [height, width, 3], "
            f"not {array.dtype} {list(array.shape)}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _from_file(file: IO[bytes]) -> Image.Image:
    start = file.read(32)
    if file.seek(0, os.SEEK_END) > MAX_IMAGE_BYTES:
        raise ImageError(f"it is over the limit of {MAX_IMAGE_BYTES // 2**30} GB")
    file.seek(0)
    if not start:
        raise ImageError("it is empty")
    if start.startswith(b"\xff\xd8\xff"):
        # Image.open would refuse a 200-megapixel photo, and its limit is the host app's to set.
        photo = JpegImagePlugin.JpegImageFile(file)
        if photo.width * photo.height > MAX_JPEG_PIXELS:
            raise ImageError(f"{photo.width}x{photo.height} is over the limit of {MAX_JPEG_PIXELS:,} pixels")
        return photo
    if start[4:12] in _HEIC_BRANDS and b"avif" not in start:
        with needs_extra("heic", "Reading HEIC"):
            import pillow_heif
        return pillow_heif.HeifImageFile(file)
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ImageError("it is not a JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF, HEIC or PNM image") from None


def _plain(image: Image.Image, shortest_side: int, white_level: int | None, ours: bool) -> Image.Image:
    if 0 in image.size:
        raise ImageError("it has no pixels")
    if max(image.size) > MAX_IMAGE_SIDE:
        raise ImageError(f"{image.width}x{image.height} is over the limit of {MAX_IMAGE_SIDE:,} pixels a side")
    factor = 1
    if image.width * image.height > SHRINK_ABOVE_PIXELS:
        factor = next((f for f in (8, 4, 2) if min(image.size) // f >= shortest_side), 1)
    # JPEG can shrink while it decodes, but that would alter an image that the caller opened.
    if factor > 1 and ours and image.draft(None, (image.width // factor, image.height // factor)):
        factor = 1
    eight_bit = load_eight_bit(image, white_level)
    turn = _TURN_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = opaque(eight_bit)
    if factor > 1:
        image = image.reduce(factor)
    if BRIGHTEST in eight_bit.info:
        image.info[BRIGHTEST] = eight_bit.info[BRIGHTEST]
    return image if turn is None else image.transpose(turn)
