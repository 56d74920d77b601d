"""Access control: a bearer token, or else requests from localhost only."""

from __future__ import annotations

import functools
import hmac
import ipaddress
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request

from edgewright.runtime.errors import InputError


@functools.lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """Whether a host name or address means this machine alone."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Access:
    """Decides which requests are answered."""

    def __init__(self, token: str | None) -> None:
        self._token = token.strip().encode() if token else None
        if self._token is not None and not re.fullmatch(rb"[!-~]+", self._token):
            raise InputError("a token is ASCII with no spaces, so that it fits in a header")

    def check(self, request: Request) -> None:
        """Raise 401 for a wrong token. Where none is set, raise 403 for a request from or to another host."""
        headers = request.headers
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token):
                raise HTTPException(
                    401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
                )
            return
        # Loopback alone does not keep out a web page in a browser on this machine: it can post across origins, or
        # point a name of its own at 127.0.0.1.
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if not is_loopback(re.sub(r":\d+$", "", host)) or (origin and origin.partition("://")[2] != host):
            raise HTTPException(403, "without a token, only requests from and to localhost are answered")
