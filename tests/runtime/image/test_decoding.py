import sys

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import encoded, noise
from support.pictures import RGB, SMOOTH, difference

from onnxferry import OnnxFerryError
from onnxferry.image.decoding import decode


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tagged = SMOOTH.copy()
    tagged.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(tagged)
    found = decode(encoded(SMOOTH, format, exif=exif), 64)
    assert found.size == upright.size
    assert difference(found, upright).mean() < 4


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "CMYK", {"quality": 95}),
        ("JPEG", "RGB", {"progressive": True, "quality": 95}),
        ("PNG", "P", {}),
        ("PNG", "RGBA", {}),
        ("PNG", "LA", {}),
        ("PNG", "1", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("BMP", "P", {}),
        ("TIFF", "CMYK", {}),
        ("GIF", "P", {}),
        ("AVIF", "RGB", {"quality": 95}),
        ("PPM", "L", {}),
    ],
)
def test_each_format_gives_its_plain_twin(format, mode, options):
    image = SMOOTH.convert(mode)
    assert difference(RGB.apply(encoded(image, format, **options)), RGB.apply(image.convert("RGB"))).mean() < 2


def test_heic_is_read_upright_through_its_extra(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.register_heif_opener()
    SMOOTH.save(tmp_path / "photo.heic", quality=95, exif=exif.tobytes())
    assert difference(decode(tmp_path / "photo.heic", 64), SMOOTH.rotate(-90, expand=True)).mean() < 4


def test_heic_without_its_extra_says_which(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(OnnxFerryError, match=r"\.\[heic\]"):
        RGB.apply(b"\0\0\0\x18ftypheic" + bytes(40))


def _claiming_size(width, height):
    content = bytearray(encoded(Image.new("L", (16, 16)), "JPEG"))
    at = content.index(b"\xff\xc0") + 5
    content[at : at + 4] = height.to_bytes(2) + width.to_bytes(2)
    return bytes(content)


def test_200_megapixels_are_below_the_limit():
    assert RGB.apply(_claiming_size(16320, 12240)).shape == (24, 32, 3)
    assert Image.MAX_IMAGE_PIXELS < 100_000_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not a JPEG"),
        (encoded(noise(99, 99, 3), "JPEG")[:3000], "truncated"),
        (encoded(noise(99, 99, 3))[:3000], "truncated"),
        (encoded(np.ones((4, 4), np.float32), "TIFF"), "32-bit"),
        (_claiming_size(60000, 60000), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(OnnxFerryError, match=rf"bad\.jpg.*{cause}"):
        RGB.apply(tmp_path / "bad.jpg")
