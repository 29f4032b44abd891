"""The protocol's answers, computed from a fitted reference."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.cli.service.messages import Query
from matcher.io.tables.conversion import to_strings
from matcher.options import QueryOptions
from matcher.resolution.link import FittedReference, run_link
from matcher.runtime.arrays import IntArray, find_group_argmin, join_sorted_keys, to_bool_mask, to_string_array
from matcher.runtime.hashing import hash_strings
from matcher.runtime.mapped_files import disable_page_release

ENTITY_TYPE = {"id": "company", "name": "Company"}
_MAX_SCORE = 100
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
            name for name in self._columns if name not in map(str, (table.name_column, table.id_column))
        ]
        self.property_ids = list(self._columns)

        entity_of_row = reference.entities.entity_of_row
        numbers = pa.array(find_group_argmin(entity_of_row)[entity_of_row] + 1).cast(pa.large_string())
        self._ids = pc.utf8_replace_slice(numbers, 0, 0, "row-")
        if table.id_column is not None:
            self._ids = pc.if_else(pc.equal(table.ids, ""), self._ids, table.ids)
        id_hashes = hash_strings(self._ids)
        self._rows_by_id = np.argsort(id_hashes, kind="stable")
        self._sorted_id_hashes = id_hashes[self._rows_by_id]
        self.reconcile_queries([Query(ENTITY_TYPE["name"], 1, {})])  # loads the kernels before the first request

    def reconcile_queries(self, queries: Sequence[Query]) -> list[list[Json]]:
        """Return the candidates of each query, best first. `match` is true exactly where `link` says "match"."""
        reference_columns = self._reference.reference_index.table.columns
        values = {"name": [query.name for query in queries]}
        columns = []
        for column in reference_columns:
            columns.append(column._replace(column_name=f"property {column.column_name}"))
            values[f"property {column.column_name}"] = [
                query.values.get(str(column.column_name), "") for query in queries
            ]
        frame = pd.DataFrame(
            {name: pd.arrays.ArrowExtensionArray(to_string_array(strings)) for name, strings in values.items()}
        )
        run = run_link(frame, self._reference, QueryOptions("name"), columns)
        query_rows, rows, result = run.build_columns(
            self._threshold, max((query.limit for query in queries), default=1)
        )
        listed = np.flatnonzero(rows >= 0)
        candidates: list[list[Json]] = [[] for _ in queries]
        for index, entity, score, status in zip(
            query_rows[listed].tolist(),
            self._describe_entities(rows[listed]),
            result["match_score"][listed].tolist(),
            result["match_status"].take(listed).to_pylist(),
            strict=True,
        ):
            if len(candidates[index]) < queries[index].limit:
                entity |= {"score": round(score * _MAX_SCORE, 2), "match": status == "match", "type": [ENTITY_TYPE]}
                candidates[index].append(entity)
        return candidates

    def suggest_entities(self, prefix: str, cursor: int) -> list[Json]:
        """Return the entity with the id `prefix`, those whose names start with it, and then similar ones."""
        rows = np.flatnonzero(to_bool_mask(pc.starts_with(self._names, prefix, ignore_case=True)))
        rows = np.append(self._find_rows([prefix])[1], rows[: cursor + _SUGGESTION_COUNT])
        entities = self._describe_entities(rows)
        if len(entities) < cursor + _SUGGESTION_COUNT:
            entities += self.reconcile_queries([Query(prefix, _SUGGESTION_COUNT, {})])[0]
        unique: dict[str, Json] = {}
        for entity in entities:
            unique.setdefault(entity["id"], {key: entity[key] for key in ("id", "name", "description")})
        return list(unique.values())[cursor : cursor + _SUGGESTION_COUNT]

    def extend_entities(self, ids: list[str], property_ids: list[str]) -> Json:
        """Return each entity's distinct values in the requested columns. An unknown id has none."""
        id_indices, rows = self._find_rows(ids)
        result: dict[str, dict[str, list[Json]]] = {key: {name: [] for name in property_ids} for key in ids}
        for property_id in property_ids:
            values = zip(id_indices.tolist(), self._columns[property_id].take(rows).to_pylist(), strict=True)
            for entity_id, value in dict.fromkeys((ids[index], value) for index, value in values if value):
                result[entity_id][property_id].append({"str": value})
        return {"meta": [{"id": name, "name": name} for name in property_ids], "rows": result}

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
        columns = [self._ids, self._names, *map(self._columns.get, self._described_columns[:_MAX_DESCRIPTION_VALUES])]
        return [
            {"id": entity_id, "name": name, "description": ", ".join(filter(None, values))}
            for entity_id, name, *values in zip(*(pc.take(column, rows).to_pylist() for column in columns), strict=True)
        ]
