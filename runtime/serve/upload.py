"""Reading a posted picture, within limits of size and time."""

from __future__ import annotations

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

SECONDS = 30.0
"""For a whole upload. Until then it holds a place in the queue."""


def check_length(request: Request, limit: int) -> None:
    """Raise 413 if the request declares a body of more than `limit` bytes."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)


async def read_upload(request: Request, limit: int) -> bytes:
    """The body, or the one file of a form."""
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        return message

    try:
        with anyio.fail_after(SECONDS):
            data = await _picture(Request(request.scope, receive))
    except TimeoutError:
        raise HTTPException(408, f"the upload took more than {SECONDS:g} s", {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "the upload was cut short") from None
    except ValueError:
        raise HTTPException(400, "the form is malformed") from None
    if not data:
        raise HTTPException(400, "post a picture as the body, or as the one file of a form")
    return data


async def _picture(request: Request) -> bytes:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.body()
    async with request.form(max_files=1, max_fields=0) as form:
        return b"".join([await file.read() for file in form.values() if not isinstance(file, str)])


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the upload is larger than the limit of {limit} bytes")
