"""Prevent a command from overwriting a file that contains review decisions."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError
from matcher.io.readers.source import GZIP_SIGNATURE, PARQUET_SIGNATURE, WORKBOOK_SIGNATURES
from matcher.io.tables.column_lookup import to_snake_case
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.row_keys import clean_values
from matcher.read import read_table

_GENERATED_COLUMN_PREFIXES = ("match_score", "merged", "reason", "left_", "right_")
_HEADER_HINT = ("decision", "left_name", "left_id")
_PAIR_COLUMNS = ("left_id", "right_id", "left_name", "right_name")
_NON_TABLE_EXTENSIONS = (".html", ".htm", ".json", ".toml")
_PREFIX_BYTES = 1 << 16
_WRITER_APP_VERSION = "12.0000"  # in the workbooks of our writer; a spreadsheet application stores its own

Columns = dict[str, pa.Array]


def validate_no_decisions(
    path: str,
    *,
    is_review: bool,
    input_columns: Collection[str] = (),
    new_review: pd.DataFrame | None = None,
) -> None:
    """Raise MatcherError if the file at `path`, or any of its sheets, contains decisions.

    Args:
        path: An output file, which need not exist.
        is_review: Whether the output is the review table.
        input_columns: The input's normalized column names. A `decision` column copied from the input is ordinary data.
        new_review: The review table that is about to replace the file, once it is known.
    """
    file = Path(path).expanduser()
    if not (file.is_file() and os.access(file, os.R_OK) and file.stat().st_size):
        return
    with file.open("rb") as stream:
        prefix = stream.read(_PREFIX_BYTES)
    is_json_table = file.suffix.lower() == ".json" and b'"decision"' in prefix
    is_table = is_json_table or file.suffix.lower() not in _NON_TABLE_EXTENSIONS
    if not is_review and not (is_table and _can_contain_decisions(prefix)):
        return
    try:
        tables = list(_read_tables(file, prefix, is_review))
    except MatcherError:
        if not is_review and not prefix.startswith(WORKBOOK_SIGNATURES) and b"left_name" not in prefix:
            return
        raise MatcherError(
            f"Cannot write {path}: it cannot be read, and may contain decisions; choose another name."
        ) from None
    for columns in tables:
        if any(_has_values(columns[name]) for name in _find_decision_columns(list(columns), is_review, input_columns)):
            raise MatcherError(
                f"Cannot write {path}: it contains decisions; pass it with --decisions, and choose another name."
            )
        if "merged" not in columns or not _is_pair_table(columns) or (is_review and new_review is None):
            continue
        if _is_merged_edited(columns, new_review, _is_saved_by_other_program(file, prefix)):
            raise MatcherError(
                f"Cannot write {path}: it was edited, and its column 'merged' may contain decisions; "
                "move them to the column 'decision', and choose another name."
            )


def _can_contain_decisions(prefix: bytes) -> bool:
    """Avoid parsing a large previous result that has no `decision` or `merged` column."""
    text = prefix.replace(b"\0", b"").lower()
    is_binary = prefix.startswith((*WORKBOOK_SIGNATURES, PARQUET_SIGNATURE, GZIP_SIGNATURE))
    return is_binary or b"decision" in text or (b"merged" in text and b"left_" in text)


def _read_tables(file: Path, prefix: bytes, is_review: bool) -> Iterator[Columns]:
    sheet_names: list[str | None] = [None]
    if prefix.startswith(WORKBOOK_SIGNATURES):
        from matcher.io.readers.excel import sample_sheets

        sheet_names = [
            name
            for name, rows in sample_sheets(file.read_bytes()).items()
            if any(is_review or to_snake_case(value) in _HEADER_HINT for row in rows for value in row.values)
        ]
    for sheet_name in sheet_names:
        frame = read_table(file, sheet=sheet_name, columns_hint=_HEADER_HINT).frame
        if is_review or {"decision", "merged"} & set(map(to_snake_case, frame.columns)):
            yield _to_columns(frame)


def _to_columns(frame: pd.DataFrame) -> Columns:
    return {to_snake_case(name): clean_values(to_strings(column)) for name, column in frame.items()}


def _is_pair_table(column_names: Collection[str]) -> bool:
    return "left_name" in column_names or "left_id" in column_names


def _find_decision_columns(column_names: list[str], is_review: bool, input_columns: Collection[str]) -> list[str]:
    """Return the columns in which a reviewer may have entered values."""
    if _is_pair_table(column_names) and (is_review or "decision" in column_names):
        return [name for name in column_names if not name.startswith(_GENERATED_COLUMN_PREFIXES)]
    if is_review and len(column_names) == 2:  # an alias list
        return column_names
    return [name for name in column_names if name == "decision" and name not in input_columns]


def _has_values(strings: pa.Array) -> bool:
    return bool(pc.any(pc.not_equal(strings, "")).as_py())


def _is_saved_by_other_program(file: Path, prefix: bytes) -> bool:
    """Return whether another program saved the file. Unlike spreadsheets, our CSV writer quotes every column name."""
    if prefix.startswith(WORKBOOK_SIGNATURES):
        from matcher.io.readers.excel import read_app_version

        return read_app_version(file.read_bytes()) != _WRITER_APP_VERSION
    return not prefix.startswith((PARQUET_SIGNATURE, GZIP_SIGNATURE)) and b'"merged"' not in prefix.replace(b"\0", b"")


def _is_merged_edited(columns: Columns, new_review: pd.DataFrame | None, is_resaved: bool) -> bool:
    """An answer typed over `merged` can look like the run's own value, so compare with what this run would write."""
    merged = columns["merged"].to_pylist()
    if not set(merged) <= {"yes", "no"}:
        return True
    if new_review is None:
        return is_resaved and bool(merged)
    new_columns = _to_columns(new_review)
    names = [name for name in _PAIR_COLUMNS if name in columns and name in new_columns]
    pairs, new_pairs = (
        list(zip(*(table[name].to_pylist() for name in names), strict=True)) for table in (columns, new_columns)
    )
    is_reproduced = set(zip(pairs, merged, strict=False)) <= set(
        zip(new_pairs, new_columns["merged"].to_pylist(), strict=False)
    )
    # A file that we saved differs legitimately after a change of input or options, which also changes its pairs.
    return not is_reproduced and (is_resaved or pairs == new_pairs)
