"""Spark Connect gives the local results. The client is a child process, since a process has one type of session."""

import subprocess
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import matcher

SCRIPT = """
import sys
from pyspark.sql import SparkSession
import matcher
from matcher.spark.io import read_directory

spark = SparkSession.builder.remote(f"sc://127.0.0.1:{sys.argv[1]}").getOrCreate()
assert not hasattr(spark, "sparkContext")
vendors, register = (read_directory(spark, f"{sys.argv[2]}/{name}", "UTF-8", ",") for name in ("vendors", "register"))
clusters = matcher.spark.dedupe(vendors, id="vendor_id", compare="tax_id", decisions="decisions.csv")
clusters.write.parquet(f"{sys.argv[2]}/clusters")
matcher.spark.link(vendors, register).write.parquet(f"{sys.argv[2]}/links")
try:
    matcher.spark.dedupe(vendors.union(vendors), id="vendor_id")
except matcher.MatcherError as error:
    print(error)
spark.stop()
"""


def test_results_warnings_and_errors_reach_a_connect_client(spark, connect_port, tmp_path, vendors, register):
    pytest.importorskip("grpc", reason="Spark Connect needs pyspark[connect]")
    for name, table in {"vendors": vendors, "register": register}.items():
        (tmp_path / name).mkdir()
        table.to_csv(tmp_path / name / "part.csv", index=False)
    decisions = pd.DataFrame([["yes", "Since Renamed Ltd", vendors.vendor_id[0], "", vendors.vendor_id[1]]])
    decisions.columns = ["decision", "left_name", "left_id", "right_name", "right_id"]
    decisions.to_csv(tmp_path / "decisions.csv", index=False)

    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, str(connect_port), tmp_path], cwd=tmp_path, capture_output=True, text=True
    )

    assert process.returncode == 0, process.stderr[-5000:]
    assert "every row needs a unique id" in process.stdout
    assert "whose name has changed" in process.stderr
    clusters = matcher.dedupe(vendors, id="vendor_id", compare="tax_id", decisions=decisions)
    for name, expected in {"clusters": clusters, "links": matcher.link(vendors, register)}.items():
        assert_frame_equal(pd.read_parquet(tmp_path / name).sort_values("vendor_id", ignore_index=True), expected)
