"""The app's HTTP routes. Each calls the session on one worker thread, so that progress can be read during a run."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pandas as pd
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from matcher.cli.app.choices import Choices
from matcher.cli.app.session import MAX_UPLOAD_BYTES, Session, StaleRevisionError
from matcher.cli.http_server import (
    ERROR_HANDLERS,
    HEADERS,
    AccessControl,
    build_error_response,
    build_json_response,
    call_in_executor,
    read_body,
    stream_body,
)
from matcher.errors import MatcherError
from matcher.report import render_app_page
from matcher.runtime.parallel import progress_listener

MAX_JSON_BYTES = 20_000_000
_PAGE_HEADERS = HEADERS | {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address contains the token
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
        executor = ThreadPoolExecutor(1, initializer=progress_listener.set, initargs=(self._set_progress,))
        self._call = partial(call_in_executor, executor)
        self._progress = {"message": "", "fraction": 0.0}

    def _set_progress(self, stage: str, fraction: float) -> None:
        self._progress = {"message": _STAGE_MESSAGES.get(stage, "Preparing the names"), "fraction": fraction}

    async def get_page(self, _request: Request) -> Response:
        return HTMLResponse(render_app_page(), headers=_PAGE_HEADERS)

    async def describe_setup(self, request: Request) -> Response:
        choices = Choices.parse_json(await _read_json(request)) if request.method == "POST" else None
        return build_json_response(await self._call(self._session.describe_setup, choices))

    async def add_file(self, request: Request) -> Response:
        with tempfile.TemporaryDirectory(dir=self._session.upload_directory) as directory:
            file = Path(directory, "upload")
            with file.open("wb") as stream:
                async for chunk in stream_body(request, MAX_UPLOAD_BYTES):
                    stream.write(chunk)
            await self._call(self._session.add_file, request.query_params.get("name", ""), file)
        return build_json_response(None)

    async def remove_file(self, request: Request) -> Response:
        return build_json_response(await self._call(self._session.remove_file, request.query_params.get("name", "")))

    async def start_job(self, request: Request) -> Response:
        self._progress = {"message": "Reading the files", "fraction": 0.0}
        await self._call(self._session.start_job, Choices.parse_json(await _read_json(request)))
        await self._call(self._session.describe_result)  # fills the caches while the page still shows progress
        return build_json_response(None)

    async def get_progress(self, _request: Request) -> Response:
        return build_json_response(self._progress)

    async def describe_result(self, _request: Request) -> Response:
        return build_json_response(await self._call(self._session.describe_result))

    async def set_threshold(self, request: Request) -> Response:
        match await _read_json(request):
            case {"revision": str(revision), "threshold": threshold}:
                return build_json_response(await self._call(self._session.set_threshold, revision, threshold))
        raise MatcherError("The body must have revision and threshold.")

    async def edit_decisions(self, request: Request) -> Response:
        match await _read_json(request):
            case {"revision": str(revision), "deletedRows": list(deleted), "header": list(header), "rows": list(rows)}:
                is_table = all(isinstance(row, list) and len(row) == len(header) for row in rows)
                is_text = is_table and all(isinstance(value, str) for row in [header, *rows] for value in row)
                if is_text and len(set(header)) == len(header) and all(isinstance(row, int) for row in deleted):
                    added = pd.DataFrame(rows, columns=header, dtype="str")
                    return build_json_response(await self._call(self._session.edit_decisions, revision, deleted, added))
        raise MatcherError("The body must have revision, deletedRows, and a header and rows of text.")

    async def export_table(self, request: Request) -> Response:
        revision = request.query_params.get("revision")
        content = await self._call(self._session.export_table, revision, request.path_params["file_name"])
        return Response(content, media_type="application/octet-stream", headers=HEADERS)

    def handle_error(self, _request: Request, error: MatcherError) -> Response:
        status = HTTPStatus.CONFLICT if isinstance(error, StaleRevisionError) else HTTPStatus.BAD_REQUEST
        return build_error_response(self._session.format_message(error.message), status)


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
    handlers: dict[Any, Any] = ERROR_HANDLERS | {MatcherError: endpoints.handle_error}
    # With a token, AccessControl allows any Host. The outer one has none, so it requires a loopback Host too.
    return AccessControl(AccessControl(Starlette(routes=routes, exception_handlers=handlers), token), None)


async def _read_json(request: Request) -> Any:
    try:
        return json.loads(await read_body(request, MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise MatcherError("The body must be JSON.") from error
