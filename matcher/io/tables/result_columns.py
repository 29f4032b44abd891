"""Append result columns to an input table, without name collisions, and tell the two apart again."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from matcher.io.tables.column_lookup import to_snake_case


class ResultColumn(NamedTuple):
    """A column that a run adds to its input."""

    pattern: str  # its name, as a regular expression
    jobs: tuple[str, ...]
    is_optional: bool  # only some options add it, so an input can have its own
    spark_type: str | None = None  # None if it has the type of the column that it copies, or Spark never adds it


# In the order of a result. `append` and `previous` rely on this table to tell a result's columns from its input's.
RESULT_COLUMNS = (
    ResultColumn("cluster_id", ("dedupe",), False, "string"),
    ResultColumn("cluster_size", ("dedupe",), False, "long"),
    ResultColumn("canonical_name", ("dedupe",), False, "string"),
    ResultColumn("match_status", ("link",), False, "string"),
    ResultColumn("match_score", ("dedupe", "link"), False, "double"),
    ResultColumn("match_rank", ("link",), True, "long"),
    ResultColumn("matched_name", ("link",), True),
    ResultColumn("survivor_(id|source)", ("dedupe",), True),
    ResultColumn("group_(id|name|score)", ("dedupe", "link"), True),
    ResultColumn("group_ref_id", ("link",), True),
    ResultColumn("ref_.*", ("link",), True),
)


def format_spark_schema(job: str, *optional_names: str) -> str:
    """Return the columns that every result of `job` has, and `optional_names`, in Spark's schema notation."""
    return ", ".join(
        f"{column.pattern} {column.spark_type}"
        for column in RESULT_COLUMNS
        if job in column.jobs and (not column.is_optional or column.pattern in optional_names)
    )


def list_survivor_columns(id_column: Hashable | None, source_column: Hashable | None) -> dict[str, Hashable]:
    """Return the result columns that copy a value of the surviving row, with the input column of each."""
    columns = {} if id_column is None else {"survivor_id": id_column, "survivor_source": source_column}
    return {name: column for name, column in columns.items() if column is not None}


def append_result_columns(frame: pd.DataFrame, result_columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return `frame` followed by `result_columns`, aligned by position. pandas 3 copies no values.

    An input column whose name is in `result_columns` is renamed to `input_<name>`, or `input_<name>_2` and so on.
    """
    stems = [f"input_{name}" for name in frame.columns if name in result_columns]
    replacements = iter(make_unique_names(stems, [*frame.columns, *result_columns]))
    input_names = [next(replacements) if name in result_columns else name for name in frame.columns]
    appended = pd.DataFrame({name: _drop_index(values) for name, values in result_columns.items()}, copy=False)
    result = pd.concat([frame.reset_index(drop=True), appended], axis=1, ignore_index=True)
    result.index = frame.index
    result.columns = pd.Index([*input_names, *result_columns], tupleize_cols=False)
    return result


def mark_result_columns(column_names: Iterable[Hashable], *, is_link: bool = False) -> list[bool]:
    """Mark the columns of a result that the run added. An optional one counts only after the first required one."""
    columns = [column for column in RESULT_COLUMNS if ("link" if is_link else "dedupe") in column.jobs]
    required = [column.pattern for column in columns if not column.is_optional]
    pattern = re.compile("|".join(column.pattern for column in columns))
    names = _normalize_names(column_names)
    start = names.index(required[0]) if required[0] in names else len(names)
    return [name in required or (index > start and bool(pattern.fullmatch(name))) for index, name in enumerate(names)]


def find_renamed_columns(column_names: Iterable[Hashable], *, is_link: bool = False) -> dict[int, str]:
    """Return by column index the input names that `append_result_columns` replaced in a result."""
    names = list(map(str, column_names))
    keys = _normalize_names(names)
    input_names = {}
    for name, key, is_result in zip(names, keys, mark_result_columns(names, is_link=is_link), strict=True):
        # The latest run took the first unused suffix, so the lower ones are from earlier runs.
        suffix_count = 1
        renamed = f"input_{key}"
        while f"input_{key}_{suffix_count + 1}" in keys:
            suffix_count += 1
            renamed = f"input_{key}_{suffix_count}"
        if is_result and renamed in keys:
            input_names[keys.index(renamed)] = name if key.startswith("ref_") else key
    return input_names


def make_unique_names(stems: Iterable[str], reserved: Iterable[Hashable]) -> list[str]:
    """For each stem, return the first of `stem`, `stem_2`, `stem_3`, ... that is neither reserved nor already used."""
    used_names = set(reserved)
    last_suffixes: dict[str, int] = {}
    names = []
    for stem in stems:
        name = stem
        while name in used_names:
            last_suffixes[stem] = last_suffixes.get(stem, 1) + 1
            name = f"{stem}_{last_suffixes[stem]}"
        used_names.add(name)
        names.append(name)
    return names


def _normalize_names(column_names: Iterable[Hashable]) -> list[str]:
    """Read "Cluster ID" as `cluster_id`, unless the table has both: then the former is an input column."""
    names = list(map(str, column_names))
    exact_names = set(names)
    return [name if to_snake_case(name) in exact_names else to_snake_case(name) for name in names]


def _drop_index(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_pandas()
    return values.reset_index(drop=True) if isinstance(values, pd.Series) else values
