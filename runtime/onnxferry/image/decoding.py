"""Turn whatever holds a picture into an upright, opaque, 8-bit grey or RGB Pillow image."""

import io
import os
import stat
import threading
import traceback
from contextlib import ExitStack, suppress
from typing import IO, NoReturn, TypeAlias

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from onnxferry.arrays import Pixels
from onnxferry.errors import ImageError, OnnxFerryError, first_line, needs_extra
from onnxferry.image.bit_depth import BRIGHTEST, load_eight_bit
from onnxferry.image.frames import Frame
from onnxferry.image.transparency import opaque

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_JPEG_PIXELS = 260_000_000
MAX_IMAGE_SIDE = 2**17
MAX_IMAGE_BYTES = 2**30
SHRINK_ABOVE_PIXELS = 3_000_000

_STRIP_PIXELS = 2**20
# A closed list, because some of Pillow's other readers start programs such as Ghostscript.
_FORMATS = ("PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_LIMIT_LOCK = threading.Lock()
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


class OpenedImage:
    """A file's content with only its header read, for a caller that must know the size first. It decodes once."""

    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        try:
            self._unread = [_from_file(io.BytesIO(content))]
        except Exception as error:
            _cannot_read(self, error)
        self.pixels = self._unread[0].width * self._unread[0].height

    def take(self) -> Image.Image:
        """Keeps no reference, so that the full-size pixels are freed as soon as `decode` is done with them."""
        return self._unread.pop()


ImageSource: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | Pixels | OpenedImage | Frame


def describe(source: object) -> str:
    """A name for `source` in messages."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the image"


def decode(
    source: ImageSource, shortest_side: int, white_level: int | None = None, pale_on_black: bool = True
) -> Image.Image:
    """Read `source`. A large photo is shrunk on the way, to no less than `shortest_side`."""
    try:
        with ExitStack() as files:
            return _plain(
                _open(source, files),
                shortest_side,
                white_level,
                pale_on_black,
                ours=not isinstance(source, Image.Image),
            )
    except Exception as error:  # Pillow's readers raise many kinds of error on damaged files.
        _cannot_read(source, error)


def _cannot_read(source: ImageSource, error: Exception) -> NoReturn:
    # Callers keep these errors, whose frames would keep the full-size pixels of every damaged file.
    cause: BaseException | None = error
    while cause is not None:
        traceback.clear_frames(cause.__traceback__)
        cause = cause.__cause__
    if isinstance(error, ImageError):
        raise ImageError(f"Cannot read {describe(source)}: {error}.") from None
    if isinstance(error, OnnxFerryError):
        raise error
    raise ImageError(f"Cannot read {describe(source)}: {first_line(error)}.") from error


def _open(source: ImageSource, files: ExitStack) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, OpenedImage):
        return source.take()
    if isinstance(source, Frame):
        return source.image()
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
        photo = _open_jpeg(file)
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


def _open_jpeg(file: IO[bytes]) -> Image.Image:
    """Pillow's limit would refuse a phone's 200-megapixel photo, which costs little since it shrinks as it decodes."""
    with suppress(Image.DecompressionBombError, Image.DecompressionBombWarning):
        return JpegImagePlugin.JpegImageFile(file)
    file.seek(0)
    with _LIMIT_LOCK:  # The limit is the host app's, so it is lifted only while this one header is read.
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImagePlugin.JpegImageFile(file)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def shrink_factor(size: tuple[int, ...], shortest_side: int) -> int:
    is_large = size[0] * size[1] > SHRINK_ABOVE_PIXELS
    return next((factor for factor in (8, 4, 2) if is_large and min(size) // factor >= shortest_side), 1)


def _plain(
    image: Image.Image, shortest_side: int, white_level: int | None, pale_on_black: bool, ours: bool
) -> Image.Image:
    if 0 in image.size:
        raise ImageError("it has no pixels")
    if max(image.size) > MAX_IMAGE_SIDE:
        raise ImageError(f"{image.width}x{image.height} is over the limit of {MAX_IMAGE_SIDE:,} pixels a side")
    factor = shrink_factor(image.size, shortest_side)
    # JPEG can shrink while it decodes, but that would alter an image that the caller opened.
    if factor > 1 and ours and image.draft(None, (image.width // factor, image.height // factor)):
        factor = 1
    eight_bit = load_eight_bit(image, white_level)
    turn = _TURN_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    brightest = eight_bit.info.get(BRIGHTEST)
    # Each full-size copy is let go before the next is made.
    image = eight_bit
    del eight_bit
    if factor > 1 and image.mode not in ("L", "RGB") and not image.has_transparency_data:
        image = _reduced_in_strips(image, factor)
    else:
        image = opaque(image, pale_on_black)
        if factor > 1:
            image = image.reduce(factor)
    if brightest is not None:
        image.info[BRIGHTEST] = brightest
    return image if turn is None else image.transpose(turn)


def _reduced_in_strips(image: Image.Image, factor: int) -> Image.Image:
    """The pixels of `opaque(image).reduce(factor)`, with no full-size copy. A background needs the whole picture."""
    rows = factor * max(1, _STRIP_PIXELS // (factor * image.width))
    mode = opaque(image.crop((0, 0, 1, 1))).mode
    reduced = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        reduced.paste(opaque(strip).reduce(factor), (0, top // factor))
    return reduced
