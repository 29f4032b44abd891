"""The protocol's answers, computed from a fitted reference."""

import html
import re
from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.cli.service.messages import Query
from matcher.io.tables.conversion import to_strings
from matcher.options import QueryOptions
from matcher.resolution.link import FittedReference, run_link
from matcher.resolution.linking.periods import get_date_column
from matcher.runtime.arrays import (
    IntArray,
    find_group_argmin,
    join_sorted_keys,
    mark_run_starts,
    rank_within_runs,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.hashing import hash_strings
from matcher.runtime.mapped_files import disable_page_release

ENTITY_TYPE = {"id": "company", "name": "Company"}
_MAX_SCORE = 100
_UNKNOWN_NAME = "qzxjwvkq"  # resembles no name, so the properties of a query without a name decide alone
_SUGGESTION_COUNT = 10
_MAX_DESCRIPTION_VALUES = 3
_MAX_ROWS_PER_ENTITY = 100
_PREVIEW_STYLE = "body{font:13px sans-serif}th{text-align:left;vertical-align:top;color:#555;padding-right:8px}"
Json = dict[str, Any]


class Reconciler:
    """An entity's id is its value in the id column or, without one, "row-" and the number of its first row."""

    def __init__(self, reference: FittedReference, threshold: float) -> None:
        disable_page_release()
        self._reference = reference
        self._threshold = threshold
        table = reference.entities.table
        self._columns = {str(name): to_strings(column) for name, column in table.frame.items()}
        self._names = self._columns[str(table.name_column)]
        self._described_columns = [
            name
            for name in dict.fromkeys([*map(str, reference.entities.details.column_names), *self._columns])
            if name not in map(str, (table.name_column, table.id_column))
        ]
        self._name_column = table.name_column
        self._id_property = str(table.id_column)
        self._date_property = reference.options.valid and get_date_column(reference.options.valid)
        self.property_ids = list(self._columns)
        # A query can also have the properties that only the queries of `link` have as columns.
        compared_columns = reference.reference_index.table.columns
        own_ids = [
            str(column.query_column_name) for column in compared_columns if column.column_name == table.name_column
        ]
        self.query_property_ids = list(dict.fromkeys([*self._columns, *own_ids, *filter(None, [self._date_property])]))

        entity_of_row = reference.entities.entity_of_row
        numbers = pa.array(find_group_argmin(entity_of_row)[entity_of_row] + 1).cast(pa.large_string())
        self._ids = pc.utf8_replace_slice(numbers, 0, 0, "row-")
        if table.id_column is not None:
            self._ids = pc.if_else(pc.equal(table.ids, ""), self._ids, table.ids)
        id_hashes = hash_strings(self._ids)
        self._rows_by_id = np.argsort(id_hashes, kind="stable")
        self._sorted_id_hashes = id_hashes[self._rows_by_id]
        self.reconcile_queries([Query(ENTITY_TYPE["name"], 1, {})])  # loads the kernels before the first request

    def reconcile_queries(self, queries: Sequence[Query]) -> list[Json]:
        """Return each query's answer: its candidates, best first, and the error if it has one.

        `match` is true where `link` says "match", or the query is an entity's id and matches no other entity.
        """
        queries = list(map(self._validate_date, queries))
        results = self._link_queries(queries)
        ids = [query.name.strip() or query.values.get(self._id_property, "").strip() for query in queries]
        indices, rows = self._find_rows(ids)
        is_first = mark_run_starts(indices)
        for index, entity in zip(indices[is_first].tolist(), self._describe_entities(rows[is_first]), strict=True):
            others = [other for other in results[index] if other["id"] != entity["id"]]
            is_match = not any(other["match"] for other in others)
            results[index] = [_build_candidate(entity, 1, is_match), *(other | {"match": False} for other in others)]
        return [
            {"result": result[: query.limit]} | ({"error": query.error} if query.error else {})
            for query, result in zip(queries, results, strict=True)
        ]

    def _validate_date(self, query: Query) -> Query:
        """Require ISO 8601, because the other queries of a batch must not decide the order of day and month."""
        if self._date_property is None or not (text := query.values.get(self._date_property, "").strip()):
            return query
        try:
            day = text if re.fullmatch("[12][0-9]{3}", text) else datetime.fromisoformat(text).date().isoformat()
        except ValueError:
            return Query(
                "", query.limit, {}, f"{self._date_property!r} must be a date such as 2025-01-31; got {text!r}."
            )
        return query._replace(values=query.values | {self._date_property: day})

    def _link_queries(self, queries: Sequence[Query]) -> list[list[Json]]:
        # The names and the compared columns are numbered, so that they cannot collide with the date column.
        names = [query.name.strip() or (_UNKNOWN_NAME if any(query.values.values()) else "") for query in queries]
        values: dict[Hashable, list[str]] = {0: names}
        columns = []
        for number, column in enumerate(self._reference.reference_index.table.columns, 1):
            columns.append(column._replace(column_name=number))
            property_id = str(
                column.query_column_name if column.column_name == self._name_column else column.column_name
            )
            values[number] = [query.values.get(property_id, "") for query in queries]
        if self._date_property is not None:
            values[self._date_property] = [query.values.get(self._date_property, "") for query in queries]
        frame = pd.DataFrame(
            {name: pd.arrays.ArrowExtensionArray(to_string_array(strings)) for name, strings in values.items()}
        )
        run = run_link(frame, self._reference, QueryOptions(0), columns)
        limits = np.array([min(query.limit, len(self._ids)) for query in queries], np.int64)
        query_rows, rows, result = run.build_columns(self._threshold, int(limits.max(initial=1)))
        listed = np.flatnonzero((rows >= 0) & (rank_within_runs(query_rows) < limits[query_rows]))
        candidates: list[list[Json]] = [[] for _ in queries]
        for index, entity, score, status in zip(
            query_rows[listed].tolist(),
            self._describe_entities(rows[listed]),
            result["match_score"][listed].tolist(),
            result["match_status"].take(listed).to_pylist(),
            strict=True,
        ):
            candidates[index].append(_build_candidate(entity, score, status == "match"))
        return candidates

    def suggest_entities(self, prefix: str, cursor: int) -> list[Json]:
        """Return the entity with the id `prefix`, those whose names start with it, and then similar ones."""
        rows = np.flatnonzero(to_bool_mask(pc.starts_with(self._names, prefix, ignore_case=True)))
        rows = np.append(self._find_rows([prefix])[1], rows[: cursor + _SUGGESTION_COUNT])
        entities = self._describe_entities(rows)
        if len(entities) < cursor + _SUGGESTION_COUNT:
            entities += self._link_queries([Query(prefix, _SUGGESTION_COUNT, {})])[0]
        unique: dict[str, Json] = {}
        for entity in entities:
            unique.setdefault(entity["id"], {key: entity[key] for key in ("id", "name", "description")})
        return list(unique.values())[cursor : cursor + _SUGGESTION_COUNT]

    def extend_entities(self, ids: list[str], property_ids: list[str]) -> Json:
        """Return each entity's distinct values in the requested columns. An unknown id has none."""
        id_indices, rows = self._find_rows(ids)
        rows = self._reference.entities.primary_rows[rows]
        result: dict[str, dict[str, list[Json]]] = {key: {name: [] for name in property_ids} for key in ids}
        for property_id in property_ids:
            values = zip(id_indices.tolist(), self._columns[property_id].take(rows).to_pylist(), strict=True)
            for entity_id, value in dict.fromkeys((ids[index], value) for index, value in values if value):
                result[entity_id][property_id].append({"str": value})
        return {"meta": describe_properties(property_ids), "rows": result}

    def render_preview(self, entity_id: str) -> str | None:
        """Return an HTML page with the entity's values, or None if there is no such entity."""
        rows = self._find_rows([entity_id])[1][:_MAX_ROWS_PER_ENTITY]
        if not len(rows):
            return None
        table_rows = "".join(
            f"<tr><th>{html.escape(name)}<td>{'<br>'.join(map(html.escape, values))}"
            for name, column in self._columns.items()
            if (values := dict.fromkeys(filter(None, column.take(rows).to_pylist())))
        )
        title = html.escape(self._names[rows[0]].as_py())
        head = f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{_PREVIEW_STYLE}</style>'
        return f"{head}<table>{table_rows}</table>"

    def _find_rows(self, ids: list[str]) -> tuple[IntArray, IntArray]:
        """Return pairs of an index into `ids` and a row of that entity."""
        return join_sorted_keys(self._sorted_id_hashes, self._rows_by_id, hash_strings(to_string_array(ids)))

    def _describe_entities(self, rows: IntArray) -> list[Json]:
        """An alias row has the name of its entity, and starts its description with the alias."""
        primary_rows = self._reference.entities.primary_rows[rows]
        aliases = pc.if_else(primary_rows != rows, pc.utf8_replace_slice(self._names.take(rows), 0, 0, "alias "), "")
        columns = [self._ids.take(rows), self._names.take(primary_rows), aliases]
        columns += [self._columns[name].take(rows) for name in self._described_columns[:_MAX_DESCRIPTION_VALUES]]
        return [
            {"id": entity_id, "name": name, "description": ", ".join(filter(None, values))}
            for entity_id, name, *values in zip(*(column.to_pylist() for column in columns), strict=True)
        ]


def describe_properties(property_ids: Sequence[str]) -> list[Json]:
    return [{"id": name, "name": name} for name in property_ids]


def _build_candidate(entity: Json, score: float, is_match: bool) -> Json:
    return entity | {"score": round(score * _MAX_SCORE, 2), "match": is_match, "type": [ENTITY_TYPE]}
