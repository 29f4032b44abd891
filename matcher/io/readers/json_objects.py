"""Reader for JSON and JSON Lines. Each object is a row.

`{"id": 7, "address": {"city": "York"}, "aliases": [{"name": "A"}, {"name": "B"}]}` has the columns `id`,
`address.city` and `aliases.name`, with the values "7", "York" and "A | B". Integers are text, as in a CSV file, so
that ids keep their digits. In a column with fractions, numbers are exact decimals.
"""

import itertools
import json
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from matcher.errors import MatcherError
from matcher.io.readers.source import Dialect, SizeLimits, Source, build_column_names, validate_column_count
from matcher.io.tables.column_lookup import ColumnRole, classify_column_name
from matcher.io.tables.conversion import format_value, to_strings
from matcher.io.tables.result_columns import make_unique_names

# A list of names may start with "[Unknown]", and a CSV file with a key such as "{3F25...}".
# Below a comment or a Markdown fence, JSON is invalid, but must not be taken for a list of names.
JSON_START_PATTERN = re.compile(rb'(\s*+(//|#|```)[^\n]*+)*+\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*["}]|"|\[|\]\s*$))')
_WHITESPACE_PATTERN = re.compile(r"\s*")
_CONSTANTS = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}  # as Python writes them
_KEY_COLUMN = "key"
_NAME_ROLES = (ColumnRole.COMPANY_NAME, ColumnRole.NAME, ColumnRole.COMPANY)
_WRAPPER_KEYS = frozenset(["data", "results", "items", "records", "rows", "value"])  # as web APIs name their rows

Row = dict[str, str | Decimal | None]
_CELL_TYPES = frozenset([str, Decimal, type(None)])


def read_json(text: str, limits: SizeLimits) -> Source:
    """Read an array of objects or of names, an object of objects, or one object per line.

    Raises:
        MatcherError: `text` is not valid JSON, has none of these shapes, or exceeds `limits`.
    """
    try:
        documents = _parse_documents(text)
        first_line, first_document = next(documents)
        # Flattening each line at once keeps only one parsed object, and one copy of each name, in memory.
        lines, rows = [first_line], []
        for line, document in documents:
            lines.append(line)
            rows.append({sys.intern(name): value for name, value in _flatten_item(document).items()})
        keys, notes = None, []
        if rows:
            rows.insert(0, _flatten_item(first_document))
        else:
            items, path = _find_items(first_document)
            keys = list(items) if isinstance(items, dict) else None
            rows = list(map(_flatten_item, items.values() if isinstance(items, dict) else items))
            lines = list(range(1, len(rows) + 1))
            notes = [f"read the objects in {'.'.join(path)!r}."] if path else []
    except json.JSONDecodeError as error:
        raise MatcherError(f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except RecursionError:
        raise MatcherError("its JSON is nested too deeply.") from None
    header = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
    if not header:
        raise MatcherError("it is empty.")
    validate_column_count(len(header))
    limits.validate_cell_count(len(header) * len(rows))
    columns = [["" if (value := row.get(name)) is None else value for row in rows] for name in header]
    # A null or an empty list, where other rows have an object, is no column of its own.
    parents = {name[:index] for name in header for index, character in enumerate(name) if character == "."}
    indices = [index for index, name in enumerate(header) if name not in parents or set(columns[index]) != {""}]
    header, columns = [header[index] for index in indices], [columns[index] for index in indices]
    if keys is not None:
        header, columns = [*make_unique_names([_KEY_COLUMN], header), *header], [[*keys], *columns]
    column_names, name_notes = build_column_names(list(map(format_value, header)), has_header=True)
    return Source(
        frame=pd.DataFrame(dict(zip(column_names, map(_build_series, columns), strict=True))),
        dialect=Dialect(),
        notes=[*notes, *name_notes],
        compute_line_numbers=lambda: np.array(lines, np.int64),
    )


def _parse_documents(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with its first line."""
    decoder = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal, parse_constant=_CONSTANTS.get, strict=False)
    line, start, end = 1, 0, 0
    while (gap := _WHITESPACE_PATTERN.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        document, end = decoder.raw_decode(text, start)
        yield line, document


def _find_items(document: Any) -> tuple[list[Any] | dict[str, Any], list[str]]:
    """Return the rows of a single document, and the path to them if it wraps them, as `{"results": [...]}` does."""
    if isinstance(document, list):
        if any(isinstance(item, list) for item in document):
            raise MatcherError("it is a JSON array of arrays; save it as an array of objects, or as CSV.")
        return document, []
    values = document.values()
    if _has_name(document):
        return [document], []  # JSON Lines with one line
    is_wrapper = len(document) == 1 or not all(isinstance(value, dict) for value in values)
    is_wrapper |= not _WRAPPER_KEYS.isdisjoint(document)
    if is_wrapper and (tables := {key: value for key, value in document.items() if _is_collection(value)}):
        keys = list(tables.keys() & _WRAPPER_KEYS or tables)
        if len(keys) > 1:
            raise MatcherError(f"its JSON has several tables ({', '.join(map(repr, sorted(keys)))}); save one alone.")
        items, path = _find_items(tables[keys[0]])
        return items, [keys[0], *path]
    return document if all(isinstance(value, dict) for value in values) else [document], []


def _is_collection(value: Any) -> bool:
    """Return whether `value` is an array or an object of objects, or wraps such an array."""
    if isinstance(value, dict) and any(isinstance(item, list) and _is_collection(item) for item in value.values()):
        return not _has_name(value)
    items = list(value.values()) if isinstance(value, dict) else value
    return isinstance(items, list) and bool(items) and all(isinstance(item, dict) for item in items)


def _has_name(item: dict[str, Any]) -> bool:
    return any(isinstance(value, str) and classify_column_name(key) in _NAME_ROLES for key, value in item.items())


def _flatten_item(item: Any) -> Row:
    if isinstance(item, dict) and _CELL_TYPES.issuperset(map(type, item.values())):
        return item
    values: dict[str, list[str | Decimal]] = {}
    _add_values(values, "" if isinstance(item, dict) else "name.", item)
    return {name: items[0] if len(items) == 1 else format_value(items) for name, items in values.items()}


def _add_values(row: dict[str, list[str | Decimal]], prefix: str, value: Any) -> None:
    """Add `value` to `row`. `prefix` is its column name and a dot, or "" for the row's own object."""
    if isinstance(value, dict):
        for key, item in value.items():
            _add_values(row, f"{prefix}{key}.", item)
    elif isinstance(value, list):
        for item in value or [None]:
            _add_values(row, prefix, item)
    else:
        text = value if isinstance(value, str | Decimal) else "" if value is None else str(value).lower()
        row.setdefault(prefix[:-1], []).append(text)


def _build_series(values: list[Any]) -> "pd.Series[Any]":
    if any(isinstance(value, Decimal) and value != value.to_integral_value() for value in values):
        return pd.Series([None if value == "" else value for value in values], dtype=object)
    return to_strings(pd.Series(list(map(str, values)), dtype=object)).to_pandas()
