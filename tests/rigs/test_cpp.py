"""The C++ example, built against conda-forge's ONNX Runtime."""

import subprocess

import pytest
from PIL import Image
from support import with_metadata

from onnxferry import Classifier


@pytest.fixture(scope="module")
def program(rig, pytestconfig, tmp_path_factory):
    cmake, build, source = (
        rig("cpp") / "bin" / "cmake",
        tmp_path_factory.mktemp("cpp"),
        pytestconfig.rootpath / "examples/cpp",
    )
    settings = f"-DCMAKE_PREFIX_PATH={rig('cpp')}", f"-DCMAKE_MAKE_PROGRAM={rig('cpp') / 'bin' / 'make'}"
    subprocess.run([cmake, "-S", source, "-B", build, *settings], check=True)
    subprocess.run([cmake, "--build", build], check=True)
    return build / "classify"


@pytest.mark.parametrize(("resize", "interpolation"), [("stretch", "bilinear"), ("crop", "bicubic")])
def test_it_labels_photos_as_python_does(program, rig, model, tmp_path, resize, interpolation):
    def change(fields, _):
        fields["preprocessing"].update(style="plain", resize=resize, interpolation=interpolation, crop_fraction=0.875)
        fields["labels"] = [f'{label} é猫🌷,"style":\\]' for label in fields["labels"]]

    file, photos = with_metadata(model / "model.onnx", tmp_path / "m.onnx", change), []
    for path in sorted(rig("flowers").glob("test/*/*.jpg"))[::10]:
        photos.append(tmp_path / f"{path.stem}.ppm")
        with Image.open(path) as photo:
            photo.convert("RGB").save(photos[-1])
    output = subprocess.run([program, file, *photos], capture_output=True, encoding="utf-8", check=True).stdout
    found = [(label, float(confidence)) for label, confidence, _ in (line.split("\t") for line in output.splitlines())]
    expected = Classifier(file, "cpu").predict_many(photos)
    assert found == [(each.label, pytest.approx(each.confidence, abs=0.01)) for each in expected]


def test_a_centred_model_takes_only_a_picture_that_needs_no_redrawing(program, model, sample, tmp_path):
    file, picture, pixels = model / "model.onnx", tmp_path / "boot.ppm", sample.test.images[0].repeat(3, axis=2)

    def classify(image):
        picture.write_bytes(b"P6\n# A comment.\n28 28\n255\n" + image.tobytes())
        return subprocess.run([program, file, picture], capture_output=True, encoding="utf-8")

    assert classify(pixels).stdout.startswith(Classifier(file, "cpu").predict(pixels).label)
    assert "light on black" in classify(255 - pixels).stderr
