"""Centring a subject, and leaving out frames and ruled lines."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import encoded
from support.drawings import STROKES, drawn

from onnxferry import Preprocessing
from onnxferry.data.readers.named import NAMED_SETS
from onnxferry.image.centring.frames import unframed
from onnxferry.image.centring.redraw import is_light_on_dark

DIGITS = Preprocessing((28, 28), 1, style="centred")


def box(inset, width, level=255):
    return lambda pen: pen.rectangle((inset, inset, 223 - inset, 223 - inset), outline=level, width=width)


def lines(*ends, level=255):
    return lambda pen: [pen.line(each, level, 8) for each in ends]


FRAMES = {
    "at the edge": box(0, 8),
    "thick": box(0, 32),
    "inset": box(16, 8),
    "grey": box(8, 8, 90),
    "double": lambda pen: (box(0, 8)(pen), box(16, 8)(pen)),
    "one side": lines((3, 0, 3, 223)),
    "three sides": lines([(19, 16), (19, 203), (203, 203), (203, 16)]),
    "skewed": lines([(24, 14), (210, 24), (200, 210), (14, 200), (24, 14)]),
    "neighbours": lines((0, 19, 223, 19), (0, 203, 223, 203), (27, 19, 27, 203), (195, 19, 195, 203)),
    "underline": lines((12, 195, 212, 195)),
    "touching": lines([(19, 19), (19, 171), (203, 171), (203, 19), (19, 19)]),
}


def likeness(first, second):
    """The correlation of what the model sees, allowing for a pixel's shift."""
    first, second = (DIGITS.apply(page)[..., 0].astype(float) for page in (first, second))
    shifted = [np.roll(second, (down, across), (0, 1)) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    return max(np.corrcoef(first.ravel(), each.ravel())[0, 1] for each in shifted)


@pytest.mark.parametrize("side", [28, 224])
@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_is_left_out(frame, side):
    for digit in "147":
        plain, framed = (ImageOps.invert(drawn(digit, each, side)) for each in (None, FRAMES[frame]))
        assert likeness(plain, framed) > 0.8, digit


@pytest.mark.parametrize("side", [28, 224])
@pytest.mark.parametrize("frame", ["at the edge", "inset", "underline"])
def test_a_light_frame_on_a_dark_board_is_left_out(frame, side):
    assert likeness(ImageOps.invert(drawn("2", side=side)), drawn("2", FRAMES[frame], side)) > 0.9


def test_a_frame_on_noisy_shaded_paper_is_left_out():
    ink = np.asarray(drawn("2", FRAMES["skewed"]))
    page = 200 - 0.7 * ink + np.linspace(-15, 15, 224) + np.random.default_rng(0).normal(0, 8, ink.shape)
    assert likeness(drawn("2"), encoded(page.clip(0, 255).astype(np.uint8), "JPEG")) > 0.9


def test_a_ruled_line_through_a_digit_does_not_cut_it():
    assert likeness(drawn("7"), ImageOps.invert(drawn("7", lines((0, 112, 223, 112))))) > 0.9


@pytest.mark.parametrize("margin", [0, 3, 40])
@pytest.mark.parametrize("digit", STROKES)
def test_a_digits_own_strokes_are_not_a_frame(digit, margin):
    page = drawn(digit)
    cropped = ImageOps.invert(ImageOps.expand(page.crop(page.getbbox()), margin))
    assert unframed(np.asarray(cropped, np.float32)) is None


def test_a_bag_with_a_logo_keeps_its_outline():
    page = ImageOps.invert(drawn("7", box(0, 40)))
    seen = Preprocessing((28, 28), 1, style="centred", object_fraction=1).apply(page)
    assert (seen > 128).mean() > 0.6


@pytest.mark.parametrize(("side", "channels"), [(28, 1), (28, 3), (56, 1), (224, 3)])
def test_a_black_frame_does_not_pass_for_a_dark_background(side, channels):
    plain, framed = drawn("2", side=side), ImageOps.invert(drawn("2", box(0, 8), side))
    assert [is_light_on_dark(np.dstack([page] * channels)) for page in (plain, framed)] == [True, False]


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (12, 12), (500, 13), (40, 60)])
def test_any_shape_of_picture_can_be_centred(size):
    noise = np.random.default_rng(0).integers(0, 2, size, np.uint8) * 255
    for page in (noise, np.zeros_like(noise), np.sort(noise, axis=0), np.sort(noise, axis=1)):
        assert DIGITS.apply(page).shape == (28, 28, 1)
        assert is_light_on_dark(page) in (True, False)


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
