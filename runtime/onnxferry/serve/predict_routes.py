"""The plain routes: image files in, labels out."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from fastapi import HTTPException, Request, Response
from starlette.datastructures import UploadFile

from onnxferry import Classifier
from onnxferry.serve.batcher import Batcher
from onnxferry.serve.disconnects import unless_disconnected
from onnxferry.serve.uploads import Answer, Unreadable, Upload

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


def predict_handler(batcher: Batcher) -> Callable[[Request], Awaitable[Response]]:
    async def predict(request: Request) -> Response:
        """Label the files of a form, or the one image that is the whole body."""
        top, wants_seen = _options(request)
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            files = await _form_files(request)
        else:
            files = [(await request.body(), "the image")]
        uploads = [Upload(content, name, top, wants_seen) for content, name in files]
        results = await unless_disconnected(request, batcher.classify(uploads))
        if problems := [result.problem for result in results if isinstance(result, Unreadable)]:
            raise HTTPException(400, " ".join(problems))
        answers = [result for result in results if isinstance(result, Answer)]
        ran_on = answers[0].ran_on
        # A device can be lost between two files of one form.
        rows = [answer.row if answer.ran_on == ran_on else answer.row | answer.ran_on for answer in answers]
        return Response(json.dumps({**ran_on, "predictions": rows}), media_type="application/json")

    return predict


def info_handler(classifier: Classifier) -> Callable[[], Awaitable[dict[str, Any]]]:
    turn = asyncio.Lock()

    async def info() -> dict[str, Any]:
        """The labels, the input, and the device that runs the model."""
        # This waits while a device is replaced. One at a time, or it would take the threads that read forms and pages.
        async with turn:
            return await asyncio.to_thread(describe)

    def describe() -> dict[str, Any]:
        return {
            "labels": classifier.labels,
            "multi_label": classifier.model.info.task.is_multi_label,
            "preprocessing": asdict(classifier.preprocessing),
            "provider": classifier.provider,
            "precision": classifier.precision,
            "explanation": classifier.explain(),
        }

    return info


def _options(request: Request) -> tuple[int, bool]:
    query = request.query_params if request.scope["query_string"] else dict[str, str]()
    top = query.get("top", "3")
    if not (top.isdecimal() and len(top) < 5 and 1 <= int(top) <= MAX_TOP):
        raise HTTPException(400, f"top must be a whole number from 1 to {MAX_TOP}.")
    return int(top), query.get("seen", "").lower() in ("1", "true")


def _as_named(file_name: str) -> str:
    """Browsers and curl escape a quotation mark, and nothing else that a name can show."""
    return file_name.replace("%22", '"')


async def _form_files(request: Request) -> list[tuple[bytes, str]]:
    """Each file's content and name."""
    async with request.form(max_files=MAX_FILES, max_fields=MAX_FILES) as form:
        uploads = [part for _, part in form.multi_items()]
        files = [
            (await part.read(), _as_named(part.filename or "")) for part in uploads if isinstance(part, UploadFile)
        ]
    if not files or len(files) < len(uploads):
        raise HTTPException(400, "Each field of the form must be an image file itself, not text, a path or a URL.")
    return files
