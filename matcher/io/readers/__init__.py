"""File readers. `table.read_table` selects one by the file's content, and each returns a `source.Source`.

Text is transcoded by `encoding`, and parsed by `json_objects` or by `delimited` and `records`. `excel` reads a
workbook's values through calamine, and takes from a `*_layout` module what calamine omits: number formats, hidden rows
and sizes. Text and workbooks share `header_detection`, which skips the title rows above a table.
"""
