import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from matcher.errors import MatcherError
from matcher.io.tables.column_lookup import find_column, find_id_column, find_name_column
from matcher.io.tables.conversion import to_frame, to_strings


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (pd.Series(["NA", None, "007"]), ["NA", "", "007"]),
        (pd.Series([12.0, 1.5, np.nan]), ["12", "1.5", ""]),
        (pd.Series([2**60, None], dtype="Int64"), [str(2**60), ""]),
        (
            pd.Series(["Acme", 12.0, 7, None, pd.NA, b"x", 10**30], dtype=object),
            ["Acme", "12", "7", "", "", "x", str(10**30)],
        ),
        (pd.Series(["b", None, "a", "b"], dtype="category"), ["b", "", "a", "b"]),
        (pd.Series([None, None], dtype="category"), ["", ""]),
        (pd.Series(["a\udce9b"], dtype=object), ["a\ufffdb"]),
        (pd.Series([], dtype=object), []),
        (pd.Series([], dtype="str"), []),
        (pd.concat([pd.Series(["a"]), pd.Series(["b"])]), ["a", "b"]),
    ],
)
def test_any_column_converts_to_one_string_array(series, expected):
    strings = to_strings(series)
    assert isinstance(strings, pa.LargeStringArray)
    assert strings.to_pylist() == expected


@pytest.mark.parametrize("names", [["a", "b"], ("a", "b"), iter("ab"), np.array(["a", "b"]), pa.array(["a", "b"])])
def test_iterables_of_names_convert_to_a_frame(names):
    assert to_frame(names).to_dict("list") == {"name": ["a", "b"]}


def test_series_keeps_its_name_and_index():
    assert to_frame(pd.Series(["a"], index=[7], name="vendor")).to_dict() == {"vendor": {7: "a"}}


@pytest.mark.parametrize("data", ["Acme", None, 3, {"name": ["a"]}, [["a", "b"]], [pd.DataFrame({"name": ["a"]})]])
def test_other_argument_types_are_rejected(data):
    with pytest.raises(MatcherError, match="Expected"):
        to_frame(data)


def test_column_lookup_ignores_case_and_whitespace():
    frame = pd.DataFrame(columns=[" Vendor  Name\xa0", 3, "id", "ID", "city", "city"])
    assert [find_column(frame, requested) for requested in ("vendor name", "3", "ID")] == [" Vendor  Name\xa0", 3, "ID"]
    with pytest.raises(MatcherError, match="matches 2 columns"):
        find_column(frame, "city")


def test_missing_column_error_suggests_or_lists_columns():
    frame = pd.DataFrame(columns=["Supplier", "Postcode"])
    with pytest.raises(MatcherError, match="'suplier' for `name`; did you mean 'Supplier'"):
        find_column(frame, "suplier")
    with pytest.raises(MatcherError, match="`id`; the columns are 'Supplier', 'Postcode'"):
        find_id_column(frame, "key")
    assert find_id_column(frame, None) is None


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"Contact Name": "Ann Lee", "Vendor Name": "3M", "City": "Leeds"}, "Vendor Name"),
        ({"Vendor": "V0012", "NAME1": "Acme", "NAME2": "Sales"}, "NAME1"),
        ({"Contact Name": "Ann Lee", "company": "Acme"}, "company"),
        ({"nr": "12", "Razón social": "Acme", "ciudad": "Lugo"}, "Razón social"),
        ({"key": "K-12", "amount": 3.5, "who": "Acme", "canonical_name": "Acme", "ref_name": "Acme"}, "who"),
        ({0: 12}, 0),
    ],
)
def test_name_column_is_inferred(row, expected):
    assert find_name_column(pd.DataFrame([row])) == expected


def test_ambiguous_name_columns_are_listed():
    with pytest.raises(MatcherError, match="`name`: 'Name', 'Company'.$"):
        find_name_column(pd.DataFrame([{"Name": "Ann Lee", "Company": "Acme", "City": "Leeds"}]))


def test_city_is_not_inferred_as_the_name_column():
    with pytest.raises(MatcherError, match="`name`: 'id', 'city'"):
        find_name_column(pd.DataFrame([{"id": "1", "city": "Leeds"}]))
