"""What the service and the app share: the socket, access control, bounded request bodies and JSON errors."""

import asyncio
import contextlib
import hmac
import ipaddress
import json
import re
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from matcher.errors import MatcherError, Parameter

HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
LOOPBACK_ORIGIN_PATTERN = r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
_FORBIDDEN = HTTPStatus.FORBIDDEN
_TOKEN_PATTERN = r"[\w.~-]{8,}"


def open_socket(host: str, port: int, token: str | None) -> socket.socket:
    """Bind the server's address. Raises MatcherError if it is in use, or is not loopback and `token` is None."""
    if token is not None and not re.fullmatch(_TOKEN_PATTERN, token, re.ASCII):
        raise MatcherError(Parameter("token"), " must be at least 8 letters, digits or characters of '.~_-'.")
    if token is None and not _is_loopback(host):
        raise MatcherError(f"Other machines can reach {host!r}, so it needs a ", Parameter("token"), ".")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise MatcherError(f"Cannot listen on {host} port {port}: {error.strerror or error}.") from error


def format_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl+C. Requests are not logged, since they contain names and the token."""
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none")).run([listener])


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _is_loopback_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.username is None and _is_loopback(parts.hostname)


class AccessControl:
    """ASGI middleware. Without a token, the Host header must be a loopback name, which defeats DNS rebinding.

    The token is a bearer token or the first path segment, because OpenRefine can only be given a URL.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            first_segment = scope["path"].removeprefix("/").partition("/")[0]
            bearer_token = headers.get("authorization", "").removeprefix("Bearer ")
            if self._matches_token(first_segment):
                scope = {**scope, "root_path": f"/{first_segment}"}
                scope["path"] += "/" * (scope["path"] == scope["root_path"])
            elif self._token is not None and not self._matches_token(bearer_token):
                app = build_error_response("This service needs its token.", HTTPStatus.UNAUTHORIZED)
            elif self._token is None and not _is_loopback_url(f"//{headers.get('host', '')}"):
                app = build_error_response("The Host header must be localhost or a loopback address.", _FORBIDDEN)
            if "origin" in headers and not _is_loopback_url(headers["origin"]):
                app = build_error_response("Cross-origin requests must come from a loopback origin.", _FORBIDDEN)
        await app(scope, receive, send)

    def _matches_token(self, candidate: str) -> bool:
        return self._token is not None and hmac.compare_digest(candidate.encode(errors="replace"), self._token.encode())


async def call_in_executor(executor: Executor, function: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.get_running_loop().run_in_executor(executor, function, *arguments)


async def stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    too_large = HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The body must be at most {max_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    byte_count = 0
    try:
        async for chunk in request.stream():
            byte_count += len(chunk)
            if byte_count > max_bytes:
                raise too_large
            yield chunk
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The upload was cancelled.") from None


async def read_body(request: Request, max_bytes: int) -> bytes:
    return b"".join([chunk async for chunk in stream_body(request, max_bytes)])


def build_json_response(content: Any, status: int = HTTPStatus.OK) -> Response:
    # ASCII escapes also cover an unpaired surrogate in a client's text.
    return Response(json.dumps(content, separators=(",", ":")), status, HEADERS, "application/json")


def build_error_response(message: str, status: int) -> Response:
    return build_json_response({"code": status, "error": message}, status)


def _handle_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return build_error_response(error.detail, error.status_code)
    message = "The server failed; the window in which it was started shows the cause."
    return build_error_response(message, HTTPStatus.INTERNAL_SERVER_ERROR)


ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys((HTTPException, Exception), _handle_error)
