import io
import json
import struct

import numpy as np
import onnx
import png
import pytest
from support import cli, encoded, noise, save
from support.pictures import RGB, difference

from onnxferry import Classifier, Preprocessing
from onnxferry.data import load_data
from onnxferry.image.bit_depth import white_level_of_set

GREY, COLOUR = noise(8, 8), noise(8, 8, 3)


def colour_png(levels):
    file = io.BytesIO()
    png.Writer(8, 8, greyscale=False, bitdepth=16).write(file, levels.reshape(8, -1).tolist())
    return file.getvalue()


def colour_tiff(levels):
    tags = {256: 8, 257: 8, 258: 16, 262: 2, 273: 110, 277: 3, 278: 8, 279: levels.nbytes}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + directory + bytes(4) + levels.astype("<u2").tobytes()


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize(
    ("pixels", "write"),
    [(GREY, encoded), (GREY, lambda levels: encoded(levels, "TIFF")), (COLOUR, colour_png), (COLOUR, colour_tiff)],
    ids=["grey PNG", "grey TIFF", "colour PNG", "colour TIFF"],
)
def test_a_picture_that_uses_fewer_bits_is_as_bright_as_its_twin(pixels, write, bits):
    content = write(pixels.astype(np.uint16) << (bits - 8))
    for white_level in (None, 2**bits - 1):
        preprocessing = Preprocessing((8, 8), white_level=white_level)
        np.testing.assert_array_equal(preprocessing.apply(content), preprocessing.apply(pixels))


def test_the_scale_of_a_set_travels_with_its_model_so_that_a_dark_picture_stays_dark(tmp_path):
    for number in range(20):
        for label, top in (("dark", 900), ("light", 4000)):
            save(
                tmp_path / "d" / label / f"{number}.png",
                noise(8, 8, seed=[top, number]).astype(np.uint16) * (top // 256),
            )
    assert load_data(tmp_path / "d").white_level == 4095
    assert cli("train", tmp_path / "d", "--recipe", "fast", "--epochs", 30, "--out", tmp_path / "run").exit_code == 0
    assert cli("export", tmp_path / "run").exit_code == 0
    classifier = Classifier(tmp_path / "run")
    assert [classifier.predict(encoded(GREY.astype(np.uint16) * gain)).label for gain in (3, 15)] == ["dark", "light"]
    # The first runtime would feed it black pictures.
    assert json.loads(onnx.load(tmp_path / "run/model/model.onnx").metadata_props[0].value)["format_version"] == 2


@pytest.mark.parametrize(
    ("peaks", "white_level"),
    [
        ([1000] * 60 + [65535] * 2, 1023),
        ([1000] * 60 + [4000], 4095),
        ([1000] * 60 + [65535] * 10, 65535),
        ([0, 0], None),
    ],
)
def test_a_few_pictures_of_another_depth_do_not_set_the_scale(peaks, white_level):
    assert white_level_of_set(np.array(peaks)) == white_level


def test_a_file_from_the_first_version_reads_sixteen_bits_as_it_did(pytestconfig):
    assert Classifier(pytestconfig.rootpath / "tests/formats/version-1").preprocessing.white_level == 65535


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(format):
    grey = noise(24, 32)
    assert difference(RGB.apply(encoded(grey.astype(np.uint16) * 257, format)), RGB.apply(grey)).max() <= 1
