"""The app's HTTP routes. Each calls the session on one worker thread, so that progress can be read during a run."""

import asyncio
import json
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pandas as pd
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from matcher.cli.app.choices import Choices
from matcher.cli.app.session import MAX_UPLOAD_BYTES, Session, StaleRevisionError
from matcher.cli.service.access import AccessControl, build_error_response
from matcher.errors import MatcherError
from matcher.report import render_app_page
from matcher.runtime.parallel import progress_listener

MAX_JSON_BYTES = 20_000_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address contains the token
    "X-Content-Type-Options": "nosniff",
}
_STAGE_MESSAGES = {
    "decisions": "Reading your decisions",
    "synonyms": "Learning abbreviations",
    "block": "Finding similar names",
    "score": "Scoring the pairs",
    "cluster": "Forming the clusters",
    "groups": "Finding corporate groups",
    "review": "Selecting the questions",
}


class _Endpoints:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._executor = ThreadPoolExecutor(1, initializer=progress_listener.set, initargs=(self._set_progress,))
        self._progress = {"message": "", "fraction": 0.0}

    def _set_progress(self, stage: str, fraction: float) -> None:
        self._progress = {"message": _STAGE_MESSAGES.get(stage, "Preparing the names"), "fraction": fraction}

    async def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._executor.submit(method, *arguments))

    async def get_page(self, _request: Request) -> Response:
        return HTMLResponse(render_app_page(), headers=_HEADERS)

    async def describe_setup(self, request: Request) -> Response:
        choices = Choices.parse_json(await _read_json(request)) if request.method == "POST" else None
        return _build_response(await self._call(self._session.describe_setup, choices))

    async def add_file(self, request: Request) -> Response:
        with tempfile.TemporaryDirectory(dir=self._session.upload_directory) as directory:
            file = Path(directory, "upload")
            with file.open("wb") as stream:
                async for chunk in _stream_body(request, MAX_UPLOAD_BYTES):
                    stream.write(chunk)
            return _build_response(await self._call(self._session.add_file, request.query_params.get("name", ""), file))

    async def remove_file(self, request: Request) -> Response:
        return _build_response(await self._call(self._session.remove_file, request.query_params.get("name", "")))

    async def start_job(self, request: Request) -> Response:
        self._progress = {"message": "Reading the files", "fraction": 0.0}
        await self._call(self._session.start_job, Choices.parse_json(await _read_json(request)))
        await self._call(self._session.describe_result)  # fills the caches while the page still shows progress
        return _build_response(None)

    async def get_progress(self, _request: Request) -> Response:
        return _build_response(self._progress)

    async def describe_result(self, _request: Request) -> Response:
        return _build_response(await self._call(self._session.describe_result))

    async def set_threshold(self, request: Request) -> Response:
        match await _read_json(request):
            case {"revision": str(revision), "threshold": threshold}:
                return _build_response(await self._call(self._session.set_threshold, revision, threshold))
        raise MatcherError("The body must have revision and threshold.")

    async def edit_decisions(self, request: Request) -> Response:
        match await _read_json(request):
            case {"revision": str(revision), "deletedRows": list(deleted), "header": list(header), "rows": list(rows)}:
                is_table = all(isinstance(row, list) and len(row) == len(header) for row in rows)
                is_text = is_table and all(isinstance(value, str) for row in [header, *rows] for value in row)
                if is_text and len(set(header)) == len(header) and all(isinstance(row, int) for row in deleted):
                    added = pd.DataFrame(rows, columns=header, dtype="str")
                    return _build_response(await self._call(self._session.edit_decisions, revision, deleted, added))
        raise MatcherError("The body must have revision, deletedRows, and a header and rows of text.")

    async def export_table(self, request: Request) -> Response:
        revision = request.query_params.get("revision")
        content = await self._call(self._session.export_table, revision, request.path_params["file_name"])
        return Response(content, media_type="application/octet-stream", headers=_HEADERS)

    def handle_error(self, _request: Request, error: Exception) -> Response:
        if isinstance(error, MatcherError):
            status = HTTPStatus.CONFLICT if isinstance(error, StaleRevisionError) else HTTPStatus.BAD_REQUEST
            return build_error_response(self._session.format_message(error.message), status)
        if isinstance(error, HTTPException):
            return build_error_response(error.detail, error.status_code)
        message = "The app failed; the window in which it was started shows the cause."
        return build_error_response(message, HTTPStatus.INTERNAL_SERVER_ERROR)


def build_app(session: Session, token: str) -> ASGIApp:
    endpoints = _Endpoints(session)
    routes = [
        Route("/", endpoints.get_page),
        Route("/setup", endpoints.describe_setup, methods=["GET", "POST"]),
        Route("/files", endpoints.add_file, methods=["PUT"]),
        Route("/files", endpoints.remove_file, methods=["DELETE"]),
        Route("/run", endpoints.start_job, methods=["POST"]),
        Route("/progress", endpoints.get_progress),
        Route("/result", endpoints.describe_result),
        Route("/threshold", endpoints.set_threshold, methods=["POST"]),
        Route("/decisions", endpoints.edit_decisions, methods=["POST"]),
        Route("/download/{file_name}", endpoints.export_table),
    ]
    handlers = dict.fromkeys((MatcherError, HTTPException, ClientDisconnect, Exception), endpoints.handle_error)
    # With a token, AccessControl allows any Host. The outer one has none, so it requires a loopback Host too.
    return AccessControl(AccessControl(Starlette(routes=routes, exception_handlers=handlers), token), None)


def run_server(session: Session, listener: socket.socket, token: str) -> None:
    """Serve until the process is interrupted. Requests are not logged, since they contain the token."""
    config = uvicorn.Config(build_app(session, token), log_level="warning", proxy_headers=False, ws="none")
    uvicorn.Server(config).run([listener])


async def _stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    too_large = HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The limit is {max_bytes / 1e6:g} MB.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    byte_count = 0
    async for chunk in request.stream():
        byte_count += len(chunk)
        if byte_count > max_bytes:
            raise too_large
        yield chunk


async def _read_json(request: Request) -> Any:
    try:
        return json.loads(b"".join([chunk async for chunk in _stream_body(request, MAX_JSON_BYTES)]))
    except (ValueError, RecursionError) as error:
        raise MatcherError("The body must be JSON.") from error


def _build_response(content: Any) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), media_type="application/json", headers=_HEADERS)
