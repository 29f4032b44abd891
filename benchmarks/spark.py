"""Dedupe the first rows of a file of names on Spark, and check the result against the local engine's.

    python benchmarks/spark.py names.csv --sizes 100000 1000000
    python benchmarks/spark.py --sets DIRECTORY

Prints a Markdown table. Each size runs in a process of its own, Parquet to Parquet; a size beyond the file is made up
by giving names the first words of others. Spark gets SMALL_CLUSTER_SETTINGS, unless --default-settings is given.
With --sets, it only checks each labelled set in the directory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.testing import assert_frame_equal
from pyspark.sql import SparkSession

import matcher

MB = 1e6
# The optimizing compiler would take a third of the processor time. Disabling it also shrinks the code cache.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
SMALL_CLUSTER_SETTINGS = {
    "spark.driver.extraJavaOptions": JAVA_OPTIONS,
    "spark.executor.extraJavaOptions": JAVA_OPTIONS,
    "spark.sql.adaptive.enabled": "false",  # it plans each stage again, and has nothing to change
    "spark.rdd.compress": "false",  # blocks are mostly hashes, and shrink by only a quarter
    "spark.shuffle.compress": "false",
}


def create_session(master: str, **settings: str) -> SparkSession:
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    quiet = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    loopback = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    return SparkSession.builder.master(master).config(map=quiet | loopback | settings).getOrCreate()


def assert_equal(actual: pd.DataFrame, expected: pd.DataFrame) -> None:
    assert_frame_equal(*(frame.sort_values(list(frame), ignore_index=True) for frame in (actual, expected)))


def generate_names(file: Path, size: int) -> pd.DataFrame:
    real = pd.read_csv(file, dtype=str, keep_default_na=False, nrows=size)["name"]
    parts, random = real.str.partition(" "), np.random.default_rng(0)
    firsts, rests = (parts[index].array.take(random.integers(0, len(real), size - len(real))) for index in (0, 2))
    return pd.concat([real, pd.Series(firsts) + " " + pd.Series(rests)], ignore_index=True).to_frame("name")


def run_spark_job(directory: Path, settings: dict[str, str]) -> None:
    """Two executors of one core, so that the driver's memory is its own."""
    import pyspark

    os.environ.update(SPARK_HOME=pyspark.__path__[0], SPARK_WORKER_DIR=str(directory), SPARK_SCALA_VERSION="2.13")
    start = time.perf_counter()
    log = {"enabled": "true", "dir": str(directory), "compress": "false", "rolling.enabled": "false"}
    settings = settings | {f"spark.eventLog.{key}": value for key, value in log.items()}
    settings["spark.executor.memory"] = "2g"
    spark = create_session("local-cluster[2,1,2048]", **settings)
    matcher.spark.dedupe(spark.read.parquet(str(directory / "names"))).write.parquet(str(directory / "result"))
    seconds = time.perf_counter() - start
    status = Path(f"/proc/{spark.sparkContext._jvm.ProcessHandle.current().pid()}/status").read_text()
    java = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    python = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    spark.stop()
    (directory / "figures").write_text(json.dumps([seconds, python, java]))


def measure_spark_job(names: pd.DataFrame, directory: Path) -> list[str]:
    (directory / "names").mkdir()
    for index, part in names.groupby(np.arange(len(names)) % 8):
        part.to_parquet(directory / f"names/{index}.parquet", index=False)
    subprocess.run([sys.executable, *sys.argv, "--run", directory], check=True)
    seconds, python, java = json.loads((directory / "figures").read_text())
    events = map(json.loads, next(directory.glob("app-*")).read_text().splitlines())
    tasks = [event["Task Metrics"] for event in events if event["Event"] == "SparkListenerTaskEnd"]
    shuffled = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks)
    reads = [task["Shuffle Read Metrics"] for task in tasks]
    max_task_bytes = max(read["Remote Bytes Read"] + read["Local Bytes Read"] for read in reads)
    max_task_seconds = max(task["Executor Run Time"] for task in tasks) / 1000
    start = time.perf_counter()
    expected = matcher.dedupe(names, progress=False)
    local = time.perf_counter() - start
    assert_equal(pd.read_parquet(directory / "result"), expected)
    megabytes = [f"{size / MB:,.0f} MB" for size in (shuffled, max_task_bytes, python, java)]
    return [
        f"{len(names):,}",
        f"{seconds:.0f} s",
        *megabytes[:2],
        f"{max_task_seconds:.1f} s",
        *megabytes[2:],
        f"{local:.1f} s",
    ]


def check_sets(directory: Path) -> None:
    """Columns other than `id`, `name` and `entity` are compared, as sites."""
    spark = create_session("local[2]", **{"spark.sql.shuffle.partitions": "4"})
    for path in sorted(directory.glob("*/*/")):
        files = [file for stem in ("records", "queries", "reference") for file in path.glob(f"{stem}.csv*")]
        tables = [pd.read_csv(file, dtype=str, keep_default_na=False) for file in files]
        columns = [label for label in tables[0] if label not in ("id", "name", "entity")]
        options = {"name": "name"} | ({"compare": columns, "level": "site"} if columns else {})
        job = "dedupe" if len(tables) == 1 else "link"
        frames = [spark.createDataFrame(pa.Table.from_pandas(table)) for table in tables]
        actual = getattr(matcher.spark, job)(*frames, partitions=3, **options).toArrow().to_pandas()
        assert_equal(actual, getattr(matcher, job)(*tables, **options))
        print(f"{path.relative_to(directory)}: {len(actual):,} rows, equal", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--default-settings", action="store_true")
    parser.add_argument("--sets", type=Path)
    parser.add_argument("--run", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        run_spark_job(arguments.run, {} if arguments.default_settings else SMALL_CLUSTER_SETTINGS)
    elif arguments.sets:
        check_sets(arguments.sets)
    elif arguments.file is None:
        parser.error("give a file of names, or --sets")
    else:
        print("| Rows | Time | Shuffled | Largest task | Longest task | Driver, Python | Driver, JVM | Local engine |")
        print("|---" * 8 + "|")
        for size in arguments.sizes:
            with tempfile.TemporaryDirectory() as directory:
                cells = measure_spark_job(generate_names(arguments.file, size), Path(directory))
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
