import numpy as np
from scipy.special import softmax
from starlette.testclient import TestClient
from support import encoded, noise, with_metadata
from support.accelerators import FP32

from onnxferry import Classifier
from onnxferry.serve.app import create_app


def test_both_routes_give_probabilities_at_the_files_temperature(tmp_path):
    file = with_metadata(FP32, tmp_path / "model.onnx", lambda fields, model: fields.update(temperature=3.0))
    classifier, images = Classifier(file, "cpu"), noise(1, 28, 28, 1)
    expected = softmax(classifier.logits(images)[0] / 3)
    tensor = {"name": "image", "datatype": "UINT8", "shape": images.shape, "data": images.ravel().tolist()}
    with TestClient(create_app(classifier, 1, None), base_url="http://localhost") as client:
        outputs = client.post("/v2/models/model/infer", json={"inputs": [tensor]}).json()["outputs"]
        (row,) = client.post("/predict?top=10", content=encoded(images[0, ..., 0])).json()["predictions"]
    np.testing.assert_allclose({each["name"]: each["data"] for each in outputs}["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose([dict(row["top"])[label] for label in classifier.labels], expected, atol=1e-5)
