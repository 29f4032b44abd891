"""Displayed codes, hidden rows and columns, merged cells and formulas, in each workbook format."""

import datetime
import struct
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
import xlwt

from matcher.errors import MatcherError
from matcher.io.readers.sheet_layout import format_padded_integer, is_zero_padded
from matcher.io.tables.locales import find_currencies
from matcher.read import read_table

# In each format, the ids are shown as 000007, row 4 and column C are hidden, and B2:B3 is merged.
ROWS = [["id", "name", "note"], [7, "Acme", "a"], [8, None, "b"], [9, "Bolt", "c"]]
CELLS = [(row, column, value) for row, values in enumerate(ROWS) for column, value in enumerate(values) if value]


def write_xlsx(path):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row, column, value in CELLS:
        sheet.cell(row + 1, column + 1, value).number_format = "000000"
    sheet.merge_cells("B2:B3")
    sheet.row_dimensions[4].hidden = sheet.column_dimensions["C"].hidden = True
    workbook.save(path)


def write_xls(path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    for row, column, value in CELLS:
        sheet.write(row, column, value, xlwt.easyxf(num_format_str="000000"))
    sheet.merge(1, 2, 1, 1)
    sheet.row(3).hidden = sheet.col(2).hidden = True
    workbook.save(path)


def write_ods(path, repeat_count=1):
    def format_cell(value):
        if value is None:
            return "<table:covered-table-cell/>"
        attributes = 'office:value-type="string"'
        if isinstance(value, int):
            attributes = f'office:value-type="float" office:value="{value}"'
        span = ' table:number-rows-spanned="2"' if value == "Acme" else ""
        text = value if isinstance(value, str) else f"{value:06}"
        return f"<table:table-cell {attributes}{span}><text:p>{text}</text:p></table:table-cell>"

    hidden = 'table:visibility="collapse"'
    row_attributes = ["", "", "", f'{hidden} table:number-rows-repeated="{repeat_count}"']
    rows = [
        f"<table:table-row {attributes}>{''.join(map(format_cell, values))}</table:table-row>"
        for attributes, values in zip(row_attributes, ROWS, strict=True)
    ]
    namespaces = [f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(namespaces)}><office:body><office:spreadsheet>"
            '<table:table table:name="data">'
            f'<table:table-column table:number-columns-repeated="2"/><table:table-column {hidden}/>{"".join(rows)}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )


def write_xlsb(path):
    def pack_record(record_type, payload=b""):
        prefix = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
        return bytes([*prefix, len(payload)]) + payload

    def pack_string(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def pack_row(row):
        records = [pack_record(0, struct.pack("<IIHH5x", row, 0, 300, 1 << 12 if row == 3 else 0))]
        for column, value in enumerate(ROWS[row]):
            if isinstance(value, str):
                records.append(pack_record(6, struct.pack("<II", column, 0) + pack_string(value)))
            elif value:
                records.append(pack_record(5, struct.pack("<IId", column, 1, value)))
        return b"".join(records)

    members = {
        "xl/workbook.bin": [
            *(pack_record(131), pack_record(143)),
            pack_record(156, struct.pack("<II", 0, 1) + pack_string("rId1") + pack_string("data")),
            *(pack_record(144), pack_record(157, bytes(26)), pack_record(132)),
        ],
        "xl/styles.bin": [
            pack_record(615, struct.pack("<I", 1)),
            pack_record(44, struct.pack("<H", 164) + pack_string("000000")),
            pack_record(617, struct.pack("<I", 2)),
            *(pack_record(47, struct.pack("<HH12x", 0, format_id)) for format_id in (0, 164)),
        ],
        "xl/worksheets/sheet1.bin": [
            *(pack_record(129), pack_record(148, struct.pack("<4I", 0, 3, 0, 2))),
            *(pack_record(390), pack_record(60, struct.pack("<4IH", 2, 2, 2000, 0, 1)), pack_record(391)),
            *(pack_record(145), *map(pack_row, range(len(ROWS))), pack_record(146)),
            *(pack_record(177, struct.pack("<I", 1)), pack_record(176, struct.pack("<4I", 1, 2, 1, 1))),
            *(pack_record(178), pack_record(130)),
        ],
    }
    relationship = '<Relationships><Relationship Id="{}" Type="{}" Target="{}"/></Relationships>'
    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", relationship.format("rId1", f"{schema}/officeDocument", "xl/workbook.bin"))
        sheet_relationship = relationship.format("rId1", f"{schema}/worksheet", "worksheets/sheet1.bin")
        archive.writestr("xl/_rels/workbook.bin.rels", sheet_relationship)
        for name, records in members.items():
            archive.writestr(name, b"".join(records))


@pytest.fixture(params=[write_xlsx, write_xls, write_ods, write_xlsb])
def workbook_path(request, tmp_path):
    request.param(str(tmp_path / "in"))
    return tmp_path / "in"


def test_codes_keep_their_zeros_and_merged_cells_their_value(workbook_path):
    assert read_table(workbook_path, hidden="include").frame.to_dict("list") == {
        "id": ["000007", "000008", "000009"],
        "name": ["Acme", "Acme", "Bolt"],
        "note": ["a", "b", "c"],
    }


def test_hidden_rows_and_columns_are_read_and_noted(workbook_path):
    source = read_table(workbook_path)
    assert source.frame.shape == (3, 3)
    assert "included 1 hidden row (from row 4) and 1 hidden column ('note')" in source.notes[-1]
    frame = read_table(workbook_path, hidden="skip").frame
    assert frame.to_dict("list") == {"id": ["000007", "000008"], "name": ["Acme", "Acme"]}


def test_truncated_workbook_is_rejected(workbook_path):
    workbook_path.write_bytes(workbook_path.read_bytes()[:700])
    with pytest.raises(MatcherError, match="damaged"):
        read_table(workbook_path)


def test_repeated_ods_rows_count_toward_the_cell_limit(tmp_path):
    write_ods(tmp_path / "in.ods", repeat_count=10**9)
    with pytest.raises(MatcherError, match="the limit"):
        read_table(tmp_path / "in.ods")


@pytest.mark.parametrize(
    ("number_format", "value", "expected"),
    [
        ("00000", 2146, "02146"),
        ("000", 123456, "123456"),
        (r"00000\-0000", 21461234, "02146-1234"),
        ('"V"0000', 12, "V0012"),
        (r"00\.000\.000\/0000\-00", 1222333000181, "01.222.333/0001-81"),
        (r"[<=99999]00000;00000\-0000", 2146, "02146"),
        (r"[<=99999]00000;00000\-0000", 21461234, "02146-1234"),
        ("[Blue]##000_)", 7, "007"),
    ],
)
def test_padded_formats(number_format, value, expected):
    assert is_zero_padded(number_format)
    assert format_padded_integer(value, number_format) == expected


@pytest.mark.parametrize("number_format", ["General", "0", "0.00", "#,##0", "00%", "0.00E+00", "mm:ss.00", "@", ""])
def test_quantity_formats_are_not_codes(number_format):
    assert not is_zero_padded(number_format)


def test_formula_without_a_result_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["id", "name"], [1, "Acme"], [2, '=B2&" Ltd"']):
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    with pytest.raises(MatcherError, match="1 formula with no stored result, from row 3, column 2"):
        read_table(tmp_path / "in.xlsx")


def test_formula_result_is_read_unless_it_is_a_placeholder(tmp_path):
    def write_formula(*result):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_column(0, 0, ["name", "Acme"])
            sheet.write_formula(2, 0, '=A2&" Ltd"', None, *result)

    write_formula("Acme Ltd")
    assert read_table(tmp_path / "in.xlsx").frame["name"].tolist() == ["Acme", "Acme Ltd"]
    write_formula()
    with pytest.raises(MatcherError, match="no stored result"):
        read_table(tmp_path / "in.xlsx")


@pytest.mark.parametrize(
    "replacements",
    [
        {"workbook.xml": "Book22.xml", "sharedStrings.xml": "strings.xml", "styles.xml": "formats.xml"},
        {"xl/": "", "worksheets/": ""},
        {"name:xl/workbook": "XL/Workbook", "name:sharedStrings": "SharedStrings", "name:sheet1": "Sheet1"},
        {"name:/": "\\"},
        {"encoding": "utf-16"},
    ],
)
def test_workbook_parts_are_found_by_their_relationships(tmp_path, replacements):
    write_xlsx(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as archive:
        for name in plain.namelist():
            text = plain.read(name).decode()
            for old, new in replacements.items():
                name = name.replace(old.removeprefix("name:"), new)
                text = text.replace(old, new) if name.endswith(".rels") else text
            archive.writestr(name, text.encode(replacements.get("encoding", "utf-8")))
    assert read_table(tmp_path / "in.xlsx").frame.equals(read_table(tmp_path / "plain.xlsx").frame)


def test_archive_whose_member_headers_disagree_is_read(tmp_path):
    write_xlsx(tmp_path / "in.xlsx")
    with zipfile.ZipFile(tmp_path / "in.xlsx") as archive:
        time_offset = archive.getinfo("xl/workbook.xml").header_offset + 10
    data = bytearray((tmp_path / "in.xlsx").read_bytes())
    data[time_offset] ^= 32
    (tmp_path / "in.xlsx").write_bytes(data)
    assert len(read_table(tmp_path / "in.xlsx").frame) == 3


@pytest.mark.parametrize("extension", ["xlsx", "xls", "ods"])
def test_workbook_saved_by_libreoffice(extension):
    source = read_table(Path(__file__).parent / "data" / f"libreoffice.{extension}")
    frame = source.frame.astype(object).astype({"Zip": str})
    assert frame.where(frame.notna(), None).to_dict("list") == {
        "Vendor": ["Müller GmbH", "Müller GmbH", "Quillon Forge Inc", "Harrow Mills"],
        "Zip": ["02146", "02146", "10001", "00501"],
        "Date": [datetime.date(2026, 1, day) for day in (5, 6, 7, 8)],
        "Amount": [900, None, 1234.5, 1800],
        "Note": ["bolts", "nuts", "", "twice"],
    }
    assert [find_currencies(label) for label in source.format_currencies["Amount"].to_pylist()[2:]] == [
        {"USD"},
        {"EUR"},
    ]
    assert "included 1 hidden row (from row 6) and 1 hidden column ('Note')" in source.notes[-1]
