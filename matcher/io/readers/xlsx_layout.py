"""Scan an xlsx workbook for its sheets' layouts and sizes. Regexes are many times faster here than an XML parser."""

import functools
import re
import string
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.readers.office_package import read_member, read_relationships
from matcher.io.readers.sheet_layout import BUILT_IN_FORMATS, SheetLayout, is_code_or_currency
from matcher.io.readers.source import DECOMPRESSION_BLOCK_BYTES, SizeLimits

_ADDRESS = rb""" r=["']([A-Z]{1,3})(\d{1,10})["']"""
_NONEMPTY_CELL_PATTERN = re.compile(rb""" r=["']([A-Z]{1,3}\d{1,10})["'][^<>]*+(?<!/)>""")
_SHARED_STRING_REFERENCE_PATTERN = re.compile(rb""" t=["']s["'][^<>]*+>\s*+<(?:\w+:)?v>(\d{1,10})<""")
_SHARED_STRING_PATTERN = re.compile(rb"<(?:\w+:)?si[ />]")
_HIDDEN_PATTERN = re.compile(rb"""<(?:\w+:)?(row|col)\b(?=[^<>]* hidden=["'](?:1|true))([^<>]*+)>""")
_INTEGER_ATTRIBUTE_PATTERN = re.compile(rb"""(\w+)=["'](\d{1,10})["']""")
_FORMULA_START_PATTERN = re.compile(rb"f(?<=[<:]f)[ />]")  # a literal first byte makes the search much faster
_FORMULA_CELL_PATTERN = re.compile(
    rb"<(?:\w+:)?c(?=[^<>]*?" + _ADDRESS + rb")([^<>]*+)>\s*+<(?:\w+:)?f\b[^<>]*+(?:(?<=/)>|>[^<]*+<[^<>]*+>)"
    rb"\s*+(?:<(?:\w+:)?v>([^<]*+))?"
)
_UPPERCASE_A = ord("A")
_ALPHABET_SIZE = 26


def scan_xlsx_layouts(archive: zipfile.ZipFile, limits: SizeLimits) -> dict[str, SheetLayout]:
    """Return each sheet's layout by name.

    Raises:
        MatcherError: A sheet exceeds `limits`. calamine allocates a sheet's full rectangle and copies a shared string
            for each use, so both are measured first.
    """
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    recalculates_on_load = any(node.get("fullCalcOnLoad") in ("1", "true") for node in workbook.iterfind("{*}calcPr"))
    shared_xml = read_member(archive, "xl/sharedStrings.xml")
    string_offsets = [match.start() for match in _SHARED_STRING_PATTERN.finditer(shared_xml)]
    string_sizes = np.diff([*string_offsets, len(shared_xml), len(shared_xml)])
    formats = _read_style_formats(read_member(archive, "xl/styles.xml"))
    styles = b"|".join(formats)
    styled_cell_pattern = re.compile(rb"""<(?:\w+:)?c(?=[^<>]*? s=["'](%b)["'])[^<>]*?%b""" % (styles, _ADDRESS))
    relationships = read_relationships(archive, "xl/workbook.xml")
    layouts = {}
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        layout = layouts[sheet.attrib["name"]] = SheetLayout()
        relationship_id = next((value for key, value in sheet.attrib.items() if key.endswith("}id")), "")
        if relationship_id not in relationships:  # a module of macros, or a sheet whose part was removed
            continue
        width = height = string_bytes = 0
        zero_results = []
        has_other_results = False
        for block in _iter_row_blocks(archive, relationships[relationship_id].member_name):
            block_width, block_height = _measure_extent(block)
            width, height = max(width, block_width), max(height, block_height)
            if string_offsets:
                string_indices = _find_matches(_SHARED_STRING_REFERENCE_PATTERN, block).cast(pa.int64()).to_numpy()
                string_bytes += int(string_sizes.take(string_indices, mode="clip").sum())
            limits.validate_cell_count(width * height)
            limits.validate_byte_count(string_bytes)
            if b" hidden=" in block:
                _add_hidden_ranges(layout, block)
            for style, letters, row in styled_cell_pattern.findall(block) if formats else ():
                layout.number_formats[int(row) - 1, _parse_column_letters(letters)] = formats[style]
            formulas = _FORMULA_CELL_PATTERN.findall(block) if _FORMULA_START_PATTERN.search(block) else ()
            for letters, row, attributes, result in formulas:
                cell = int(row) - 1, _parse_column_letters(letters)
                if result == b"0":
                    zero_results.append(cell)
                elif result or b"str" in attributes:
                    has_other_results = True
                else:
                    layout.uncached_formulas.append(cell)
        if recalculates_on_load and not has_other_results:  # XlsxWriter stores 0 in place of every result.
            layout.uncached_formulas += zero_results
    return layouts


def _read_style_formats(styles_xml: bytes) -> dict[bytes, str]:
    """Return the number formats of codes and currencies, by style index."""
    if not styles_xml:
        return {}
    root = ElementTree.fromstring(styles_xml)
    formats: dict[str | None, str] = {str(format_id): code for format_id, code in BUILT_IN_FORMATS.items()}
    formats |= {node.get("numFmtId"): node.get("formatCode", "") for node in root.iterfind("{*}numFmts/*")}
    style_formats = [formats.get(node.get("numFmtId"), "") for node in root.iterfind("{*}cellXfs/*")]
    return {b"%d" % index: code for index, code in enumerate(style_formats) if is_code_or_currency(code)}


def _find_matches(pattern: re.Pattern[bytes], block: bytes) -> pa.Array:
    """Return the one ASCII group of each match."""
    return pa.array(pattern.findall(block), pa.binary()).cast(pa.string())


def _measure_extent(block: bytes) -> tuple[int, int]:
    """Return the number of columns and of rows from cell A1 to the last non-empty cells of `block`."""
    addresses = _find_matches(_NONEMPTY_CELL_PATTERN, block)
    column_letters = pc.ascii_rtrim(addresses, string.digits).unique().to_pylist()
    width = max((1 + _parse_column_letters(letters.encode()) for letters in column_letters), default=0)
    return width, pc.max(pc.ascii_ltrim(addresses, string.ascii_uppercase).cast(pa.int64())).as_py() or 0


def _add_hidden_ranges(layout: SheetLayout, block: bytes) -> None:
    for tag, attribute_text in _HIDDEN_PATTERN.findall(block):
        attributes = {key: int(value) for key, value in _INTEGER_ATTRIBUTE_PATTERN.findall(attribute_text)}
        if tag == b"col":
            layout.hidden_columns.append(range(attributes[b"min"] - 1, attributes[b"max"]))
        elif b"r" in attributes:
            layout.hidden_rows.append(range(attributes[b"r"] - 1, attributes[b"r"]))


def _iter_row_blocks(archive: zipfile.ZipFile, member_name: str) -> Iterator[bytes]:
    """Yield the member's XML in blocks that end at a row boundary."""
    remainder = b""
    with archive.open(member_name) as member:
        while block := member.read(DECOMPRESSION_BLOCK_BYTES):
            rows, closing_tag, next_remainder = block.rpartition(b"row>")
            yield remainder + rows + closing_tag
            remainder = next_remainder
    yield remainder


@functools.cache
def _parse_column_letters(letters: bytes) -> int:
    """Return the 0-based column index: A is 0, and AA is 26."""
    digits = [letter - _UPPERCASE_A + 1 for letter in reversed(letters)]
    return int(sum(digit * _ALPHABET_SIZE**power for power, digit in enumerate(digits))) - 1
