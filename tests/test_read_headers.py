import pytest

from matcher.errors import MatcherError
from matcher.read import read_table

NAMES = [f"Norvale {first}{second}" for first in "ABCDEFGH" for second in "abcdefgh"]


@pytest.fixture
def read_lines(tmp_path):
    def write_and_read(lines, **options):
        (tmp_path / "in.csv").write_text("\n".join(lines) + "\n", "utf-8")
        return read_table(tmp_path / "in.csv", **options)

    return write_and_read


@pytest.mark.parametrize("position", [1, 2, 9, 40])
@pytest.mark.parametrize("gap", [[], [""]])
@pytest.mark.parametrize(
    ("header", "template", "header_like_row"),
    [
        ("vendor_id,name,", "V{index},{name},", "vendor_id,name,city"),
        (",name,city,type", "{index},{name},Leeds,Supplier", "70,Company Name,Leeds,Supplier"),
        ("Vendor,Town,", "{name},Leeds,", "Company Name,York,x"),
        ("name,city", "{name},", "Name,Leeds"),
        ("name", "{name}", "Company Name"),
    ],
)
def test_later_header_like_row_drops_no_data(read_lines, header, template, header_like_row, position, gap):
    rows = [template.format(index=index, name=name) for index, name in enumerate(NAMES)]
    frame = read_lines([header, *rows[:position], *gap, header_like_row, *rows[position:]]).frame
    assert len(frame) == len(NAMES) + 1


@pytest.mark.parametrize(
    "lines",
    [
        ["Acme Ltd,Leeds", "Bolt Inc,York"],
        ["Acme,Leeds", "Bolt,York"],
        ["Acme,Leeds,Supplier", "Bolt,York,Customer", "Cog,Hull,Supplier"],
        ["Acme Ltd,n/a", "Bolt,12", "Cog,13"],
        ["Acme,", "Bolt,York", "Cog,Hull"],
        ["V1,Acme", "V2,Company Name", "V3,Cog"],
        ["acme,leeds", "bolt,york"],
        ["Acme_Holdings", "Bolt"],
        ["Acme", "Name", "Cog"],
    ],
)
def test_file_without_a_header_keeps_its_first_row(read_lines, lines):
    source = read_lines(lines)
    assert source.frame.to_numpy().tolist() == [line.split(",") for line in lines]
    assert not source.has_header


@pytest.mark.parametrize(
    "lines", [["Ünvan,Tutar", "Acme,12", "Bolt,7"], ["who,where", "Acme,Leeds"], ["Vendor,2023,2024", "Acme,17,5"]]
)
def test_unrecognized_header_is_detected_by_contrast(read_lines, lines):
    assert read_lines(lines).frame.columns.tolist() == lines[0].split(",")


@pytest.mark.parametrize(
    ("lines", "header_line"),
    [
        (["V1,Acme", "V2,Bolt", "", "id,name,city", "W1,Cog,Hull"], 4),
        (["Acme", "Bolt", "", "name", "Cog"], 4),
        ([*NAMES[:20], "name,city", *["Cog,Hull"] * 30], 21),
    ],
)
def test_possible_data_above_a_header_is_rejected_until_the_line_is_given(read_lines, lines, header_line):
    with pytest.raises(MatcherError, match=f"header_line={header_line}"):
        read_lines(lines)
    assert read_lines(lines, header_line=header_line).frame["name"][0] == "Cog"


def test_appended_export_with_another_column_order_is_rejected(read_lines):
    with pytest.raises(MatcherError, match="line 130 is a second header"):
        read_lines(["name,city", *[f"{name},Leeds" for name in NAMES * 2], "city,name", "York,Bolt"])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Acme", '"', "Bolt", "Cog", '"'], ["Acme", '"', "Bolt", "Cog", '"']),
        (['"Acme', "Bolt", 'Disk 5"'], ['"Acme', "Bolt", 'Disk 5"']),
        (['"Acme, Inc."', '"Bolt', 'Cog"'], ["Acme, Inc.", '"Bolt', 'Cog"']),
    ],
)
def test_stray_quotes_do_not_join_the_lines_of_a_list(read_lines, lines, expected):
    assert read_lines(["name", *lines]).frame["name"].tolist() == expected


def test_fully_quoted_list_can_have_a_multiline_value(read_lines):
    assert read_lines(['"name"', '"Acme', 'Ltd"', '"Bolt"']).frame["name"].tolist() == ["Acme\nLtd", "Bolt"]


def test_stray_quotes_that_enclose_table_rows_are_rejected(read_lines):
    with pytest.raises(MatcherError, match="line 2 encloses the next 2 rows"):
        read_lines(["id,name,city", '4,"Bolt,York', "5,Cog,Hull", '6,Disk 5",Bath'])


@pytest.mark.parametrize("padding", ["," * 30, "," * 16_000, ',""' * 6_000])
def test_trailing_separators_are_trimmed(read_lines, padding):
    frame = read_lines([line + padding for line in ("Company,City", '"Acme,",Leeds', "Bolt,")]).frame
    assert frame.to_dict("list") == {"Company": ["Acme,", "Bolt"], "City": ["Leeds", ""]}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (['"name","city"', '"1","Acme","Leeds"', '"2","Bolt","York"'], ["column_1", "name", "city"]),
        (["id,name", "7,V1,Acme", "9,V2,Bolt"], ["column_1", "id", "name"]),
        (["id,name", "1,Acme,Leeds", "2,Bolt,York"], ["id", "name", "column_3"]),
        (["name,city", "Acme,Leeds,x", "Bolt,York,"], ["name", "city", "column_3"]),
    ],
)
def test_header_one_field_short_is_aligned(read_lines, lines, expected):
    assert read_lines(lines).frame.columns.tolist() == expected


@pytest.mark.parametrize("rows", [["1,Acme, Inc", "2,Bolt, LLC"], ["1,Acme,Leeds,UK", "2,Bolt,York,UK"]])
def test_short_header_error_names_the_header_line(read_lines, rows):
    with pytest.raises(MatcherError, match="the header on line 1 has 2 fields"):
        read_lines(["id,name", *rows])
