import codecs
import csv
import datetime
import errno
import io
import os
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matcher.errors import MatcherError
from matcher.io.tables.spreadsheet import unescape_formulas
from matcher.io.writers.atomic import open_output
from matcher.read import Dialect, read_table
from matcher.write import OutputLockedError, validate_table_output, write_table, write_text

FORMULAS = ["=Plus Ltd", "+Plus", "-2+cmd|' /C calc'!A0", "@SUM(A1)", " =1+1", "\t=A1", "\r@x", "＝A1", "-A1"]
SAFE_VALUES = ["-12.5", "+44 (0)20 7946-0958", "+1 555 0100 x12", "-1e-5", "-", "-$5", "A=B", "'=done", " Acme", ""]
NAMES = pd.DataFrame({"name": ["Łódź 中国"]})


def read_csv_rows(path, separator=",", encoding="utf-8-sig"):
    with open(path, newline="", encoding=encoding) as file:
        return list(csv.reader(file, delimiter=separator))


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    values=st.lists(st.text("ab7 é中,;|\t\"'\n=-<r>", max_size=8), max_size=6),
    separator=st.sampled_from(",;\t|"),
    line_terminator=st.sampled_from(["\n", "\r\n"]),
    extension=st.sampled_from(["csv", "tsv", "csv.gz", "XLSX", "parquet"]),
)
def test_random_tables_round_trip(tmp_path_factory, values, separator, line_terminator, extension):
    columns = {"id": [f"0{row}" for row in range(len(values))], "name": values}
    path = tmp_path_factory.getbasetemp() / f"random.{extension}"
    frame = pd.DataFrame(columns, dtype="str")
    write_table(frame, path, dialect=Dialect(separator=separator, line_terminator=line_terminator), exact=True)
    assert read_table(path).frame.to_dict("list") == columns
    if extension == "csv":
        assert read_csv_rows(path, separator) == [["id", "name"], *frame.to_numpy().tolist()]


def test_formulas_are_escaped_and_counted(tmp_path):
    frame = pd.DataFrame({"=head": FORMULAS + SAFE_VALUES, "n": -1})
    (note,) = write_table(frame, tmp_path / "out.csv")
    written = [row[0] for row in read_csv_rows(tmp_path / "out.csv")]
    assert written == ["'=head", *(f"'{cell}" for cell in FORMULAS), *SAFE_VALUES]
    assert f"before {len(FORMULAS) + 1} cells" in note
    assert unescape_formulas(pa.array(written[1:])) == unescape_formulas(pa.array(FORMULAS + SAFE_VALUES))
    assert unescape_formulas(pa.array(["'=a", "'t Hoekje"])).to_pylist() == ["=a", "'t Hoekje"]
    assert write_table(read_table(tmp_path / "out.csv").frame, tmp_path / "again.csv") == []


@pytest.mark.slow
def test_batched_output_preserves_order_and_escaping(tmp_path):
    names = [f"=n{row}" if row % 999 == 0 else f"n{row}" for row in range(300_000)]
    write_table(pd.DataFrame({"name": names, "kind": pd.Categorical(["@x"] * len(names))}), tmp_path / "out.csv")
    assert read_csv_rows(tmp_path / "out.csv")[1:] == [[name.replace("=", "'="), "'@x"] for name in names]


def test_workbook_text_is_written_as_strings(tmp_path):
    values = ["=Plus Ltd", "{=A1}", "007", "https://example.com", "<r>a & b</r>"]
    write_table(pd.DataFrame({"=head": values}), tmp_path / "out.xlsx")
    written = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in written] == [
        (value, "s", None) for value in ["=head", *values]
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([datetime.date(2024, 3, 1), "n/a"], [datetime.datetime(2024, 3, 1), "n/a"]),
        ([datetime.date(2024, 3, 1), 7], ["2024-03-01", 7]),
        ([datetime.datetime(9999, 12, 31, 9, 30), None, "x"], [datetime.datetime(9999, 12, 31, 9, 30), None, "x"]),
        ([datetime.time(9, 30)], [datetime.time(9, 30)]),
        ([datetime.timedelta(hours=30)], [datetime.timedelta(hours=30)]),
        ([datetime.date(1899, 1, 1), 10**15, float("inf")], ["1899-01-01", str(10**15), "inf"]),
        ([Decimal("1.50"), True, "007"], [1.5, True, "007"]),
        ([], []),
    ],
)
def test_workbook_values_keep_their_meaning(tmp_path, values, expected):
    write_table(pd.DataFrame({"value": pd.Series(values, dtype=object)}), tmp_path / "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]] == ["value", *expected]


def test_only_scores_are_rounded(tmp_path):
    frame = pd.DataFrame({"rate": [0.123456789, 2.0], "match_score": np.array([0.9531234, np.nan], np.float32)})
    write_table(frame, tmp_path / "out.csv")
    assert read_csv_rows(tmp_path / "out.csv")[1:] == [["0.123456789", "0.9531"], ["2", ""]]
    write_table(frame, tmp_path / "out.csv", dialect=Dialect(separator=";"))
    assert read_csv_rows(tmp_path / "out.csv", ";")[1:] == [["0,123456789", "0,9531"], ["2", ""]]


@pytest.mark.parametrize(
    ("file", "separator", "encoding", "bom", "written_separator"),
    [
        ("in.csv", ";", "cp1252", b"", ";"),
        ("in.csv", ",", "utf-8", codecs.BOM_UTF8, ","),
        ("in.csv", "\t", "utf-16", codecs.BOM_UTF16_LE, "\t"),
        ("in.txt", "\t", "utf-16", codecs.BOM_UTF8, ","),
    ],
)
def test_csv_output_uses_the_input_dialect(tmp_path, file, separator, encoding, bom, written_separator):
    (tmp_path / file).write_bytes(f"id{separator}name\r\n1{separator}Société Générale\r\n".encode(encoding))
    source = read_table(tmp_path / file)
    write_table(source.frame, tmp_path / "out.csv", dialect=source.dialect)
    text = '"id","name"\r\n"1","Société Générale"\r\n'.replace(",", written_separator)
    expected_encoding = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le"}.get(bom, encoding)
    assert (tmp_path / "out.csv").read_bytes() == bom + text.encode(expected_encoding)


def test_value_outside_the_code_page_selects_utf8(tmp_path):
    write_table(NAMES, tmp_path / "out.csv", dialect=Dialect(encoding="cp1252", code_page="cp1252"))
    assert (tmp_path / "out.csv").read_bytes() == '"name"\n"Łódź 中国"\n'.encode("utf-8-sig")


def test_standard_output_is_utf8_on_a_cp1252_console(monkeypatch):
    buffer = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "cp1252"))
    write_table(NAMES, None)
    assert buffer.getvalue().decode() == '"name"\n"Łódź 中国"\n'


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), MatcherError)],
)
def test_failed_write_preserves_the_previous_output(tmp_path, failure, expected_error):
    path = tmp_path / "out.csv"
    path.write_text("previous")
    with pytest.raises(expected_error), open_output(path) as stream:
        stream.write(b"half")
        stream.flush()
        assert path.read_text() == "previous"  # the state if the process were killed here
        raise failure
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.csv": "previous"}


def test_locked_output_is_written_to_a_fallback_path(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    for name in ("out.html", "out (2).html"):
        (tmp_path / name).write_text("previous")
    monkeypatch.setattr(os, "replace", raise_permission_error)
    with pytest.raises(OutputLockedError, match=r"out.html is open in another program.*out \(3\).html"):
        write_text("new", tmp_path / "out.html")
    expected = {"out.html": "previous", "out (2).html": "previous", "out (3).html": "new"}
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == expected


def test_file_mode_is_preserved(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(0o600)
    mode = path.stat().st_mode
    write_table(NAMES, path)
    assert path.stat().st_mode == mode


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("gone/out.csv", {}, "directory does not exist"),
        (".", {}, "it is a directory"),
        ("out.xls", {}, "must end in"),
        ("./in.csv", {}, "it is an input"),
        ("linked.csv", {}, "it is an input"),
        ("out.csv", {"outputs": [None, "./out.csv"]}, "two outputs"),
        ("out.xlsx", {"row_count": 1_048_576}, "limited to 1,048,575 rows"),
        ("out.xlsx", {"frames": [pd.DataFrame({"note": ["x" * 32_768]})]}, "32,767 characters in a cell of 'note'"),
    ],
)
def test_invalid_output_is_rejected_without_creating_files(tmp_path, monkeypatch, path, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").touch()
    os.link("in.csv", "linked.csv")
    validate_table_output("out.xlsx", inputs=["in.csv", None], row_count=1_048_575)
    with pytest.raises(MatcherError, match=message):
        validate_table_output(path, inputs=["in.csv"], **options)
    assert sorted(os.listdir()) == ["in.csv", "linked.csv"]


def test_workbook_keeps_booleans_among_numbers_in_every_batch(tmp_path):
    values = [1.5, True, 2, False] * 2600
    frame = pd.DataFrame({"mixed": pd.Series(values, dtype=object), "size": [1, 2, 2, 3] * 2600})
    write_table(frame, tmp_path / "out.xlsx")
    result = read_table(tmp_path / "out.xlsx", header=True).frame
    assert list(map(repr, result["mixed"])) == list(map(repr, values))
    assert result["size"].tolist() == frame["size"].tolist()
