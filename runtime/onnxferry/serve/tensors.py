"""The Open Inference Protocol's messages, as JSON and with Triton's binary tensors."""

import json
import math
import struct
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import HTTPException, Response
from numpy.typing import NDArray
from pydantic import BaseModel, Field, StrictInt, ValidationError, model_validator

from onnxferry.arrays import Pixels

HEADER_LENGTH = "Inference-Header-Content-Length"
MAX_JSON_BYTES = 16 * 2**20

_DATATYPES = {"f": "FP32", "b": "BOOL", "O": "BYTES"}


class Parameters(BaseModel):
    """The protocol lets clients add their own. Triton's that would change the data or the answer are refused."""

    @model_validator(mode="before")
    @classmethod
    def _without_extensions(cls, given: Any) -> Any:
        for name in ("shared_memory_region", "classification"):
            if isinstance(given, dict) and given.get(name):
                raise ValueError(f"this server does not have the {name} extension")
        return given


class InputParameters(Parameters):
    binary_data_size: int | None = None


class Input(BaseModel):
    name: Literal["image"]
    datatype: Literal["UINT8"]
    shape: Annotated[list[StrictInt], Field(min_length=4, max_length=4, fail_fast=True)]
    parameters: InputParameters = InputParameters()
    data: list[Any] | None = None


class OutputParameters(Parameters):
    binary_data: bool | None = None


class Output(BaseModel):
    name: Literal["logits", "probabilities", "label"]
    parameters: OutputParameters = OutputParameters()


class RequestParameters(BaseModel):
    binary_data_output: bool = False


class InferenceRequest(BaseModel):
    id: str | None = None
    inputs: Annotated[list[Input], Field(min_length=1, max_length=1, fail_fast=True)]
    outputs: Annotated[list[Output], Field(max_length=3, fail_fast=True)] | None = None
    parameters: RequestParameters = RequestParameters()


def read_request(
    body: bytes, header_length: str | None, shape: tuple[int, int, int], most_images: int
) -> tuple[InferenceRequest, Pixels]:
    if header_length is not None and not (header_length.isdecimal() and len(header_length) < 10):
        raise HTTPException(400, f"{HEADER_LENGTH} must be a number of bytes.")
    cut = len(body) if header_length is None else int(header_length)
    if cut > MAX_JSON_BYTES:
        raise HTTPException(413, f"The JSON is over the limit of {MAX_JSON_BYTES // 2**20} MB; send binary tensors.")
    try:
        request = InferenceRequest.model_validate_json(body[:cut])
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise HTTPException(400, f"{'.'.join(map(str, first['loc'])) or 'The request'}: {first['msg']}.") from None
    (tensor,) = request.inputs
    if tuple(tensor.shape[1:]) != shape or tensor.shape[0] < 0:
        raise HTTPException(400, f"image must have the shape [N, {str(shape)[1:-1]}], not {tensor.shape}.")
    if tensor.shape[0] > most_images:
        raise HTTPException(413, f"A request to this model may hold {most_images:,} images.")
    content = memoryview(body)[cut:] if tensor.data is None else _flattened(tensor.data)
    if len(content) != math.prod(tensor.shape):
        raise HTTPException(400, f"image has {len(content):,} values; its shape needs {math.prod(tensor.shape):,}.")
    return request, np.frombuffer(content, np.uint8).reshape(tensor.shape)


def write_response(request: InferenceRequest, about: dict[str, Any], tensors: Mapping[str, NDArray[Any]]) -> Response:
    """`tensors` are float32, booleans, or objects that are text."""
    default = request.parameters.binary_data_output
    wanted: dict[str, bool | None] = {output.name: output.parameters.binary_data for output in request.outputs or ()}
    outputs, blobs = [], []
    for name, binary in (wanted or dict.fromkeys(tensors)).items():
        tensor = tensors[name]
        output = {"name": name, "datatype": _DATATYPES[tensor.dtype.kind], "shape": tensor.shape}
        if default if binary is None else binary:
            blobs.append(_packed(tensor))
            outputs.append(output | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            outputs.append(output | {"data": tensor.ravel().tolist()})
    header = json.dumps(about | ({} if request.id is None else {"id": request.id}) | {"outputs": outputs}).encode()
    if not blobs:
        return Response(header, media_type="application/json")
    return Response(b"".join([header, *blobs]), 200, {HEADER_LENGTH: str(len(header))}, "application/octet-stream")


def _flattened(data: list[Any]) -> bytes:
    try:
        while data and isinstance(data[0], list):
            data = list(chain.from_iterable(data))
        return bytes(data)
    except (TypeError, ValueError):
        raise HTTPException(400, "The data of image must be whole numbers from 0 to 255.") from None


def _packed(tensor: NDArray[Any]) -> bytes:
    if tensor.dtype != object:
        return tensor.astype(tensor.dtype.newbyteorder("<")).tobytes()
    return b"".join(struct.pack("<I", len(text)) + text for text in (each.encode(errors="replace") for each in tensor))
