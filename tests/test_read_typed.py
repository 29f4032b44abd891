import datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from matcher.errors import MatcherError
from matcher.read import read_table
from matcher.write import write_table

VENDORS = [["id", "Vendor"], ["007", "Acme"]]


def create_workbook(directory, hidden=(), **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "in.xlsx")
    return directory / "in.xlsx"


def test_workbook_round_trip_preserves_types(tmp_path):
    rows = [
        ("name", "id", "count", "spend", "since", "active", "mixed"),
        ("NA", "007", 12, 1.5, datetime.datetime(2024, 3, 1), True, 7),
        ("Bolt", "8", None, 2, datetime.datetime(2024, 3, 2, 9, 30), False, "n/a"),
    ]
    frame = read_table(create_workbook(tmp_path, data=rows)).frame
    assert [frame[column_name].dtype.kind for column_name in ("count", "spend", "since", "active")] == [
        "i",
        "f",
        "M",
        "b",
    ]
    write_table(frame, tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == rows


def test_table_offset_from_the_first_cell(tmp_path):
    rows = [[], [], [None, "Open items"], [None, "id", "name"], [None, 1, "Acme"], [], [None, 2, "#N/A"]]
    source = read_table(create_workbook(tmp_path, data=rows))
    assert source.frame.to_dict("list") == {"id": [1, 2], "name": ["Acme", "#N/A"]}
    assert [source.line_of(0), source.line_of(1)] == [5, 7]


def test_sheet_with_names_is_selected_and_noted(tmp_path):
    source = read_table(
        create_workbook(tmp_path, hidden=["old"], notes=[["Read me"]], blank=[], old=VENDORS, data=VENDORS)
    )
    assert source.frame.to_dict("list") == {"id": ["007"], "Vendor": ["Acme"]}
    assert source.notes == ("in.xlsx: read the sheet 'data' (`sheet` chooses another).",)


def test_ambiguous_sheets_require_the_sheet_option(tmp_path):
    path = create_workbook(tmp_path, North=VENDORS, South=[["name"], ["Bolt"]])
    with pytest.raises(MatcherError, match="`sheet`: 'North', 'South'"):
        read_table(path)
    with pytest.raises(MatcherError, match="no sheet 'East'"):
        read_table(path, sheet="East")
    for sheet in ("south", "2"):
        assert read_table(path, sheet=sheet).frame.to_dict("list") == {"name": ["Bolt"]}


def test_parquet_round_trip_preserves_types(tmp_path):
    table = pa.table(
        {
            "name": pa.array(["NA", None], pa.large_string()),
            "id": [2**60 + 1, None],
            "spend": [Decimal("1.50"), None],
            "since": [datetime.date(2024, 3, 1), None],
            "seen": pa.array([0, None], pa.timestamp("ms", "UTC")),
            "tags": [["a", "b"], None],
            "location": [{"city": "York"}, None],
            "raw": [b"x", None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    frame = read_table(tmp_path / "in.parquet").frame
    for name in ("out.parquet", "out.csv", "out.xlsx"):
        write_table(frame, tmp_path / name)
    assert pq.read_table(tmp_path / "out.parquet").equals(pq.read_table(tmp_path / "in.parquet"))
    for name in ("out.csv", "out.xlsx"):
        assert read_table(tmp_path / name).frame.loc[0, "id"] == str(2**60 + 1)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (b"PK\x03\x04", "workbook is damaged"),
        (b"PAR1\x15", "Parquet file is damaged"),
        (b"\xd0\xcf\x11\xe0", "workbook is damaged"),
    ],
)
def test_damaged_file_is_identified(tmp_path, signature, message):
    (tmp_path / "in").write_bytes(signature + bytes(100))
    with pytest.raises(MatcherError, match=message):
        read_table(tmp_path / "in")
