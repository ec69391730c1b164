"""The Open Inference Protocol's (KServe v2) health, metadata and infer routes."""

import math
from importlib.metadata import version
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from onnxferry import Classifier
from onnxferry.serve.disconnects import unless_disconnected
from onnxferry.serve.tensors import HEADER_LENGTH, read_request, write_response
from onnxferry.serve.workers import Workers

MODEL_NAME, MODEL_VERSION = "model", "1"
MAX_SCORES = 2**21
"""Images times classes, in one answer."""
_MOST_VALUES_IN_EXAMPLE = 64 * 64 * 3


def open_inference_routes(classifier: Classifier, workers: Workers) -> APIRouter:
    labels, shape = np.array(classifier.labels, object), classifier.preprocessing.shape
    server, model = APIRouter(prefix="/v2", tags=["Open Inference Protocol"]), APIRouter()
    count = int(math.prod(shape) <= _MOST_VALUES_IN_EXAMPLE)
    tensor = {"name": "image", "datatype": "UINT8", "shape": [count, *shape], "data": [0] * count * math.prod(shape)}
    example = {"inputs": [tensor]}

    @server.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "onnxferry", "version": version("onnxferry"), "extensions": ["binary_tensor_data"]}

    @server.get("/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @server.get("/health/ready")
    async def ready() -> dict[str, bool]:
        """The model has passed its probes before the first request is taken."""
        return {"ready": True}

    @model.get("/ready")
    async def model_ready() -> dict[str, Any]:
        return {"name": MODEL_NAME, "ready": True}

    @model.get("")
    async def model_metadata() -> dict[str, Any]:
        scores = [
            {"name": name, "datatype": "FP32", "shape": [-1, len(labels)]} for name in ("logits", "probabilities")
        ]
        tags = [
            {"name": "tags", "datatype": "BOOL", "shape": [-1, len(labels)]}
        ] * classifier.model.info.task.is_multi_label
        return {
            "name": MODEL_NAME,
            "versions": [MODEL_VERSION],
            "platform": "onnx_onnxv1",
            "inputs": [{"name": "image", "datatype": "UINT8", "shape": [-1, *shape]}],
            "outputs": [*scores, {"name": "label", "datatype": "BYTES", "shape": [-1]}, *tags],
        }

    @model.post("/infer", openapi_extra={"requestBody": {"content": {"application/json": {"example": example}}}})
    async def infer(request: Request) -> Response:
        """Run pixels that are already at the model's size, sent as JSON or as a binary tensor.

        The example is one black image or, where that would be too long to show, a batch of none.
        """
        body, header_length = await request.body(), request.headers.get(HEADER_LENGTH)
        return await unless_disconnected(request, workers.run(lambda: answer(body, header_length)))

    def answer(body: bytes, header_length: str | None) -> Response:
        request, batch = read_request(body, header_length, shape, MAX_SCORES // len(labels))
        logits, provider, precision, info = classifier.score(batch)
        probabilities = info.task.probabilities(logits, info.temperature)
        ran_on = {"provider": provider, "precision": precision}
        about = {"model_name": MODEL_NAME, "model_version": MODEL_VERSION, "parameters": ran_on}
        tensors = {
            "logits": logits,
            "probabilities": probabilities,
            "label": labels[info.task.log_odds(logits).argmax(1)],
        }
        if info.task.is_multi_label:
            tensors["tags"] = info.task.answers(logits)
        return write_response(request, about, tensors)

    server.include_router(model, prefix=f"/models/{MODEL_NAME}")
    server.include_router(model, prefix=f"/models/{MODEL_NAME}/versions/{MODEL_VERSION}", include_in_schema=False)
    return server
