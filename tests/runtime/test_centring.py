"""Frames, ruled lines and pale ink, on digits drawn here."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support import encoded

from onnxferry import Preprocessing
from onnxferry.image.centring.frames import unframed
from onnxferry.image.centring.redraw import is_light_on_dark
from onnxferry.image.transparency import opaque

DIGITS = Preprocessing((28, 28), 1, style="centred")
STROKES = {
    "0": [(80, 60), (144, 60), (144, 164), (80, 164), (80, 60), (144, 60)],
    "1": [(112, 56), (112, 168)],
    "2": [(76, 76), (112, 56), (142, 84), (80, 164), (150, 164)],
    "4": [(88, 60), (72, 128), (152, 128), (130, 128), (130, 56), (130, 168)],
    "7": [(72, 60), (150, 60), (100, 168)],
}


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


def drawn(digit, frame=None, side=224):
    """Light on black."""
    page = Image.new("L", (224, 224))
    pen = ImageDraw.Draw(page)
    if frame:
        frame(pen)
    pen.line(STROKES[digit], 255, 14, joint="curve")
    return page.resize((side, side), Image.Resampling.BOX)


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


def layer(colours, alpha, hidden="black"):
    shown = Image.composite(colours, Image.new("RGB", alpha.size, hidden), alpha.point(lambda level: 255 * (level > 0)))
    shown.putalpha(alpha)
    return shown


def on(background, image):
    page, image = Image.new("RGB", image.size, background), image.convert("RGBA")
    page.paste(image, mask=image)
    return page


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", ["#fafafa", "#f0f0f0", "#dcdcdc", "#fffdd0", "#ffff99"])
def test_pale_ink_goes_on_black(ink, mode):
    for hidden, opacity in (("black", 1), ("white", 1), ("red", 0.5)):
        alpha = Image.fromarray((np.asarray(drawn("2", side=90)) * opacity).astype(np.uint8))
        drawing = layer(Image.new("RGB", alpha.size, ink), alpha, hidden)
        for image in (drawing.convert(mode), drawing.resize((150, 150), Image.Resampling.LANCZOS).convert(mode)):
            assert opaque(image) == on("black", image)


def test_a_pale_hairline_in_a_large_picture_goes_on_black():
    image = Image.new("LA", (1500, 1000))
    ImageDraw.Draw(image).line((100, 501, 1400, 501), (240, 255))
    assert opaque(image) == on("black", image)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_other_pictures_go_on_white(mode):
    cut_out = drawn("0", side=600)
    shaded = Image.linear_gradient("L").resize(cut_out.size).point(lambda level: 190 + level // 4).convert("RGB")
    dotted = Image.new("RGB", cut_out.size, "#f0f0f0")
    dotted.putpixel((301, 161), (0, 0, 0))
    inks = [Image.new("RGB", cut_out.size, ink) for ink in ("black", "red", "#a0a0a0")]
    for colours in (shaded, dotted, *inks):
        image = layer(colours, cut_out).convert(mode)
        assert opaque(image) == on("white", image)


def test_strong_yellow_ink_stays_on_white():
    image = layer(Image.new("RGB", (224, 224), "yellow"), drawn("2"))
    assert opaque(image) == on("white", image)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", ["black", "#f0f0f0"])
def test_only_one_picture_of_full_size_is_made(monkeypatch, ink, mode):
    image = layer(Image.new("RGB", (1000, 1000), ink), drawn("2", side=1000)).convert(mode)
    sizes, wrap = [], Image.Image._new
    monkeypatch.setattr(Image.Image, "_new", lambda self, core: sizes.append(core.size) or wrap(self, core))
    opaque(image)
    assert sizes.count(image.size) == 1
