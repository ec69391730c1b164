"""Put the routes, the front page and the guard together."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from onnxferry import Classifier
from onnxferry.errors import ProviderError
from onnxferry.serve.batcher import Batcher
from onnxferry.serve.guard import Guard, error_response
from onnxferry.serve.open_inference import open_inference_routes
from onnxferry.serve.predict_routes import PREDICT_DOCS, info_handler, predict_handler
from onnxferry.serve.workers import Workers

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


async def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error)
    return error_response(HTTPException(503 if isinstance(error, ProviderError) else 400, str(error)))


_HANDLERS: dict[Any, Any] = dict.fromkeys((HTTPException, ProviderError, ClientDisconnect), _explain)


def create_app(classifier: Classifier, threads: int, token: str | None) -> ASGIApp:
    # Its documentation page loads nothing from other sites.
    app = FastAPIOffline(
        redoc_url=None,
        static_url="/docs-files",
        title="onnxferry",
        version=version("onnxferry"),
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=_HANDLERS,
    )
    workers = Workers(threads)
    predict = predict_handler(Batcher(classifier, workers))
    app.post("/predict", tags=["Images"], openapi_extra=PREDICT_DOCS)(predict)
    app.get("/info", tags=["Images"])(info_handler(classifier))
    app.include_router(open_inference_routes(classifier, workers))
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def front_page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    if token:
        schema: dict[str, Any] = app.openapi()
        schema.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    # FastAPI documents this route, but its layers would cost more than a small model does.
    shortcut = Route("/predict", predict, methods=["POST"])
    return Guard(Starlette(routes=[shortcut, Mount("", app)], exception_handlers=_HANDLERS), token)
