"""Parse and validate the protocol's requests."""

import json
from collections.abc import Container
from http import HTTPStatus
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

MAX_BATCH_SIZE = 1000  # queries, or ids to extend
MAX_BODY_BYTES = 16_000_000  # a full batch of the longest names, at 9 bytes for a percent-encoded character
MAX_QUERY_LENGTH = 1000  # characters of a name or a property value
MAX_EXTENDED_PROPERTIES = 100
DEFAULT_LIMIT = 3
_TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class RequestError(HTTPException):
    def __init__(self, message: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(status, message)


class Query(NamedTuple):
    name: str
    limit: int
    values: dict[str, str]  # by property id
    error: str = ""  # why this query alone has no answer


def parse_query_batch(text: str, property_ids: Container[str]) -> dict[str, Query]:
    batch = _parse_object(text, "queries")
    _validate_size("queries", len(batch), MAX_BATCH_SIZE)
    queries = {}
    for key, query in batch.items():
        try:
            queries[key] = _parse_query(query, property_ids)
        except RequestError as error:
            # A client marks every cell of a failed batch as an error, so a long cell must fail only itself.
            if error.status_code != _TOO_LARGE:
                raise
            queries[key] = Query("", DEFAULT_LIMIT, {}, error.detail)
    return queries


def parse_extension(text: str, property_ids: Container[str]) -> tuple[list[str], list[str]]:
    """Return the requested entity ids and property ids."""
    request = _parse_object(text, "extend")
    ids = request.get("ids")
    properties = _get_object_list(request, "properties")
    if not isinstance(ids, list):
        raise RequestError("'ids' must be a list.")
    _validate_size("ids", len(ids), MAX_BATCH_SIZE)
    _validate_size("properties", len(properties), MAX_EXTENDED_PROPERTIES)
    requested = [_parse_property_id(entry.get("id"), property_ids) for entry in properties]
    return [parse_text(entity_id, "id") for entity_id in ids], requested


def parse_text(value: Any, field: str) -> str:
    """Return a JSON string, number or boolean as text that UTF-8 can encode."""
    if not isinstance(value, str | int | float):
        raise RequestError(f"'{field}' must be a string or a number.")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    _validate_size(f"characters in '{field}'", len(text), MAX_QUERY_LENGTH)
    return text.encode(errors="replace").decode()


def _parse_query(query: Any, property_ids: Container[str]) -> Query:
    if not isinstance(query, dict) or not (query.keys() & {"query", "properties"}):
        raise RequestError("Each query must be an object with 'query' or 'properties'.")
    limit = query.get("limit")
    if limit is not None and (type(limit) is not int or limit < 0):
        raise RequestError("'limit' must be a non-negative integer.")
    values = {}
    for entry in _get_object_list(query, "properties"):
        value = entry.get("v")
        # A record has one value in each column, so only the first of several is compared.
        value = next(iter(value), None) if isinstance(value, list) else value
        value = value.get("name", value.get("id")) if isinstance(value, dict) else value
        values[_parse_property_id(entry.get("pid"), property_ids)] = "" if value is None else parse_text(value, "v")
    return Query(parse_text(query.get("query", ""), "query"), limit or DEFAULT_LIMIT, values)


def _parse_object(text: str, field: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise RequestError(f"'{field}' is not valid JSON.") from None
    if not isinstance(value, dict):
        raise RequestError(f"'{field}' must be a JSON object.")
    return value


def _get_object_list(container: dict[str, Any], field: str) -> list[dict[str, Any]]:
    entries = container.get(field, [])
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise RequestError(f"'{field}' must be a list of objects.")
    return entries


def _parse_property_id(value: Any, property_ids: Container[str]) -> str:
    property_id = parse_text(value, "property id")
    if property_id not in property_ids:
        raise RequestError(f"The reference has no column {property_id!r}.")
    return property_id


def _validate_size(noun: str, size: int, maximum: int) -> None:
    if size > maximum:
        raise RequestError(f"At most {maximum:,} {noun} are allowed; got {size:,}.", _TOO_LARGE)
