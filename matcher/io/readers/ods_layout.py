"""Scan an OpenDocument spreadsheet for its sheets' layouts and sizes."""

import re
import zipfile
from itertools import product
from xml.etree import ElementTree

from matcher.io.readers.sheet_layout import MergedRange, SheetLayout
from matcher.io.readers.source import SizeLimits

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
# The file stores each cell's displayed text, so there is no need to interpret its styles.
_PADDED_TEXT_PATTERN = re.compile(r"[A-Za-z]*-?0\d[-\d ./]*")


def scan_ods_layouts(archive: zipfile.ZipFile, limits: SizeLimits) -> dict[str, SheetLayout]:
    """Return each sheet's layout by name. Raises MatcherError if a sheet's repeated cells exceed `limits`."""
    layouts = {}
    scanner = _SheetScanner(limits)
    with archive.open("content.xml") as content:
        for _, node in ElementTree.iterparse(content):
            if node.tag == f"{_TABLE}table-column":
                scanner.add_columns(node)
            elif node.tag == f"{_TABLE}table-row":
                scanner.add_rows(node)
                node.clear()
            elif node.tag == f"{_TABLE}table":
                layouts[node.attrib[f"{_TABLE}name"]] = scanner.layout
                scanner = _SheetScanner(limits)
    return layouts


class _SheetScanner:
    def __init__(self, limits: SizeLimits) -> None:
        self._limits = limits
        self._merged_ranges: list[MergedRange] = []
        self.layout = SheetLayout(merged_ranges=self._merged_ranges)
        self._row_count = self._column_count = self._width = self._string_bytes = 0

    def add_columns(self, node: ElementTree.Element) -> None:
        columns = _get_range(node, "number-columns-repeated", self._column_count)
        self._column_count = columns.stop
        if _is_hidden(node):
            self.layout.hidden_columns.append(columns)

    def add_rows(self, node: ElementTree.Element) -> None:
        rows = _get_range(node, "number-rows-repeated", self._row_count)
        self._row_count = rows.stop
        if _is_hidden(node):
            self.layout.hidden_rows.append(rows)
        columns = range(0)
        for cell in node:
            columns = _get_range(cell, "number-columns-repeated", columns.stop)
            if f"{_OFFICE}value-type" in cell.attrib or len(cell):
                self._add_values(cell, rows, columns)
            elif f"{_TABLE}formula" in cell.attrib:
                self.layout.uncached_formulas.append((rows.start, columns.start))

    def _add_values(self, cell: ElementTree.Element, rows: range, columns: range) -> None:
        # A comment's paragraphs are nested more deeply.
        text = "".join(part for paragraph in cell.iterfind(f"{_TEXT}p") for part in paragraph.itertext()).strip()
        self._width = max(self._width, columns.stop)
        self._string_bytes += len(text) * len(rows) * len(columns)
        self._limits.validate_cell_count(self._width * rows.stop)
        self._limits.validate_byte_count(self._string_bytes)
        if cell.get(f"{_OFFICE}value-type") == "float" and _PADDED_TEXT_PATTERN.fullmatch(text):
            self.layout.number_formats |= dict.fromkeys(product(rows, columns), f'"{text}"')
        elif cell.get(f"{_OFFICE}value-type") == "currency":
            currency = cell.get(f"{_OFFICE}currency") or re.sub(r"[-\d\s.,()]", "", text)
            self.layout.number_formats |= dict.fromkeys(product(rows, columns), f"[${currency or '¤'}]0")
        last_row = _get_range(cell, "number-rows-spanned", rows.start).stop - 1
        last_column = _get_range(cell, "number-columns-spanned", columns.start).stop - 1
        if (last_row, last_column) != (rows.start, columns.start):
            self._merged_ranges.append(((rows.start, columns.start), (last_row, last_column)))


def _get_range(node: ElementTree.Element, count_attribute: str, start: int) -> range:
    return range(start, start + int(node.get(_TABLE + count_attribute, "1")))


def _is_hidden(node: ElementTree.Element) -> bool:
    return node.get(f"{_TABLE}visibility") in ("collapse", "filter")
