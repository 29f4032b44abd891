"""Scan an xlsb workbook for its sheets' layouts and sizes. The record formats are those of [MS-XLSB]."""

import struct
import zipfile
from collections.abc import Iterator

from matcher.io.readers.office_package import read_member, read_relationships
from matcher.io.readers.sheet_layout import BUILT_IN_FORMATS, SheetLayout, is_code_or_currency
from matcher.io.readers.source import SizeLimits

_ROW_HEADER = 0
_VALUE_CELLS = range(2, 12)
_SHARED_STRING_CELL = 7
_SHARED_STRING = 19
_NUMBER_FORMAT = 44
_STYLE = 47
_COLUMN_INFO = 60
_SHEET = 156
_BEGIN_CELL_STYLES = 617
_STYLE_INDEX_MASK = 0xFFFFFF
_HIDDEN_ROW_FLAG = 1 << 12
_HIDDEN_COLUMN_FLAG = 1
_CONTINUATION_BIT = 0x80


def scan_xlsb_layouts(archive: zipfile.ZipFile, limits: SizeLimits) -> dict[str, SheetLayout]:
    """Return each sheet's layout by name. Raises MatcherError if a sheet exceeds `limits`."""
    relationships = read_relationships(archive, "xl/workbook.bin")
    style_formats = _read_style_formats(archive)
    string_records = _iter_records(archive, "xl/sharedStrings.bin")
    string_sizes = [len(payload) for record_type, payload in string_records if record_type == _SHARED_STRING]
    layouts = {}
    for record_type, payload in _iter_records(archive, "xl/workbook.bin"):
        if record_type == _SHEET:
            relationship_id, name_offset = _read_string(payload, 8)
            records = _iter_records(archive, relationships[relationship_id].member_name)
            layouts[_read_string(payload, name_offset)[0]] = _scan_sheet(records, style_formats, string_sizes, limits)
    return layouts


def _scan_sheet(
    records: Iterator[tuple[int, bytes]], style_formats: list[str], string_sizes: list[int], limits: SizeLimits
) -> SheetLayout:
    layout = SheetLayout()
    formats = {index: code for index, code in enumerate(style_formats) if is_code_or_currency(code)}
    row = width = height = string_bytes = 0
    for record_type, payload in records:
        if record_type in _VALUE_CELLS:
            column, style = struct.unpack_from("<II", payload)
            width = max(width, column + 1)
            height = max(height, row + 1)
            if number_format := formats.get(style & _STYLE_INDEX_MASK):
                layout.number_formats[row, column] = number_format
            if record_type == _SHARED_STRING_CELL:
                string_bytes += string_sizes[struct.unpack_from("<I", payload, 8)[0]]
        elif record_type == _ROW_HEADER:
            row, flags = struct.unpack_from("<I6xH", payload)
            if flags & _HIDDEN_ROW_FLAG:
                layout.hidden_rows.append(range(row, row + 1))
        elif record_type == _COLUMN_INFO:
            first, last, flags = struct.unpack_from("<II8xH", payload)
            if flags & _HIDDEN_COLUMN_FLAG:
                layout.hidden_columns.append(range(first, last + 1))
    limits.validate_cell_count(width * height)
    limits.validate_byte_count(string_bytes)
    return layout


def _read_style_formats(archive: zipfile.ZipFile) -> list[str]:
    """Return each cell style's number format, or "" for most built-in ones."""
    formats = dict(BUILT_IN_FORMATS)
    style_formats: list[str] = []
    for record_type, payload in _iter_records(archive, "xl/styles.bin"):
        if record_type == _NUMBER_FORMAT:
            formats[int.from_bytes(payload[:2], "little")] = _read_string(payload, 2)[0]
        elif record_type == _BEGIN_CELL_STYLES:  # The named styles come first, in records of the same type.
            style_formats = []
        elif record_type == _STYLE:
            style_formats.append(formats.get(int.from_bytes(payload[2:4], "little"), ""))
    return style_formats


def _iter_records(archive: zipfile.ZipFile, member_name: str) -> Iterator[tuple[int, bytes]]:
    """Yield each record's type and payload. A missing member has no records."""
    data = read_member(archive, member_name)
    offset = 0
    while offset < len(data):
        record_type, offset = _read_varint(data, offset)
        size, offset = _read_varint(data, offset)
        yield record_type, data[offset : offset + size]
        offset += size


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return an integer of up to four 7-bit groups, and the offset after it."""
    value = 0
    for shift in (0, 7, 14, 21):
        byte = data[offset]
        offset += 1
        value |= (byte & ~_CONTINUATION_BIT) << shift
        if byte < _CONTINUATION_BIT:
            break
    return value, offset


def _read_string(payload: bytes, offset: int) -> tuple[str, int]:
    """Return a length-prefixed UTF-16 string, and the offset after it."""
    end = offset + 4 + 2 * struct.unpack_from("<I", payload, offset)[0]
    return payload[offset + 4 : end].decode("utf-16-le", "replace"), end
