"""Read the sheet layouts of an xls workbook. The format limits a sheet to 65,536 rows of 256 columns."""

import io

import xlrd

from matcher.io.readers.sheet_layout import SheetLayout, is_code_or_currency
from matcher.io.readers.source import SizeLimits


def scan_xls_layouts(data: bytes, limits: SizeLimits) -> dict[str, SheetLayout]:
    """Return each sheet's layout by name. Raises MatcherError if a sheet exceeds `limits`."""
    try:
        workbook = xlrd.open_workbook(
            file_contents=data,
            formatting_info=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,
            logfile=io.StringIO(),
        )
    except Exception as error:  # xlrd has no common base class for its parsing errors.
        raise ValueError(error) from error
    style_formats = [getattr(workbook.format_map.get(style.format_key), "format_str", "") for style in workbook.xf_list]
    formats = {index: code for index, code in enumerate(style_formats) if code and is_code_or_currency(code)}
    layouts = {}
    for sheet in workbook.sheets():
        cells = [(row, column) for row in range(sheet.nrows) for column in range(sheet.row_len(row))]
        limits.validate_byte_count(
            sum(len(value) for cell in cells if isinstance(value := sheet.cell_value(*cell), str))
        )
        layouts[sheet.name] = SheetLayout(
            hidden_rows=[range(row, row + 1) for row, info in sheet.rowinfo_map.items() if info.hidden],
            hidden_columns=[range(column, column + 1) for column, info in sheet.colinfo_map.items() if info.hidden],
            number_formats={cell: code for cell in cells if (code := formats.get(sheet.cell_xf_index(*cell)))},
        )
    return layouts
