import gzip
import os
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from matcher.errors import MatcherError
from matcher.io.readers.source import MAX_CELL_BYTES, MAX_COLUMNS
from matcher.read import read_table


def assert_rejected(path, message):
    with pytest.raises(MatcherError, match=message):
        read_table(path)


def test_cell_size_limit(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text(f'id,name\n1,Acme\n2,"{"x" * MAX_CELL_BYTES}"\n3,Bolt\n')
    assert read_table(path).frame["name"].str.len().tolist() == [4, MAX_CELL_BYTES, 4]
    path.write_text(f"id,name\n1,Acme\n2,x{'x' * MAX_CELL_BYTES}\n")
    assert_rejected(path, "line 3 has a cell of over 5 MB")


def test_column_count_limit(tmp_path):
    path = tmp_path / "in.csv"
    header = "name" + "".join(f",a column name that overflows the sample {index}" for index in range(1, MAX_COLUMNS))
    path.write_text(f"{header}\n{','.join('x' * MAX_COLUMNS)}\n")
    assert read_table(path).frame.shape == (1, MAX_COLUMNS)
    path.write_text(f"{header},one more\n")
    assert_rejected(path, "more than 5,000 columns")


def test_cell_count_limit_with_a_wide_header_and_short_rows(tmp_path):
    (tmp_path / "in.csv").write_text("name" + ",x" * 4000 + "\n" + "a\n" * 100_000)
    assert_rejected(tmp_path / "in.csv", "it spans 400,104,001 cells")


@pytest.mark.slow
def test_gzip_expansion_limit(tmp_path):
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"name\n" + b"Acme Ltd\n" * 600_000))
    assert len(read_table(tmp_path / "in.csv.gz").frame) == 600_000
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"a\n" * 5_000_000) * 100)
    assert_rejected(tmp_path / "in.csv.gz", "decompresses to more than")


def test_cell_count_limit_with_a_stray_worksheet_cell(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["A2"] = "name", "Acme"
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "in.xlsx")
    assert read_table(tmp_path / "in.xlsx").frame.to_dict("list") == {"name": ["Acme"]}
    workbook.active["XFD1048576"] = "x"
    workbook.save(tmp_path / "in.xlsx")
    assert_rejected(tmp_path / "in.xlsx", "delete any stray cell")


@pytest.mark.slow
def test_expansion_limit_with_a_shared_string(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as workbook:
        sheet, text = workbook.add_worksheet(), "x" * 30_000
        for row in range(10_000):
            sheet.write_string(row, 0, text)
    assert_rejected(tmp_path / "in.xlsx", "decompresses to more than 256 MB")
    names = pa.DictionaryArray.from_arrays(pa.repeat(0, 100_000), ["x" * 100_000])
    pq.write_table(pa.table({"name": names}), tmp_path / "in.parquet", store_schema=False)
    assert_rejected(tmp_path / "in.parquet", "decompresses to more than 256 MB")


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
@pytest.mark.slow
def test_widest_table_fits_in_a_limited_address_space(tmp_path):
    header = ",".join(["name", *(f"c{index}" for index in range(1, MAX_COLUMNS))])
    (tmp_path / "in.csv").write_text(header + "\n" + f"Acme{',x' * (MAX_COLUMNS - 1)}\n" * 500)
    code = (
        "import resource, sys, pyarrow; from matcher.read import read_table; pyarrow.set_cpu_count(2); "
        "resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)); print(read_table(sys.argv[1]).frame.shape)"
    )
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "in.csv"], env=environment, text=True)
    assert output == f"(500, {MAX_COLUMNS})\n"
