"""The Node.js example, which knows only the file and what docs/model-file.md says."""

import json
import shutil
import subprocess

import pytest
from support import save, with_metadata

from onnxferry import Classifier

VECTORS = """
import { readFileSync } from "node:fs";
import { fitToModel } from "./resize.js";
const { source, cases } = JSON.parse(readFileSync(process.argv[1]));
console.log(JSON.stringify(cases.map((each) => [...fitToModel(source, each.preprocessing).pixels])));
"""


@pytest.fixture
def node(rig, pytestconfig, tmp_path):
    folder = shutil.copytree(
        pytestconfig.rootpath / "examples" / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules")
    )
    (folder / "node_modules").symlink_to(rig("node") / "node_modules")

    def run(*arguments):
        result = subprocess.run([rig("tools") / "bin" / "node", *arguments], cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


def assert_as_python(node, file, pictures):
    expected = list(Classifier(file, "cpu").predict_many(pictures))
    rows = node("classify.js", file, *pictures)
    assert [(row["label"], row["unfamiliar"]) for row in rows] == [(each.label, each.unfamiliar) for each in expected]
    assert [row["confidence"] for row in rows] == pytest.approx([each.confidence for each in expected], abs=0.01)


def test_it_labels_a_named_sets_images_as_python_does(node, model, sample, tmp_path):
    pictures = [save(tmp_path / f"{n}.png", image[..., 0]) for n, image in enumerate(sample.test.images[:100])]
    assert_as_python(node, model / "model.onnx", pictures)


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
def test_it_labels_photos_as_python_does(node, rig, model, tmp_path, resize):
    framing = {"style": "plain", "resize": resize, "interpolation": "bicubic", "crop_fraction": 0.875}
    file = with_metadata(model / "model.onnx", tmp_path / "m.onnx", lambda f, _: f["preprocessing"].update(framing))
    photos = sorted(rig("flowers").glob("test/*/*.jpg"))[::10] + sorted(rig("images").glob("exif/*.jpg"))
    assert_as_python(node, file, photos)


def test_it_matches_the_published_vectors(node, pytestconfig):
    vectors = pytestconfig.rootpath / "docs" / "resize-vectors.json"
    (found,) = node("--input-type=module", "--eval", VECTORS, vectors)
    for pixels, case in zip(found, json.loads(vectors.read_text())["cases"], strict=True):
        assert pixels == pytest.approx(case["pixels"], abs=1), case["preprocessing"]
