"""The test tiers, the sample tables, a Spark session, and a pandas adapter for the Spark engine."""

import logging
import os
import re
import shutil
import socket
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import read_sample

import matcher
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.row_keys import KeyedTable
from matcher.read import read_table

# `python run.py test` leaves these out, and `.ci/run` includes them.
TIERS = {
    "slow": "takes several seconds, or starts a notebook kernel or another program",
    "browser": "needs chromium",
    "spark": "needs Java and the spark extra",
}
SPARK_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.default.parallelism": "1",
    "spark.sql.codegen.wholeStage": "false",  # compiling a stage takes longer than running it on a few rows
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",  # it plans again after every shuffle
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def pytest_configure(config):
    for name, description in TIERS.items():
        config.addinivalue_line("markers", f"{name}: {description}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use Spark, a browser or a notebook kernel, and group the tests that share a fixture."""
    for item in items:
        parameter_words = re.split(r"\W", item.callspec.id) if hasattr(item, "callspec") else []
        # A test that is parametrized by engine or by page requests its Spark fixture only when it runs.
        uses_spark = "spark_settings" in item.fixturenames or "spark" in parameter_words
        if uses_spark:
            item.add_marker("spark")
        if "browser" in item.fixturenames:
            item.add_marker("browser")
        if "run_notebook" in item.fixturenames:
            item.add_marker("slow")
        # One worker runs a whole group, so only one starts a Spark session, and a module's fixtures are built once.
        item.add_marker(pytest.mark.xdist_group("spark" if uses_spark else item.path.stem))


@pytest.fixture
def vendors():
    return read_sample("vendors.csv")


@pytest.fixture
def register():
    return read_sample("register.csv")


@pytest.fixture
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, file="in.csv", **options):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / file, **options)

    return write_and_read


@pytest.fixture(scope="session")
def spark_settings():
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    pytest.importorskip("pyspark", reason="Spark needs the spark extra")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"):
            patch.setenv(name, sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        yield SPARK_SETTINGS


@pytest.fixture(scope="session")
def connect_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="session")
def spark(spark_settings, connect_port):
    """Each task has two attempts, and the driver can collect at most 1 MB. It also serves Spark Connect on loopback."""
    from pyspark.sql import SparkSession

    settings = spark_settings | {
        "spark.driver.maxResultSize": "1m",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(connect_port),
    }
    session = SparkSession.builder.master("local[2,2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


class SparkEngine:
    """Spark guarantees no order, so each result row is aligned with an input row that has the same values."""

    def __init__(self, session):
        self.session = session

    def create_frame(self, table, partition_count=2):
        typed = {
            column: to_strings(values).to_pandas() if values.dtype == object else values
            for column, values in table.items()
        }
        plain = pd.DataFrame({column: values.array for column, values in typed.items()})
        return self.session.createDataFrame(pa.Table.from_pandas(plain)).repartition(partition_count)

    def dedupe(self, table, **options):
        return self._restore_order(matcher.spark.dedupe(self.create_frame(table), **options), table)

    def link(self, queries, reference, **options):
        return self._restore_order(
            matcher.spark.link(self.create_frame(queries), self.create_frame(reference), **options), queries
        )

    def _restore_order(self, result, table):
        def build_index(frame):
            row_hashes = pd.Series(
                KeyedTable(frame.iloc[:, : table.shape[1]], None).compute_tie_breakers(np.arange(len(frame)))
            )
            return pd.MultiIndex.from_arrays([row_hashes, row_hashes.groupby(row_hashes).cumcount()])

        actual = result.toArrow().to_pandas()
        assert len(actual) == len(table)
        return actual.set_axis(build_index(actual)).loc[build_index(table)].set_axis(table.index)


@pytest.fixture(scope="session")
def spark_engine(spark):
    return SparkEngine(spark)


@pytest.fixture(autouse=True)
def restore_log_level():
    """The app, like a quiet command, raises the level for the rest of its process."""
    logger = logging.getLogger("matcher")
    level = logger.level
    yield
    logger.setLevel(level)
