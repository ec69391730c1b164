"""What decoding a large picture costs."""

import gc

import pytest
from PIL import Image
from support import encoded, noise

from onnxferry.errors import ImageError
from onnxferry.image import decoding
from onnxferry.image.decoding import OpenedImage, decode


def alive(size):
    return sum(issubclass(type(each), Image.Image) and each.size == size for each in gc.get_objects())


@pytest.mark.parametrize(("mode", "format"), [("1", "PNG"), ("P", "GIF"), ("CMYK", "TIFF")])
@pytest.mark.parametrize(("side", "factor"), [(10, 8), (40, 2)])
def test_strips_give_the_same_pixels_with_no_full_size_copy(monkeypatch, mode, format, side, factor):
    monkeypatch.setattr(decoding, "SHRINK_ABOVE_PIXELS", 0)
    monkeypatch.setattr(decoding, "_STRIP_PIXELS", 2000)
    picture = Image.fromarray(noise(101, 93, 3)).convert(mode)
    content, expected = encoded(picture, format), picture.convert("L" if mode == "1" else "RGB").reduce(factor)
    converted, convert = [], Image.Image.convert
    monkeypatch.setattr(Image.Image, "convert", lambda self, *a: converted.append(self.height) or convert(self, *a))
    found = decode(content, side)
    assert (found.mode, found.size, found.tobytes()) == (expected.mode, expected.size, expected.tobytes())
    assert max(converted) < 101


def test_an_opened_photo_gives_the_same_pixels_and_keeps_none():
    photo = encoded(Image.fromarray(noise(20, 20, 3)).resize((2008, 1600)), "JPEG")
    opened = OpenedImage(photo, "photo.jpg")
    assert opened.pixels == 2008 * 1600
    assert decode(opened, 64).tobytes() == decode(photo, 64).tobytes()
    assert alive((251, 200)) == 0


def test_the_error_of_a_damaged_picture_keeps_no_pixels():
    with pytest.raises(ImageError, match="truncated") as kept:
        decode(encoded(noise(317, 211))[:-2000], 64)
    assert kept.value.__cause__ is not None
    assert alive((211, 317)) == 0
