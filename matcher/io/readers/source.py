"""What every reader shares: format signatures, size limits, unique column names, and the `Source` that it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd
import pyarrow as pa

from matcher.errors import MatcherError
from matcher.io.tables.column_lookup import ColumnRole, classify_column_name, format_column_names, is_code
from matcher.io.tables.conversion import format_value
from matcher.io.tables.result_columns import make_unique_names
from matcher.runtime.arrays import Int64Array

GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURE = b"PK\x03\x04"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls, or an encrypted .xlsx
PARQUET_SIGNATURE = b"PAR1\x15"
WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, OLE_SIGNATURE)

BYTES_PER_MEGABYTE = 10**6
DECOMPRESSION_BLOCK_BYTES = 1 << 22
MAX_COLUMNS = 5_000
MAX_CELL_BYTES = 5_000_000
MAX_EXPANSION_RATIO = 100
# Below these sizes any ratio is accepted, because a list that repeats a few names compresses very well.
MIN_BYTE_LIMIT = 256_000_000
MIN_CELL_LIMIT = 32_000_000


@dataclass(frozen=True)
class SizeLimits:
    """Limits on the in-memory size of a file of `file_bytes` bytes."""

    file_bytes: int

    def validate_byte_count(self, byte_count: int) -> None:
        limit = max(MIN_BYTE_LIMIT, MAX_EXPANSION_RATIO * self.file_bytes)
        if byte_count > limit:
            raise MatcherError(
                f"it decompresses to more than {limit // BYTES_PER_MEGABYTE:,} MB, the limit for a file of its size; "
                "if that size is correct, provide it as an uncompressed CSV file."
            )

    def validate_cell_count(self, cell_count: int) -> None:
        limit = max(MIN_CELL_LIMIT, MAX_EXPANSION_RATIO * self.file_bytes)
        if cell_count > limit:
            raise MatcherError(
                f"it spans {cell_count:,} cells, and the limit for a file of its size is {limit:,}; "
                "split it, or delete any stray cell far below or beside the table."
            )


def validate_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise MatcherError(f"it has more than {MAX_COLUMNS:,} columns, which is the limit.")


def deduplicate_column_names(header: Sequence[str]) -> list[str]:
    """Return unique names: a blank third value becomes `column_3`, and a second `City` becomes `City_2`."""
    seen_values = set()
    stems = {}
    for index, value in enumerate(header):
        if not value.strip():
            stems[index] = f"column_{index + 1}"
        elif value in seen_values:
            stems[index] = value
        seen_values.add(value)
    replacements = dict(zip(stems, make_unique_names(stems.values(), header), strict=True))
    return [replacements.get(index, value) for index, value in enumerate(header)]


def build_column_names(header: Sequence[str], *, has_header: bool) -> tuple[list[str], list[str]]:
    """Return the column names, and a note if any differs from the file's `header`."""
    if not has_header:
        return ["name"] if len(header) == 1 else deduplicate_column_names(header), []
    names = deduplicate_column_names(header)
    generated = [name for name, value in zip(names, header, strict=True) if name != value]
    note = f"columns with an empty or repeated name are now {format_column_names(generated)}."
    return names, [note] if generated else []


def pad_short_header(header: Sequence[str], columns: Sequence[Sequence[str]]) -> list[str] | None:
    """Insert a blank name into a `header` that is one field shorter than every row, or return None if ambiguous.

    R omits the name of its first column, the row numbers. Other exports omit the last name. `columns` are samples.
    """
    has_codes = [2 * sum(map(is_code, values)) > len(values) for values in columns]
    roles = list(map(classify_column_name, header))

    def count_mismatches(shift: int) -> int:
        return sum(
            not is_coded if role is ColumnRole.KEY else is_coded and role in (ColumnRole.COMPANY_NAME, ColumnRole.NAME)
            for role, is_coded in zip(roles, has_codes[shift:], strict=False)
        )

    if count_mismatches(0) != count_mismatches(1):
        return ["", *header] if count_mismatches(1) < count_mismatches(0) else [*header, ""]
    if not has_codes[0]:
        return [*header, ""]
    has_row_numbers = list(columns[0]) == [str(number) for number in range(1, len(columns[0]) + 1)]
    return ["", *header] if has_row_numbers and roles[0] is not ColumnRole.KEY else None


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The CSV format that opens correctly in the spreadsheet application that saved the input.

    Attributes:
        encoding: The input's encoding.
        code_page: The code page that was detected, not specified. CSV output uses it too, so that every value keeps
            its bytes even if the detection was wrong. None selects Unicode.
    """

    separator: str = ","
    line_terminator: str = "\n"
    encoding: str = "utf-8"
    code_page: str | None = None

    @property
    def decimal_mark(self) -> str:
        """Locales that separate with semicolons use a decimal comma, and their Excel would read 0.953 as 953."""
        return "," if self.separator == ";" else "."


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A table that was read from a file.

    Attributes:
        frame: The table.
        dialect: The format in which to write CSV results.
        notes: One message for each inference that the reader made.
        compute_line_numbers: Returns each row's line number. It is called only when one is needed.
        name: The file's name, for messages.
        has_header: False if the column names were generated.
        is_ascii: Whether the file is ASCII text, which every code page can represent.
        encoding_warning: Names the assumed code page. It matters only if values are written in another encoding.
        format_currencies: By column name, the currency that each worksheet cell's number format displays, or null.
    """

    frame: pd.DataFrame
    dialect: Dialect
    notes: Sequence[str]
    compute_line_numbers: Callable[[], Int64Array]
    name: str = ""
    has_header: bool = True
    is_ascii: bool = False
    encoding_warning: str | None = None
    format_currencies: Mapping[str, pa.Array] = field(default_factory=dict)

    def line_of(self, row: int) -> int:
        """Return the 1-based line, worksheet row or array position at which row `row` of `frame` starts."""
        return int(self._line_numbers[row])

    def promote_first_row(self) -> "Source":
        """Return the table with its first row as the header, unless it already has one."""
        if self.has_header or self.frame.empty:
            return self
        column_names = deduplicate_column_names([format_value(value) for value in self.frame.iloc[0]])
        frame = self.frame.iloc[1:].reset_index(drop=True).set_axis(column_names, axis="columns")
        return replace(self, frame=frame, has_header=True, compute_line_numbers=lambda: self._line_numbers[1:])

    @cached_property
    def _line_numbers(self) -> Int64Array:
        return self.compute_line_numbers()


def merge_dialects(sources: Sequence[Source]) -> Dialect:
    """Return the first source's dialect, with a code page only if every source that is not ASCII has the same one."""
    code_pages = {source.dialect.code_page for source in sources if not source.is_ascii}
    return replace(sources[0].dialect, code_page=code_pages.pop() if len(code_pages) == 1 else None)
