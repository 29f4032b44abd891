"""The service's HTTP routes."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from http import HTTPStatus
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

import matcher
from matcher.cli.http_server import (
    ERROR_HANDLERS,
    HEADERS,
    LOOPBACK_ORIGIN_PATTERN,
    AccessControl,
    build_json_response,
    call_in_executor,
    read_body,
)
from matcher.cli.service.messages import (
    MAX_BATCH_SIZE,
    MAX_BODY_BYTES,
    Query,
    RequestError,
    parse_extension,
    parse_query_batch,
    parse_text,
)
from matcher.cli.service.reconciler import ENTITY_TYPE, Json, Reconciler, describe_properties


class QueryBatcher:
    """Answers concurrent requests with one call, which costs far more than a query.

    Queries never affect each other, so joining batches changes no answer.
    """

    def __init__(self, reconcile: Callable[[Sequence[Query]], list[Json]], executor: Executor) -> None:
        self._reconcile = reconcile
        self._executor = executor
        self._pending: list[tuple[list[Query], asyncio.Future[list[Json]]]] = []
        self._task: asyncio.Task[None] | None = None

    async def submit_queries(self, queries: list[Query]) -> list[Json]:
        future: asyncio.Future[list[Json]] = asyncio.get_running_loop().create_future()
        self._pending.append((queries, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._process_pending())
        return await asyncio.shield(future)

    async def _process_pending(self) -> None:
        while self._pending:
            requests, queries = [], list[Query]()
            while self._pending and len(queries) < MAX_BATCH_SIZE:
                requests.append(self._pending.pop(0))
                queries += requests[-1][0]
            try:
                results = iter(await call_in_executor(self._executor, self._reconcile, queries))
            except Exception as error:  # Every waiting request must get an answer.
                for _, future in requests:
                    future.set_exception(error)
            else:
                for request_queries, future in requests:
                    future.set_result([next(results) for _ in request_queries])


_PREVIEW_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors http://127.0.0.1:* http://localhost:*"
_PREVIEW_SIZE = {"width": 430, "height": 220}


class _Endpoints:
    def __init__(self, reconciler: Reconciler, title: str) -> None:
        self._reconciler = reconciler
        self._title = title
        # One thread keeps the memory flat, and the event loop free to reject requests.
        self._executor = ThreadPoolExecutor(1)
        self._batcher = QueryBatcher(reconciler.reconcile_queries, self._executor)

    async def handle_root(self, request: Request) -> Response:
        parameters = await _read_parameters(request)
        if "queries" in parameters:
            queries = parse_query_batch(parameters["queries"], self._reconciler.query_property_ids)
            answers = await self._batcher.submit_queries(list(queries.values()))
            return build_json_response(dict(zip(queries, answers, strict=True)))
        if "extend" in parameters:
            request_ids = parse_extension(parameters["extend"], self._reconciler.property_ids)
            extension = await call_in_executor(self._executor, self._reconciler.extend_entities, *request_ids)
            return build_json_response(extension)
        if request.method == "POST":
            raise RequestError("Send a form-encoded body with the field 'queries' or 'extend'.")
        return build_json_response(self._build_manifest(_get_public_url(request)))

    async def suggest_entities(self, request: Request) -> Response:
        prefix, cursor = _parse_suggest_parameters(request.query_params)
        entities = await call_in_executor(self._executor, self._reconciler.suggest_entities, prefix, cursor)
        return build_json_response({"result": entities})

    async def suggest_properties(self, request: Request) -> Response:
        prefix, cursor = _parse_suggest_parameters(request.query_params)
        matching = [name for name in self._reconciler.query_property_ids if prefix.casefold() in name.casefold()]
        return build_json_response({"result": describe_properties(matching[cursor:])})

    async def propose_properties(self, request: Request) -> Response:
        properties = describe_properties(self._reconciler.property_ids)
        return build_json_response({"type": ENTITY_TYPE["id"], "properties": properties})

    async def show_preview(self, request: Request) -> Response:
        entity_id = parse_text(request.query_params.get("id"), "id")
        page = await call_in_executor(self._executor, self._reconciler.render_preview, entity_id)
        if page is None:
            raise RequestError(f"There is no entity {entity_id!r}.", HTTPStatus.NOT_FOUND)
        return HTMLResponse(page, headers=HEADERS | {"Content-Security-Policy": _PREVIEW_POLICY})

    def _build_manifest(self, base_url: str) -> Json:
        preview_url = f"{base_url}/preview?id={{{{id}}}}"
        return {
            "versions": ["0.2"],
            "name": self._title,
            "serviceVersion": matcher.__version__,
            "identifierSpace": "urn:matcher:entity",
            "schemaSpace": "urn:matcher:column",
            "defaultTypes": [ENTITY_TYPE],
            "batchSize": MAX_BATCH_SIZE,
            "view": {"url": preview_url},
            "preview": {"url": preview_url, **_PREVIEW_SIZE},
            "suggest": {
                kind: {"service_url": base_url, "service_path": f"/suggest/{kind}"} for kind in ("entity", "property")
            },
            "extend": {
                "propose_properties": {"service_url": base_url, "service_path": "/properties"},
                "property_settings": [],
            },
        }


def build_app(reconciler: Reconciler, title: str, token: str | None = None) -> ASGIApp:
    endpoints = _Endpoints(reconciler, title)
    routes = [
        Route("/", endpoints.handle_root, methods=["GET", "POST"]),
        Route("/suggest/entity", endpoints.suggest_entities),
        Route("/suggest/property", endpoints.suggest_properties),
        Route("/properties", endpoints.propose_properties),
        Route("/preview", endpoints.show_preview),
    ]
    app = Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
    cors = CORSMiddleware(
        app, allow_origin_regex=LOOPBACK_ORIGIN_PATTERN, allow_methods=["GET", "POST"], allow_headers=["*"]
    )
    return AccessControl(cors, token)


async def _read_parameters(request: Request) -> Mapping[str, str]:
    if request.method != "POST":
        return request.query_params
    body = await read_body(request, MAX_BODY_BYTES)
    return {**request.query_params, **dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))}


def _get_public_url(request: Request) -> str:
    """Return the service's URL as the client wrote it, before any proxy. It affects only that client's manifest."""
    url = request.base_url
    forwarded = dict(re.findall(r'(\w+)="?([^";]+)', request.headers.get("forwarded", "").partition(",")[0].lower()))
    scheme, host = (
        request.headers.get(f"x-forwarded-{name}", forwarded.get(name, "")).partition(",")[0].strip()
        for name in ("proto", "host")
    )
    scheme = scheme if scheme in ("http", "https") else url.scheme
    host = host if re.fullmatch(r"[\w.:\[\]-]+", host) else url.netloc
    return f"{scheme}://{host}{url.path}".rstrip("/")


def _parse_suggest_parameters(parameters: Mapping[str, str]) -> tuple[str, int]:
    cursor = parameters.get("cursor", "0")
    if not re.fullmatch("[0-9]{1,4}", cursor):
        raise RequestError("'cursor' must be an integer from 0 to 9999.")
    return parse_text(parameters.get("prefix", ""), "prefix"), int(cursor)
