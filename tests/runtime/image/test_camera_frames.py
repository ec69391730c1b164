import io
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import noise

from onnxferry import Preprocessing
from onnxferry.errors import ImageError, SettingError
from onnxferry.image import resampling

PIXELS = noise(1900, 2100, 4)
PREPROCESSINGS = st.builds(
    Preprocessing,
    size=st.sampled_from([(28, 28), (96, 64), (400, 400)]),
    channels=st.sampled_from([1, 3]),
    resize=st.sampled_from(["stretch", "pad", "crop"]),
    interpolation=st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos"]),
    crop_fraction=st.sampled_from([0.875, 1.0]),
)
VIEWS = [
    np.s_[:28, :28],
    np.s_[7:490, 3:644],
    np.s_[::3, ::-2],
    np.s_[:999, :300],
    np.s_[:400, :400],
    np.s_[:1899, :2099],
]


@settings(max_examples=120)
@given(PREPROCESSINGS, st.sampled_from(VIEWS), st.sampled_from(["none", "opaque", "varied"]))
def test_a_frame_gives_the_very_pixels_of_its_picture(preprocessing, view, alpha):
    frame = PIXELS[view][..., : 3 if alpha == "none" else 4]
    if alpha == "opaque":
        frame = frame | np.array([0, 0, 0, 255], np.uint8)
    picture = Image.fromarray(frame[..., [2, 1, 0, 3][: frame.shape[2]]])
    np.testing.assert_array_equal(preprocessing.apply(frame, "bgr"), preprocessing.apply(picture))


def test_predict_gives_the_answer_of_the_png(classifier):
    frame, file = PIXELS[:300, :400, :3] // np.array([1, 2, 9], np.uint8), io.BytesIO()
    Image.fromarray(frame[..., ::-1]).save(file, "png")
    expected = classifier.predict(file.getvalue()).logits
    np.testing.assert_array_equal(classifier.predict(frame, channel_order="bgr").logits, expected)
    np.testing.assert_allclose(next(classifier.predict_many([frame], channel_order="bgr")).logits, expected, atol=1e-4)


def test_a_view_is_not_copied_whole():
    tracemalloc.start()
    Preprocessing((64, 64)).apply(PIXELS[:1080, :1920, :3], "bgr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1080 * 1920 * 3 / 5


def test_an_order_that_is_unknown_or_unsaid_is_refused():
    with pytest.raises(SettingError, match="channel order"):
        Preprocessing((8, 8)).apply(PIXELS[:8, :8, :3], "BRG")
    with pytest.raises(ImageError):
        Preprocessing((8, 8)).apply(PIXELS[:8, :8])


@settings(max_examples=40)
@given(PREPROCESSINGS, st.sampled_from([np.s_[:720, :1280], np.s_[:481, :1203]]), st.booleans())
def test_a_large_picture_is_resized_as_pillow_does(preprocessing, view, has_fast_resizer):
    picture = Image.fromarray(PIXELS[view][..., :3])
    with patch.object(resampling, "_has_fast_resizer", lambda: has_fast_resizer):
        found = preprocessing.apply(picture)
    with patch.object(Preprocessing, "_is_large", lambda *_: False):
        difference = np.abs(found.astype(int) - preprocessing.apply(picture))
    assert difference.max() <= has_fast_resizer
    assert difference.mean() < 0.01
