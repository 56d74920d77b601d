"""The routes."""

from __future__ import annotations

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from edgewright.runtime.bundle.result import plain
from edgewright.runtime.detector import Detector
from edgewright.runtime.errors import EdgewrightError, InputError
from edgewright.runtime.io.pictures import decode_picture
from edgewright.runtime.serve.access import Access
from edgewright.runtime.serve.metrics import Metrics
from edgewright.runtime.serve.openapi import describe
from edgewright.runtime.serve.upload import check_length, read_upload

MAX_PIXELS = 50_000_000
"""A small file can hold a huge picture, and each worker decodes one."""

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"


def create_app(
    detector: Detector, token: str | None = None, max_body: int = 20 * 2**20, max_queue: int = 32
) -> Starlette:
    """An ASGI application that answers pictures with the detector's boxes. docs/serve.md lists its routes.

    `max_body` is in bytes. `max_queue` counts the pictures that are being uploaded, waiting or running.
    """
    service = _Service(detector, token, max_body, max_queue)
    page = Path(__file__).with_name("page.html").read_bytes()
    description = describe(bool(token))

    async def show_page(_: Request) -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})

    async def show_description(_: Request) -> Response:
        return JSONResponse(description)

    async def refuse(_: Request, error: Any) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/detect", service.detect, methods=["POST"]),
        Route("/health", service.health),
        Route("/bundle", service.bundle),
        Route("/metrics", service.metrics),
        Route("/openapi.json", show_description),
        Route("/", show_page),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


class _Service:
    """Its counts change only on the event loop, so they need no lock."""

    def __init__(self, detector: Detector, token: str | None, max_body: int, max_queue: int) -> None:
        self._detector = detector
        self._access = Access(token)
        self._max_body = max_body
        self._max_queue = max_queue
        self._queued = self._running = 0
        self._fault: str | None = None
        self._pool = ThreadPoolExecutor(detector.workers, "edgewright-serve")
        self._metrics = Metrics(lambda: self._queued)

    async def detect(self, request: Request) -> Response:
        start = perf_counter()
        status = 500
        try:
            response = await self._answer(request)
            status = 200
            self._metrics.seconds.observe(perf_counter() - start)
            return response
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self._metrics.requests.labels(status).inc()

    async def _answer(self, request: Request) -> Response:
        # Every refusal comes before the body is read, so it is quick and costs no memory.
        self._access.check(request)
        check_length(request, self._max_body)
        options = _filter_options(request) if request.scope["query_string"] else {}
        if self._queued >= self._max_queue:
            raise HTTPException(503, "the queue is full; try again", {"Retry-After": "1"})
        self._queued += 1
        try:
            body = await self._run(await read_upload(request, self._max_body), options)
        except asyncio.CancelledError:
            raise HTTPException(503, "the server is stopping") from None
        finally:
            self._queued -= 1
        return Response(body, media_type="application/json")

    async def _run(self, data: bytes, options: dict[str, Any]) -> str:
        self._running += 1
        try:
            body = await asyncio.get_running_loop().run_in_executor(self._pool, self._work, data, options)
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        except EdgewrightError as error:
            self._fault = str(error)
            raise HTTPException(500, str(error)) from None
        finally:
            self._running -= 1
        self._fault = None
        return body

    def _work(self, data: bytes, options: dict[str, Any]) -> str:
        frame = decode_picture(data, "the upload", MAX_PIXELS)
        # A picture that comes alone gets all the cores.
        found = self._detector.detect(frame, **options, crowded=self._running > 1, color="bgr")
        self._metrics.boxes.inc(len(found))
        return json.dumps({"width": frame.shape[1], "height": frame.shape[0], "detections": found.to_records()})

    async def health(self, _: Request) -> Response:
        if self._fault:
            return JSONResponse({"status": "failing"}, 503)
        return JSONResponse({"status": "ok"})

    async def bundle(self, request: Request) -> Response:
        self._access.check(request)
        return JSONResponse({**plain(self._detector.result), "names": self._detector.names})

    async def metrics(self, request: Request) -> Response:
        self._access.check(request)
        return self._metrics.response(self._detector.result)


def _filter_options(request: Request) -> dict[str, Any]:
    query = request.query_params
    unknown = sorted(set(query) - {"score", "classes"})
    if unknown:
        raise HTTPException(400, f"the query takes score and classes, not {unknown[0][:40]!r}")
    try:
        score = float(query["score"]) if "score" in query else None
    except ValueError:
        raise HTTPException(400, "score must be a number from 0 to 1") from None
    classes = {name.strip() for text in query.getlist("classes") for name in text.split(",")} - {""}
    return {"score": score, "classes": classes or None}
