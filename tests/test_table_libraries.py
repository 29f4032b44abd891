"""polars and Arrow tables give the same results as pandas, in their own type."""

import datetime

import polars as pl
import pyarrow as pa
import pytest
from helpers import read_sample

import matcher

VENDORS = read_sample("vendors.csv")[:120]
COLUMNS = {
    "name": ["Quillon Forge Inc", "QUILLON FORGE", None],
    "count": [2**60 + 1, None, 3],
    "since": [datetime.date(9999, 12, 31), None, None],
    "tags": [["a"], [], None],
}
CONSTRUCTORS = pytest.mark.parametrize("build_table", [pl.DataFrame, pa.table])


def to_lists(table):
    return pa.table(table).to_pydict()


@CONSTRUCTORS
def test_input_columns_keep_their_values_and_types(build_table):
    table = build_table(COLUMNS)
    result = matcher.dedupe(table, "name")
    assert type(result) is type(table)
    assert to_lists(result).items() >= COLUMNS.items()
    assert to_lists(result)["cluster_size"] == [2, 2, 1]


@CONSTRUCTORS
def test_every_result_equals_that_of_pandas(build_table):
    def compute_results(table):
        matches = matcher.Matches(table, "name", id="vendor_id", compare="city")
        links = matcher.Reference(table, "name").score(table)
        assert "<html" in matches.report() and matcher.evaluate(matches.dedupe(), "true_company").pairwise.f1 > 0.5
        return [
            *(matches.dedupe(), matches.pairs(), matches.golden(), matches.review(0.99), matches.synonyms()),
            *(links.link(top=2), links.review(), matcher.link(table, table, "name"), matcher.normalize(table, "name")),
            matcher.dedupe(table, "name", previous=matcher.dedupe(table, "name"), decisions=matches.review()[:0]),
            matcher.dedupe({"a": table, "b": table}, "name"),
        ]

    table = build_table(VENDORS.to_dict("list"))
    for result, expected in zip(compute_results(table), compute_results(VENDORS), strict=True):
        assert type(result) is type(table)
        assert to_lists(result) == pa.Table.from_pandas(expected, preserve_index=False).to_pydict()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_polars_series_is_a_list_of_names(dtype):
    result = matcher.dedupe(pl.Series("vendor", COLUMNS["name"], dtype))
    assert result["vendor"].to_list() == COLUMNS["name"] and result["cluster_size"].to_list() == [2, 2, 1]


def test_polars_types_that_arrow_lacks_are_restored():
    table = pl.DataFrame(
        {
            "name": COLUMNS["name"],
            "key": pl.Series([2**100, None, 1], dtype=pl.Int128),
            "pair": pl.Series([["a", "b"], ["c", "d"], None], dtype=pl.Array(pl.String, 2)),
            "point": pl.Series([[1, 2], [3, 4], None], dtype=pl.Array(pl.Int64, 2)),
            "status": pl.Series(["old", "old", None], dtype=pl.Enum(["new", "old"])),
        }
    )
    matches = matcher.Matches(table, "name")
    assert matches.dedupe()[table.columns].equals(table)
    assert matches.dedupe()[table.columns].schema == matches.golden()[table.columns].schema == table.schema
