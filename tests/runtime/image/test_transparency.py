import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import encoded, noise, save
from support.drawings import drawn
from support.pictures import RGB

from onnxferry import Preprocessing
from onnxferry.data import load_data
from onnxferry.image.transparency import opaque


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
            assert opaque(image).tobytes() == on("black", image).tobytes()


def test_a_pale_hairline_in_a_large_picture_goes_on_black():
    image = Image.new("LA", (1500, 1000))
    ImageDraw.Draw(image).line((100, 501, 1400, 501), (240, 255))
    assert opaque(image).tobytes() == on("black", image).tobytes()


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


@pytest.mark.parametrize(("ink", "paper"), [("black", "white"), ("white", "black")])
def test_a_drawing_on_a_transparent_background_stays_visible(ink, paper):
    layers = [Image.new("RGBA", (32, 24), background) for background in ((0, 0, 0, 0), paper)]
    for layer in layers:
        ImageDraw.Draw(layer).line([(8, 4), (22, 4), (12, 20)], ink, 3)
    np.testing.assert_array_equal(*(RGB.apply(encoded(layer)) for layer in layers))


@pytest.mark.parametrize(("ink", "background"), [("#dcdcdc", "white"), ("white", "black")])
def test_a_plain_model_of_format_version_1_keeps_the_background_that_it_was_trained_with(ink, background):
    drawing = layer(Image.new("RGB", (90, 90), ink), drawn("2", side=90))
    stored = Preprocessing.from_stored({"size": (90, 90), "style": "plain"})
    np.testing.assert_array_equal(stored.apply(drawing), on(background, drawing))
    assert Preprocessing.from_stored({"size": (28, 28), "style": "centred"}).pale_on_black


@pytest.mark.parametrize("kind", ["pale", "12-bit"])
def test_a_set_that_is_now_decoded_differently_is_not_split_as_in_version_1(tmp_path, kind):
    for number in range(10):
        levels = noise(8, 8, seed=number)
        pale = np.dstack([np.full_like(levels, 220), levels])
        save(tmp_path / "ab"[number % 2] / f"{number}.png", pale if kind == "pale" else levels.astype(np.uint16) * 16)
    assert not load_data(tmp_path).split_as_in_version_1
