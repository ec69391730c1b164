"""The plain routes: image files in, labels out."""

import asyncio
import base64
import io
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from typing import Any

from fastapi import HTTPException, Request, Response
from starlette.datastructures import UploadFile

from onnxferry import Classifier, Failure
from onnxferry_cli.rows import as_row
from onnxferry_cli.seen import seen_png
from onnxferry_cli.server.batcher import Batcher

MAX_FILES = 256
MAX_TOP = 1000

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}}}
_EXAMPLE = {
    "provider": "cpu",
    "precision": "int8",
    "predictions": [
        {"source": "boot.png", "label": "Boot", "confidence": 0.98, "unfamiliar": False, "top": [["Boot", 0.98]]}
    ],
}
PREDICT_DOCS = {
    "parameters": [
        {
            "name": "top",
            "in": "query",
            "description": "How many classes to list.",
            "schema": {"type": "integer", "default": 3, "minimum": 1, "maximum": MAX_TOP},
        },
        {
            "name": "seen",
            "in": "query",
            "description": "Add `seen`: what the model saw, as a PNG in base64.",
            "schema": {"type": "boolean", "default": False},
        },
    ],
    "requestBody": {
        "required": True,
        "content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}},
    },
    "responses": {
        "200": {"description": "One prediction a file.", "content": {"application/json": {"example": _EXAMPLE}}},
        "400": {"description": "An image cannot be read. `error` names it and the cause."},
        "413": {"description": "The body is too large."},
        "503": {"description": "The queue is full."},
    },
}


def predict_handler(classifier: Classifier, batcher: Batcher) -> Callable[[Request], Awaitable[Response]]:
    async def predict(request: Request) -> Response:
        """Label the files of a form, or the one image that is the whole body."""
        top, wants_seen = _options(request)
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            files = await _form_files(request)
        else:
            files = [_Upload(await request.body(), "the image")]
        pending = [batcher.classify(file, file.size) for file in files]
        results = [await pending[0]] if len(pending) == 1 else await asyncio.gather(*pending)
        if problems := [str(result.error) for result in results if isinstance(result, Failure)]:
            raise HTTPException(400, " ".join(problems))
        rows = [as_row(result, top) | {"source": file.name} for file, result in zip(files, results, strict=True)]
        if wants_seen:
            for row, picture in zip(rows, await batcher.run(lambda: seen(files)), strict=True):
                row["seen"] = picture
        answer = {"provider": classifier.provider, "precision": classifier.precision, "predictions": rows}
        return Response(json.dumps(answer), media_type="application/json")

    def seen(files: Sequence[_Upload]) -> list[str]:
        return [base64.b64encode(seen_png(file.getvalue(), classifier.preprocessing)).decode() for file in files]

    return predict


def info_handler(classifier: Classifier) -> Callable[[], dict[str, Any]]:
    def info() -> dict[str, Any]:
        """The labels, the input, and the device that runs the model."""
        return {
            "labels": classifier.labels,
            "preprocessing": asdict(classifier.preprocessing),
            "provider": classifier.provider,
            "precision": classifier.precision,
            "explanation": classifier.explain(),
        }

    return info


class _Upload(io.BytesIO):
    """The client's name for it is only ever quoted, never opened."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name
        self.size = len(content)


def _options(request: Request) -> tuple[int, bool]:
    query = request.query_params if request.scope["query_string"] else dict[str, str]()
    top = query.get("top", "3")
    if not (top.isdecimal() and len(top) < 5 and 1 <= int(top) <= MAX_TOP):
        raise HTTPException(400, f"top must be a whole number from 1 to {MAX_TOP}.")
    return int(top), query.get("seen", "").lower() in ("1", "true")


async def _form_files(request: Request) -> list[_Upload]:
    async with request.form(max_files=MAX_FILES, max_fields=MAX_FILES) as form:
        uploads = [part for _, part in form.multi_items()]
        files = [_Upload(await part.read(), part.filename or "") for part in uploads if isinstance(part, UploadFile)]
    if not files or len(files) < len(uploads):
        raise HTTPException(400, "Each field of the form must be an image file itself, not text, a path or a URL.")
    return files
