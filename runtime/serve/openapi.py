"""The OpenAPI description."""

from __future__ import annotations

from importlib import metadata
from typing import Any

_TEXT, _NUMBER, _INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
_BYTES = {"type": "string", "format": "binary"}


def _object(optional: dict[str, Any] | None = None, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(properties), "properties": {**properties, **(optional or {})}}


def _list(items: Any, **facts: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, **facts}


def _answer(description: str, schema: str) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}
    return {"description": description, "content": content}


_MASK = _object(size=_list(_INTEGER, minItems=2, maxItems=2, description="Height, width."), counts=_TEXT)
_SCHEMAS = {
    "Detection": _object(
        optional={
            "mask": {**_MASK, "description": "COCO's compressed runs, from a detector of masks."},
            "landmarks": _list(
                _list(_NUMBER, minItems=2, maxItems=2), description="x and y, where a detector has them."
            ),
        },
        name=_TEXT,
        label=_INTEGER,
        score=_NUMBER,
        xyxy=_list(_NUMBER, minItems=4, maxItems=4, description="Left, top, right, bottom, after EXIF rotation."),
    ),
    "Detections": _object(
        width=_INTEGER, height=_INTEGER, detections=_list({"$ref": "#/components/schemas/Detection"})
    ),
    "Bundle": _object(
        names=_list(_TEXT),
        engine=_TEXT,
        precision=_TEXT,
        identity=_TEXT,
        verdict={"type": "string", "enum": ["pass", "inconclusive", "unverified"]},
    ),
    "Health": _object(status={"type": "string", "enum": ["ok", "failing"]}),
    "Error": _object(error=_TEXT),
}
_FAILURES = {
    "400": "The body is no readable picture, or the query is wrong.",
    "408": "The upload was too slow.",
    "413": "The body is over the limit.",
    "500": "The engine failed.",
    "503": "The queue is full.",
}


def describe(token: bool) -> dict[str, Any]:
    """The OpenAPI document of a server that does or does not ask for a token."""
    refusal = (
        {"401": _answer("No valid token.", "Error")} if token else {"403": _answer("Not from localhost.", "Error")}
    )

    def guarded(name: str, summary: str, responses: dict[str, Any], **more: Any) -> dict[str, Any]:
        security = [{"token": []}] if token else []  # type: ignore[var-annotated]
        return {
            "operationId": name,
            "summary": summary,
            "security": security,
            "responses": {**responses, **refusal},
            **more,
        }

    detect = guarded(
        "detect",
        "Find objects in a picture.",
        {
            "200": _answer("The boxes, best first.", "Detections"),
            **{s: _answer(t, "Error") for s, t in _FAILURES.items()},
        },
        parameters=[
            {"name": "score", "in": "query", "schema": {**_NUMBER, "minimum": 0, "maximum": 1}},
            {"name": "classes", "in": "query", "explode": False, "schema": _list(_TEXT)},
        ],
        requestBody={
            "required": True,
            "content": {
                "application/octet-stream": {"schema": _BYTES},
                "image/*": {"schema": _BYTES},
                "multipart/form-data": {"schema": _object(file=_BYTES)},
            },
        },
    )
    health = {"200": _answer("Ready.", "Health"), "503": _answer("The engine failed on the last picture.", "Health")}
    text = {"description": "Prometheus's text format.", "content": {"text/plain": {"schema": _TEXT}}}
    return {
        "openapi": "3.0.3",
        "info": {"title": "edgewright", "version": metadata.version("edgewright")},
        "paths": {
            "/detect": {"post": detect},
            "/health": {"get": {"operationId": "health", "summary": "Whether it works.", "responses": health}},
            "/bundle": {"get": guarded("bundle", "What is running.", {"200": _answer("Its record here.", "Bundle")})},
            "/metrics": {"get": guarded("metrics", "Counts and times.", {"200": text})},
        },
        "components": {"schemas": _SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
