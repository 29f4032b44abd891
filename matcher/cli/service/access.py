"""Who may read the reference: local programs and pages, or whoever has the token."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK_ORIGIN_PATTERN = r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
_UNAUTHORIZED = 401
_FORBIDDEN = 403


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _is_loopback_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.username is None and is_loopback(parts.hostname)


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
            if self._matches_token(first_segment):
                scope = {**scope, "root_path": f"/{first_segment}"}
                scope["path"] += "/" * (scope["path"] == scope["root_path"])
            elif self._token is not None and not self._matches_token(
                headers.get("authorization", "").removeprefix("Bearer ")
            ):
                app = build_error_response("This service needs its token.", _UNAUTHORIZED)
            elif self._token is None and not _is_loopback_url(f"//{headers.get('host', '')}"):
                app = build_error_response("The Host header must be localhost or a loopback address.", _FORBIDDEN)
            if "origin" in headers and not _is_loopback_url(headers["origin"]):
                app = build_error_response("Cross-origin requests must come from a loopback origin.", _FORBIDDEN)
        await app(scope, receive, send)

    def _matches_token(self, candidate: str) -> bool:
        return self._token is not None and hmac.compare_digest(candidate.encode(errors="replace"), self._token.encode())


def build_error_response(message: str, status: int) -> JSONResponse:
    return JSONResponse({"code": status, "error": message}, status)
