import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from support import encoded, noise, save
from torchvision import transforms

from onnxferry import OnnxFerryError, Preprocessing
from onnxferry.data import Samples
from onnxferry.data.readers.named import NAMED_SETS
from onnxferry.data.store import PixelStore
from onnxferry.image.decoding import decode
from onnxferry_train.engine.batches import Batches

RGB = Preprocessing((24, 32))
SMOOTH = Image.fromarray(noise(3, 4, 3)).resize((64, 48), Image.Resampling.BICUBIC)


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int))


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("size", [(479, 641), (641, 479), (20, 20)])
def test_training_sees_the_runtimes_pixels(tmp_path, resize, size):
    stripes = (np.indices(size).sum(axis=0) % 3 * 127).astype(np.uint8)
    path = save(tmp_path / "stripes.png", stripes)
    preprocessing = Preprocessing((28, 36), 3, [0.4, 0.5, 0.6], [0.2], resize)
    store = PixelStore(Samples(np.array([str(path)], object), np.zeros(1, np.int64)), preprocessing)
    in_training = next(Batches(store, preprocessing, torch.device("cpu")).in_order())
    np.testing.assert_allclose(in_training, preprocessing.normalise(preprocessing.apply(path)[None]), atol=1e-6)


@pytest.mark.parametrize("size", [(479, 641), (641, 479), (375, 500), (100, 100), (257, 256)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_crop_matches_torchvision(size, interpolation):
    image = Image.fromarray(noise(*size, 3))
    theirs = transforms.CenterCrop(224)(transforms.Resize(256, transforms.InterpolationMode(interpolation))(image))
    ours = Preprocessing((224, 224), resize="crop", crop_fraction=0.875, interpolation=interpolation).apply(image)
    assert difference(ours, theirs).max() <= 2
    assert difference(ours, theirs).mean() < 0.05


def test_pad_keeps_the_whole_frame_and_its_shape():
    pixels = Preprocessing((8, 8), 1, resize="pad").apply(np.full((10, 20), 255, np.uint8))
    assert pixels[:, 0, 0].tolist() == [0, 0, 255, 255, 255, 255, 0, 0]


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


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(format):
    grey = noise(24, 32)
    assert difference(RGB.apply(encoded(grey.astype(np.uint16) * 257, format)), RGB.apply(grey)).max() <= 1


@pytest.mark.parametrize(("ink", "paper"), [("black", "white"), ("white", "black")])
def test_a_drawing_on_a_transparent_background_stays_visible(ink, paper):
    layers = [Image.new("RGBA", (32, 24), background) for background in ((0, 0, 0, 0), paper)]
    for layer in layers:
        ImageDraw.Draw(layer).line([(8, 4), (22, 4), (12, 20)], ink, 3)
    np.testing.assert_array_equal(*(RGB.apply(encoded(layer)) for layer in layers))


def test_a_large_photo_is_shrunk_alike_from_a_file_and_an_array():
    photo = SMOOTH.resize((2400, 1800))
    content = encoded(photo, "JPEG", quality=95)
    assert difference(RGB.apply(content), RGB.apply(np.asarray(photo))).max() <= 3
    assert difference(RGB.apply(content), photo.resize((32, 24), Image.Resampling.BILINEAR)).max() <= 3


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


@pytest.mark.parametrize(
    "setting", [{"size": 224}, {"size": (0, 4)}, {"channels": 4}, {"mean": [1, 2]}, {"std": [0]}, {"resize": "fit"}]
)
def test_bad_preprocessing_is_refused(setting):
    with pytest.raises(OnnxFerryError, match=f"{next(iter(setting))}|side"):
        Preprocessing(**{"size": (8, 8), **setting})


def test_centring_leaves_a_named_sets_own_images_alone(sample):
    images = sample.split("all")
    np.testing.assert_array_equal(images.pixels(NAMED_SETS["fashion-sample"].preprocessing), images.images)


def test_a_product_on_white_is_read_as_well_as_its_original(classifier, sample):
    originals, pages = sample.test.take(slice(500)), []
    for number, image in enumerate(originals.images):
        page = Image.new("L", (400, 300), 255)
        product = Image.fromarray(255 - image[..., 0]).resize((168, 168), Image.Resampling.BICUBIC)
        page.paste(product, (20 + number % 200, 15 + number % 100))
        pages.append(page)
    plain, on_white = (
        np.mean([each.logits.argmax() for each in classifier.predict_many(images)] == originals.targets)
        for images in (originals.images, pages)
    )
    assert on_white > plain - 0.03 > 0.75


@pytest.mark.parametrize("level", [0, 140, 255])
def test_a_blank_page_stays_blank(level):
    page = np.random.default_rng(0).normal(level, 8, (200, 300)).clip(0, 255).astype(np.uint8)
    assert not NAMED_SETS["mnist"].preprocessing.apply(page).any()


def test_the_published_vectors_are_the_runtimes(pytestconfig):
    vectors = json.loads((pytestconfig.rootpath / "docs" / "resize-vectors.json").read_text())
    source = vectors["source"]
    image = np.array(source["pixels"], np.uint8).reshape(source["height"], source["width"], 3)
    for case in vectors["cases"]:
        assert Preprocessing(**case["preprocessing"]).apply(image).ravel().tolist() == case["pixels"]
