import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from matcher.errors import MatcherError
from matcher.io.tables.conversion import to_strings
from matcher.read import read_table


def test_int96_timestamps_do_not_overflow(tmp_path):
    timestamps = [datetime.datetime(9999, 12, 31), datetime.datetime(1600, 1, 1)]
    pq.write_table(pa.table({"valid_to": timestamps}), tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "in.parquet").frame["valid_to"].tolist() == timestamps


@pytest.mark.parametrize(("index_name", "expected"), [("key", {"key": [10, 12]}), (None, {})])
def test_only_a_named_range_index_is_a_column(tmp_path, index_name, expected):
    pd.DataFrame({"name": ["a", "b"]}, pd.RangeIndex(10, 14, 2, name=index_name)).to_parquet(tmp_path / "in.parquet")
    assert read_table(tmp_path / "in.parquet").frame.to_dict("list") == {"name": ["a", "b"], **expected}


@pytest.mark.parametrize("arrow_type", [pa.binary_view(), pa.string_view(), pa.binary()])
def test_view_and_binary_names_are_usable(tmp_path, arrow_type):
    pq.write_table(pa.table({"name": pa.array(["Müller", None], arrow_type)}), tmp_path / "in.parquet")
    assert to_strings(read_table(tmp_path / "in.parquet").frame["name"].take([1, 0])).to_pylist() == ["", "Müller"]


def test_partitioned_directory_keeps_partition_values_as_written(tmp_path):
    table = pa.table({"name": ["a", "b", "c"], "zip": ["02134", "a/b", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["zip"])
    (tmp_path / "_SUCCESS").touch()
    frame = read_table(tmp_path).frame.sort_values("name")
    assert pa.Table.from_pandas(frame, preserve_index=False).to_pydict() == table.to_pydict()
    (tmp_path / "extra.csv").write_text("name\nd\n")
    with pytest.raises(MatcherError, match="extra.csv in it is not a Parquet file"):
        read_table(tmp_path)
