"""Put the routes, the front page and the guard together."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from onnxferry import Classifier
from onnxferry.errors import ProviderError
from onnxferry_cli.server.batcher import Batcher
from onnxferry_cli.server.guard import Guard, error_response
from onnxferry_cli.server.open_inference import open_inference_routes
from onnxferry_cli.server.plain import plain_routes

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def create_app(classifier: Classifier, threads: int, token: str | None) -> ASGIApp:
    # Its documentation page loads nothing from other sites.
    app = FastAPIOffline(
        redoc_url=None,
        static_url="/docs-files",
        title="onnxferry",
        version=version("onnxferry"),
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    batcher = Batcher(classifier, threads)
    app.include_router(plain_routes(classifier, batcher))
    app.include_router(open_inference_routes(classifier, batcher))
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def front_page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.exception_handler(AnyHTTPException)
    async def refused(_request: Request, error: HTTPException) -> Response:
        return error_response(error)

    @app.exception_handler(ProviderError)
    async def device_failed(_request: Request, error: ProviderError) -> Response:
        return error_response(HTTPException(503, str(error)))

    @app.exception_handler(ClientDisconnect)
    async def client_left(_request: Request, _error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    if token:
        schema: dict[str, Any] = app.openapi()
        schema.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return Guard(app, token)
