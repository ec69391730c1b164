"""What people try on a digit model."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support import encoded, noise

from onnxferry import Classifier
from onnxferry.data import load_data
from onnxferry.data.fingerprints import near_copy_pairs
from onnxferry.image.centring.redraw import is_light_on_dark
from onnxferry_bench import evaluate


@pytest.fixture(scope="module")
def digits(digits_run):
    return Classifier(digits_run)


def test_centring_changes_no_test_image(digits, mnist, rig):
    np.testing.assert_array_equal(mnist.test.pixels(digits.preprocessing), mnist.test.images)
    fashion = load_data("fashion-mnist", rig("fashion-mnist"))
    np.testing.assert_array_equal(fashion.test.pixels(digits.preprocessing), fashion.test.images)
    exact = evaluate(Classifier(digits.model, precision="fp32"), mnist).accuracy
    assert exact > 0.988
    assert evaluate(digits, mnist).accuracy > exact - 0.005


def test_centring_changes_no_training_image(mnist, rig):
    for data in (mnist, load_data("fashion-mnist", rig("fashion-mnist"))):
        assert all(map(is_light_on_dark, data.split("all").images))


@pytest.mark.parametrize("side", [28, 150])
def test_a_digit_in_a_box_is_read(digits, mnist, side):
    random, right = np.random.default_rng(0), 0
    for image, target in zip(mnist.test.images[:100], mnist.test.targets, strict=False):
        page = Image.new("L", (168, 168))
        page.paste(Image.fromarray(image[..., 0]).resize((132, 132)), (18, 18))
        inset, width = int(random.choice([0, 0, 6, 12])), int(random.integers(6, 14))
        ImageDraw.Draw(page).rectangle((inset, inset, 167 - inset, 167 - inset), outline=255, width=width)
        right += digits.predict(ImageOps.invert(page).resize((side, side), Image.Resampling.BOX)).label == str(target)
    assert right >= 97


def test_a_small_dark_digit_off_centre_on_noisy_paper_is_read(digits, mnist):
    random, right = np.random.default_rng(0), 0
    for image, target in zip(mnist.test.images[:100], mnist.test.targets, strict=False):
        ink = np.zeros((240, 320))
        top, left = random.integers(0, 180, 2)
        ink[top : top + 56, left : left + 56] = Image.fromarray(image[..., 0]).resize((56, 56))
        page = 170 - ink / 2 + np.linspace(-15, 15, 320) + random.normal(0, 10, ink.shape)
        right += digits.predict(encoded(page.clip(0, 255).astype(np.uint8), "JPEG")).label == str(target)
    assert right >= 95


def test_a_black_digit_on_a_transparent_background_is_read(digits, mnist):
    for image in mnist.test.images[:20]:
        layer = np.concatenate([np.zeros((28, 28, 3), np.uint8), image], axis=2)
        assert digits.predict(encoded(layer)).label == digits.predict(255 - image).label == digits.predict(image).label


@pytest.mark.parametrize("ink", [(250, 250, 250), (220, 220, 220), (255, 253, 208)])
def test_a_pale_digit_on_a_transparent_background_is_read(digits, mnist, ink):
    for image in mnist.test.images[:20]:
        layer = np.concatenate([np.full((28, 28, 3), ink, np.uint8), image], axis=2)
        on_black = (image * np.array(ink) / 255).round().astype(np.uint8)
        assert digits.predict(encoded(layer)).label == digits.predict(on_black).label


def test_clothes_noise_and_blank_pages_are_flagged(digits, mnist, sample):
    def flagged(images):
        return np.mean([prediction.unfamiliar for prediction in digits.predict_many(images)])

    blanks = [np.full((100, 80), level, np.uint8) for level in range(0, 256, 15)]
    assert min(flagged(sample.test.images), flagged(noise(100, 28, 28)), flagged(blanks)) >= 0.9
    assert flagged(mnist.test.images) <= 0.02


def test_distinct_digits_are_not_near_copies(mnist):
    assert len(near_copy_pairs(mnist.split("all").identities.fingerprints)) == 0
