import csv
import gzip
import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matcher.errors import MatcherError
from matcher.read import read_table

CLEAN_CSV = """id,Vendor Name,city
007,"Müller, Söhne GmbH",Köln
12345678901234567890,NA,Düsseldorf
3,Société Générale,Orléans
"""
EXPECTED_COLUMNS = {
    "id": ["007", "12345678901234567890", "3"],
    "Vendor Name": ["Müller, Söhne GmbH", "NA", "Société Générale"],
    "city": ["Köln", "Düsseldorf", "Orléans"],
}


def replace_separator(separator):
    return CLEAN_CSV.replace(",", separator).replace(f"{separator} ", ", ").replace('"', "")


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": replace_separator(";"),
    "tabs": replace_separator("\t"),
    "pipes": replace_separator("|"),
    "sep line": "sep=;\r\n" + replace_separator(";"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2),
    "no last line end": CLEAN_CSV.rstrip(),
    "title": "Vendors, by city\n\n" + CLEAN_CSV,
    "padded title": "Vendors,,\n,,\n" + CLEAN_CSV,
    "title that is a column name": "Supplier\n" + CLEAN_CSV,
    "title with a quote": '"Active" vendors\n' + CLEAN_CSV,
    "export details": "Company,Acme Ltd\nExported:,2024-01-02\n\n" + CLEAN_CSV,
    "group names": "Vendor,,Place\n" + CLEAN_CSV,
    "empty rows": "\n" + CLEAN_CSV.replace("Köln\n", "Köln\n\n   \n,,\n") + ",,\n,,,,,\n\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN_CSV.replace("\n", ",\n").replace("city,", "city"),
    "one trailing separator": CLEAN_CSV.replace("Düsseldorf", "Düsseldorf,"),
    "spaces after separators": CLEAN_CSV.replace(", ", ",").replace(",", ", "),
    "gzip": gzip.compress(CLEAN_CSV.encode(), mtime=0),
    **{name: CLEAN_CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_parse_to_the_same_table(read_content, variant):
    assert read_content(FILE_VARIANTS[variant]).frame.to_dict("list") == EXPECTED_COLUMNS


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.lists(st.text("ab Z7é中,;|\t\"'\r\n=\\", max_size=8), min_size=2, max_size=2), max_size=8),
    separator=st.sampled_from(",;\t|"),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from([[], [["Open vendors"], []], [["Open vendors", "", ""]]]),
)
def test_random_tables_in_random_dialects(tmp_path_factory, rows, separator, line_terminator, quoting, encoding, title):
    def format_row(row):
        text = io.StringIO()
        csv.writer(text, delimiter=separator, quoting=quoting).writerow(row)
        return text.getvalue().removesuffix("\r\n") + line_terminator

    rows = [[str(number), *row] for number, row in enumerate(rows)]
    lines = [format_row(row) for row in [*title, ["id", "name", "note"], *rows]]
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_bytes("".join(lines).encode(encoding))
    source = read_table(path)
    assert source.frame.columns.tolist() == ["id", "name", "note"]
    assert source.frame.to_numpy().tolist() == rows
    expected_lines = [1 + len("".join(lines[:index]).splitlines()) for index in range(len(title) + 1, len(lines))]
    assert [source.line_of(row) for row in range(len(rows))] == expected_lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name\nAcme, Inc.\nBolt, LLC\n", {"name": ["Acme, Inc.", "Bolt, LLC"]}),
        ("name\nAcme,Inc.\nBolt,LLC\n", {"name": ["Acme,Inc.", "Bolt,LLC"]}),
        ("Vendors\nFord, Company\nBolt\n", {"Vendors": ["Ford, Company", "Bolt"]}),
        ("Acme, Inc.\nBolt, LLC\n", {"name": ["Acme, Inc.", "Bolt, LLC"]}),
        ("Acme\nBolt; Nut\n\nCompany 5, Ltd\n", {"name": ["Acme", "Bolt; Nut", "Company 5, Ltd"]}),
        ("Acme\nBolt\nName\nCog\n", {"name": ["Acme", "Bolt", "Name", "Cog"]}),
        ("Acme", {"name": ["Acme"]}),
        ("name", {"name": []}),
        ("Open items\n\nCompany\nAcme\n", {"Company": ["Acme"]}),
        ('name\n"Acme, Inc."\n""\n"Bolt\n"Cog" Ltd\n', {"name": ["Acme, Inc.", "", '"Bolt', '"Cog" Ltd']}),
        ("1,Acme\n2,Bolt\n", {"column_1": ["1", "2"], "column_2": ["Acme", "Bolt"]}),
        ("nr,who,type\nx,Acme,Supplier\n", {"nr": ["x"], "who": ["Acme"], "type": ["Supplier"]}),
        ("name,2023,2024\nAcme,17,5\n", {"name": ["Acme"], "2023": ["17"], "2024": ["5"]}),
        (",name\n0,Acme\n", {"column_1": ["0"], "name": ["Acme"]}),
        ("name,name,name_2,\na,b,c,d\n", {"name": ["a"], "name_3": ["b"], "name_2": ["c"], "column_4": ["d"]}),
        ('id,name\n1,"Acme" Ltd\n2,5" Disk\n', {"id": ["1", "2"], "name": ['"Acme" Ltd', '5" Disk']}),
        (
            'id,name,city\n1,5" Disk\n2,Bolt,York\n',
            {"id": ["1", "2"], "name": ['5" Disk', "Bolt"], "city": ["", "York"]},
        ),
        ("name;sum\nAcme, Inc.;1,5\nBolt, LLC;2,5\n", {"name": ["Acme, Inc.", "Bolt, LLC"], "sum": ["1,5", "2,5"]}),
    ],
)
def test_lists_and_irregular_tables(read_content, text, expected):
    assert read_content(text).frame.to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("who\nAcme\n", {"header": True}, {"who": ["Acme"]}),
        ("who\nAcme\n", {"columns_hint": ["WHO", None]}, {"who": ["Acme"]}),
        ("Acme,Leeds\n", {"header": False}, {"column_1": ["Acme"], "column_2": ["Leeds"]}),
        ("a,b\nc,d\ne,f\n", {"header_line": 2}, {"c": ["e"], "d": ["f"]}),
        ("name~x\nAcme~1\n", {"separator": "~"}, {"name": ["Acme"], "x": ["1"]}),
        ("Acme,Inc\n", {"separator": "none"}, {"name": ["Acme,Inc"]}),
        ("name\nΔέλτα\n".encode("cp1253"), {"encoding": "cp1253"}, {"name": ["Δέλτα"]}),
    ],
)
def test_options_override_detection(read_content, text, options, expected):
    assert read_content(text, **options).frame.to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,name\n1,Acme\n\n2,Bolt, Inc\n3,Cog\n", {}, "line 4 has 3 fields, not 2"),
        ("id,name\n1,Bolt, Inc\n", {}, "line 2 has 3 fields, not 2"),
        ('id,name\n1,"A\nB"\n' + "2,x\n" * 500 + "3,Bolt, Inc", {}, "line 504 has 3 fields"),
        ("id,name,city\n1,Acme,\n2,Bolt, Inc,\n3,Cog,York\n", {}, "line 3 has 4 fields"),
        ("id,name,\n1,Acme,\n2,Bolt, Inc,\n3,Cog,\n", {}, "line 3 has 4 fields"),
        ('id,name\n1,Acme\n2,"Bolt\n3,Cog\n', {}, "line 3 is not closed"),
        ('id,name\n1,"Acme\n2,"Bolt, Inc"\n', {}, "line 2 is not closed"),
        (
            "name\nMüller\nGenève\n".encode("cp1252") + "Łódź\n".encode(),
            {},
            "mixes encodings: line 2 .* line 4 is UTF-8",
        ),
        ("a;b|c\nd;e|f\n", {}, "use `separator`"),
        ("", {}, "in.csv: it is empty"),
        ("<html><table>", {}, "web page"),
        (bytes(range(256)), {}, "`encoding`"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-12], {}, "truncated"),
        (CLEAN_CSV.encode("cp1252"), {"encoding": "utf-8"}, "line 2 is not valid utf-8"),
        (CLEAN_CSV, {"encoding": "klingon"}, "not a known text encoding"),
        (CLEAN_CSV, {"separator": "ab"}, "`separator` must be"),
        (CLEAN_CSV, {"header_line": 0}, "`header_line` must be at least 1; got 0"),
        (CLEAN_CSV, {"header_line": 1, "header": False}, "combined with `header=False`"),
        (CLEAN_CSV, {"header_line": 9}, "no header on line 9"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_malformed_file_is_rejected_with_its_cause(read_content, text, options, message):
    with pytest.raises(MatcherError, match=message):
        read_content(text, **options)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("name\nŁódzka Spółka Węglowa\nZakłady Mięsne Śląsk\n".encode("cp1250"), "in.csv: read as cp1250"),
        ("Title\n" + CLEAN_CSV, "1 title row above the header on line 2"),
        (CLEAN_CSV + "4,Bolt\n", "1 row (line 5) with too few fields"),
        (CLEAN_CSV + "\n4,Bolt,York\n\n", "skipped 1 empty row"),
        ('name,address\nBolt,"1 High St\nYork, UK"\n', "1 row (line 2) whose quotes may enclose other rows"),
        (CLEAN_CSV + "Total,,12\n", "looks like a total"),
        ("name,spend\n,EUR\nAcme,12\nBolt,7\n", "looks like units"),
        ("Acme\nBolt\n", "use `header=True`"),
    ],
)
def test_each_inference_adds_a_note(read_content, text, note):
    (actual,) = read_content(text).notes
    assert note in actual


@pytest.mark.parametrize("text", [CLEAN_CSV, "id,name\n1,Acme\n"])
def test_clean_file_has_no_notes(read_content, text):
    assert read_content(text).notes == ()


def test_encoding_detection_reads_the_whole_file(read_content):
    text = "name\n" + "Acme Ltd\n" * 40_000 + "Société Générale\nMüller Bäckerei\n"
    assert read_content(text.encode("cp1252")).frame["name"].iloc[-2] == "Société Générale"


def test_scattered_utf8_lines_in_a_code_page_are_noted(read_content):
    source = read_content("name\nMüller Bäckerei\nCafÃ© Rouge\nSociété Générale\n".encode("cp1252"))
    assert source.frame["name"][2] == "Société Générale" and "1 line, from line 3, are UTF-8" in source.notes[1]


def test_nul_padding_does_not_hide_a_code_page(read_content):
    assert read_content("name\nMüller Bäckerei\0\nAcme\n".encode("cp1252")).frame["name"][0] == "Müller Bäckerei\0"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_byte_order_mark_and_with_few_latin_letters(read_content, encoding):
    names = ["株式会社山田製作所", "さくら商事"] * 300
    assert read_content("\r\n".join(["name", *names]).encode(encoding)).frame["name"].tolist() == names


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN_CSV.encode("utf-16"))))
    assert read_table("-").frame.to_dict("list") == EXPECTED_COLUMNS


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(MatcherError, match="gone.csv: there is no such file"):
        read_table(tmp_path / "gone.csv")
    with pytest.raises(MatcherError, match="it is a directory"):
        read_table(tmp_path)
