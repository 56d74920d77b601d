"""The socket and the server."""

from __future__ import annotations

import socket

import uvicorn
from starlette.types import ASGIApp

from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.serve.access import is_loopback


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open a listening socket. An address that other machines can reach is refused unless there is a token."""
    try:
        addresses = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = addresses[0]
        if not token and not is_loopback(str(address[0])):
            raise InputError(
                f"other machines could reach {host or 'every address'}, so set a token in EDGEWRIGHT_TOKEN"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {gist(error).split(' (while')[0]}") from None
    # Connections inherit this. Without it, each answer's body would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url(listener: socket.socket) -> str:
    """The address at which a listening socket is reached."""
    host, port = listener.getsockname()[:2]
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, then finish the pictures in progress."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        loop="asyncio",
        timeout_graceful_shutdown=5,
    )
    uvicorn.Server(config).run([listener])
