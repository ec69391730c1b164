import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException


def test_a_raw_body_and_a_multipart_one_give_the_classifiers_answers(client, classifier, files):
    assert client.base_url.host == "127.0.0.1"
    answer = client.post("/predict?top=2&seen=true", content=files[0]).json()
    expected, (row,) = classifier.predict(files[0]), answer["predictions"]
    assert (answer["provider"], answer["precision"], row["label"]) == ("cpu", "int8", expected.label)
    assert dict(row["top"]) == pytest.approx(dict(expected.top(2)))
    seen = Image.open(io.BytesIO(base64.b64decode(row["seen"])))
    assert seen.tobytes() == classifier.preprocessing.apply(files[0]).tobytes()
    form = [("files", (f"猫 {number}.png", file)) for number, file in enumerate(files[:40])]
    rows = client.post("/predict", files=form).json()["predictions"]
    assert [(row["source"], row["label"]) for row in rows] == [(n, classifier.predict(f).label) for _, (n, f) in form]


def test_a_bad_image_is_refused_with_its_name_and_cause(client, files):
    for content, cause in ((b"", "it is empty"), (files[0][:90], "truncated"), (b"%PDF", "it is not a JPEG")):
        response = client.post("/predict", files=[("files", ("good.png", files[0])), ("files", ("bad.png", content))])
        assert response.status_code == 400
        assert response.json()["error"].startswith("Cannot read bad.png: ")
        assert cause in response.json()["error"]
    assert "top must be" in client.post("/predict?top=0", content=files[0]).json()["error"]
    assert client.post("/predict", content=b"x", headers={"Content-Type": "multipart/form-data"}).status_code == 400


def test_a_path_that_a_client_names_is_never_read(client, picture):
    requests = [
        {"content": str(picture)},
        {"json": {"path": str(picture)}},
        {"files": {"files": (None, str(picture))}},
        {"files": {"files": (str(picture), b"")}},
    ]
    assert [client.post("/predict", **request).status_code for request in requests] == [400] * 4


def test_many_clients_each_get_their_own_answer(client, classifier, files):
    def ask(file):
        return client.post("/predict", content=file).json()["predictions"][0]["confidence"]

    with ThreadPoolExecutor(64) as pool:
        found = list(pool.map(ask, files * 3))
    assert found == pytest.approx([classifier.predict(file).confidence for file in files] * 3, abs=1e-5)


def test_the_openapi_document_has_every_route(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/predict", "/info", "/v2/health/ready", "/v2/models/model/infer"} <= paths.keys()
    assert "http" not in client.get("/docs").text.replace("http-equiv", "")


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_classifiers_logits(client, classifier, sample, binary):
    images = sample.test.images[:5]
    with triton.InferenceServerClient(client.base_url.netloc.decode()) as server:
        assert all([server.is_server_live(), server.is_server_ready(), server.is_model_ready("model")])
        assert not server.is_model_ready("other")
        assert server.get_server_metadata()["name"] == "onnxferry"
        (described,) = server.get_model_metadata("model", "1")["inputs"]
        assert described["shape"] == [-1, 28, 28, 1]
        tensor = triton.InferInput(described["name"], images.shape, described["datatype"])
        tensor.set_data_from_numpy(images, binary_data=binary)
        outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in ("label", "logits")]
        result = server.infer("model", [tensor], outputs=outputs, request_id="7")
        np.testing.assert_array_equal(result.as_numpy("logits"), classifier.logits(images))
        labels = [label.decode() if binary else label for label in result.as_numpy("label")]
        assert labels == [classifier.predict(image).label for image in images]
        assert result.get_response()["id"] == "7"
        tensor.set_shape([5, 14, 56, 1])
        with pytest.raises(InferenceServerException, match=r"shape \[N, 28, 28, 1\]"):
            server.infer("model", [tensor])


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"data": np.zeros((1, 28, 28, 1), int).tolist()}, 200, "logits"),
        ({"shape": [0, 28, 28, 1], "data": []}, 200, "logits"),
        ({"data": [0] * 783}, 400, "783 values"),
        ({"data": [256] * 784}, 400, "0 to 255"),
        ({"data": [0.5] * 784}, 400, "whole numbers"),
        ({"datatype": "FP32"}, 400, "UINT8"),
        ({"name": "input"}, 400, "'image'"),
        ({"shape": [10**12, 28, 28, 1]}, 413, "may hold"),
        ({"parameters": {"shared_memory_region": "x"}}, 400, "shared_memory_region"),
        ({"parameters": {"content_type": "np"}}, 200, "logits"),
    ],
)
def test_a_tensor_runs_or_is_refused_with_its_cause(client, change, status, cause):
    tensor = {"name": "image", "datatype": "UINT8", "shape": [1, 28, 28, 1], "data": [0] * 784} | change
    response = client.post("/v2/models/model/infer", json={"inputs": [tensor]})
    assert (response.status_code, cause in response.text) == (status, True)


def test_the_example_in_the_docs_works(client):
    body = client.get("/openapi.json").json()["paths"]["/v2/models/model/infer"]["post"]["requestBody"]
    answer = client.post("/v2/models/model/infer", json=body["content"]["application/json"]["example"])
    assert answer.json()["outputs"][0]["shape"] == [1, 10]


def test_a_quotation_mark_in_a_files_name_comes_back(client, picture):
    answer = client.post("/predict", files={"files": ('a "b".png', picture.read_bytes())})
    assert answer.json()["predictions"][0]["source"] == 'a "b".png'
