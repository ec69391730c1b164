import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import encoded, noise, save
from support.pictures import RGB, SMOOTH, difference
from torchvision import transforms

from onnxferry import OnnxFerryError, Preprocessing
from onnxferry.data import Samples
from onnxferry.data.store import PixelStore
from onnxferry_train.engine.batches import Batches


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


def test_a_large_photo_is_shrunk_alike_from_a_file_and_an_array():
    photo = SMOOTH.resize((2400, 1800))
    content = encoded(photo, "JPEG", quality=95)
    assert difference(RGB.apply(content), RGB.apply(np.asarray(photo))).max() <= 3
    assert difference(RGB.apply(content), photo.resize((32, 24), Image.Resampling.BILINEAR)).max() <= 3


@pytest.mark.parametrize(
    "setting", [{"size": 224}, {"size": (0, 4)}, {"channels": 4}, {"mean": [1, 2]}, {"std": [0]}, {"resize": "fit"}]
)
def test_bad_preprocessing_is_refused(setting):
    with pytest.raises(OnnxFerryError, match=f"{next(iter(setting))}|side"):
        Preprocessing(**{"size": (8, 8), **setting})


def test_the_published_vectors_are_the_runtimes(pytestconfig):
    vectors = json.loads((pytestconfig.rootpath / "docs" / "resize-vectors.json").read_text())
    source = vectors["source"]
    image = np.array(source["pixels"], np.uint8).reshape(source["height"], source["width"], 3)
    for case in vectors["cases"]:
        assert Preprocessing(**case["preprocessing"]).apply(image).ravel().tolist() == case["pixels"]
